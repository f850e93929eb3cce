//! A stack of blocks for one thread, refilled from a pool and drained to it a word at a time.
//!
//! Invariant: each address on the stack is a block of `pool` that the magazine owns.
#![expect(unsafe_code)]

use core::hint::cold_path;
use core::ptr::NonNull;

use super::Pool;
use super::bitmap::{BITS, Bits, low_bits};
use super::blocks::Blocks;
use super::stack::Stack;
use crate::buf::{Extent, Home};
use crate::{Buf, Refused, Result, StaticSource, ensure, error};

/// The fast way to use a [`Pool`]: allocation and freeing with no atomic and no call.
///
/// The blocks that it holds are out of other threads' reach until it is drained or dropped.
pub struct Magazine {
    stack: Stack,
    /// Copies of the pool's own, which save the fast path two dependent loads.
    block_bytes: usize,
    home: NonNull<Home>,
    pool: Pool,
}

// SAFETY: the pointers are blocks that the magazine owns, which may move between threads.
unsafe impl Send for Magazine {}

impl Pool {
    /// Makes an empty magazine that holds up to `capacity` blocks. 256 suits most uses.
    pub fn magazine(&self, capacity: usize) -> Result<Magazine> {
        ensure!(capacity > 0, InvalidInput, "a magazine cannot hold 0 blocks; give it a capacity");
        let capacity = capacity.min(self.blocks().shape.max_blocks);
        Ok(Magazine {
            stack: Stack::new(self.blocks().arena.meta(), capacity)?,
            block_bytes: self.block_bytes(),
            home: self.life.home(),
            pool: self.clone(),
        })
    }
}

impl Magazine {
    /// The most that a magazine takes from a [`StaticSource`] for its metadata.
    pub const fn metadata_bytes(capacity: usize) -> usize {
        StaticSource::cost_of::<NonNull<u8>>(capacity)
    }

    /// Takes a block. An empty magazine first fills half of itself from the pool, which may grow.
    #[inline(always)]
    pub fn alloc(&mut self) -> Result<Buf> {
        let start = match self.stack.pop() {
            Some(start) => start,
            None => self.refill()?,
        };
        // SAFETY: we owned this block of the pool at `home`, and pass it on.
        Ok(unsafe { Buf::new(Extent { start, bytes: self.block_bytes, home: self.home }) })
    }

    /// Keeps a block for reuse. A full magazine first gives its older half to the pool.
    ///
    /// A buffer of another pool is handed back.
    #[inline(always)]
    pub fn free(&mut self, buf: Buf) -> Result<(), Refused<Buf>> {
        if buf.extent().home != self.home {
            cold_path();
            let error = error!(
                WrongOwner,
                "this buffer of {} bytes is not from the magazine's pool of {}-byte blocks; \
                 drop it, or free it to a magazine of its own pool",
                buf.len(),
                self.block_bytes
            );
            return Err(Refused { error, value: buf });
        }
        let start = buf.into_raw();
        if !self.stack.push(start) {
            self.make_room_for(start);
        }
        Ok(())
    }

    /// Gives all the blocks that it holds to the pool.
    pub fn drain(&mut self) {
        self.give_oldest(self.len());
    }

    fn len(&self) -> usize {
        self.stack.as_slice().len()
    }

    fn half(&self) -> usize {
        self.stack.capacity().div_ceil(2)
    }

    /// Takes up to half a magazine from the pool, and returns one of those blocks.
    #[cold]
    fn refill(&mut self) -> Result<NonNull<u8>> {
        loop {
            if let Some(start) = self.stack.pop() {
                return Ok(start);
            }
            let mut next = Some(self.pool.take(self.half(), Blocks::take_or_grow)?);
            while let Some(bits) = next {
                self.push_all(bits);
                let (wanted, blocks) = (self.half() - self.len(), self.pool.blocks());
                next = (wanted > 0).then(|| blocks.take_quickly(bits.word, wanted)).flatten();
            }
        }
    }

    /// Pushes blocks that have just been taken, for which there is room.
    fn push_all(&mut self, Bits { word, mut mask }: Bits) {
        let blocks = self.pool.blocks();
        let (stride, in_a_row) = (blocks.shape.stride, blocks.shape.slab_blocks >= BITS);
        while mask != 0 {
            let bit = mask.trailing_zeros() as usize;
            let count = if in_a_row { (mask >> bit).trailing_ones() as usize } else { 1 };
            mask &= !(low_bits(count) << bit);
            let first = blocks.address(word * BITS + bit);
            // SAFETY: a slab of a word or more starts at a word, so these blocks all lie in one.
            let pushed = self.stack.extend(count, |place| unsafe { first.add(place * stride) });
            debug_assert!(pushed);
        }
    }

    #[cold]
    fn make_room_for(&mut self, start: NonNull<u8>) {
        while !self.stack.push(start) {
            self.give_oldest(self.half());
        }
    }

    fn give_oldest(&mut self, count: usize) {
        let blocks = self.pool.blocks();
        let shape = &blocks.shape;
        let mut oldest = self.stack.as_slice().get(..count).unwrap_or_default();
        while let [address, rest @ ..] = oldest {
            oldest = rest;
            let Some(index) = blocks.index_of_own(*address) else { continue };
            // The neighbours that share both the word and the slab are found by arithmetic alone.
            let place = index & ((1 << shape.slab_shift) - 1);
            let before = place % BITS;
            let row = address.addr().get() - before * shape.stride;
            let row_bytes = (shape.slab_blocks - (place - before)).min(BITS) * shape.stride;
            let mut in_row = 1 << before;
            while let [neighbour, rest @ ..] = oldest
                && let offset = neighbour.addr().get().wrapping_sub(row)
                && offset < row_bytes
            {
                in_row |= 1 << shape.strides_in(offset);
                oldest = rest;
            }
            blocks.free.put(Bits { word: index / BITS, mask: in_row << ((index - before) % BITS) });
        }
        self.stack.drop_oldest(count);
    }
}

impl Drop for Magazine {
    fn drop(&mut self) {
        self.drain();
    }
}

debug_fields!(Magazine: |this| { held: this.len(), capacity: this.stack.capacity() });
