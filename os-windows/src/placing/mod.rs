//! Grants a [`Placement`]: prefers, fills in, then verifies, because Windows takes a node only as a
//! preference, and fills in from others without a word.

mod machine;
pub(crate) mod whole;
mod working_set;

use std::ptr::NonNull;

use rdmem_core::internal::{Grant, ensure, error};
use rdmem_core::{MemoryKind, Placement, PlacementReport, Result};
use windows_sys::Win32::System::Memory::MEM_COMMIT;

use crate::os::{OrError, PAGE_BYTES};
use crate::pages::Sort;
use crate::section::runs;
pub use machine::Machine;
use machine::spare_on;
use working_set::each_page;

pub(crate) fn grant(placement: &Placement, max_page_bytes: usize) -> Result<Grant> {
    let choose = |kind: &MemoryKind| {
        let nodes = Machine::new().choose(kind)?;
        ensure!(
            *kind != MemoryKind::Interleaved || nodes.iter().count() == 1,
            Unsupported,
            "Windows cannot interleave pages over {} nodes; build an arena on each",
            nodes.iter().count()
        );
        Ok(nodes)
    };
    Grant::new(placement, max_page_bytes, choose, |size| Machine::new().page_bytes(size))
}

/// A reservation has one, for good.
pub(crate) fn preferred_node(grant: &Grant) -> Option<u32> {
    grant.nodes.map(|nodes| nodes.roomiest(spare_on))
}

/// Fails if the nodes are required and have no room. A preference goes by where the pages land.
pub(crate) fn admit(grant: &Grant, bytes: usize) -> Result<()> {
    let required = grant.nodes.filter(|_| !grant.kind_fallback.is_allowed());
    required.map_or(Ok(()), |nodes| nodes.admit(bytes, spare_on))
}

/// Fails if the nodes are required, and a range that has just been filled in lies elsewhere.
pub(crate) fn check(grant: &Grant, sort: Sort, start: NonNull<u8>, bytes: usize) -> Result<()> {
    let Some(nodes) = grant.nodes else { return Ok(()) };
    let page_bytes = if sort == Sort::Large { grant.page_bytes } else { PAGE_BYTES };
    let mut strays = 0;
    let count = |node| strays += usize::from(!nodes.set.contains(node));
    let seen = each_page(start.as_ptr(), bytes, page_bytes, count).or_error(error!(
        Denied,
        "cannot verify that pages are on node {}: {os}; allow `QueryWorkingSetEx`",
        nodes.first()
    ));
    let checked = seen.and_then(|()| nodes.refuse_strays(strays * page_bytes, page_bytes));
    grant.kind_fallback.absorb(checked).map(drop)
}

/// Adds to `report` what the system shows of a reservation, up to what the arena has committed.
/// The system counts more as committed unless the pages are private and small.
pub(crate) fn locate(sort: Sort, start: NonNull<u8>, bytes: usize, report: &mut PlacementReport) {
    let committed = report.committed_bytes;
    match sort {
        Sort::File => return report.verify(None, committed),
        Sort::Large => report.huge_page_bytes += committed,
        Sort::Ordinary => report.base_page_bytes += committed,
    }
    let end = start.addr().get() + bytes;
    let within = runs(start).take_while(|run| run.BaseAddress.addr() < end);
    for run in within.filter(|run| run.State == MEM_COMMIT) {
        let count = |node| report.verify(Some(node), PAGE_BYTES.min(report.unverified_bytes));
        // What a refused call does not tell stays unverified.
        each_page(run.BaseAddress.cast(), run.RegionSize, PAGE_BYTES, count).ok();
    }
}
