//! A heap for any size and alignment.
//!
//! It has two sides, which share no chunk: one lends `Buf`s and the other raw pointers. So bytes
//! that a raw allocation left uninitialised reach a `Buf` only after the source has zeroed them.

mod chunks;
mod extents;
mod life;
mod raw;
mod side;
mod slabs;

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::buf::Extent;
use crate::meta::Shared;
use crate::{Arena, Buf, Result, ensure, error};
use life::Open;
use side::{Side, not_live};

/// Registered memory of any size and alignment, from an [`Arena`].
///
/// Any thread may allocate and free. Both take constant time under a short lock, unless the heap
/// has to grow. Clones name the same heap. Dropping the last frees the raw allocations that are
/// left; a [`Buf`] keeps its memory alive.
#[derive(Clone)]
pub struct Heap(Shared<Sides>);

struct Sides {
    bufs: Open,
    raw: Open,
}

/// A snapshot of a heap's use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeapStats {
    /// The live buffers.
    pub bufs: usize,
    /// The live raw allocations.
    pub raw_allocations: usize,
    /// The usable bytes of both.
    pub allocated_bytes: usize,
    /// The memory that the heap holds in its arena.
    pub committed_bytes: usize,
}

impl Arena {
    /// Makes a heap. It commits nothing yet, and can share the arena with pools and other heaps.
    pub fn heap(&self) -> Result<Heap> {
        let sides = Sides { bufs: Open::new(self)?, raw: Open::new(self)? };
        Ok(Heap(Shared::new(self.meta(), sides)?))
    }
}

#[inline]
fn checked_layout(bytes: usize, align: usize) -> Result<Layout> {
    Layout::from_size_align(bytes, align).ok().filter(|_| bytes > 0).ok_or_else(|| {
        error!(
            InvalidInput,
            "cannot allocate {} bytes aligned to {}; ask for 1 byte or more, within the address \
             space, and align to a power of two",
            bytes,
            align
        )
    })
}

#[expect(unsafe_code)]
impl Heap {
    /// The most that a heap takes from a [`StaticSource`](crate::StaticSource) for its metadata,
    /// in an arena of so many regions.
    pub const fn metadata_bytes(regions: usize, region_bytes: usize) -> usize {
        Shared::<Sides>::METADATA_BYTES + 2 * Side::metadata_bytes(regions, region_bytes)
    }

    /// Gives a buffer of exactly `bytes`, with zeros or what an earlier buffer left in it.
    #[inline]
    pub fn alloc(&self, bytes: usize, align: usize) -> Result<Buf> {
        let start = self.0.bufs.alloc(checked_layout(bytes, align)?)?;
        // SAFETY: this side has just lent it. Its chunks were committed, hence zeroed, and only
        // `Buf`s have had them since.
        Ok(unsafe { Buf::new(Extent { start, bytes, home: self.0.bufs.home() }) })
    }

    /// As [`alloc`](Self::alloc), filled with zeros by the source, which may refuse.
    pub fn alloc_zeroed(&self, bytes: usize, align: usize) -> Result<Buf> {
        let buf = self.alloc(bytes, align)?;
        // SAFETY: the buffer is committed, and ours alone.
        unsafe { self.0.bufs.arena.source().zero(buf.extent().start, bytes) }.map(|()| buf)
    }

    /// Changes a buffer's length, in place if it can. It keeps its contents, alignment and
    /// placement, and added bytes are as from `alloc`. After an error it is as it was.
    pub fn realloc(&self, buf: &mut Buf, bytes: usize) -> Result<()> {
        let Extent { start, bytes: old_bytes, home } = buf.extent();
        ensure!(
            home == self.0.bufs.home(),
            WrongOwner,
            "this buffer of {} bytes is not from this heap; resize it with the heap that gave it",
            old_bytes
        );
        checked_layout(bytes, 1)?;
        match self.0.bufs.resize(start, bytes)? {
            // SAFETY: it now has room, in a chunk that only `Buf`s have had.
            None => unsafe { buf.set_len(bytes) },
            Some(old) => {
                let new = self.alloc(bytes, old.align)?;
                // SAFETY: both buffers are ours alone, and one that has to move is growing.
                unsafe { self.0.bufs.arena.source().copy(start, new.extent().start, old_bytes) }?;
                *buf = new;
            }
        }
        Ok(())
    }

    /// Takes back a buffer that [`Buf::into_raw`] gave up, with a length of up to its usable size.
    ///
    /// # Safety
    ///
    /// If a buffer of this heap starts there, the pointer came from `into_raw`, it is used here
    /// only once, and all the usable bytes are still initialised.
    pub unsafe fn from_raw(&self, start: NonNull<u8>, bytes: usize) -> Result<Buf> {
        let usable_bytes = self.0.bufs.block(start).ok_or_else(|| not_live(start))?.usable_bytes;
        checked_layout(bytes, 1)?;
        crate::window::check_range(0, bytes as u64, usable_bytes as u64)?;
        // SAFETY: the caller passes on its ownership of this allocation of ours.
        Ok(unsafe { Buf::new(Extent { start, bytes, home: self.0.bufs.home() }) })
    }

    /// How far the buffer or raw allocation at `start` can grow for nothing, or `None` if no live
    /// one of this heap starts there.
    pub fn usable_bytes(&self, start: *const u8) -> Option<usize> {
        let start = NonNull::new(start.cast_mut())?;
        self.side_of(start)?.block(start).map(|block| block.usable_bytes)
    }

    /// Whether `address` lies in memory that this heap holds, allocated or not. It takes no lock.
    #[inline]
    pub fn owns(&self, address: *const u8) -> bool {
        NonNull::new(address.cast_mut()).is_some_and(|address| self.side_of(address).is_some())
    }

    #[inline]
    fn side_of(&self, address: NonNull<u8>) -> Option<&Side> {
        let holds = |side: &&Side| side.arena.tag_of(address, side.holder()).is_some();
        [&*self.0.raw, &*self.0.bufs].into_iter().find(holds)
    }

    /// Gives the arena back each chunk in which nothing is allocated, and returns their bytes.
    pub fn trim(&self) -> usize {
        let trim = |side: &Side| side.trim().0;
        self.0.bufs.arena.budget().as_reclaim(|| trim(&self.0.bufs) + trim(&self.0.raw))
    }

    /// How the heap is used now.
    pub fn stats(&self) -> HeapStats {
        let ((bufs, buf_bytes), (raw_allocations, raw_bytes)) =
            (self.0.bufs.totals(), self.0.raw.totals());
        let committed = |side: &Side| side.space().committed_bytes;
        HeapStats {
            bufs,
            raw_allocations,
            allocated_bytes: buf_bytes + raw_bytes,
            committed_bytes: committed(&self.0.bufs) + committed(&self.0.raw),
        }
    }
}

debug_fields!(Heap: |this| { stats: this.stats() });
