//! A heap as the allocator of one collection.
#![expect(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::{self, NonNull};

use allocator_api2::alloc::{AllocError, Allocator};
use rdmem_core::Heap;

/// A [`Heap`] for the collections of `allocator-api2` 0.2, such as hashbrown's.
///
/// That version is part of rdmem's API: a later one would be served beside it, not in its place.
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
