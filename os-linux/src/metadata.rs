//! Where rdmem keeps its bookkeeping on Linux.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::NonNull;
use std::time::Duration;

use rdmem_core::{Host, Metadata, Result, Source, error};

use crate::Pages;
use crate::pages::{allow_access, reserve_addresses};

/// Private memory for rdmem's bookkeeping. Large tables cost only the pages that are used.
pub static METADATA: Metadata = &Bookkeeping;

/// Anything smaller comes from the C library's allocator, never from Rust's global one.
const MAPPED_FROM_BYTES: usize = 16 << 10;

struct Bookkeeping;

// SAFETY: both kinds of memory are disjoint and of the layout. A mapping is zero when it is new,
// and `commit` and `decommit` zero whatever is not.
unsafe impl Source for Bookkeeping {
    fn page_bytes(&self) -> usize {
        rustix::param::page_size()
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        if (1..MAPPED_FROM_BYTES).contains(&layout.size()) {
            // SAFETY: the size is not zero.
            return NonNull::new(unsafe { System.alloc_zeroed(layout) }).ok_or(error!(
                OutOfMemory,
                "cannot allocate {} bytes for bookkeeping; free some memory",
                layout.size()
            ));
        }
        let start = reserve_addresses(layout, layout.align())?;
        // SAFETY: the mapping is ours, and nobody else has seen it.
        unsafe { allow_access(start, layout.size()).inspect_err(|_| self.release(start, layout)) }?;
        Ok(start)
    }

    unsafe fn commit(&self, _: NonNull<u8>, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn decommit(&self, start: NonNull<u8>, bytes: usize) {
        // SAFETY: the range is accessible and unused.
        unsafe { start.write_bytes(0, bytes) };
    }

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the same test of the same layout chose where `reserve` took it from.
        unsafe {
            match layout.size() {
                1..MAPPED_FROM_BYTES => System.dealloc(start.as_ptr(), layout),
                _ => Pages::private().release(start, layout),
            }
        }
    }

    fn host(&self) -> Option<&'static dyn Host> {
        Some(&crate::host::Process)
    }

    fn pause(&self) {
        std::thread::sleep(Duration::from_micros(20));
    }
}
