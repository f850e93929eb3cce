//! Takes chunks from the arena for one side of a heap, and gives them back.
#![expect(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use super::extents::{Need, Node};
use super::side::{Side, Space};
use crate::sync::TurnGuard;
use crate::{Result, ensure};

/// A heap grows by an eighth, up to this, so that free space seldom ends at a chunk's edge.
const MAX_STEP_BYTES: usize = 64 << 20;

/// The free extents to look through for a close fit, while growing is still an option.
const CLOSE_FITS: usize = 16;

impl Side {
    /// The name under which we hold runs of the arena.
    #[inline]
    pub(super) fn holder(&self) -> usize {
        NonNull::from(self).addr().get()
    }

    /// A free extent that fits `need`, which is what `layout` comes to.
    #[cold]
    pub(super) fn find_or_grow(
        &self,
        need: Need,
        layout: Layout,
    ) -> Result<(TurnGuard<'_, Space>, u32)> {
        let (region_bytes, arena_bytes) = (self.arena.region_bytes(), self.arena.stats().max_bytes);
        let most = self.arena.max_run_bytes().min(arena_bytes) / region_bytes;
        let least = layout.size().div_ceil(region_bytes);
        ensure!(
            least <= most && need.mask != u32::MAX,
            InvalidInput,
            "{} bytes aligned to {} do not fit in one registration of this arena, {} at most; \
             ask for less, or raise `max_bytes` if no device sets that limit",
            layout.size(),
            layout.align(),
            most * region_bytes
        );
        let find = |close_fits| {
            let space = self.space();
            let free =
                space.extents.find(need).or_else(|| space.extents.find_closely(need, close_fits));
            free.filter(|_| space.extents.can_cut()).map(|free| (space, free))
        };
        let mut chunks_made = self.growth.take(self.home.meta);
        if let Some(found) = find(CLOSE_FITS) {
            return Ok(found);
        }
        if least > 1 {
            // An idle chunk is too small by now. Ever larger requests would leave a trail of them.
            drop(self.give_back_idle(least * region_bytes));
        }
        *chunks_made = chunks_made.wrapping_add(1);
        let grow = |count| self.add_chunk(count, layout.align(), *chunks_made, count > least);
        let eighth = self.space().committed_bytes / 8;
        // Room to spare is not worth evicting or trimming for.
        let step = eighth.min(MAX_STEP_BYTES).min(self.arena.affordable_bytes()) / region_bytes;
        let generous = (step > least).then(|| grow(step.min(most)).ok()).flatten();
        generous.map_or_else(|| grow(least), Ok).or_else(|error| {
            self.free_spare_slabs(false);
            find(usize::MAX).ok_or(error)
        })
    }

    fn add_chunk(
        &self,
        regions: usize,
        align: usize,
        tag: usize,
        is_spare: bool,
    ) -> Result<(TurnGuard<'_, Space>, u32)> {
        let first = self.arena.grow(regions, align, self.holder(), tag, is_spare)?;
        let mut space = self.space();
        if !space.extents.can_cut() {
            drop(space);
            // SAFETY: we have just been given this run, and have lent out none of it.
            unsafe { self.arena.shrink(first, regions) };
            return Err(crate::error!(
                Exhausted,
                "the heap has no record left for another piece of memory; free some, or use two heaps"
            ));
        }
        let pages =
            |regions: usize| ((regions * self.arena.region_bytes()) >> self.page_shift) as u32;
        let id = space.extents.add_chunk(pages(first), pages(regions));
        let pushed = space.chunks.push(id);
        debug_assert!(pushed.is_ok(), "each chunk has a region of its own");
        space.committed_bytes += regions * self.arena.region_bytes();
        Ok((space, id))
    }

    /// Gives back every idle chunk. Returns their bytes, and the lock.
    pub(super) fn trim(&self) -> (usize, TurnGuard<'_, Space>) {
        self.free_spare_slabs(false);
        self.give_back_idle(usize::MAX)
    }

    /// Gives back idle chunks until they come to `enough_bytes`. Returns their bytes, and the lock.
    fn give_back_idle(&self, enough_bytes: usize) -> (usize, TurnGuard<'_, Space>) {
        let (mut bytes, mut index) = (0, 0);
        loop {
            let mut space = self.space();
            let idle = (bytes < enough_bytes).then(|| space.take_idle_chunk(&mut index));
            let Some(idle) = idle.flatten() else { return (bytes, space) };
            let chunk_bytes = (idle.pages as usize) << self.page_shift;
            space.committed_bytes -= chunk_bytes;
            bytes += chunk_bytes;
            drop(space);
            // SAFETY: the chunk was all free, and the extents have forgotten it.
            unsafe { self.give_back(idle) };
        }
    }

    /// # Safety
    ///
    /// `chunk` spans one of our chunks, which nothing uses or will be given any more.
    pub(super) unsafe fn give_back(&self, chunk: Node) {
        let regions =
            |pages: u32| ((pages as usize) << self.page_shift) / self.arena.region_bytes();
        // SAFETY: `add_chunk` got just this run; the rest is the caller's duty.
        unsafe { self.arena.shrink(regions(chunk.first), regions(chunk.pages)) };
    }
}

impl Space {
    /// Removes the next idle chunk from `index` on, going round once.
    fn take_idle_chunk(&mut self, index: &mut usize) -> Option<Node> {
        let from = self.chunks.len().min(*index);
        let mut indexes = (from..self.chunks.len()).chain(0..from);
        let is_idle = |&chunk| self.extents.is_idle_chunk(chunk);
        *index = indexes.find(|&index| self.chunks.get(index).is_some_and(is_idle))?;
        Some(self.extents.remove_chunk(self.chunks.swap_remove(*index)?))
    }
}
