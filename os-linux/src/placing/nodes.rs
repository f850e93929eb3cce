//! Keeps the pages of a range on chosen nodes: steers them there, moves strays, and checks.

use std::ops::Range;

use rdmem_core::internal::{Nodes, error};
use rdmem_core::{NodeSet, Result};
use rustix::param::page_size;

use super::{Machine, numa};
use crate::os::OrError;

pub(super) fn spare_on(nodes: &NodeSet) -> u64 {
    Machine::new().spare_on(nodes)
}

/// Makes later faults in the range go to the nodes.
pub(super) fn steer(nodes: &Nodes, range: &Range<usize>) -> Result<()> {
    numa::steer(range, nodes.set, nodes.interleave).or_error(error!(
        Denied,
        "cannot send pages to node {}: {os}; allow `mbind` (in Docker, add the capability \
         SYS_NICE), and keep the node in the cpuset",
        nodes.first()
    ))
}

/// The parts of a range, each with the nodes that it belongs on. That is the whole range, unless
/// huge pages are interleaved: the kernel skips a node that has none left, and collapses small
/// pages onto the same node every time. Turns are counted from the address `origin`.
pub(super) fn parts(
    nodes: Nodes,
    range: &Range<usize>,
    page_bytes: usize,
    origin: usize,
) -> impl Iterator<Item = (Range<usize>, Nodes)> + use<> {
    let takes_turns = nodes.interleave && page_bytes > page_size();
    let bytes = if takes_turns { page_bytes } else { range.len() };
    let first_turn = (range.start - origin) / page_bytes % nodes.set.iter().count();
    let turns = nodes.set.iter().cycle().skip(first_turn);
    range.clone().step_by(bytes).zip(turns).map(move |(start, node)| {
        let set = if takes_turns { NodeSet::of([node]) } else { nodes.set };
        (start..start + bytes, Nodes { set, ..nodes })
    })
}

/// Moves pages that lie elsewhere to the nodes, as far as it can. A fault goes elsewhere even
/// if a node is full of nothing but page cache.
pub(super) fn gather(nodes: &Nodes, range: &Range<usize>, page_bytes: usize) {
    let gather = |pages: &[usize], found: &[i32]| {
        if found.iter().any(|&node| is_stray(nodes, node)) {
            numa::move_pages(pages, Some(nodes.roomiest(spare_on))).ok();
        }
    };
    // Whatever fails here, `check` reports.
    numa::each_page(range, page_bytes, gather).ok();
}

/// The bytes of a range that lie on other nodes.
pub(super) fn stray_bytes(nodes: &Nodes, range: &Range<usize>, page_bytes: usize) -> Result<usize> {
    let mut strays = 0;
    let count = |_: &[usize], found: &[i32]| {
        strays += found.iter().filter(|&&node| is_stray(nodes, node)).count();
    };
    numa::each_page(range, page_bytes, count).or_error(error!(
        Denied,
        "cannot verify that pages are on node {}: {os}; allow `move_pages`",
        nodes.first()
    ))?;
    Ok(strays * page_bytes)
}

/// Fails unless all of a range that has been filled in lies on the nodes.
pub(super) fn check(nodes: &Nodes, range: &Range<usize>, page_bytes: usize) -> Result<()> {
    nodes.refuse_strays(stray_bytes(nodes, range, page_bytes)?, page_bytes)
}

fn is_stray(nodes: &Nodes, node: i32) -> bool {
    u32::try_from(node).is_ok_and(|node| !nodes.set.contains(node))
}
