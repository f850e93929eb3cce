//! What the core needs from the process: memory for its bookkeeping, forks, fences and the watcher.
#![expect(unsafe_code)]

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;

use rdmem_core::internal::{Host, Watcher};
use rdmem_core::{Metadata, Result};
use rdmem_os_common::{Bookkeeping, Mapper};
use rustix::mm::{Advice, madvise};
use rustix::thread::{MembarrierCommand, membarrier};

use crate::addresses;

/// Private memory for rdmem's bookkeeping. Large tables cost only the pages that are used.
pub static METADATA: Metadata = &Bookkeeping(&Process);

struct Process;

// SAFETY: the expedited command interrupts each processor that runs one of our threads, and the
// others fence when they switch. Registering lasts for the life of the process.
unsafe impl Host for Process {
    fn forks(&self) -> &'static AtomicUsize {
        crate::fork::count()
    }

    fn fence_all_threads(&self) -> bool {
        let fence = || membarrier(MembarrierCommand::PrivateExpedited);
        let register = |_| membarrier(MembarrierCommand::RegisterPrivateExpedited);
        fence().or_else(|error| register(error).and_then(|()| fence())).is_ok()
    }

    fn watcher(&self) -> Option<Result<&'static dyn Watcher>> {
        Some(crate::watcher::shared().map(|watcher| watcher as _))
    }
}

// SAFETY: each is a new anonymous mapping.
unsafe impl Mapper for Process {
    fn page_bytes(&self) -> usize {
        rustix::param::page_size()
    }

    fn map(&self, layout: Layout) -> Result<NonNull<u8>> {
        let start = addresses::reserve(layout.size(), layout.align())?;
        // SAFETY: the mapping is ours, and nobody else has seen it.
        unsafe {
            addresses::allow_access(start, layout.size()).inspect_err(|_| self.unmap(start, layout))
        }?;
        // Huge pages would fill in the gaps of sparse tables. It fails only where there are none.
        // SAFETY: the advice changes no contents.
        unsafe { madvise(start.as_ptr().cast(), layout.size(), Advice::LinuxNoHugepage) }.ok();
        Ok(start)
    }

    unsafe fn unmap(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: `map` reserved this, and the caller no longer uses it.
        unsafe { addresses::release(start, layout.size()) };
    }
}
