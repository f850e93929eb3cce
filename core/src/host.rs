//! What a registration cache needs from an operating system.
#![expect(unsafe_code)]

use core::ops::Range;
use core::sync::atomic::AtomicUsize;

use crate::Result;

/// The process's services.
///
/// # Safety
///
/// Once `fence_all_threads` has returned true, it does so until the process forks. Each time,
/// every thread of the process has executed a full fence during the call.
#[doc(hidden)]
pub unsafe trait Host: Sync {
    /// A count that differs in a forked child, and never changes in the parent.
    fn forks(&self) -> &'static AtomicUsize;

    /// Makes every thread of this process fence.
    fn fence_all_threads(&self) -> bool;

    /// The process's watcher, or why this process can have none. `None` if no process can.
    fn watcher(&self) -> Option<Result<&'static dyn Watcher>>;
}

/// Keeps a numbered log of the watched ranges that have lost their pages.
///
/// # Safety
///
/// If pages of a watched range were taken away before the caller of `settled` came to own what is
/// there now, that event's number is below the count that it returns.
#[doc(hidden)]
pub unsafe trait Watcher: Sync {
    /// Starts to watch whole pages, or says why that is not possible.
    fn watch(&self, range: Range<usize>) -> Result<()>;

    /// The number of events so far, or `None` while one is on its way into the log.
    fn settled(&self) -> Option<usize>;

    /// The range of an event. For one that is too old to tell, it is every address.
    fn event(&self, number: usize) -> Range<usize>;
}
