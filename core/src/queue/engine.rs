//! Cuts requests into pieces, and turns what drivers report into completions.
//!
//! Invariant: a request's `held` is given up only once its descriptor is `Done`, and that needs
//! each of its flights to have been finished by the driver or to have been parked.

use core::mem::take;

use super::descriptor::{Input, State};
use super::notes::max_notes;
use super::records::{Audience, Flight, Import, Job, Lane, Note, Plan};
use crate::driver::{Capacity, Op, Part, PeerSlot, Piece, PieceId, RemoteSlot};
use crate::local::Held;
use crate::meta::{Fifo, Id, List, Slots};
use crate::time::Nanos;
use crate::{Error, Metadata, Result, error};

/// What became of a piece.
pub(crate) enum Outcome {
    Moved(usize),
    Fetched(u64),
    Failed(Error),
    NotStarted,
}

#[cold]
pub(super) fn wrong_count(bytes: usize, wanted: usize) -> Error {
    error!(
        Device,
        "a driver reported {} bytes for a piece of {}; this is a fault in the driver",
        bytes,
        wanted
    )
}

pub(crate) struct Engine {
    pub(super) imports: Slots<Import>,
    /// 0 while `busy` is not empty, and never more than `imports.reached()`. It saves a small put
    /// one of the two tests.
    pub(super) ready_imports: usize,
    /// Every lane that has work or is closing, and perhaps some that no longer do.
    pub(super) busy: List<Lane>,
    pub(crate) lanes: Slots<Lane>,
    pub(super) jobs: Slots<Job>,
    pub(super) flights: Slots<Flight>,
    /// Released imports that no request names, for their drivers to forget.
    pub(super) retired: List<Import>,
    pub(super) notes: Fifo<Note>,
    pub(super) notifications: usize,
    /// The pieces out on one lane, past which a request may start only its first.
    pub(super) window: usize,
    max_segments: usize,
    /// No deadline is earlier than this.
    pub(super) next_deadline: Option<Nanos>,
    /// Whether anything has happened since the queue last cleared this.
    pub(crate) moved: bool,
    /// Whether the poll under way has to look for signals.
    pub(crate) wants_signals: bool,
}

impl Engine {
    pub(super) fn new(
        meta: Metadata,
        sizes: &Capacity,
        depth: usize,
        window: usize,
    ) -> Result<Self> {
        Ok(Self {
            imports: Slots::new(meta, sizes.remotes)?,
            ready_imports: 0,
            busy: List::default(),
            lanes: Slots::with_annex(meta, sizes.peers, sizes.files)?,
            jobs: Slots::new(meta, depth)?,
            flights: Slots::new(meta, sizes.pieces)?,
            retired: List::default(),
            notes: Fifo::new(meta, max_notes(depth, sizes.peers))?,
            notifications: 0,
            window,
            max_segments: sizes.segments,
            next_deadline: None,
            moved: false,
            wants_signals: true,
        })
    }

    /// Puts a request that has just been filled in behind the others of its lane.
    #[inline]
    pub(super) fn enqueue(&mut self, id: Id<Job>, lane: Id<Lane>) {
        let job = &mut self.jobs[id];
        job.plan.refill(&job.held);
        self.lanes[lane].holds += 1;
        if let Some(import) = job.import {
            self.imports[import].jobs += 1;
        }
        if job.plan.is_empty() {
            return self.settle(id);
        }
        self.jobs.append(&mut self.lanes[lane].waiting, id);
    }

    /// Makes sure that `progress` will look at the lane.
    #[inline]
    pub(super) fn list(&mut self, lane: Id<Lane>) {
        if !core::mem::replace(&mut self.lanes[lane].listed, true) {
            self.lanes.append(&mut self.busy, lane);
            self.ready_imports = 0;
        }
    }

    /// Gives the lane's next piece to its driver, if one may start now.
    #[inline]
    pub(crate) fn launch(&mut self, lane: Id<Lane>) -> Option<Piece> {
        let id = match self.flights.pop(&mut self.lanes[lane].parked) {
            Some(parked) => parked,
            None => self.cut(lane)?,
        };
        let flight = &mut self.flights[id];
        // The high half counts this record's launches, so that a stale report matches nothing.
        let launches = (flight.piece.id.0 >> 32).wrapping_add(1);
        flight.piece.id = PieceId(launches << 32 | id.index() as u64);
        flight.with_driver = true;
        Some(flight.piece)
    }

    #[inline]
    fn cut(&mut self, lane_id: Id<Lane>) -> Option<Id<Flight>> {
        let id = self.next_to_cut(lane_id)?;
        let (lane, job) = (&mut self.lanes[lane_id], &mut self.jobs[id]);
        let flight_id = self.flights.take()?;
        let (op, part) = match job.plan.last.take_if(|_| job.plan.data.bytes == 0) {
            Some((op, offset)) => (op, Part { offset, ..Part::default() }),
            None => (job.plan.op, job.plan.data.cut(lane.max_piece_bytes)),
        };
        let started = job.descriptor.apply(Input::Start);
        debug_assert!(started, "a stopped request has an empty plan");
        job.descriptor.pieces_out += 1;
        lane.flights += 1;

        let flight = &mut self.flights[flight_id];
        let remote = RemoteSlot(job.import.map_or(0, |import| import.index() as u32));
        let peer = PeerSlot(lane_id.index() as u32);
        let (piece_id, is_bulk) = (flight.piece.id, job.plan.is_bulk);
        flight.piece = Piece { id: piece_id, op, peer, remote, part, is_bulk, ..Piece::default() };
        if let Some(file) = &mut lane.file {
            file.is_serial = file.info.is_stream || part.bytes == 0;
            job.gather(&mut flight.piece, self.max_segments, lane.max_piece_bytes);
        }
        job.plan.refill(&job.held);
        flight.job = Some(id);
        if job.plan.is_empty() {
            self.jobs.unlink(&mut lane.waiting, id);
        }
        self.moved = true;
        Some(flight_id)
    }

    /// The lane's first request, if its next piece may start.
    #[inline]
    fn next_to_cut(&mut self, lane_id: Id<Lane>) -> Option<Id<Job>> {
        loop {
            let lane = &self.lanes[lane_id];
            let id = lane.waiting.first?;
            let job = &self.jobs[id];
            let has_room = match &lane.file {
                Some(file) => lane.flights < if file.is_serial { 1 } else { self.window },
                // The first piece of each request is exempt, so that `depth` small ones can be out.
                None => job.descriptor.pieces_out == 0 || lane.flights < self.window,
            };
            if job.plan.data.bytes > 0 || !has_room {
                return has_room.then_some(id);
            }
            match (job.plan.last, lane.small_put_error) {
                _ if lane.flights > 0 && !lane.keeps_order => return None,
                // The notification would vouch for bytes that did not arrive.
                (Some((Op::Notify(_), _)), Some(error)) => _ = self.stop(id, error),
                _ => return Some(id),
            }
        }
    }

    /// The piece with this name, if it is with its driver.
    pub(crate) fn piece_out(&self, id: PieceId) -> Option<Piece> {
        let flight = &self.flights[self.flights.id(id.0 as u32 as usize)?];
        flight.is_out_as(id).then_some(flight.piece)
    }

    /// Takes a piece back from its driver.
    #[inline]
    pub(crate) fn land(&mut self, piece: PieceId, outcome: Outcome) {
        let Some(flight_id) = self.flights.id(piece.0 as u32 as usize) else { return };
        let flight = &mut self.flights[flight_id];
        let Some(id) = flight.job.filter(|_| flight.is_out_as(piece)) else { return };
        let job = &mut self.jobs[id];
        let Some(lane_id) = job.lane else { return };
        let lane = &mut self.lanes[lane_id];
        flight.with_driver = false;

        let part = &mut flight.piece.part;
        let (unfinished, error) = match (outcome, &mut lane.file) {
            (Outcome::NotStarted, _) => (true, lane.lost),
            (outcome, Some(file)) => {
                self.moved = true;
                let landed = file.land(outcome, &mut flight.piece, &mut job.descriptor);
                // Whatever a stream gave after its end would leave a gap before it.
                if file.info.is_stream
                    && job.descriptor.end_of_file.is_some()
                    && !job.plan.is_empty()
                {
                    job.plan = Plan::default();
                    self.jobs.unlink(&mut lane.waiting, id);
                }
                landed
            }
            (Outcome::Failed(error), None) => (true, Some(error)),
            (Outcome::Moved(bytes), None)
                if bytes > part.bytes || (bytes == 0 && part.bytes > 0) =>
            {
                (true, Some(wrong_count(bytes, part.bytes)))
            }
            (Outcome::Moved(bytes), None) => {
                self.moved = true;
                job.descriptor.bytes += part.cut(bytes).bytes as u64;
                match flight.piece.op {
                    Op::Flush if lane.small_put_error.is_some() => {
                        (true, lane.small_put_error.take())
                    }
                    _ if part.bytes > 0 => (true, lane.lost),
                    _ => (false, None),
                }
            }
            (Outcome::Fetched(value), None) => {
                self.moved = true;
                (job.value, job.descriptor.bytes) = (value, 8);
                (false, None)
            }
        };
        let job = &mut self.jobs[id];
        if unfinished && error.is_none() && job.descriptor.state() == State::Active {
            // In front, so that a piece which has to wait keeps its turn.
            self.flights.prepend(&mut lane.parked, flight_id);
            return self.list(lane_id);
        }
        job.descriptor.incomplete |= unfinished;
        job.descriptor.pieces_out -= 1;
        lane.flights -= 1;
        self.flights.give(flight_id);
        match error {
            Some(error) => _ = self.stop(id, error),
            None => self.settle(id),
        }
    }

    /// Completes a request if nothing of it is out or left to do.
    #[inline]
    pub(super) fn settle(&mut self, id: Id<Job>) {
        let job = &mut self.jobs[id];
        if job.descriptor.pieces_out > 0
            || !job.plan.is_empty()
            || !job.descriptor.apply(Input::Quiet)
        {
            return;
        }
        self.moved = true;
        if matches!(*job.held, Held::Window(_)) {
            drop(take(&mut *job.held));
        }
        if let Some(import_id) = job.import {
            let import = &mut self.imports[import_id];
            if job.audience == Audience::Ring {
                import.ring_error = import.ring_error.or(job.descriptor.error());
            }
            import.jobs -= 1;
            if import.jobs == 0 && import.stamp == 0 {
                self.imports.append(&mut self.retired, import_id);
            }
        }
        if let Some(lane) = job.lane {
            let lane = &mut self.lanes[lane];
            lane.holds -= 1;
            if job.audience == Audience::Flush && job.descriptor.incomplete {
                lane.small_put_error = lane.small_put_error.or(job.descriptor.error());
            }
        }
        match job.audience {
            Audience::User => self.notes.push(Note::Done(id)),
            Audience::Flush | Audience::Ring => self.jobs.give(id),
            Audience::Caller => {}
        }
    }
}
