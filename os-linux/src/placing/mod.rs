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

use std::ops::Range;
use std::sync::OnceLock;

use rdmem_core::{
    ErrorKind, Fallback, Folder, MemoryKind, PageSize, Placement, PlacementReport, Result, ensure,
};
use rustix::param::page_size;

use crate::headroom;
pub use machine::Machine;
use nodes::Nodes;
pub(crate) use overlay::Overlay;

/// What a placement comes to on this machine. A wish that fell back at once has left no trace in
/// it, except the cause.
#[derive(Debug)]
pub(crate) struct Plan {
    nodes: Option<Nodes>,
    folder: Option<Folder>,
    size: PageSize,
    pub(crate) page_bytes: usize,
    overlay: OnceLock<Overlay>,
    kind_fallback: Fallback,
    pages_fallback: Fallback,
}

impl Plan {
    pub(crate) fn new(placement: &Placement, max_page_bytes: usize) -> Result<Self> {
        let (kind_fallback, pages_fallback) =
            (Fallback::new(&placement.kind), Fallback::new(&placement.pages));
        let (nodes, folder) = match placement.kind.wanted() {
            MemoryKind::Default => (None, None),
            MemoryKind::File(folder) => (None, Some(folder.clone())),
            kind => match Machine::new().choose(kind) {
                // A mistake in the environment is not a shortage, so it has no fallback.
                Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error),
                chosen => {
                    let interleave = *kind == MemoryKind::Interleaved;
                    (kind_fallback.absorb(chosen)?.map(|set| Nodes { set, interleave }), None)
                }
            },
        };
        let size = *placement.pages.wanted();
        let fitting = Machine::new().page_bytes(size).and_then(|bytes| {
            ensure!(
                bytes <= max_page_bytes.max(page_size()),
                InvalidInput,
                "a page of {} bytes does not fit in a region of {} at most; raise `max_bytes` \
                 and `region_bytes`, and use devices that can register a whole page",
                bytes,
                max_page_bytes
            );
            Ok((size, bytes))
        });
        let (size, page_bytes) =
            pages_fallback.absorb(fitting)?.unwrap_or((PageSize::Any, page_size()));
        let overlay = OnceLock::new();
        Ok(Self { nodes, folder, size, page_bytes, overlay, kind_fallback, pages_fallback })
    }

    /// Makes the file that the only reservation needs, if it needs one.
    pub(crate) fn attach(&self, reservation: &Range<usize>) -> Result<()> {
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
        let steered = self.kind_fallback.absorb(nodes.steer(range))?;
        fill()?;
        let mut parts =
            steered.iter().flat_map(|()| nodes.parts(range, self.page_bytes, overlay.base));
        // Strays stay. To move one, the kernel would shift a page of its pool to that node for good.
        let checked = parts.try_for_each(|(part, nodes)| nodes.check(&part, self.page_bytes));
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
            let admitted = nodes.admit(range.len());
            has_room = admitted.is_ok();
            // That is a low estimate, so a preference goes by where the pages land. But `check`
            // cannot see that interleaving has skipped a full node.
            if nodes.interleave || !self.kind_fallback.is_allowed() {
                self.kind_fallback.absorb(admitted)?;
            }
            steered = self.kind_fallback.absorb(nodes.steer(range))?.map(|()| nodes);
        }
        headroom::check(range.len(), steered.is_none())?;
        let is_transparent = self.size == PageSize::Transparent;
        if is_transparent || self.size == PageSize::Base {
            self.pages_fallback.absorb(transparent::advise(range, is_transparent))?;
        }
        fill()?;
        let unit = if is_transparent { self.page_bytes } else { page_size() };
        let parts = || steered.iter().flat_map(|nodes| nodes.parts(range, unit, 0));
        if has_room {
            parts().for_each(|(part, nodes)| nodes.gather(&part, page_size()));
        }
        if is_transparent {
            self.pages_fallback.absorb(transparent::insist(range))?;
        }
        let checked = parts().try_for_each(|(part, nodes)| nodes.check(&part, page_size()));
        self.kind_fallback.absorb(checked).map(drop)
    }

    /// Checks the nodes of a committed range again, after devices have pinned it.
    pub(crate) fn confirm(&self, range: &Range<usize>) -> Result<()> {
        let Some(nodes) = &self.nodes else { return Ok(()) };
        let is_huge = self.overlay().is_some_and(|overlay| overlay.covers(range.start));
        let page_bytes = if is_huge { self.page_bytes } else { page_size() };
        let checked = nodes.stray_bytes(range, page_bytes).and_then(|strays| {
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
    if let Some(plan) = plan {
        report.kind_fallback = plan.kind_fallback.cause();
        report.pages_fallback = plan.pages_fallback.cause();
    }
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
