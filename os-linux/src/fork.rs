//! Tells a forked child from its parent. It shares the kernel's objects with the parent, and so
//! must not change them when it drops its copies.
#![expect(unsafe_code)]

use std::alloc::{Layout, handle_alloc_error};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// Relaxed, with no partner: it changes only in a child, before that has a second thread.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Tells, with no system call, whether the process has forked since this was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Birth(usize);

impl Birth {
    pub(crate) fn now() -> Self {
        Self(forks())
    }

    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        FORKS.load(Ordering::Relaxed) != self.0
    }
}

pub(crate) fn forks() -> usize {
    count().load(Ordering::Relaxed)
}

/// Counts each fork from now on.
pub(crate) fn count() -> &'static AtomicUsize {
    // A `Once` would hang a child that was forked while it ran, and a second handler does no harm.
    static HAS_HANDLER: AtomicBool = AtomicBool::new(false);
    // Acquire pairs with the Release below.
    if !HAS_HANDLER.load(Ordering::Acquire) {
        // SAFETY: the handler only stores to atomics.
        if unsafe { libc::pthread_atfork(None, None, Some(in_child)) } != 0 {
            // It fails only if `malloc` does, which ends the process here as it would in a `Vec`.
            handle_alloc_error(Layout::new::<[usize; 4]>());
        }
        HAS_HANDLER.store(true, Ordering::Release);
    }
    &FORKS
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    crate::watcher::forget_parents();
}
