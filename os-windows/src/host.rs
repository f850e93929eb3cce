//! What the core needs from the process: memory for its bookkeeping, and fences.
#![expect(unsafe_code)]

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;

use rdmem_core::internal::{Host, Watcher};
use rdmem_core::{Metadata, Result};
use rdmem_os_common::{Bookkeeping, Mapper};
use windows_sys::Win32::System::Threading::FlushProcessWriteBuffers;

use crate::addresses::{commit_range, release, reserve_private};
use crate::os::PAGE_BYTES;

/// Private memory for rdmem's bookkeeping. Large tables count in full against the system's commit
/// limit, and take only the pages that are used.
pub static METADATA: Metadata = &Bookkeeping(&Process);

struct Process;

// SAFETY: the call interrupts each processor that runs one of our threads, and the others fence
// when they switch.
unsafe impl Host for Process {
    fn forks(&self) -> &'static AtomicUsize {
        static NONE: AtomicUsize = AtomicUsize::new(0);
        &NONE
    }

    fn fence_all_threads(&self) -> bool {
        // SAFETY: it takes no pointer.
        unsafe { FlushProcessWriteBuffers() };
        true
    }

    fn watcher(&self) -> Option<Result<&'static dyn Watcher>> {
        None
    }
}

// SAFETY: each is a new allocation of the system's, committed whole.
unsafe impl Mapper for Process {
    fn page_bytes(&self) -> usize {
        PAGE_BYTES
    }

    fn map(&self, layout: Layout) -> Result<NonNull<u8>> {
        let start = reserve_private(layout, None)?;
        // SAFETY: the reservation is ours, and nobody else has seen it.
        unsafe { commit_range(start, layout.size()).inspect_err(|_| self.unmap(start, layout)) }?;
        Ok(start)
    }

    unsafe fn unmap(&self, start: NonNull<u8>, _: Layout) {
        // SAFETY: `map` made this allocation, and the caller no longer uses it.
        unsafe { release(start, false) };
    }
}
