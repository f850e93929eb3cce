//! A source that hands out parts of one static slice, for machines with no operating system.
#![expect(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use spin::mutex::SpinMutex;

use crate::runs::Runs;
use crate::{Result, Source, error};

const UNIT_BYTES: usize = 32;

/// A [`Source`] over a static slice. It serves for an arena's memory and for its metadata.
///
/// Reserving and releasing take a spin lock, so don't build or drop rdmem's objects in an
/// interrupt handler. Allocating from a pool and freeing to it never come here.
pub struct StaticSource {
    base: NonNull<u8>,
    bytes: usize,
    runs: SpinMutex<Runs<&'static mut [u8]>>,
}

// SAFETY: `base` points into a `&'static mut [u8]` that we own, and `runs` lends out each part
// of it to one user at a time, under a lock.
unsafe impl Send for StaticSource {}
// SAFETY: as for `Send`.
unsafe impl Sync for StaticSource {}

impl StaticSource {
    /// The length of a slice that can give `bytes` in one reservation aligned to `align`.
    ///
    /// For metadata, pass the sum of the `metadata_bytes` of your objects, and 1.
    pub const fn slice_bytes(bytes: usize, align: usize) -> usize {
        let usable = bytes + align + 2 * UNIT_BYTES;
        size_of::<Self>() + align_of::<Self>() + usable + usable / (8 * UNIT_BYTES - 1) + 2
    }

    /// The most that a reservation can use up in the slice, with rounding and padding.
    pub(crate) const fn cost_of<T>(count: usize) -> usize {
        let padding = align_of::<T>().saturating_sub(UNIT_BYTES);
        (size_of::<T>() * count).next_multiple_of(UNIT_BYTES) + padding
    }

    /// Takes over `memory`. The source itself lives at its start, before what it hands out.
    pub fn new(memory: &'static mut [u8]) -> Result<&'static Self> {
        let (bytes, least) = (memory.len(), Self::slice_bytes(1, 1));
        let [header, map, rest] = Self::divide(memory).filter(|_| bytes >= least).ok_or(error!(
            InvalidInput,
            "a static source of {} bytes is too small; give it at least {}", bytes, least
        ))?;
        map.fill(0);
        let runs = SpinMutex::new(Runs::new(map, rest.len() / UNIT_BYTES));
        let source = Self { bytes: rest.len(), base: NonNull::from(rest).cast(), runs };
        let header = NonNull::from(header).cast::<Self>();
        // SAFETY: `header` is ours for ever, and was cut to the size and alignment of `Self`.
        unsafe {
            header.write(source);
            Ok(header.as_ref())
        }
    }

    /// Cuts a slice into aligned room for `Self`, a bit for each unit, and the units.
    fn divide(memory: &mut [u8]) -> Option<[&mut [u8]; 3]> {
        let padding = memory.as_ptr().align_offset(align_of::<Self>());
        let (header, rest) = memory.get_mut(padding..)?.split_at_mut_checked(size_of::<Self>())?;
        let (map, rest) = rest.split_at_mut_checked(rest.len().div_ceil(8 * UNIT_BYTES))?;
        let padding = rest.as_ptr().align_offset(UNIT_BYTES);
        Some([header, map, rest.get_mut(padding..)?])
    }
}

// SAFETY: `runs` gives disjoint, suitably aligned parts of a slice that lives for ever, and
// `commit` zeroes them.
unsafe impl Source for StaticSource {
    fn page_bytes(&self) -> usize {
        UNIT_BYTES
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        let [count, align, origin] = [layout.size(), layout.align(), self.base.addr().get()]
            .map(|it| it.div_ceil(UNIT_BYTES));
        let first = self.runs.lock().take(count, align, origin);
        let first = first.ok_or(error!(
            OutOfMemory,
            "a static source of {} bytes has no room for {} more, aligned to {}; \
             give it a longer slice, or ask for less",
            self.bytes,
            layout.size(),
            layout.align()
        ))?;
        // SAFETY: `runs` counts only the whole units that follow `base`.
        Ok(unsafe { self.base.add(first * UNIT_BYTES) })
    }

    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: the caller has reserved the range, and nothing uses it yet.
        unsafe { start.write_bytes(0, bytes) };
        Ok(())
    }

    unsafe fn decommit(&self, _: NonNull<u8>, _: usize) {}

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        let first = (start.addr().get() - self.base.addr().get()) / UNIT_BYTES;
        self.runs.lock().give(first, layout.size().div_ceil(UNIT_BYTES));
    }
}

debug_fields!(StaticSource: |this| { bytes: this.bytes });
