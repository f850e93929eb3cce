//! Checks the settings of a pool, and works out how its blocks lie in the arena.

use super::Pool;
use crate::{Arena, Result, ensure, error};

/// The settings of a [`Pool`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolBuilder {
    arena: Arena,
    block_bytes: usize,
    align: usize,
    first_blocks: usize,
    increment_blocks: Option<usize>,
    max_blocks: Option<usize>,
}

/// How a pool's blocks lie. A slab is the shortest run of regions that holds a block.
///
/// Block `i` of slab `s` has the index `s << slab_shift | i`.
pub(super) struct Shape {
    pub(super) block_bytes: usize,
    pub(super) align: usize,
    /// From the start of one block to the next.
    pub(super) stride: usize,
    pub(super) slab_regions: usize,
    pub(super) slab_blocks: usize,
    pub(super) slab_shift: u32,
    pub(super) first_blocks: usize,
    pub(super) increment_blocks: usize,
    pub(super) max_blocks: usize,
    /// The inverse of the stride's odd factor, modulo the word size.
    inverse: usize,
}

impl Shape {
    /// `offset / stride`, without a division, for an offset that is a multiple of the stride.
    #[inline]
    pub(super) fn strides_in(&self, offset: usize) -> usize {
        (offset >> self.stride.trailing_zeros()).wrapping_mul(self.inverse)
    }
}

/// Newton's method: an odd number is its own inverse to 3 bits, and each step doubles that.
fn inverse_of(odd: usize) -> usize {
    (0..5).fold(odd, |guess, _| guess.wrapping_mul(2usize.wrapping_sub(odd.wrapping_mul(guess))))
}

impl Arena {
    /// Starts a pool of blocks of `block_bytes` each.
    pub fn pool(&self, block_bytes: usize) -> PoolBuilder {
        PoolBuilder {
            arena: self.clone(),
            block_bytes,
            align: 64,
            first_blocks: 0,
            increment_blocks: None,
            max_blocks: None,
        }
    }
}

impl PoolBuilder {
    /// The alignment of every block: any power of two. The default is 64.
    ///
    /// A block whose size is a power of two is aligned to that size anyway, up to a region.
    pub fn align(mut self, bytes: usize) -> Self {
        self.align = bytes;
        self
    }

    /// The blocks that `build` makes at once, and that trimming always leaves. The default is 0.
    pub fn first_blocks(mut self, blocks: usize) -> Self {
        self.first_blocks = blocks;
        self
    }

    /// The blocks to add when none is free. The default is as many as fill one region, or one.
    pub fn increment_blocks(mut self, blocks: usize) -> Self {
        self.increment_blocks = Some(blocks);
        self
    }

    /// The most blocks that the pool will have. The default is as many as fit in the arena.
    pub fn max_blocks(mut self, blocks: usize) -> Self {
        self.max_blocks = Some(blocks);
        self
    }

    /// Makes the pool with its first blocks, or nothing at all.
    pub fn build(self) -> Result<Pool> {
        let shape = self.shape()?;
        Pool::new(self.arena, shape)
    }

    fn shape(&self) -> Result<Shape> {
        let Self { block_bytes, align, first_blocks, .. } = *self;
        ensure!(block_bytes > 0, InvalidInput, "a block cannot have 0 bytes; give it a size");
        ensure!(
            align.is_power_of_two(),
            InvalidInput,
            "an alignment of {} is not a power of two; use one such as 64 or 4096",
            align
        );
        let (region_bytes, arena_bytes) = (self.arena.region_bytes(), self.arena.stats().max_bytes);
        let stride = block_bytes.checked_next_multiple_of(align).filter(|&s| s <= arena_bytes);
        let stride = stride.ok_or(error!(
            InvalidInput,
            "a block of {} bytes aligned to {} does not fit in an arena of {}; raise `max_bytes`",
            block_bytes,
            align,
            arena_bytes
        ))?;
        let slab_regions = block_bytes.div_ceil(region_bytes);
        let slab_bytes = slab_regions * region_bytes;
        ensure!(
            slab_bytes <= self.arena.max_run_bytes(),
            Unsupported,
            "a block of {} bytes needs one registration of {}, and a device registers {} at most; \
             use smaller blocks",
            block_bytes,
            slab_bytes,
            self.arena.max_run_bytes()
        );
        let slab_blocks = if slab_regions == 1 { (slab_bytes / stride.max(1)).max(1) } else { 1 };
        let fitting = arena_bytes.checked_div(slab_bytes.max(stride)).unwrap_or(0) * slab_blocks;
        let max_blocks = self.max_blocks.unwrap_or(fitting);
        let increment_blocks = self.increment_blocks.unwrap_or(slab_blocks);
        ensure!(
            max_blocks > 0 && increment_blocks > 0,
            InvalidInput,
            "`max_blocks` is {} and `increment_blocks` is {}; make both at least 1",
            max_blocks,
            increment_blocks
        );
        let most_asked = max_blocks.max(first_blocks);
        ensure!(
            most_asked <= fitting,
            InvalidInput,
            "{} blocks of {} bytes do not fit in the arena, which holds {} of them; \
             ask for fewer or raise `max_bytes`",
            most_asked,
            block_bytes,
            fitting
        );
        ensure!(
            first_blocks <= max_blocks,
            InvalidInput,
            "`first_blocks` is {}, more than the {} of `max_blocks`; lower it",
            first_blocks,
            max_blocks
        );
        let slab_blocks = slab_blocks.min(max_blocks);
        Ok(Shape {
            block_bytes,
            align,
            stride,
            slab_regions,
            slab_blocks,
            slab_shift: slab_blocks.next_power_of_two().trailing_zeros(),
            first_blocks,
            increment_blocks,
            max_blocks,
            inverse: inverse_of(stride >> stride.trailing_zeros()),
        })
    }
}
