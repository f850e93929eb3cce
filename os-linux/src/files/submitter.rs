//! Names the thread that hands a request to io_uring.
//!
//! A request that has to wait, as a read does for the page cache, is resumed on that thread. If the
//! thread has ended, the kernel fails the request with `EFAULT`, though nothing is wrong with it.

use std::sync::atomic::{AtomicU64, Ordering};

/// Never given to a second thread. Unlike a `ThreadId`, it can be had in any destructor.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Submitter(u64);

impl Submitter {
    #[inline]
    pub(super) fn current() -> Self {
        /// Relaxed, with no partner: only a count.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        thread_local!(static OWN: u64 = NEXT.fetch_add(1, Ordering::Relaxed));
        Self(OWN.with(|own| *own))
    }
}
