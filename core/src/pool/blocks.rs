//! The blocks of a pool: where each one lies, and how they are added and taken away.
//!
//! Invariant: each block that has been made is either in `free` or has exactly one owner, and a
//! slab goes back to the arena only when all of its blocks have been claimed from `free`.
#![expect(unsafe_code)]

use core::ops::Range;
use core::ptr::NonNull;

use super::bitmap::{BITS, Bitmap, Bits};
use super::builder::Shape;
use crate::meta::Numbered;
use crate::sync::Turn;
use crate::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use crate::{Arena, Result, error};

pub(super) struct Blocks {
    pub(super) arena: Arena,
    pub(super) shape: Shape,
    pub(super) free: Bitmap,
    /// Each slab's first region plus one, or 0 for none. Relaxed suffices: it is written before
    /// the Release in `Bitmap::put`, and read by owners of its blocks or under `growth`.
    slabs: Numbered<AtomicU32>,
    /// No slab from this one on has ever been made. Written under `growth`; Relaxed, with no
    /// partner, because other readers use it only to bound a search.
    slabs_reached: AtomicUsize,
    pub(super) growth: Turn<Growth>,
}

#[derive(Default)]
pub(super) struct Growth {
    pub(super) blocks: usize,
    pub(super) slabs: usize,
    pub(super) times: usize,
    /// The indexes not yet made into blocks, in the one slab that has any.
    spare: Range<usize>,
    /// No slab below this one is vacant.
    floor: usize,
}

impl Blocks {
    pub(super) fn new(arena: Arena, shape: Shape) -> Result<Self> {
        let slabs = shape.max_blocks.div_ceil(shape.slab_blocks.max(1));
        Ok(Self {
            free: Bitmap::new(arena.meta(), slabs << shape.slab_shift)?,
            slabs: Numbered::zeroed(arena.meta(), slabs)?,
            slabs_reached: AtomicUsize::new(0),
            growth: Turn::default(),
            arena,
            shape,
        })
    }

    pub(super) fn table_bytes(&self) -> usize {
        self.free.bytes() + size_of_val(&*self.slabs)
    }

    /// The name under which we hold runs of the arena.
    #[inline]
    fn holder(&self) -> usize {
        self.slabs.as_ptr().addr()
    }

    /// The words of `free` that can have a block.
    pub(super) fn words(&self) -> Range<usize> {
        0..(self.slabs_reached.load(Ordering::Relaxed) << self.shape.slab_shift).div_ceil(BITS)
    }

    #[inline]
    fn first_region(&self, slab: usize) -> Option<usize> {
        (self.slabs.get(slab)?.load(Ordering::Relaxed) as usize).checked_sub(1)
    }

    /// The address of a block that the caller owns.
    #[inline]
    pub(super) fn address(&self, index: usize) -> NonNull<u8> {
        let slab = index >> self.shape.slab_shift;
        let offset = (index - (slab << self.shape.slab_shift)) * self.shape.stride;
        let start = self.arena.region_start(self.first_region(slab).unwrap_or_default());
        start.map_addr(|start| start.saturating_add(offset))
    }

    /// The index of the block that starts at `address`, if one of ours does.
    #[inline]
    pub(super) fn index(&self, address: NonNull<u8>) -> Option<usize> {
        let slab = self.arena.tag_of(address, self.holder())?;
        let start = self.arena.region_start(self.first_region(slab)?);
        let offset = address.addr().get().wrapping_sub(start.addr().get());
        let place = self.shape.strides_in(offset);
        (place < self.shape.slab_blocks && place * self.shape.stride == offset)
            .then(|| slab << self.shape.slab_shift | place)
    }

    /// As `index`, for an address that is known to start one of our blocks.
    #[inline]
    pub(super) fn index_of_own(&self, address: NonNull<u8>) -> Option<usize> {
        let slab = self.arena.tag_of(address, self.holder())?;
        // Regions are aligned to their size, and each block starts in the first of its slab.
        let offset = address.addr().get() & (self.arena.region_bytes() - 1);
        Some(slab << self.shape.slab_shift | self.shape.strides_in(offset))
    }

    /// Takes up to `most` blocks from the word that `find` offers, until it offers none.
    #[inline(always)]
    fn take_where(&self, most: usize, find: impl Fn() -> Option<usize>) -> Option<Bits> {
        loop {
            let word = find()?;
            let mask = self.free.take(word, most);
            if mask != 0 {
                return Some(Bits { word, mask });
            }
        }
    }

    /// Takes from 1 to `most` blocks, at or after word `from` if it can. Lock-free.
    #[inline(always)]
    pub(super) fn take_quickly(&self, from: usize, most: usize) -> Option<Bits> {
        self.take_where(most, || self.free.find(from))
    }

    /// Reads every word, so that it cannot miss a block that is free throughout. Lock-free.
    #[cold]
    pub(super) fn take_surely(&self, most: usize) -> Result<Bits> {
        self.take_where(most, || self.free.scan(self.words())).ok_or(error!(
            Exhausted,
            "no block of {} bytes is free in a pool of at most {}; \
             free some, drain the magazines or raise `max_blocks`",
            self.shape.block_bytes,
            self.shape.max_blocks
        ))
    }

    /// Takes from 1 to `most` blocks after `take_quickly` has failed, growing if need be.
    #[cold]
    pub(super) fn take_or_grow(&self, most: usize) -> Result<Bits> {
        if self.shape.first_blocks == self.shape.max_blocks {
            return self.take_surely(most);
        }
        // The turn also waits out a `trim`, which holds free blocks for a moment.
        let mut growth = self.growth.take(self.arena.meta());
        let mut grown = Ok(());
        loop {
            if let Some(bits) = self.take_quickly(0, most) {
                return Ok(bits);
            }
            let room = self.shape.max_blocks - growth.blocks;
            if room == 0 || grown.is_err() {
                return self.take_surely(most).map_err(|full| grown.err().unwrap_or(full));
            }
            grown = self.grow(&mut growth, self.shape.increment_blocks.min(room));
        }
    }

    /// Makes `count` more blocks. After an error, those made so far stay.
    pub(super) fn grow(&self, growth: &mut Growth, count: usize) -> Result<()> {
        let (before, goal) = (growth.blocks, growth.blocks + count);
        while growth.blocks < goal {
            if growth.spare.is_empty() {
                growth.spare = self.add_slab(growth)?;
            }
            growth.times += usize::from(growth.blocks == before);
            let made = growth.spare.len().min(goal - growth.blocks);
            let start = growth.spare.start;
            Bits::covering(start..start + made).for_each(|bits| self.free.put(bits));
            growth.spare.start += made;
            growth.blocks += made;
        }
        Ok(())
    }

    fn indexes(&self, slab: usize) -> Range<usize> {
        let start = slab << self.shape.slab_shift;
        start..start + self.shape.slab_blocks
    }

    fn add_slab(&self, growth: &mut Growth) -> Result<Range<usize>> {
        // All slabs are full and together have fewer than `max_blocks`, so one is vacant.
        while self.first_region(growth.floor).is_some() {
            growth.floor += 1;
        }
        let (slab, shape) = (growth.floor, &self.shape);
        let region =
            self.arena.grow(shape.slab_regions, shape.align, self.holder(), slab, false)?;
        self.slabs[slab].store(region as u32 + 1, Ordering::Relaxed);
        self.slabs_reached.fetch_max(slab + 1, Ordering::Relaxed);
        growth.slabs += 1;
        Ok(self.indexes(slab))
    }

    /// Gives back each slab whose blocks are all free, while at least `keep` blocks remain.
    /// Returns the bytes given back.
    pub(super) fn trim(&self, growth: &mut Growth, keep: usize) -> usize {
        let before = growth.slabs;
        for slab in (0..self.slabs_reached.load(Ordering::Relaxed)).rev() {
            let Some(region) = self.first_region(slab) else { continue };
            let mut made = self.indexes(slab);
            let has_spare = made.end == growth.spare.end;
            if has_spare {
                made.end = growth.spare.start;
            }
            if growth.blocks - made.len() < keep || !self.claim_all(made.clone()) {
                continue;
            }
            if has_spare {
                growth.spare = 0..0;
            }
            growth.blocks -= made.len();
            growth.slabs -= 1;
            growth.floor = growth.floor.min(slab);
            self.slabs[slab].store(0, Ordering::Relaxed);
            // SAFETY: `add_slab` got this run, and we have claimed every block in it.
            unsafe { self.arena.shrink(region, self.shape.slab_regions) };
        }
        (before - growth.slabs) * self.shape.slab_regions * self.arena.region_bytes()
    }

    /// Claims all of these blocks, or none.
    fn claim_all(&self, indexes: Range<usize>) -> bool {
        let words = Bits::covering(indexes);
        if words.clone().any(|bits| self.free.peek(bits) != bits.mask) {
            return false;
        }
        for (done, bits) in words.clone().enumerate() {
            let mask = self.free.claim(bits);
            if mask != bits.mask {
                let claimed = words.take(done).chain([Bits { mask, ..bits }]);
                claimed.for_each(|bits| self.free.put(bits));
                return false;
            }
        }
        true
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        let slabs = 0..self.slabs_reached.load(Ordering::Relaxed);
        for region in slabs.filter_map(|slab| self.first_region(slab)) {
            // SAFETY: `add_slab` got this run, and a pool is destroyed only when no block is out.
            unsafe { self.arena.shrink(region, self.shape.slab_regions) };
        }
    }
}
