//! A pool of equal blocks that any thread can allocate and free without a lock.

mod bitmap;
mod blocks;
mod builder;
mod life;
mod magazine;
mod stack;

use core::ptr::NonNull;

pub use builder::PoolBuilder;
pub use magazine::Magazine;

use crate::buf::Extent;
use crate::meta::Shared;
use crate::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use crate::{Arena, Buf, Result, StaticSource, ensure, error};
use bitmap::{BITS, Bitmap, Bits};
use blocks::Blocks;
use builder::Shape;
use life::Life;

/// Blocks of one size and alignment, from an [`Arena`].
///
/// Allocation and freeing are lock-free. Growth is not: it calls the source and the devices, and
/// other threads that find no block wait for it. Clones name the same pool but start looking in
/// different places, so give each thread its own, or better a [`Magazine`].
pub struct Pool {
    life: Shared<Life>,
    /// The word that gave the last block. Relaxed, with no partner: only a hint.
    cursor: AtomicUsize,
}

/// A snapshot of a pool's use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// The blocks that exist now, free or not.
    pub blocks: usize,
    /// Those that are in no buffer and no magazine.
    pub free_blocks: usize,
    /// The most that can exist.
    pub max_blocks: usize,
    /// How often blocks were added, the first ones included.
    pub growths: usize,
    /// The memory that the pool holds in its arena.
    pub committed_bytes: usize,
    /// The pool's bookkeeping, which is sized for `max_blocks`.
    pub metadata_bytes: usize,
}

impl Pool {
    fn new(arena: Arena, shape: Shape) -> Result<Self> {
        let meta = arena.meta();
        let life = Shared::new(meta, Life::new(Blocks::new(arena, shape)?)?)?;
        let blocks = life.blocks();
        blocks.grow(&mut blocks.growth.take(meta), blocks.shape.first_blocks)?;
        Ok(Self { life, cursor: AtomicUsize::new(0) })
    }

    /// The most that a pool takes from a [`StaticSource`] for its metadata, when its
    /// `max_blocks` blocks fill up to `regions` regions.
    pub const fn metadata_bytes(max_blocks: usize, regions: usize) -> usize {
        // Rounding up to whole slabs, and each slab up to a power of two, each at most doubles.
        let words = Bitmap::words_for(4 * max_blocks);
        Life::METADATA_BYTES
            + StaticSource::cost_of::<AtomicUsize>(words)
            + StaticSource::cost_of::<AtomicU32>(regions)
    }

    /// The length of each buffer.
    #[inline]
    pub fn block_bytes(&self) -> usize {
        self.blocks().shape.block_bytes
    }

    /// Takes a block, and grows the pool if none is free.
    #[inline]
    pub fn alloc(&self) -> Result<Buf> {
        self.take(1, Blocks::take_or_grow).map(|bits| self.lend_first(bits))
    }

    /// Takes a block that is free now. It never grows or waits, so an interrupt handler may use it.
    #[inline]
    pub fn try_alloc(&self) -> Result<Buf> {
        self.take(1, Blocks::take_surely).map(|bits| self.lend_first(bits))
    }

    /// Takes back a block that [`Buf::into_raw`] gave up.
    ///
    /// It refuses a pointer that is not the start of one of this pool's blocks, and a block that
    /// is free in the pool. It cannot tell that a block is in a magazine or in another buffer.
    ///
    /// # Safety
    ///
    /// If the pointer is the start of a block, it came from `into_raw`, it is used here only once,
    /// and the block's bytes are still initialised.
    #[expect(unsafe_code)]
    pub unsafe fn from_raw(&self, start: NonNull<u8>) -> Result<Buf> {
        let index = self.blocks().index(start).ok_or(error!(
            WrongOwner,
            "address {} is not the start of a block of this pool; return it to the pool it came from",
            start.addr().get()
        ))?;
        ensure!(
            self.blocks().free.peek(Bits::one(index)) == 0,
            WrongOwner,
            "the block at address {} is free already; free each block once",
            start.addr().get()
        );
        // SAFETY: the caller passes on its ownership of this block of ours.
        Ok(unsafe { Buf::new(self.extent(start)) })
    }

    /// Gives the arena back each region whose blocks are all free, keeping `first_blocks`, and
    /// returns the bytes given back. Blocks in a magazine are not free.
    pub fn trim(&self) -> usize {
        let blocks = self.blocks();
        blocks.trim(&mut blocks.growth.take(blocks.arena.meta()), blocks.shape.first_blocks)
    }

    /// How the pool is used now. This reads a bit for every block.
    pub fn stats(&self) -> PoolStats {
        let blocks = self.blocks();
        let growth = blocks.growth.take(blocks.arena.meta());
        let free_in =
            |word| blocks.free.peek(Bits { word, mask: usize::MAX }).count_ones() as usize;
        PoolStats {
            blocks: growth.blocks,
            free_blocks: blocks.words().map(free_in).sum(),
            max_blocks: blocks.shape.max_blocks,
            growths: growth.times,
            committed_bytes: growth.slabs * blocks.shape.slab_regions * blocks.arena.region_bytes(),
            metadata_bytes: Life::METADATA_BYTES + blocks.table_bytes(),
        }
    }

    #[inline]
    fn blocks(&self) -> &Blocks {
        self.life.blocks()
    }

    #[inline]
    fn extent(&self, start: NonNull<u8>) -> Extent {
        Extent { start, bytes: self.block_bytes(), home: self.life.home() }
    }

    /// Takes from 1 to `most` blocks near the cursor, or else those that `otherwise` gives.
    #[inline(always)]
    fn take(&self, most: usize, otherwise: fn(&Blocks, usize) -> Result<Bits>) -> Result<Bits> {
        let word = self.cursor.load(Ordering::Relaxed);
        match self.blocks().free.take(word, most) {
            0 => self.take_elsewhere(word, most, otherwise),
            mask => Ok(Bits { word, mask }),
        }
    }

    fn take_elsewhere(
        &self,
        cursor: usize,
        most: usize,
        otherwise: fn(&Blocks, usize) -> Result<Bits>,
    ) -> Result<Bits> {
        let bits = match self.blocks().take_quickly(cursor, most) {
            Some(bits) => bits,
            None => otherwise(self.blocks(), most)?,
        };
        if bits.word != cursor {
            self.cursor.store(bits.word, Ordering::Relaxed);
        }
        Ok(bits)
    }

    /// Makes a buffer of the one block that `take` has just returned.
    #[inline]
    #[expect(unsafe_code)]
    fn lend_first(&self, bits: Bits) -> Buf {
        let start = self.blocks().address(bits.word * BITS + bits.mask.trailing_zeros() as usize);
        // SAFETY: clearing its bit made the block ours. Its slab was committed, hence zeroed, and
        // every owner since has left it initialised.
        unsafe { Buf::new(self.extent(start)) }
    }
}

impl Clone for Pool {
    fn clone(&self) -> Self {
        // Reversing the bits of 1, 2, 3... gives 1/2, 1/4, 3/4... of the way through the words.
        let order = self.life.handles_made.fetch_add(1, Ordering::Relaxed).wrapping_add(1) as u8;
        let cursor = self.blocks().words().end as u64 * u64::from(order.reverse_bits()) / 256;
        Self { life: self.life.clone(), cursor: AtomicUsize::new(cursor as usize) }
    }
}

debug_fields!(Pool: |this| { block_bytes: this.block_bytes(), stats: this.stats() });
