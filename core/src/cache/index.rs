//! Finds the cached ranges that contain or overlap another, in logarithmic time.
//!
//! It is a treap: a search tree by start, and a heap by a hash of the entry's number, which keeps
//! it shallow whatever the addresses. Each node knows the highest end in its subtree.

use core::ops::Range;

use crate::meta::Numbered;
use crate::{Metadata, Result};

/// No entry has this number.
const NONE: u32 = 0;

#[derive(Clone, Copy, Default)]
struct Node {
    start: usize,
    end: usize,
    reach: usize,
    lower: u32,
    higher: u32,
}

pub(super) struct Index {
    nodes: Numbered<Node>,
    root: u32,
}

fn priority(id: u32) -> u32 {
    (0..2).fold(id, |hash, _| (hash ^ hash >> 15).wrapping_mul(0x9e37_79b1))
}

impl Index {
    /// For entries with numbers from 1 to below `ids`.
    pub(super) fn new(meta: Metadata, ids: usize) -> Result<Self> {
        Ok(Self { nodes: Numbered::with_capacity(meta, ids)?, root: NONE })
    }

    pub(super) fn insert(&mut self, id: u32, Range { start, end }: Range<usize>) {
        *self.nodes.grow_to(id as usize) = Node { start, end, reach: end, ..Node::default() };
        let (lower, higher) = self.split(self.root, (start, id));
        let lower = self.merge(lower, id);
        self.root = self.merge(lower, higher);
    }

    pub(super) fn remove(&mut self, id: u32) {
        let start = self.nodes[id as usize].start;
        let (lower, rest) = self.split(self.root, (start, id));
        let (_, higher) = self.split(rest, (start, id + 1));
        self.root = self.merge(lower, higher);
    }

    pub(super) fn containing(
        &self,
        range: &Range<usize>,
        wanted: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        self.find(self.root, range.start, range.end, &wanted)
    }

    /// The range is not empty.
    pub(super) fn overlapping(&self, range: &Range<usize>) -> Option<u32> {
        self.find(self.root, range.end - 1, range.start + 1, &|_| true)
    }

    /// A wanted entry that starts at or before `start`, and ends at or after `end`, which is not 0.
    fn find(
        &self,
        id: u32,
        start: usize,
        end: usize,
        wanted: &impl Fn(u32) -> bool,
    ) -> Option<u32> {
        let node = Some(&self.nodes[id as usize]).filter(|node| node.reach >= end)?;
        let here_or_higher = || match node.end >= end && wanted(id) {
            true => Some(id),
            false => self.find(node.higher, start, end, wanted),
        };
        let found = (node.start <= start).then(here_or_higher).flatten();
        found.or_else(|| self.find(node.lower, start, end, wanted))
    }

    /// Cuts a subtree into what comes before `key`, and the rest.
    fn split(&mut self, id: u32, key: (usize, u32)) -> (u32, u32) {
        let node = self.nodes[id as usize];
        if id == NONE {
            (NONE, NONE)
        } else if (node.start, id) < key {
            let (lower, higher) = self.split(node.higher, key);
            (self.join(node.lower, id, lower), higher)
        } else {
            let (lower, higher) = self.split(node.lower, key);
            (lower, self.join(higher, id, node.higher))
        }
    }

    /// Makes one subtree of two, of which all of the first comes before the second.
    fn merge(&mut self, first: u32, second: u32) -> u32 {
        let (low, high) = (self.nodes[first as usize], self.nodes[second as usize]);
        if first == NONE || second == NONE {
            first.max(second)
        } else if priority(first) > priority(second) {
            let higher = self.merge(low.higher, second);
            self.join(low.lower, first, higher)
        } else {
            let lower = self.merge(first, high.lower);
            self.join(lower, second, high.higher)
        }
    }

    fn join(&mut self, lower: u32, id: u32, higher: u32) -> u32 {
        let below = self.nodes[lower as usize].reach.max(self.nodes[higher as usize].reach);
        let node = &mut self.nodes[id as usize];
        (node.lower, node.higher, node.reach) = (lower, higher, below.max(node.end));
        id
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::mock::METADATA;
    use std::collections::BTreeMap;

    #[test]
    fn it_finds_a_range_exactly_when_a_plain_search_does() {
        let mut rng = fastrand::Rng::with_seed(4);
        let (mut index, mut model) = (Index::new(METADATA, 60).unwrap(), BTreeMap::new());
        for _ in 0..20_000 {
            let (id, start, most) = (rng.u32(1..60), rng.usize(..1000), 2 << rng.u32(..7));
            let range = start..start + rng.usize(1..most);
            let contains = |it: &Range<usize>| it.start <= range.start && range.end <= it.end;
            let overlaps = |it: &Range<usize>| it.start < range.end && range.start < it.end;
            match index.containing(&range, |id| id % 2 == 0) {
                Some(id) => assert!(id % 2 == 0 && contains(&model[&id])),
                None => assert!(!model.iter().any(|(id, it)| id % 2 == 0 && contains(it))),
            }
            match index.overlapping(&range) {
                Some(id) => assert!(overlaps(&model[&id])),
                None => assert!(!model.values().any(overlaps)),
            }
            match model.remove(&id) {
                Some(_) => index.remove(id),
                None => index.insert(id, model.entry(id).or_insert(range).clone()),
            }
        }
    }

    #[test]
    fn rising_addresses_leave_it_shallow() {
        fn depth(index: &Index, id: u32) -> usize {
            let Node { lower, higher, .. } = index.nodes[id as usize];
            if id == NONE { 0 } else { 1 + depth(index, lower).max(depth(index, higher)) }
        }
        let mut index = Index::new(METADATA, 100_000).unwrap();
        (1..100_000).for_each(|id| index.insert(id, id as usize..id as usize + 1));
        assert!(depth(&index, index.root) < 60);
    }
}
