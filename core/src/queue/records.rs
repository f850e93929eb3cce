//! The records that a queue keeps: requests, their pieces, endpoints and peers' windows.
//!
//! A record that users can name has a stamp that its queue never repeats, so a stale or foreign
//! handle matches nothing.

use core::mem::ManuallyDrop;

use super::descriptor::Descriptor;
use super::file_pieces::FileState;
use crate::direct::Direct;
use crate::driver::{Op, Part, Piece, PieceId, Poster};
use crate::local::Held;
use crate::meta::{Id, List};
use crate::time::Nanos;
use crate::{Error, Rights};

/// Who hears how a request ended.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Audience {
    /// The user, through an event.
    #[default]
    User,
    /// The next flush, if it failed: a small put.
    Flush,
    /// The ring that sent it, if it failed.
    Ring,
    /// The call that is waiting for it.
    Caller,
}

/// The work of a request that has not been cut into pieces yet.
#[derive(Default)]
pub(super) struct Plan {
    /// What to do with the data.
    pub(super) op: Op,
    /// The data to move next. It is empty only when all the data has been cut.
    pub(super) data: Part,
    /// The index of the batch's part that comes after `data`, and the offset that they count from.
    pub(super) next_part: usize,
    pub(super) base: u64,
    /// Whether the request moves more than the caches hold.
    pub(super) is_bulk: bool,
    /// An operation, with its offset, that follows all the data and all earlier requests.
    pub(super) last: Option<(Op, u64)>,
}

impl Plan {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.data.bytes == 0 && self.last.is_none()
    }

    /// Moves on to the next part of a batch, once `data` is used up.
    #[inline]
    pub(super) fn refill(&mut self, held: &Held) {
        if self.data.bytes == 0
            && let Held::Batch(batch) = held
            && let Some(part) = batch.parts().get(self.next_part)
        {
            self.data = Part { offset: self.base + part.offset, ..*part };
            self.next_part += 1;
        }
    }
}

/// A request. It is in its lane's `waiting` list exactly while its plan is not empty.
#[derive(Default)]
pub(crate) struct Job {
    pub(super) descriptor: Descriptor,
    pub(super) plan: Plan,
    /// Never dropped by accident: a device may be using it.
    pub(super) held: ManuallyDrop<Held>,
    pub(super) stamp: u64,
    pub(super) tag: u64,
    pub(super) deadline: Option<Nanos>,
    /// What an atomic operation found.
    pub(super) value: u64,
    pub(super) audience: Audience,
    /// `None` for a revoke.
    pub(super) lane: Option<Id<Lane>>,
    pub(super) import: Option<Id<Import>>,
}

/// A piece that has been cut: with the driver, or in its lane's `parked` list.
#[derive(Default)]
pub(super) struct Flight {
    pub(super) piece: Piece,
    pub(super) job: Option<Id<Job>>,
    pub(super) with_driver: bool,
}

impl Flight {
    /// Whether the driver has this piece under that name, and so may report it.
    #[inline]
    pub(super) fn is_out_as(&self, id: PieceId) -> bool {
        self.with_driver && self.piece.id == id
    }
}

/// An endpoint or a file, and the requests that wait for it.
#[derive(Default)]
pub(crate) struct Lane {
    pub(super) stamp: u64,
    /// Set by `disconnect` or `close_file`, and left set while the record is vacant.
    pub(super) closing: bool,
    /// One bit for each driver that has not closed this endpoint.
    pub(super) open_drivers: u8,
    /// The driver that `connect` chose, with its traits and the name of the peer's queue.
    pub(super) driver: Option<usize>,
    pub(super) max_piece_bytes: usize,
    pub(super) keeps_order: bool,
    pub(super) peer_queue: u64,
    pub(super) file: Option<FileState>,
    /// Whether a file's driver has yet to hear that some of its pieces are not wanted.
    pub(super) cancel_due: bool,
    /// Why nothing more can be sent.
    pub(super) lost: Option<Error>,
    /// Whether the user's event for that has been made.
    pub(super) told: bool,
    /// Whether the driver is keeping a notification that we had no room for.
    pub(super) backlog: bool,
    /// The first failure of a small put that no flush has reported.
    pub(super) small_put_error: Option<Error>,
    pub(super) waiting: List<Job>,
    pub(super) parked: List<Flight>,
    /// Pieces cut and not finished, parked ones included.
    pub(super) flights: usize,
    pub(super) imports: List<Import>,
    /// The requests, imports and events that name this lane. It is not reused while there are any.
    pub(super) holds: usize,
    /// Whether it is in the engine's `busy` list.
    pub(super) listed: bool,
    /// Whether an `Event::Ring` for it is waiting.
    pub(super) signalled: bool,
}

impl Lane {
    pub(super) fn is_open_endpoint(&self) -> bool {
        self.stamp != 0 && !self.closing && self.file.is_none()
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.waiting.first.is_some() || self.parked.first.is_some()
    }
}

/// A peer's window. It is in its lane's `imports` until it is released.
#[derive(Default)]
#[repr(C)] // What a small put reads comes first.
pub(crate) struct Import {
    /// 0 once it has been released.
    pub(super) stamp: u64,
    /// `bytes + 1` while `direct` is there, is unfenced and may be written, and otherwise 0.
    pub(super) unfenced_limit: u64,
    pub(super) bytes: u64,
    /// Present only for a window that is mapped here, of at least `bytes`.
    pub(super) direct: Option<Direct>,
    /// Whether the driver has given its final answer about `direct`.
    pub(super) direct_settled: bool,
    pub(super) rights: Rights,
    /// Present only for a window that may be written.
    pub(super) poster: Option<Poster>,
    pub(super) lane: Option<Id<Lane>>,
    /// Unfinished requests that name it.
    pub(super) jobs: usize,
    /// The first failure of a ring's request.
    pub(super) ring_error: Option<Error>,
}

/// An event that the user has not collected.
#[derive(Clone, Copy)]
pub(super) enum Note {
    Done(Id<Job>),
    Overdue(Id<Job>),
    Notified(Id<Lane>, u32),
    Signalled(Id<Lane>),
    Lost(Id<Lane>),
}
