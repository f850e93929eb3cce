//! Two-level segregated fit over runs of pages, with every record outside those pages.
//!
//! A chunk, which is one registration, is cut into extents. Each has a node, linked to its
//! neighbours in the chunk and, while it is free, to the others of its bin. A bit for each bin
//! that is not empty, under a bit for each 32 bins, finds a fit in constant time.
//!
//! Invariant: no two free extents are neighbours, and a chunk's first node keeps its number.

use crate::meta::Numbered;
use crate::{Metadata, Result, StaticSource};

/// Each doubling of the size has `1 << BIN_BITS` bins.
const BIN_BITS: u32 = 5;
const GROUPS: usize = 29;

/// A node's number leaves room for a class beside it in the page map.
pub(super) const NODE_BITS: u32 = 27;

/// The node that stands for no extent. It is never free, and its links are written but not read.
pub(super) const NONE: u32 = 0;

/// The highest bin whose every member has at most `size`, with `1 << bits` bins to a doubling.
#[inline]
pub(super) const fn bin_of(size: u32, bits: u32) -> usize {
    let shift = (size | 1 << bits).ilog2() - bits;
    ((shift << bits) + (size >> shift)) as usize
}

/// The bin of a free extent. None reaches the limit, which only shows that the bin exists.
#[inline]
fn bin_for(pages: u32) -> usize {
    bin_of(pages, BIN_BITS).min((GROUPS << BIN_BITS) - 1)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Use {
    /// `NONE`, a slab, or a node that is vacant.
    #[default]
    Other,
    Free,
    /// One allocation, with the logarithm of its alignment.
    Block(u8),
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub(super) struct Node {
    pub(super) first: u32,
    pub(super) pages: u32,
    pub(super) usage: Use,
    lower: u32,
    higher: u32,
    before: u32,
    /// The next in the bin, or the next vacant node.
    after: u32,
}

/// What an allocation needs, in pages.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub(super) pages: u32,
    /// One less than the alignment.
    pub(super) mask: u32,
    pub(super) usage: Use,
}

pub(super) struct Extents {
    nodes: Numbered<Node>,
    vacant: u32,
    nodes_left: usize,
    /// The number, in the address space, of page 0. Only its low bits matter.
    base: u32,
    groups: u32,
    bins: [u32; GROUPS],
    heads: [u32; GROUPS << BIN_BITS],
}

impl Extents {
    /// One node for each page, one for `NONE`, and two so that `can_cut` holds to the end.
    pub(super) const fn nodes_for(pages: usize) -> usize {
        if pages + 3 < 1 << NODE_BITS { pages + 3 } else { 1 << NODE_BITS }
    }

    pub(super) const fn metadata_bytes(pages: usize) -> usize {
        StaticSource::cost_of::<Node>(Self::nodes_for(pages))
    }

    pub(super) fn new(meta: Metadata, pages: usize, base: u32) -> Result<Self> {
        let nodes = Numbered::with_capacity(meta, Self::nodes_for(pages))?;
        let nodes_left = nodes.capacity() - 1;
        Ok(Self {
            nodes,
            vacant: NONE,
            nodes_left,
            base,
            groups: 0,
            bins: [0; _],
            heads: [NONE; _],
        })
    }

    /// Any number is safe to pass.
    #[inline]
    pub(super) fn get(&self, id: u32) -> Node {
        self.nodes.get(id as usize).copied().unwrap_or_default()
    }

    #[inline]
    fn at(&mut self, id: u32) -> &mut Node {
        &mut self.nodes[id as usize]
    }

    /// Whether there are nodes for the most that one step can need.
    #[inline]
    pub(super) fn can_cut(&self) -> bool {
        self.nodes_left >= 2
    }

    /// Whether the extent is free, and is all of its chunk.
    #[inline]
    pub(super) fn is_idle_chunk(&self, id: u32) -> bool {
        matches!(self.get(id), Node { usage: Use::Free, lower: NONE, higher: NONE, .. })
    }

    /// The extents of the chunk that starts with `id`.
    pub(super) fn in_chunk(&self, id: u32) -> impl Iterator<Item = Node> {
        let higher = |node: &Node| (node.higher != NONE).then(|| self.get(node.higher));
        core::iter::successors(Some(self.get(id)), higher)
    }

    /// Adds a free chunk, whose start is aligned for the `take` that follows. Needs `can_cut`.
    pub(super) fn add_chunk(&mut self, first: u32, pages: u32) -> u32 {
        let id = self.new_node(Node { first, pages, ..Node::default() });
        self.list(id);
        id
    }

    /// Forgets a chunk of which `is_idle_chunk` is true.
    pub(super) fn remove_chunk(&mut self, id: u32) -> Node {
        let chunk = self.get(id);
        self.unlist(id);
        self.vacate(id);
        chunk
    }

    /// A free extent from the lowest bin of which every member fits. Constant time.
    #[inline]
    pub(super) fn find(&self, need: Need) -> Option<u32> {
        let bin = bin_of((need.pages - 1).checked_add(need.mask)?, BIN_BITS) + 1;
        self.heads.get(self.next_bin(bin)?).copied()
    }

    /// Looks at up to `most` of the free extents that `find` passes over.
    pub(super) fn find_closely(&self, need: Need, most: usize) -> Option<u32> {
        let first = self.next_bin(bin_of(need.pages, BIN_BITS));
        let bins = core::iter::successors(first, |bin| self.next_bin(bin + 1));
        let after = |id: &u32| Some(self.get(*id).after).filter(|&id| id != NONE);
        let ids = bins.flat_map(|bin| core::iter::successors(self.heads.get(bin).copied(), after));
        ids.take(most).find(|&id| {
            let node = self.get(id);
            node.pages.checked_sub(self.padding(node, need)).is_some_and(|left| left >= need.pages)
        })
    }

    /// Cuts an allocation out of a free extent that fits. Needs `can_cut`.
    #[inline]
    pub(super) fn take(&mut self, mut id: u32, need: Need) -> u32 {
        self.unlist(id);
        let padding = self.padding(self.get(id), need);
        if padding > 0 {
            let rest = self.split(id, padding);
            self.list(core::mem::replace(&mut id, rest));
        }
        if self.at(id).pages > need.pages {
            let rest = self.split(id, need.pages);
            self.list(rest);
        }
        self.at(id).usage = need.usage;
        id
    }

    /// Frees an extent, and returns the free one that it has become part of.
    #[inline]
    pub(super) fn give(&mut self, mut id: u32) -> u32 {
        let Node { lower, higher, .. } = *self.at(id);
        if self.at(higher).usage == Use::Free {
            self.unlist(higher);
            self.absorb(id, higher);
        }
        if self.at(lower).usage == Use::Free {
            self.unlist(lower);
            self.absorb(lower, id);
            id = lower;
        }
        self.list(id);
        id
    }

    /// Changes the length of an extent that is in use, if its neighbour allows.
    pub(super) fn resize(&mut self, id: u32, pages: u32) -> bool {
        let node = self.get(id);
        let free = Some(self.get(node.higher)).filter(|higher| higher.usage == Use::Free);
        if pages == node.pages {
            return true;
        }
        if pages > node.pages + free.map_or(0, |free| free.pages) || !self.can_cut() {
            return false;
        }
        if free.is_some() {
            self.unlist(node.higher);
            self.absorb(id, node.higher);
        }
        if self.at(id).pages > pages {
            let rest = self.split(id, pages);
            self.list(rest);
        }
        true
    }

    #[inline]
    fn padding(&self, node: Node, need: Need) -> u32 {
        self.base.wrapping_add(node.first).wrapping_neg() & need.mask
    }

    /// The first bin from `bin` on that is not empty.
    #[inline]
    fn next_bin(&self, bin: usize) -> Option<usize> {
        let group = bin >> BIN_BITS;
        let here = self.bins.get(group)? >> (bin % 32);
        if here != 0 {
            return Some(bin + here.trailing_zeros() as usize);
        }
        let group = (self.groups & !1 << group).trailing_zeros() as usize;
        Some((group << BIN_BITS) + self.bins.get(group)?.trailing_zeros() as usize)
    }

    #[inline]
    fn list(&mut self, id: u32) {
        let bin = bin_for(self.at(id).pages);
        let after = core::mem::replace(&mut self.heads[bin], id);
        let node = self.at(id);
        (node.usage, node.before, node.after) = (Use::Free, NONE, after);
        self.at(after).before = id;
        self.bins[bin >> BIN_BITS] |= 1 << (bin % 32);
        self.groups |= 1 << (bin >> BIN_BITS);
    }

    /// It has no branch that depends on the list, which a processor could not predict.
    #[inline]
    fn unlist(&mut self, id: u32) {
        let Node { pages, before, after, .. } = *self.at(id);
        self.at(after).before = before;
        self.at(before).after = after;
        let bin = bin_for(pages);
        let (group, head) = (bin >> BIN_BITS, &mut self.heads[bin]);
        *head = core::hint::select_unpredictable(before == NONE, after, *head);
        self.bins[group] &= !(u32::from(*head == NONE) << (bin % 32));
        self.groups &= !(u32::from(self.bins[group] == 0) << group);
    }

    /// Leaves `id` its first `pages`, and returns a node for the rest.
    #[inline]
    fn split(&mut self, id: u32, pages: u32) -> u32 {
        let Node { first, pages: all, higher, .. } = *self.at(id);
        let (first, pages_left) = (first + pages, all - pages);
        let rest =
            self.new_node(Node { first, pages: pages_left, lower: id, higher, ..Node::default() });
        self.at(higher).lower = rest;
        let node = self.at(id);
        (node.pages, node.higher) = (pages, rest);
        rest
    }

    /// Joins `other` to `id`, which lies just below it.
    #[inline]
    fn absorb(&mut self, id: u32, other: u32) {
        let Node { pages, higher, .. } = *self.at(other);
        self.at(higher).lower = id;
        let node = self.at(id);
        (node.pages, node.higher) = (node.pages + pages, higher);
        self.vacate(other);
    }

    #[inline]
    fn new_node(&mut self, node: Node) -> u32 {
        self.nodes_left -= 1;
        let id = if self.vacant == NONE { self.nodes.len() as u32 } else { self.vacant };
        self.vacant = core::mem::replace(self.nodes.grow_to(id as usize), node).after;
        id
    }

    #[inline]
    fn vacate(&mut self, id: u32) {
        let after = core::mem::replace(&mut self.vacant, id);
        let node = self.at(id);
        (node.usage, node.after) = (Use::Other, after);
        self.nodes_left += 1;
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::mock::METADATA;
    use std::vec::Vec;

    #[test]
    fn a_fit_is_found_exactly_when_a_plain_search_finds_one() {
        const PAGES: u32 = 700;
        let mut rng = fastrand::Rng::with_seed(3);
        let mut extents = Extents::new(METADATA, PAGES as usize, 5).unwrap();
        let chunk = extents.add_chunk(0, PAGES);
        let (mut taken, mut held) = ([false; PAGES as usize], Vec::new());
        let range = |node: Node| node.first as usize..(node.first + node.pages) as usize;
        for _ in 0..20_000 {
            let most = 2 << rng.u32(..8);
            let (pages, mask) = (rng.u32(1..most), (1 << rng.u32(..6)) - 1);
            let need = Need { pages, mask, usage: Use::Block(0) };
            let fits = |first: u32| !taken[first as usize..][..pages as usize].contains(&true);
            let exists = (0..=PAGES - pages).any(|first| (first + 5) & mask == 0 && fits(first));
            let found = extents.find(need).or_else(|| extents.find_closely(need, usize::MAX));
            assert_eq!(found.is_some(), exists);
            if let Some(id) = found.map(|id| extents.take(id, need)) {
                let node = extents.get(id);
                assert!(node.pages == pages && (node.first + 5) & mask == 0 && fits(node.first));
                taken[range(node)].fill(true);
                held.push(id);
            }
            if held.len() > rng.usize(..40) {
                let id = held.swap_remove(rng.usize(..held.len()));
                let node = extents.get(id);
                taken[range(node)].fill(false);
                let wanted = taken.get(range(Node { pages, ..node }));
                assert_eq!(extents.resize(id, pages), wanted.is_some_and(|it| !it.contains(&true)));
                extents.give(id);
            }
        }
        held.into_iter().for_each(|id| _ = extents.give(id));
        assert!(extents.is_idle_chunk(chunk) && extents.get(chunk).pages == PAGES);
    }

    #[test]
    fn the_largest_extent_has_a_bin() {
        let mut extents = Extents::new(METADATA, 1, 0).unwrap();
        let chunk = extents.add_chunk(0, u32::MAX);
        let need = |pages, mask| Need { pages, mask, usage: Use::Other };
        assert_eq!(extents.find(need(1 << 31, 0)), Some(chunk));
        assert_eq!(extents.find(need(u32::MAX, 0)).or(extents.find(need(u32::MAX, 7))), None);
        assert_eq!(extents.find_closely(need(u32::MAX, 0), 1), Some(chunk));
    }
}
