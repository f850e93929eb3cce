//! Where rdmem keeps its bookkeeping.
#![expect(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::NonNull;
use std::time::Duration;

use rdmem_core::internal::{Host, error};
use rdmem_core::{Result, Source};

/// What the bookkeeping needs from the system.
///
/// # Safety
///
/// `map` gives zeros, of the layout, that overlap nothing else and are accessible until `unmap`.
pub unsafe trait Mapper: Host + Send {
    /// The size of the smallest page.
    fn page_bytes(&self) -> usize;

    /// Maps private pages, which take memory only once they are touched.
    fn map(&self, layout: Layout) -> Result<NonNull<u8>>;

    /// # Safety
    ///
    /// `map` returned `start` for this layout, and nothing uses the range any more.
    unsafe fn unmap(&self, start: NonNull<u8>, layout: Layout);
}

/// Anything smaller comes from the system's allocator, never from Rust's global one.
const MAPPED_FROM_BYTES: usize = 16 << 10;

/// The source behind `METADATA`.
#[derive(Debug)]
pub struct Bookkeeping<M: 'static>(pub &'static M);

// SAFETY: both kinds of memory are disjoint and of the layout. A mapping is zero when it is new,
// and `commit` and `decommit` zero whatever is not.
unsafe impl<M: Mapper> Source for Bookkeeping<M> {
    fn page_bytes(&self) -> usize {
        self.0.page_bytes()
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
        self.0.map(layout)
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
                _ => self.0.unmap(start, layout),
            }
        }
    }

    fn host(&self) -> Option<&'static dyn Host> {
        Some(self.0)
    }

    fn set_nested(&self, is_nested: bool) -> bool {
        crate::nesting::set_nested(is_nested)
    }

    fn pause(&self) {
        std::thread::sleep(Duration::from_micros(20));
    }
}
