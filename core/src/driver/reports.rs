//! How a driver takes work from its queue and answers.

use super::{PeerSlot, Piece, PieceId};
use crate::meta::Id;
use crate::queue::{Engine, Lane, Outcome};
use crate::{Error, Result};

/// Takes a driver's news. Each piece that was taken is finished, or put back, once.
pub struct Reports<'a>(pub(crate) &'a mut Engine);

impl Reports<'_> {
    /// Finishes a piece with the bytes moved, or with its error.
    ///
    /// A put counts once the target's side has acknowledged it. After a short count that is not
    /// zero, the queue offers the rest as a new piece. Operations without data report 0, and so
    /// does a read at the end of its file.
    #[inline]
    pub fn finish(&mut self, piece: PieceId, result: Result<usize>) {
        self.0.land(piece, result.map_or_else(Outcome::Failed, Outcome::Moved));
    }

    /// Finishes an atomic operation with the value that the word had before.
    #[inline]
    pub fn fetched(&mut self, piece: PieceId, value: u64) {
        self.0.land(piece, Outcome::Fetched(value));
    }

    /// Returns a piece that could not be started. It will be offered again.
    pub fn put_back(&mut self, piece: PieceId) {
        self.0.land(piece, Outcome::NotStarted);
    }

    /// Passes on a peer's notification. False means that there is no room: keep it for later.
    #[must_use]
    pub fn notified(&mut self, peer: PeerSlot, value: u32) -> bool {
        self.0.endpoint(peer).is_none_or(|lane| self.0.note_notification(lane, value))
    }

    /// Keeps the queue from sleeping, since the driver has more to report.
    pub(crate) fn expect_more(&mut self) {
        self.0.moved = true;
    }

    /// Says that one or more of a peer's signals have been stored.
    pub fn signalled(&mut self, peer: PeerSlot) {
        if let Some(lane) = self.0.endpoint(peer) {
            self.0.note_signal(lane);
        }
    }

    /// Says that an endpoint has failed for good. Its pieces must still be finished.
    ///
    /// If `notified` has just had no room, say it again after the last notification: requests
    /// fail at once, and the user's event waits for that.
    pub fn lost(&mut self, peer: PeerSlot, error: Error) {
        if let Some(lane) = self.0.lanes.id(peer.index()) {
            self.0.lose(lane, error);
        }
    }
}

/// The pieces that are ready for one endpoint. Each one taken from it must be reported.
pub struct Work<'a> {
    pub(crate) reports: Reports<'a>,
    pub(crate) lane: Id<Lane>,
    /// Bounds one call to a driver that finishes its pieces at once.
    pub(crate) pieces_left: usize,
}

impl<'a> Work<'a> {
    /// The endpoint.
    #[inline]
    pub fn peer(&self) -> PeerSlot {
        PeerSlot(self.lane.index() as u32)
    }

    /// Whether the user has events to collect, and so will poll soon. A driver can then leave a
    /// system call to its `poll`, which serves several requests with it.
    #[inline]
    pub fn may_defer(&self) -> bool {
        self.reports.0.has_events()
    }

    /// For pieces that finish at once.
    #[inline]
    pub fn reports(&mut self) -> &mut Reports<'a> {
        &mut self.reports
    }
}

impl Iterator for Work<'_> {
    type Item = Piece;

    #[inline]
    fn next(&mut self) -> Option<Piece> {
        self.pieces_left = self.pieces_left.checked_sub(1)?;
        self.reports.0.launch(self.lane)
    }
}

debug_fields!(Reports<'a>: |_this| {});
debug_fields!(Work<'a>: |this| { peer: this.peer() });
