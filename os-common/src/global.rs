//! A heap as the program's global allocator.
#![expect(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;
use std::sync::OnceLock;

use rdmem_core::{Heap, Result};

use crate::nesting::{is_nested, outside_global_heap};

/// A [`Heap`] for `#[global_allocator]`, built by the program's first allocation.
///
/// ```
/// # #[cfg(target_os = "linux")] use rdmem_linux as rdmem;
/// # #[cfg(windows)] use rdmem_windows as rdmem;
/// use rdmem::{Arena, GlobalHeap, METADATA, Pages};
///
/// #[global_allocator]
/// static GLOBAL: GlobalHeap = GlobalHeap::new(|| {
///     Arena::builder(METADATA, Pages::private()).max_bytes(64 << 30).build()?.heap()
/// });
///
/// let numbers = vec![7u8; 1000];
/// assert!(GLOBAL.heap()?.owns(numbers.as_ptr()));
/// # Ok::<(), rdmem::Error>(())
/// ```
///
/// What your function allocates comes from the system's allocator. So does what a source or a
/// device allocates when any arena or cache over `METADATA` calls it. If building fails, every
/// allocation fails.
#[derive(Debug)]
pub struct GlobalHeap {
    build: fn() -> Result<Heap>,
    heap: OnceLock<Result<Heap>>,
}

impl GlobalHeap {
    /// Nothing is built yet.
    pub const fn new(build: fn() -> Result<Heap>) -> Self {
        Self { build, heap: OnceLock::new() }
    }

    /// The heap, or why it could not be built.
    #[inline]
    pub fn heap(&self) -> Result<&Heap> {
        let heap = self
            .heap
            .get()
            .unwrap_or_else(|| outside_global_heap(|| self.heap.get_or_init(self.build)));
        heap.as_ref().map_err(|error| *error)
    }

    /// Runs `ours` on the heap, or `nested` if this call comes from within it.
    #[inline]
    fn enter(
        &self,
        ours: impl FnOnce(&Heap) -> *mut u8,
        nested: impl FnOnce() -> *mut u8,
    ) -> *mut u8 {
        if is_nested() {
            nested()
        } else {
            outside_global_heap(|| self.heap().map_or(ptr::null_mut(), ours))
        }
    }

    #[inline]
    fn owner(&self, start: *mut u8) -> Option<&Heap> {
        self.heap.get()?.as_ref().ok().filter(|heap| heap.owns(start))
    }
}

// SAFETY: each call goes to one of two sound allocators. `owner` tells which gave a live pointer,
// since the heap keeps a chunk while anything in it is live, and the system's lie outside its arena.
unsafe impl GlobalAlloc for GlobalHeap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: our caller has the same duties.
        unsafe { self.enter(|heap| GlobalAlloc::alloc(heap, layout), || System.alloc(layout)) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: our caller has the same duties, which make the new layout valid. A nested call
        // moves the bytes that both blocks have to the system's, and then frees ours.
        unsafe {
            let move_out = || {
                let new = System.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
                if !new.is_null() {
                    new.copy_from_nonoverlapping(start, bytes.min(layout.size()));
                    self.dealloc(start, layout);
                }
                new
            };
            match self.owner(start) {
                Some(_) => {
                    self.enter(|heap| GlobalAlloc::realloc(heap, start, layout, bytes), move_out)
                }
                None => System.realloc(start, layout, bytes),
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: our caller has the same duties. Freeing calls no source and no device.
        unsafe {
            match self.owner(start) {
                Some(heap) => heap.dealloc(start, layout),
                None => System.dealloc(start, layout),
            }
        }
    }
}
