//! Lets tokio sleep until an armed queue has news. This is all that differs between systems.

use anyhow::{Context, Result};
use rdmem::Queue;

const NO_HANDLE: &str = "the queue has no wait handle; build it with `SystemWaiter`";

#[cfg(target_os = "linux")]
pub(crate) use linux::Readiness;
#[cfg(windows)]
pub(crate) use windows::Readiness;

#[cfg(target_os = "linux")]
mod linux {
    use std::os::fd::{BorrowedFd, OwnedFd};

    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;

    use super::*;

    pub(crate) struct Readiness(AsyncFd<OwnedFd>);

    impl Readiness {
        pub(crate) fn of(queue: &Queue) -> Result<Self> {
            // SAFETY: the queue keeps the descriptor open, and is borrowed until we have a copy.
            let fd =
                unsafe { BorrowedFd::borrow_raw(queue.wait_handle().context(NO_HANDLE)?.0 as _) };
            let fd = fd.try_clone_to_owned()?;
            // SAFETY: an `OwnedFd` keeps one descriptor open for as long as it lives.
            Ok(Self(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?))
        }

        pub(crate) async fn wait(&self) -> Result<()> {
            // The caller polls and arms after this, so later news is a new edge.
            self.0.readable().await?.clear_ready();
            Ok(())
        }
    }
}

/// tokio cannot watch an event, so the system's thread pool does.
#[cfg(windows)]
mod windows {
    use std::ffi::c_void;
    use std::os::windows::io::{AsRawHandle, BorrowedHandle, OwnedHandle};
    use std::ptr::{self, null};
    use std::sync::Arc;

    use tokio::sync::Notify;
    use windows_sys::Win32::System::Threading::{
        CloseThreadpoolWait, CreateThreadpoolWait, PTP_CALLBACK_INSTANCE, PTP_WAIT,
        SetThreadpoolWait, WaitForThreadpoolWaitCallbacks,
    };

    use super::*;

    pub(crate) struct Readiness {
        event: OwnedHandle,
        wait: PTP_WAIT,
        ready: Arc<Notify>,
    }

    impl Readiness {
        pub(crate) fn of(queue: &Queue) -> Result<Self> {
            // SAFETY: the queue keeps the event open, and is borrowed until we have a copy.
            let event = unsafe {
                BorrowedHandle::borrow_raw(queue.wait_handle().context(NO_HANDLE)?.0 as _)
            };
            let (event, ready) = (event.try_clone_to_owned()?, Arc::new(Notify::new()));
            let context = Arc::as_ptr(&ready).cast_mut().cast();
            // SAFETY: `drop` waits for the last call of `wake` before `ready` is freed.
            let wait = unsafe { CreateThreadpoolWait(Some(wake), context, null()) };
            anyhow::ensure!(wait != 0, std::io::Error::last_os_error());
            Ok(Self { event, wait, ready })
        }

        pub(crate) async fn wait(&self) -> Result<()> {
            // SAFETY: both stay open until `drop` has ended the wait.
            unsafe { SetThreadpoolWait(self.wait, self.event.as_raw_handle(), null()) };
            self.ready.notified().await;
            Ok(())
        }
    }

    unsafe extern "system" fn wake(
        _: PTP_CALLBACK_INSTANCE,
        ready: *mut c_void,
        _: PTP_WAIT,
        _: u32,
    ) {
        // SAFETY: `of` gave a pointer to a `Notify` that outlives every call.
        unsafe { &*ready.cast::<Notify>() }.notify_one();
    }

    impl Drop for Readiness {
        fn drop(&mut self) {
            // SAFETY: `of` made the wait, and only this closes it.
            unsafe {
                SetThreadpoolWait(self.wait, ptr::null_mut(), null());
                WaitForThreadpoolWaitCallbacks(self.wait, true.into());
                CloseThreadpoolWait(self.wait);
            }
        }
    }
}
