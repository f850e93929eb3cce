//! The arenas that a queue has exposed windows in, each sent whole to its peers.

use crate::{Result, error};

/// One for each bit of `Link::segments_sent`.
pub(super) const MAX_SEGMENTS: usize = 64;

/// The label of the user's own memory, which no peer maps. A window's offset there is its address.
pub(super) const UNMAPPED: u64 = 0;

struct Segment<O> {
    id: u64,
    /// Equal to the segment's index modulo `MAX_SEGMENTS`, and never repeated.
    label: u64,
    object: O,
    windows: usize,
}

/// A segment with no window stays until its place is needed, so that peers map an arena once.
pub(super) struct Segments<O>(heapless::Vec<Segment<O>, MAX_SEGMENTS>);

impl<O> Segments<O> {
    pub(super) const fn new() -> Self {
        Self(heapless::Vec::new())
    }

    /// Counts a window in the arena `id`. Returns its label, and whether the label is new.
    pub(super) fn enter(
        &mut self,
        id: u64,
        adopt: impl FnOnce() -> Result<O>,
    ) -> Result<(u64, bool)> {
        if let Some(segment) = self.0.iter_mut().find(|segment| segment.id == id) {
            segment.windows += 1;
            return Ok((segment.label, false));
        }
        let label = (MAX_SEGMENTS + self.0.len()) as u64;
        let Err(segment) = self.0.push(Segment { id, label, object: adopt()?, windows: 1 }) else {
            return Ok((label, true));
        };
        let idle = self.0.iter_mut().filter(|old| old.windows == 0).min_by_key(|old| old.label);
        let idle = idle.ok_or(error!(
            Exhausted,
            "a queue can have windows in {} shared arenas at once; use fewer, larger arenas",
            MAX_SEGMENTS
        ))?;
        *idle = Segment { label: idle.label + MAX_SEGMENTS as u64, ..segment };
        Ok((idle.label, true))
    }

    pub(super) fn leave(&mut self, label: u64) {
        if let Some(segment) = self.0.iter_mut().find(|segment| segment.label == label) {
            segment.windows -= 1;
        }
    }

    /// The bit, label and object of each segment that has a window.
    pub(super) fn in_use(&self) -> impl Iterator<Item = (u64, u64, &O)> {
        let in_use = self.0.iter().filter(|segment| segment.windows > 0);
        in_use.map(|segment| (bit_of(segment.label), segment.label, &segment.object))
    }
}

pub(super) fn bit_of(label: u64) -> u64 {
    1 << (label % MAX_SEGMENTS as u64)
}
