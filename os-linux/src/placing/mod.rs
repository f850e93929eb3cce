//! Grants a [`Placement`]: prefers, fills in, then verifies, because the kernel's strict policies
//! end in SIGBUS or the OOM killer where ours end in an error.
//!
//! Nothing here uses the global allocator, which may be the very thing that is growing.

mod machine;
mod nodes;
mod numa;
mod overlay;
mod smaps;
pub(crate) mod text;
mod transparent;

use std::ops::{Deref, Range};
use std::sync::OnceLock;

use rdmem_core::internal::{Fallback, Grant, ensure};
use rdmem_core::{ErrorKind, PageSize, Placement, PlacementReport, Result};
use rdmem_os_common::errors::serves_one_arena;
use rustix::param::page_size;

use crate::headroom;
pub use machine::Machine;
use nodes::spare_on;
pub(crate) use numa::is_steered;
pub(crate) use overlay::Overlay;

/// What a placement comes to on this machine, and the file that it needs.
#[derive(Debug)]
pub(crate) struct Plan {
    grant: Grant,
    /// The overlay's offsets are those of one reservation.
    has_reservation: OnceLock<()>,
    overlay: OnceLock<Overlay>,
}

impl Deref for Plan {
    type Target = Grant;

    fn deref(&self) -> &Grant {
        &self.grant
    }
}

impl Plan {
    pub(crate) fn new(placement: &Placement, max_page_bytes: usize) -> Result<Self> {
        let machine = Machine::new();
        let (choose, page_bytes) = (|it: &_| machine.choose(it), |it| machine.page_bytes(it));
        let grant = Grant::new(placement, max_page_bytes, choose, page_bytes)?;
        Ok(Self { grant, has_reservation: OnceLock::new(), overlay: OnceLock::new() })
    }

    /// Makes the file that the only reservation needs, if it needs one.
    pub(crate) fn attach(&self, reservation: &Range<usize>) -> Result<()> {
        self.has_reservation.set(()).map_err(|()| serves_one_arena())?;
        let made = match (&self.folder, self.size.pooled_bytes()) {
            (Some(folder), _) => Overlay::in_folder(reservation, folder),
            (None, Some(page_bytes)) => Overlay::huge(reservation, page_bytes),
            (None, None) => return Ok(()),
        };
        if let Some(overlay) = self.overlay_fallback().absorb(made)? {
            self.overlay.get_or_init(|| overlay);
        }
        Ok(())
    }

    pub(crate) fn overlay(&self) -> Option<&Overlay> {
        self.overlay.get()
    }

    /// The record of the wish that the overlay serves.
    pub(crate) fn overlay_fallback(&self) -> &Fallback {
        if self.folder.is_some() { &self.kind_fallback } else { &self.pages_fallback }
    }

    /// Commits a range that is mapped from an overlay of huge pages. `fill` fills it in.
    pub(crate) fn commit_huge(
        &self,
        overlay: &Overlay,
        range: &Range<usize>,
        fill: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(nodes) = &self.nodes else { return fill() };
        let steered = self.kind_fallback.absorb(nodes::steer(nodes, range))?;
        fill()?;
        let mut parts = steered
            .iter()
            .flat_map(|()| nodes::parts(*nodes, range, self.page_bytes, overlay.base));
        // Strays stay. To move one, the kernel would shift a page of its pool to that node for good.
        let checked =
            parts.try_for_each(|(part, nodes)| nodes::check(&nodes, &part, self.page_bytes));
        match checked {
            // Small pages on the right node are better than huge ones on another.
            Err(error)
                if error.kind() == ErrorKind::OutOfMemory && self.pages_fallback.is_allowed() =>
            {
                Err(error)
            }
            checked => self.kind_fallback.absorb(checked).map(drop),
        }
    }

    /// Commits a range that is mapped from ordinary memory. `fill` fills it in.
    pub(crate) fn commit_ordinary(
        &self,
        range: &Range<usize>,
        fill: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (mut has_room, mut steered) = (false, None);
        if let Some(nodes) = &self.nodes {
            let admitted = nodes.admit(range.len(), spare_on);
            has_room = admitted.is_ok();
            // That is a low estimate, so a preference goes by where the pages land. But `check`
            // cannot see that interleaving has skipped a full node.
            if nodes.interleave || !self.kind_fallback.is_allowed() {
                self.kind_fallback.absorb(admitted)?;
            }
            steered = self.kind_fallback.absorb(nodes::steer(nodes, range))?.map(|()| nodes);
        }
        headroom::check(range.len(), steered.is_none())?;
        let is_transparent = self.size == PageSize::Transparent;
        if is_transparent || self.size == PageSize::Base {
            self.pages_fallback.absorb(transparent::advise(range, is_transparent))?;
        }
        fill()?;
        let unit = if is_transparent { self.page_bytes } else { page_size() };
        let parts = || steered.iter().flat_map(|nodes| nodes::parts(**nodes, range, unit, 0));
        if has_room {
            parts().for_each(|(part, nodes)| nodes::gather(&nodes, &part, page_size()));
        }
        if is_transparent {
            self.pages_fallback.absorb(transparent::insist(range))?;
        }
        let checked =
            parts().try_for_each(|(part, nodes)| nodes::check(&nodes, &part, page_size()));
        self.kind_fallback.absorb(checked).map(drop)
    }

    /// Checks the nodes of a committed range again, after devices have pinned it.
    pub(crate) fn confirm(&self, range: &Range<usize>) -> Result<()> {
        let Some(nodes) = &self.nodes else { return Ok(()) };
        let is_huge = self.overlay().is_some_and(|overlay| overlay.covers(range.start));
        let page_bytes = if is_huge { self.page_bytes } else { page_size() };
        let checked = nodes::stray_bytes(nodes, range, page_bytes).and_then(|strays| {
            ensure!(
                strays == 0,
                Unsupported,
                "registering moved {} bytes off node {}, as the kernel does with movable memory; \
                 bring that memory online with `online_kernel`, or use another kind",
                strays,
                nodes.first()
            );
            Ok(())
        });
        self.kind_fallback.absorb(checked).map(drop)
    }
}

/// Adds to `report` what the kernel shows of the committed parts of a reservation.
pub(crate) fn locate(plan: Option<&Plan>, within: &Range<usize>, report: &mut PlacementReport) {
    plan.inspect(|plan| plan.explain(report));
    let file = plan.and_then(Plan::overlay).filter(|overlay| !overlay.is_huge());
    smaps::each_area(within, |area| {
        let bytes = area.range.len();
        if file.is_some_and(|file| file.covers(area.range.start)) {
            return report.verify(None, bytes);
        }
        if area.page_bytes > page_size() {
            report.huge_page_bytes += bytes;
        } else {
            report.transparent_page_bytes += area.transparent_bytes;
            report.base_page_bytes += bytes.saturating_sub(area.transparent_bytes);
        }
        let count = |_: &[usize], nodes: &[i32]| {
            let nodes = nodes.iter().filter_map(|&node| u32::try_from(node).ok());
            nodes.for_each(|node| report.verify(Some(node), area.page_bytes));
        };
        // What a refused call does not tell stays unverified.
        numa::each_page(&area.range, area.page_bytes, count).ok();
    });
}
