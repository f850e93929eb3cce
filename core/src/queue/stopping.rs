//! Stops requests early: for an error, a cancellation, a deadline or a lost peer.

use super::Engine;
use super::descriptor::State;
use super::records::{Audience, Job, Lane, Note, Plan};
use crate::driver::PieceId;
use crate::meta::Id;
use crate::time::Nanos;
use crate::{Error, ErrorKind, error};

impl Engine {
    /// Starts nothing more of a request. Returns false if it was done already.
    pub(super) fn stop(&mut self, id: Id<Job>, cause: Error) -> bool {
        let job = &mut self.jobs[id];
        if !job.descriptor.stop(cause) {
            return false;
        }
        self.moved = true;
        if let Some(lane_id) = job.lane {
            let lane = &mut self.lanes[lane_id];
            let mut next = lane.parked.first;
            while let Some(flight) = next.filter(|_| job.descriptor.pieces_out > 0) {
                next = self.flights.after(flight);
                if self.flights[flight].job == Some(id) {
                    self.flights.unlink(&mut lane.parked, flight);
                    self.flights.give(flight);
                    lane.flights -= 1;
                    job.descriptor.pieces_out -= 1;
                    job.descriptor.incomplete = true;
                }
            }
            if !job.plan.is_empty() {
                job.plan = Plan::default();
                job.descriptor.incomplete = true;
                self.jobs.unlink(&mut lane.waiting, id);
            }
            // After an error the rest goes on to its end, so that the counts tell what happened.
            if lane.file.is_some()
                && matches!(cause.kind(), ErrorKind::Cancelled | ErrorKind::DeadlinePassed)
            {
                lane.cancel_due = true;
                self.list(lane_id);
            }
        }
        self.settle(id);
        true
    }

    /// Stops every request whose deadline has passed, with a notice for those still out.
    pub(super) fn expire(&mut self, now: Nanos) {
        self.next_deadline = None;
        for id in self.jobs.ids() {
            let job = &mut self.jobs[id];
            let Some(deadline) = job.deadline.filter(|_| job.descriptor.state() != State::Done)
            else {
                continue;
            };
            if deadline > now {
                self.watch_deadline(deadline);
                continue;
            }
            job.deadline = None;
            let cause = match job.lane.is_some_and(|lane| self.lanes[lane].file.is_some()) {
                true => error!(
                    DeadlinePassed,
                    "the request's deadline passed after {} bytes: the disk or the stream is slow; \
                     retry with more time",
                    job.descriptor.bytes
                ),
                false => error!(
                    DeadlinePassed,
                    "the request's deadline passed after {} bytes: the peer is slow or stopped, \
                     and not known to be dead; retry with more time, or disconnect it",
                    job.descriptor.bytes
                ),
            };
            self.stop(id, cause);
            let job = &self.jobs[id];
            if job.descriptor.state() != State::Done && job.audience == Audience::User {
                self.notes.push(Note::Overdue(id));
            }
        }
    }

    /// A lane's pieces that are with its driver, and whose requests have been stopped.
    pub(super) fn unwanted_pieces(&self, lane: Id<Lane>) -> impl Iterator<Item = PieceId> {
        let is_unwanted =
            move |job: &Job| job.lane == Some(lane) && job.descriptor.state() == State::Draining;
        let flights = self.flights.ids().map(|id| &self.flights[id]).filter(|it| it.with_driver);
        flights
            .filter(move |it| it.job.is_some_and(|id| is_unwanted(&self.jobs[id])))
            .map(|it| it.piece.id)
    }

    pub(super) fn watch_deadline(&mut self, deadline: Nanos) {
        self.next_deadline = Some(self.next_deadline.map_or(deadline, |next| next.min(deadline)));
    }

    /// Fails a lane for good, with every request that still needs it.
    pub(crate) fn lose(&mut self, id: Id<Lane>, error: Error) {
        let lane = &mut self.lanes[id];
        let error = *lane.lost.get_or_insert(error);
        let tell = !lane.closing && !lane.backlog && !core::mem::replace(&mut lane.told, true);
        let parked = |engine: &Self| engine.flights[engine.lanes[id].parked.first?].job;
        while let Some(job) = parked(self).or(self.lanes[id].waiting.first) {
            self.stop(job, error);
        }
        if tell {
            self.note(id, Note::Lost(id));
        }
    }
}
