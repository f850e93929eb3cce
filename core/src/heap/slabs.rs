//! Size classes for what is smaller than a page: slabs of 64 blocks, with a bit for each.
//!
//! A block's size counts 64ths of a page, so a slab has as many pages as that count. There are
//! four classes to a doubling, so a multiple of a power of two stays one when it is rounded up.
//!
//! Invariant: from `Class::add` until it is handed back, a slab's record is used only through
//! its own class, whose lock the caller holds. A slab is in the class's list exactly while it has
//! both free and lent blocks.

use core::cell::Cell;

use super::extents::{NONE, bin_of};
use crate::meta::{Numbered, zeroable};

pub(super) const BLOCKS: u32 = u64::BITS;
pub(super) const LARGEST: u32 = 56;
/// Class 0 is not used: in the page map it stands for no slab.
pub(super) const CLASSES: usize = class_of(LARGEST) + 1;

/// The first class whose blocks have at least `size`, which is from 1 to `LARGEST`.
#[inline]
pub(super) const fn class_of(size: u32) -> usize {
    bin_of(size - 1, 2) + 1
}

#[inline]
pub(super) fn size_of_class(class: usize) -> u32 {
    let shift = (class as u32 / 4).saturating_sub(1);
    (class as u32 - 4 * shift) << shift
}

/// It has the number of its extent's node.
#[derive(Default)]
pub(super) struct Slab {
    /// A set bit means that its block is lent.
    pub(super) lent: Cell<u64>,
    pub(super) first_page: Cell<u32>,
    before: Cell<u32>,
    after: Cell<u32>,
}

zeroable!(Slab { lent, first_page, before, after });

#[derive(Default)]
pub(super) struct Class {
    head: u32,
    /// An empty slab, kept so that one block that comes and goes does not make one each time.
    spare: u32,
    pub(super) keeps_no_spare: bool,
    pub(super) blocks: usize,
}

impl Class {
    /// Lends a block: the first page of its slab, and its place there.
    #[inline]
    pub(super) fn take(&mut self, slabs: &Numbered<Slab>) -> Option<(u32, u32)> {
        if self.head == NONE {
            let spare = self.take_spare()?;
            self.link(slabs, spare);
        }
        Some(self.take_from_head(slabs))
    }

    /// Takes over a new slab, and lends its first block.
    pub(super) fn add(&mut self, slabs: &Numbered<Slab>, id: u32, first_page: u32) -> (u32, u32) {
        slabs[id as usize].lent.set(0);
        slabs[id as usize].first_page.set(first_page);
        self.link(slabs, id);
        self.take_from_head(slabs)
    }

    /// Frees a block that is lent. It may hand back an empty slab, which the class no longer has.
    #[inline]
    pub(super) fn give(&mut self, slabs: &Numbered<Slab>, id: u32, place: u32) -> Option<u32> {
        let lent = &slabs[id as usize].lent;
        self.blocks -= 1;
        if lent.replace(lent.get() & !(1 << place)) == u64::MAX {
            self.link(slabs, id);
        } else if lent.get() == 0 {
            self.unlink(slabs, id);
            if self.keeps_no_spare || self.spare != NONE {
                return Some(id);
            }
            self.spare = id;
        }
        None
    }

    pub(super) fn take_spare(&mut self) -> Option<u32> {
        Some(core::mem::replace(&mut self.spare, NONE)).filter(|&id| id != NONE)
    }

    #[inline]
    fn take_from_head(&mut self, slabs: &Numbered<Slab>) -> (u32, u32) {
        let slab = &slabs[self.head as usize];
        let place = slab.lent.get().trailing_ones();
        slab.lent.update(|lent| lent | 1 << place);
        if slab.lent.get() == u64::MAX {
            self.unlink(slabs, self.head);
        }
        self.blocks += 1;
        (slab.first_page.get(), place)
    }

    fn link(&mut self, slabs: &Numbered<Slab>, id: u32) {
        let after = core::mem::replace(&mut self.head, id);
        slabs[id as usize].before.set(NONE);
        slabs[id as usize].after.set(after);
        if after != NONE {
            slabs[after as usize].before.set(id);
        }
    }

    fn unlink(&mut self, slabs: &Numbered<Slab>, id: u32) {
        let (before, after) = (slabs[id as usize].before.get(), slabs[id as usize].after.get());
        match before {
            NONE => self.head = after,
            _ => slabs[before as usize].after.set(after),
        }
        if after != NONE {
            slabs[after as usize].before.set(before);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_the_smallest_class_that_holds_it_and_keeps_its_alignment() {
        for size in 1..=LARGEST {
            let (class, rounded) = (class_of(size), size_of_class(class_of(size)));
            assert!(class < CLASSES && size_of_class(class - 1) < size && size <= rounded);
            assert!(rounded.trailing_zeros() >= size.trailing_zeros());
        }
    }
}
