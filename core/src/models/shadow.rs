//! Shows loom the accesses to raw memory, so that it reports those that are not ordered.

use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};
use std::boxed::Box;
use std::cell::RefCell;
use std::collections::BTreeMap;

use loom::cell::UnsafeCell;

use super::atomic::{AtomicU32, AtomicU64};

/// What stands for a place when it is copied, when it is a flag, and when it is an atomic word.
/// The atomics outlast their execution, and so cannot be dropped.
type Shadow = (UnsafeCell<()>, ManuallyDrop<(AtomicU32, AtomicU64)>);

std::thread_local! {
    /// By the address of each tracked 4 bytes. loom runs all its threads on one real one.
    static WORDS: RefCell<BTreeMap<usize, Box<Shadow>>> = RefCell::default();
}

pub(super) fn reset() {
    WORDS.take();
}

/// Starts to track a range. A flag or a word in it starts at zero.
pub(super) fn track(start: *const u8, bytes: usize) {
    for word in (start.addr()..start.addr() + bytes).step_by(4) {
        let shadow = Box::new((UnsafeCell::new(()), ManuallyDrop::default()));
        WORDS.with_borrow_mut(|words| words.insert(word, shadow));
    }
}

pub(crate) fn copied(from: *const u8, to: *const u8, bytes: usize) {
    let range = |start: *const u8| start.addr() / 4 * 4..start.addr() + bytes;
    WORDS.with_borrow(|words| {
        words.range(range(from)).for_each(|(_, shadow)| shadow.0.with(|_| ()));
        words.range(range(to)).for_each(|(_, shadow)| shadow.0.with_mut(|_| ()));
    });
}

/// loom fails unless this is ordered with every write there.
pub(super) fn read(at: *const u8) {
    copied(at, ptr::null(), 4);
}

/// loom fails unless this is ordered with every other access there.
pub(super) fn write(at: *const u8) {
    copied(ptr::null(), at, 4);
}

fn atomics<'a>(at: *const u8) -> &'a (AtomicU32, AtomicU64) {
    let atomics = WORDS.with_borrow(|words| &raw const *words[&at.addr()].1);
    // SAFETY: it is boxed, and stays until the next execution starts.
    unsafe { &*atomics }
}

pub(crate) fn flag<'a>(at: *const u8) -> &'a AtomicU32 {
    &atomics(at).0
}

pub(super) fn word<'a>(at: *const u8) -> &'a AtomicU64 {
    &atomics(at).1
}

/// Fills new memory with values, since loom's atomics are not plain zeros.
pub(crate) fn construct<T: Default>(memory: NonNull<[u8]>) {
    for index in 0..memory.len() / size_of::<T>() {
        // SAFETY: the memory is new, aligned to a page, and long enough.
        unsafe { memory.cast::<T>().add(index).write(T::default()) };
    }
}
