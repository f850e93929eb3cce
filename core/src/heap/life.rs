//! Keeps a side of a heap alive until its last buffer is back, with no count for each buffer.
//!
//! The last handle closes the side, and gives each chunk that is still in use a count on it. From
//! then on, the free that leaves a chunk idle returns it to the arena and drops its count.
#![expect(unsafe_code)]

use core::mem::forget;
use core::ops::Deref;
use core::ptr::NonNull;

use super::extents::Use;
use super::side::Side;
use crate::budget::{Holder, Member};
use crate::buf::Home;
use crate::meta::Shared;
use crate::{Arena, Result};

/// A side that is open. Dropping this closes it.
pub(super) struct Open {
    side: Shared<Side>,
    is_member: bool,
}

impl Open {
    pub(super) fn new(arena: &Arena) -> Result<Self> {
        let side = Shared::new(arena.meta(), Side::new(arena, Home::in_arena(arena, release))?)?;
        // SAFETY: the side stays where it is until after `wind_down` has left the budget, and it
        // is `Sync`.
        unsafe { arena.budget().join(side.as_ptr()) };
        Ok(Self { side, is_member: true })
    }

    #[inline]
    pub(super) fn home(&self) -> NonNull<Home> {
        self.side.as_ptr().cast()
    }

    /// Afterwards no other thread trims the side, and no slab stays empty.
    fn wind_down(&mut self) {
        if core::mem::take(&mut self.is_member) {
            // Once we have left, the budget could not get at what is idle.
            self.arena.budget().as_reclaim(|| drop(self.trim()));
            // SAFETY: `new` joined this budget, and the flag lets only one call leave it.
            unsafe { self.arena.budget().leave(&self.member) };
            self.free_spare_slabs(true);
        }
    }

    /// Frees every allocation, after telling `report` of it.
    ///
    /// # Safety
    ///
    /// None of them is a `Buf`, or is used afterwards.
    pub(super) unsafe fn free_all(&mut self, mut report: impl FnMut(NonNull<u8>, usize)) {
        self.wind_down();
        let chunks = self.space().chunks.len();
        for index in 0..chunks {
            // What has been freed is one extent, so this looks at two at most.
            let next = || {
                let space = self.space();
                space
                    .extents
                    .in_chunk(*space.chunks.get(index)?)
                    .find(|extent| extent.usage != Use::Free)
            };
            for start in core::iter::from_fn(next).flat_map(|extent| self.starts_in(extent)) {
                if let Some(block) = self.block(start) {
                    report(start, block.usable_bytes);
                    self.free(start);
                }
            }
        }
    }
}

impl Holder for Side {
    fn member(&self) -> &Member {
        &self.member
    }

    /// No holder of the locks that this takes waits for anything.
    fn reclaim(&self) -> usize {
        self.trim().0
    }
}

impl Deref for Open {
    type Target = Side;

    #[inline]
    fn deref(&self) -> &Side {
        &self.side
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.wind_down();
        let (_, mut space) = self.trim();
        space.closed = true;
        space.chunks.iter().for_each(|_| forget(self.side.clone()));
    }
}

/// Frees a buffer.
///
/// # Safety
///
/// `start` is an allocation that the side at `home` has lent out, and is not used again.
unsafe fn release(home: NonNull<Home>, start: NonNull<u8>) {
    let side = home.cast::<Side>();
    // SAFETY: until our allocation is free, a handle or its chunk's count keeps the side alive. If
    // we are handed that chunk, it is idle, and its count is ours to drop.
    unsafe {
        if let Some(Some(chunk)) = side.as_ref().free(start) {
            side.as_ref().give_back(chunk);
            drop(Shared::from_ptr(side));
        }
    }
}
