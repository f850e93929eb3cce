//! The side of a heap that lends raw pointers, and its end.
#![expect(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use super::side::not_live;
use super::{Heap, Sides, checked_layout};
use crate::{Refused, Result, error};

impl Heap {
    /// Gives uninitialised memory that lives until [`free_raw`](Self::free_raw) or the heap's end.
    #[inline]
    pub fn alloc_raw(&self, bytes: usize, align: usize) -> Result<NonNull<u8>> {
        self.0.raw.alloc(checked_layout(bytes, align)?)
    }

    /// As [`alloc_raw`](Self::alloc_raw), filled with zeros by the source, which may refuse.
    pub fn alloc_raw_zeroed(&self, bytes: usize, align: usize) -> Result<NonNull<u8>> {
        let start = self.alloc_raw(bytes, align)?;
        // SAFETY: the allocation is committed, and ours alone.
        let zeroed = unsafe { self.0.raw.arena.source().zero(start, bytes) };
        zeroed.map(|()| start).inspect_err(|_| _ = self.0.raw.free(start))
    }

    /// As [`realloc`](Self::realloc), for a raw allocation. Returns where it is now.
    ///
    /// # Safety
    ///
    /// As for [`free_raw`](Self::free_raw), unless this fails.
    pub unsafe fn realloc_raw(&self, start: NonNull<u8>, bytes: usize) -> Result<NonNull<u8>> {
        checked_layout(bytes, 1)?;
        let Some(old) = self.0.raw.resize(start, bytes)? else { return Ok(start) };
        let new = self.alloc_raw(bytes, old.align)?;
        // SAFETY: both allocations are ours alone, and one that has to move is growing.
        let copied = unsafe { self.0.raw.arena.source().copy(start, new, old.usable_bytes) };
        self.0.raw.free(if copied.is_ok() { start } else { new });
        copied.map(|()| new)
    }

    /// Frees a raw allocation. It refuses any address at which no live one starts.
    ///
    /// # Safety
    ///
    /// If one does start there, it is the caller's, and is not used again.
    #[inline]
    pub unsafe fn free_raw(&self, start: NonNull<u8>) -> Result<()> {
        self.0.raw.free(start).map(drop).ok_or_else(|| not_live(start))
    }

    /// Ends the heap as dropping its last handle does, and gives `report` the address and usable
    /// bytes of each raw allocation that it frees. It is refused while the heap has clones.
    pub fn close(self, report: impl FnMut(NonNull<u8>, usize)) -> Result<(), Refused<Self>> {
        let error = error!(InvalidInput, "the heap has other handles; drop its clones first");
        let mut sides =
            self.0.try_unwrap().map_err(|sides| Refused { error, value: Self(sides) })?;
        // SAFETY: this side lends no `Buf`, and raw allocations end with the last handle.
        unsafe { sides.raw.free_all(report) };
        Ok(())
    }

    /// Rust's collections would write to what they are given, so it must be the CPU's to write.
    #[inline]
    fn for_cpu(&self, alloc: impl FnOnce() -> Result<NonNull<u8>>) -> *mut u8 {
        let start = self.0.raw.arena.cpu_can_access().then(alloc);
        start.and_then(Result::ok).map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}

impl Drop for Sides {
    fn drop(&mut self) {
        // SAFETY: as in `close`.
        unsafe { self.raw.free_all(|_, _| {}) };
    }
}

// SAFETY: allocations are disjoint, fit their layouts and last until they are freed or the last
// handle goes. Nothing in rdmem's core uses the global allocator.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.for_cpu(|| self.alloc_raw(layout.size(), layout.align()))
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.for_cpu(|| self.alloc_raw_zeroed(layout.size(), layout.align()))
    }

    unsafe fn realloc(&self, start: *mut u8, _: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller passes on an allocation of ours, which is not null.
        self.for_cpu(|| unsafe { self.realloc_raw(NonNull::new_unchecked(start), bytes) })
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, _: Layout) {
        // SAFETY: as in `realloc`. Such a pointer is never refused.
        unsafe { self.free_raw(NonNull::new_unchecked(start)) }.ok();
    }
}
