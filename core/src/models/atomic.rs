//! loom's atomics under the names of `core`'s, with each ordering passed through `weaken`.
//!
//! They also ask more of loom than it does by itself:
//!
//! - Dropping a word must follow every access to it, which finds a teardown that is too early.
//! - loom never switches threads at a fence. It also compares a write only with the word's last
//!   access, so a thread's own load hides another thread's. A store to a `Conflict` makes it try
//!   both orders: of fences always, and of loads if `RDMEM_THOROUGH` is set.
//! - A compiler fence pairs with `barrier` and with nothing else.
#![allow(dead_code, reason = "the core need not use every operation on every type")]

use core::cell::RefCell;
use std::rc::Rc;
use std::sync::LazyLock;
use std::vec::Vec;

pub(crate) use core::sync::atomic::Ordering;
use loom::sync::atomic as real;
use loom::thread::ThreadId;

use super::shadow;
use super::weaken::ordering;

static IS_THOROUGH: LazyLock<bool> = LazyLock::new(|| std::env::var_os("RDMEM_THOROUGH").is_some());

/// Nobody loads it, so it orders nothing.
#[derive(Default)]
struct Conflict(real::AtomicBool);

impl Conflict {
    fn touch(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

macro_rules! atomic {
    ($name:ident $(<$generic:ident>)?, $value:ty $(, $update:ident)*) => {
        pub(crate) struct $name$(<$generic>)? {
            word: real::$name$(<$generic>)?,
            loads: Option<Conflict>,
            is_dropped: bool,
        }

        impl$(<$generic>)? $name$(<$generic>)? {
            pub(crate) fn new(value: $value) -> Self {
                let loads = IS_THOROUGH.then(Conflict::default);
                Self { word: real::$name::new(value), loads, is_dropped: false }
            }

            /// The models' metadata outlasts its release, so the flag can still be read.
            fn word(&self) -> &real::$name$(<$generic>)? {
                assert!(!self.is_dropped, "a word is used after its owner was destroyed");
                &self.word
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $value {
                self.loads.iter().for_each(Conflict::touch);
                // loom's SeqCst load sees every SeqCst store that has run; Rust promises less.
                match ordering(0, order) {
                    Ordering::SeqCst => self.word().load(Ordering::Acquire),
                    order => self.word().load(order),
                }
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $value, order: Ordering) {
                self.word().store(value, ordering(0, order));
            }

            #[track_caller]
            pub(crate) fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                self.word().compare_exchange(old, new, ordering(0, success), ordering(1, failure))
            }

            #[track_caller]
            pub(crate) fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                self.loads.iter().for_each(Conflict::touch);
                self.word().fetch_update(ordering(0, success), ordering(1, failure), update)
            }

            $(#[track_caller]
            pub(crate) fn $update(&self, value: $value, order: Ordering) -> $value {
                self.word().$update(value, ordering(0, order))
            })*
        }

        impl$(<$generic>)? Default for $name$(<$generic>)? {
            fn default() -> Self {
                Self::new(Default::default())
            }
        }

        impl$(<$generic>)? Drop for $name$(<$generic>)? {
            fn drop(&mut self) {
                self.word();
                self.end();
                // SAFETY: it is our own field. Volatile, since nothing should read it again.
                unsafe { (&raw mut self.is_dropped).write_volatile(true) };
            }
        }
    };
}

macro_rules! integer {
    ($($name:ident: $value:ty),*) => {$(
        atomic!($name, $value, swap, fetch_add, fetch_sub, fetch_and, fetch_or, fetch_max);

        impl $name {
            fn end(&mut self) {
                self.word.with_mut(|_| ());
            }
        }
    )*};
}

integer!(AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);
atomic!(AtomicBool, bool, swap);
atomic!(AtomicPtr<T>, *mut T);

impl AtomicBool {
    /// loom's has no `with_mut`, so only its stores are checked.
    fn end(&mut self) {
        // SAFETY: we have it exclusively.
        unsafe { self.word.unsync_load() };
    }
}

impl<T> AtomicPtr<T> {
    fn end(&mut self) {
        self.word.with_mut(|_| ());
    }
}

impl AtomicU64 {
    /// # Safety
    ///
    /// The reference is not kept past this execution.
    pub(crate) unsafe fn from_ptr<'a>(at: *mut u64) -> &'a Self {
        shadow::word(at.cast())
    }
}

#[derive(Default)]
struct Processors {
    fences: Conflict,
    /// Each thread's compiler fences and every barrier update its word, so one follows the other.
    interrupts: [real::AtomicU32; 2],
    threads: RefCell<Vec<ThreadId>>,
}

std::thread_local! {
    static PROCESSORS: RefCell<Option<Rc<Processors>>> = RefCell::default();
}

pub(super) fn reset() {
    PROCESSORS.set(Some(Rc::default()));
}

fn processors() -> Rc<Processors> {
    PROCESSORS.with_borrow(Clone::clone).expect("start the model with `models::model`")
}

#[track_caller]
pub(crate) fn fence(order: Ordering) {
    if order == Ordering::SeqCst {
        processors().fences.touch();
    }
    match ordering(0, order) {
        Ordering::Relaxed => {}
        order => real::fence(order),
    }
}

#[track_caller]
pub(crate) fn compiler_fence(order: Ordering) {
    let (processors, id) = (processors(), loom::thread::current().id());
    let index = {
        let mut threads = processors.threads.borrow_mut();
        if !threads.contains(&id) {
            threads.push(id);
        }
        threads.iter().take_while(|&&other| other != id).count()
    };
    if ordering(0, order) == Ordering::SeqCst {
        processors.interrupts[index].fetch_add(1, Ordering::AcqRel);
    }
}

/// The system call that makes every thread fence.
#[track_caller]
pub(super) fn barrier(order: Ordering) {
    if ordering(0, order) == Ordering::SeqCst {
        for interrupt in &processors().interrupts {
            interrupt.fetch_add(1, Ordering::AcqRel);
        }
    }
}
