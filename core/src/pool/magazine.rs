//! A stack of blocks for one thread, refilled from a pool and drained to it a word at a time.
//!
//! Invariant: each address on the stack is a block of `pool` that the magazine owns.
#![allow(unsafe_code)]

use core::hint::cold_path;
use core::ptr::NonNull;

use super::Pool;
use super::bitmap::{BITS, Bits};
use super::blocks::Blocks;
use crate::buf::{Extent, Home};
use crate::meta::Table;
use crate::{Buf, Refused, Result, StaticSource, ensure, error};

/// The fast way to use a [`Pool`]: allocation and freeing with no atomic and no call.
///
/// The blocks that it holds are out of other threads' reach until it is drained or dropped.
pub struct Magazine {
    stack: Table<NonNull<u8>>,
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
            stack: Table::with_capacity(self.blocks().arena.meta(), capacity)?,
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
    #[inline]
    pub fn alloc(&mut self) -> Result<Buf> {
        loop {
            if let Some(start) = self.stack.pop() {
                // SAFETY: we owned this block of the pool at `home`, and pass it on.
                return Ok(unsafe {
                    Buf::new(Extent { start, bytes: self.block_bytes, home: self.home })
                });
            }
            self.refill()?;
        }
    }

    /// Keeps a block for reuse. A full magazine first gives its older half to the pool.
    ///
    /// A buffer of another pool is handed back.
    #[inline]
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
        while self.stack.push(start).is_err() {
            self.give_oldest(self.half());
        }
        Ok(())
    }

    /// Gives all the blocks that it holds to the pool.
    pub fn drain(&mut self) {
        self.give_oldest(self.stack.len());
    }

    fn half(&self) -> usize {
        self.stack.capacity().div_ceil(2)
    }

    /// Leaves at least one block on the stack, or fails.
    #[cold]
    fn refill(&mut self) -> Result<()> {
        let mut next = Some(self.pool.take(self.half(), Blocks::take_or_grow)?);
        while let Some(bits) = next {
            self.push_all(bits);
            let wanted = self.half() - self.stack.len();
            next =
                (wanted > 0).then(|| self.pool.blocks().take_quickly(bits.word, wanted)).flatten();
        }
        Ok(())
    }

    /// Pushes blocks that have just been taken, for which there is room.
    fn push_all(&mut self, Bits { word, mut mask }: Bits) {
        let blocks = self.pool.blocks();
        let (stride, in_a_row) = (blocks.shape.stride, blocks.shape.slab_blocks >= BITS);
        let lowest = mask.trailing_zeros() as usize;
        let first = blocks.address(word * BITS + lowest);
        while mask != 0 {
            let bit = mask.trailing_zeros() as usize;
            mask &= mask - 1;
            let address = match in_a_row {
                true => first.map_addr(|first| first.saturating_add((bit - lowest) * stride)),
                false => blocks.address(word * BITS + bit),
            };
            let pushed = self.stack.push(address);
            debug_assert!(pushed.is_ok());
        }
    }

    #[cold]
    fn give_oldest(&mut self, count: usize) {
        let blocks = self.pool.blocks();
        let shape = &blocks.shape;
        let mut oldest = self.stack[..count].iter().peekable();
        while let Some(&address) = oldest.next() {
            let Some(index) = blocks.index(address) else { continue };
            // The neighbours that share both the word and the slab are found by arithmetic alone.
            let place = index & ((1 << shape.slab_shift) - 1);
            let before = place % BITS;
            let row = address.addr().get() - before * shape.stride;
            let row_bytes = (shape.slab_blocks - (place - before)).min(BITS) * shape.stride;
            let mut in_row = 1 << before;
            let offset = |address: &NonNull<u8>| address.addr().get().wrapping_sub(row);
            while let Some(neighbour) = oldest.next_if(|address| offset(address) < row_bytes) {
                in_row |= 1 << shape.strides_in(offset(neighbour));
            }
            blocks.free.put(Bits { word: index / BITS, mask: in_row << ((index - before) % BITS) });
        }
        self.stack.drop_front(count);
    }
}

impl Drop for Magazine {
    fn drop(&mut self) {
        self.drain();
    }
}

debug_fields!(Magazine: |this| { held: this.stack.len(), capacity: this.stack.capacity() });
