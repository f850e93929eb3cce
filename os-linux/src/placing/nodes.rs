//! Keeps the pages of a range on chosen nodes: steers them there, moves strays, and checks.

use std::ops::Range;

use rdmem_core::{NodeSet, Result, ensure, error};
use rustix::param::page_size;

use super::{Machine, numa};
use crate::os::OrError;

/// The nodes that a kind of memory came to. There is at least one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Nodes {
    pub(super) set: NodeSet,
    pub(super) interleave: bool,
}

impl Nodes {
    /// Fails unless the nodes have room for `bytes` of ordinary pages, each for its share.
    pub(super) fn admit(&self, bytes: usize) -> Result<()> {
        let (node, spare) = if self.interleave {
            let (node, least) = self.spares().min_by_key(|&(_, spare)| spare).unwrap_or_default();
            (node, least.saturating_mul(self.set.iter().count() as u64))
        } else {
            (self.first(), Machine::new().spare_on(&self.set))
        };
        ensure!(
            bytes as u64 <= spare,
            OutOfMemory,
            "cannot commit {} bytes on node {}: there is room for only {}; \
             free some of its memory, or use another kind",
            bytes,
            node,
            spare
        );
        Ok(())
    }

    /// Makes later faults in the range go to the nodes.
    pub(super) fn steer(&self, range: &Range<usize>) -> Result<()> {
        numa::steer(range, self.set, self.interleave).or_error(error!(
            Denied,
            "cannot send pages to node {}: {os}; allow `mbind` (in Docker, add the capability \
             SYS_NICE), and keep the node in the cpuset",
            self.first()
        ))
    }

    /// The parts of a range, each with the nodes that it belongs on. That is the whole range, unless
    /// huge pages are interleaved: the kernel skips a node that has none left, and collapses small
    /// pages onto the same node every time. Turns are counted from the address `origin`.
    pub(super) fn parts(
        self,
        range: &Range<usize>,
        page_bytes: usize,
        origin: usize,
    ) -> impl Iterator<Item = (Range<usize>, Self)> + use<> {
        let takes_turns = self.interleave && page_bytes > page_size();
        let bytes = if takes_turns { page_bytes } else { range.len() };
        let first_turn = (range.start - origin) / page_bytes % self.set.iter().count();
        let turns = self.set.iter().cycle().skip(first_turn);
        range.clone().step_by(bytes).zip(turns).map(move |(start, node)| {
            let set = if takes_turns { NodeSet::of([node]) } else { self.set };
            (start..start + bytes, Self { set, ..self })
        })
    }

    /// Moves pages that lie elsewhere to the nodes, as far as it can. A fault goes elsewhere even
    /// if a node is full of nothing but page cache.
    pub(super) fn gather(&self, range: &Range<usize>, page_bytes: usize) {
        let gather = |pages: &[usize], nodes: &[i32]| {
            if nodes.iter().any(|&node| self.is_stray(node)) {
                let roomiest = self.spares().max_by_key(|&(_, spare)| spare);
                numa::move_pages(pages, roomiest.map(|(node, _)| node)).ok();
            }
        };
        // Whatever fails here, `check` reports.
        numa::each_page(range, page_bytes, gather).ok();
    }

    /// The bytes of a range that lie on other nodes.
    pub(super) fn stray_bytes(&self, range: &Range<usize>, page_bytes: usize) -> Result<usize> {
        let mut strays = 0;
        let count = |_: &[usize], nodes: &[i32]| {
            strays += nodes.iter().filter(|&&node| self.is_stray(node)).count();
        };
        numa::each_page(range, page_bytes, count).or_error(error!(
            Denied,
            "cannot verify that pages are on node {}: {os}; allow `move_pages`",
            self.first()
        ))?;
        Ok(strays * page_bytes)
    }

    /// Fails unless all of a range that has been filled in lies on the nodes.
    pub(super) fn check(&self, range: &Range<usize>, page_bytes: usize) -> Result<()> {
        let strays = self.stray_bytes(range, page_bytes)?;
        ensure!(
            strays == 0,
            OutOfMemory,
            "node {} had no pages of {} bytes left for {} of the bytes asked for; \
             free or reserve some there, or use another kind",
            self.first(),
            page_bytes,
            strays
        );
        Ok(())
    }

    pub(super) fn first(&self) -> u32 {
        self.set.iter().next().unwrap_or_default()
    }

    fn spares(&self) -> impl Iterator<Item = (u32, u64)> {
        self.set.iter().map(|node| (node, Machine::new().spare_on(&NodeSet::of([node]))))
    }

    fn is_stray(&self, node: i32) -> bool {
        u32::try_from(node).is_ok_and(|node| !self.set.contains(node))
    }
}
