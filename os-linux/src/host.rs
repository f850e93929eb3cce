//! What the core's registration cache needs from the process: forks, fences and the watcher.
#![allow(unsafe_code)]

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};

use rdmem_core::{Host, Result, Watcher};
use rustix::thread::{MembarrierCommand, membarrier};

pub(crate) struct Process;

/// Relaxed, with no partner: it changes only in a child, before that has a second thread.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Tells, with no system call, whether the process has forked since this was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Birth(usize);

impl Birth {
    pub(crate) fn now() -> Self {
        Self(Process.forks().load(Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        FORKS.load(Ordering::Relaxed) != self.0
    }
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    crate::watcher::forget_parents();
}

// SAFETY: the expedited command interrupts each processor that runs one of our threads, and the
// others fence when they switch. Registering lasts for the life of the process.
unsafe impl Host for Process {
    fn forks(&self) -> &'static AtomicUsize {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            // SAFETY: the handler only stores to atomics. The call fails only for want of memory.
            while unsafe { libc::pthread_atfork(None, None, Some(in_child)) } != 0 {}
        });
        &FORKS
    }

    fn fence_all_threads(&self) -> bool {
        let fence = || membarrier(MembarrierCommand::PrivateExpedited);
        let register = |_| membarrier(MembarrierCommand::RegisterPrivateExpedited);
        fence().or_else(|error| register(error).and_then(|()| fence())).is_ok()
    }

    fn watcher(&self) -> Result<&'static dyn Watcher> {
        Ok(crate::watcher::shared()?)
    }
}
