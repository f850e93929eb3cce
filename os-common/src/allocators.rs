//! A heap as the program's global allocator, and as the allocator of one collection.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use allocator_api2::alloc::{AllocError, Allocator};
use rdmem_core::{Heap, Result};

use crate::nesting::{is_nested, set_nested};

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
        let heap = self.heap.get().unwrap_or_else(|| inside(|| self.heap.get_or_init(self.build)));
        heap.as_ref().map_err(|error| *error)
    }

    /// Runs `ours` on the heap, or `nested` if this call comes from within it.
    #[inline]
    fn enter(
        &self,
        ours: impl FnOnce(&Heap) -> *mut u8,
        nested: impl FnOnce() -> *mut u8,
    ) -> *mut u8 {
        if is_nested() { nested() } else { inside(|| self.heap().map_or(ptr::null_mut(), ours)) }
    }

    #[inline]
    fn owner(&self, start: *mut u8) -> Option<&Heap> {
        self.heap.get()?.as_ref().ok().filter(|heap| heap.owns(start))
    }
}

/// An allocator must not unwind, so a panic of the user's code in here ends the process.
#[inline]
fn inside<T>(work: impl FnOnce() -> T) -> T {
    let before = set_nested(true);
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    set_nested(before);
    result.unwrap_or_else(|_| std::process::abort())
}

// SAFETY: each call goes to one of two sound allocators, and `owner` tells which gave a pointer.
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

/// A [`Heap`] for the collections of `allocator-api2` 0.2, such as hashbrown's.
#[derive(Clone, Debug)]
pub struct HeapAllocator(Heap);

impl HeapAllocator {
    /// It keeps the heap alive.
    pub fn new(heap: &Heap) -> Self {
        Self(heap.clone())
    }

    /// # Safety
    ///
    /// As for `Allocator::grow` or `Allocator::shrink`.
    unsafe fn resize(
        &self,
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller passes on a block of ours. The heap keeps its alignment; otherwise
        // we copy what both blocks have.
        unsafe {
            if old.size() > 0 && new.size() > 0 && new.align() <= old.align() {
                return block(GlobalAlloc::realloc(&self.0, start.as_ptr(), old, new.size()), new);
            }
            let moved = self.allocate(new)?;
            moved.cast().copy_from_nonoverlapping(start, old.size().min(new.size()));
            self.deallocate(start, old);
            Ok(moved)
        }
    }
}

fn block(start: *mut u8, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
    NonNull::new(ptr::slice_from_raw_parts_mut(start, layout.size())).ok_or(AllocError)
}

// SAFETY: blocks last until they are freed or the last clone goes, and clones share the heap.
unsafe impl Allocator for HeapAllocator {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        match layout.size() {
            0 => block(ptr::without_provenance_mut(layout.align()), layout),
            // SAFETY: the size is not zero.
            _ => block(unsafe { GlobalAlloc::alloc(&self.0, layout) }, layout),
        }
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        if layout.size() > 0 {
            // SAFETY: the caller passes on a block that the heap gave.
            unsafe { self.0.dealloc(start.as_ptr(), layout) };
        }
    }

    unsafe fn grow(
        &self,
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: our caller has the same duties.
        unsafe { self.resize(start, old, new) }
    }

    unsafe fn shrink(
        &self,
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: our caller has the same duties.
        unsafe { self.resize(start, old, new) }
    }
}
