//! Shows loom the accesses to raw memory, so that it reports those that are not ordered.

use core::ptr::NonNull;
use std::boxed::Box;
use std::cell::RefCell;
use std::collections::BTreeMap;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU32;

/// What stands for a word when it is copied, and when it is used as a flag.
type Shadow = (UnsafeCell<()>, AtomicU32);

std::thread_local! {
    /// By the address of each tracked 4-byte word. loom runs all its threads on one real one.
    static WORDS: RefCell<BTreeMap<usize, Box<Shadow>>> = RefCell::default();
}

pub(super) fn reset() {
    WORDS.take();
}

/// Starts to track a range. A flag in it starts at zero.
pub(super) fn track(start: *const u8, bytes: usize) {
    for word in (start.addr()..start.addr() + bytes).step_by(4) {
        let shadow = Box::new((UnsafeCell::new(()), AtomicU32::new(0)));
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

pub(crate) fn flag<'a>(at: *mut u8) -> &'a AtomicU32 {
    let flag = WORDS.with_borrow(|words| &raw const words[&at.addr()].1);
    // SAFETY: it is boxed, and stays until the next execution starts.
    unsafe { &*flag }
}

/// Fills new memory with values, since loom's atomics are not plain zeros.
pub(crate) fn construct<T: Default>(memory: NonNull<[u8]>) {
    for index in 0..memory.len() / size_of::<T>() {
        // SAFETY: the memory is new, aligned to a page, and long enough.
        unsafe { memory.cast::<T>().add(index).write(T::default()) };
    }
}
