//! Keeps a note of each event until the user collects it.

use core::mem::take;

use super::descriptor::Descriptor;
use super::records::{Job, Lane, Note};
use super::{Done, Engine, Event, Peer, Ticket};
use crate::driver::PeerSlot;
use crate::meta::Id;

/// The notifications that can wait for the user. Further ones wait in their drivers.
const MAX_NOTIFICATIONS: usize = 64;

/// The most notes that can wait: two for each request and each endpoint, and the notifications.
pub(super) const fn max_notes(depth: usize, peers: usize) -> usize {
    2 * (depth + peers) + MAX_NOTIFICATIONS
}

impl Engine {
    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        self.notes.len() > 0
    }

    /// The lane of a slot that a driver names, unless it is a file's, which has no room for notes.
    #[inline]
    pub(crate) fn endpoint(&self, peer: PeerSlot) -> Option<Id<Lane>> {
        self.lanes.id(peer.index()).filter(|_| peer.index() < self.lanes.capacity())
    }

    pub(crate) fn note_notification(&mut self, lane: Id<Lane>, value: u32) -> bool {
        let room = self.notifications < MAX_NOTIFICATIONS;
        self.lanes[lane].backlog = !room;
        if room && !self.lanes[lane].closing {
            self.notifications += 1;
            self.note(lane, Note::Notified(lane, value));
        }
        room
    }

    pub(crate) fn note_signal(&mut self, id: Id<Lane>) {
        self.moved = true;
        let lane = &mut self.lanes[id];
        if !lane.closing && !core::mem::replace(&mut lane.signalled, true) {
            self.note(id, Note::Signalled(id));
        }
    }

    pub(super) fn note(&mut self, lane: Id<Lane>, note: Note) {
        self.lanes[lane].holds += 1;
        self.notes.push(note);
        self.moved = true;
    }

    #[inline]
    pub(super) fn ticket(&self, id: Id<Job>) -> Ticket {
        Ticket { index: id.index() as u32, stamp: self.jobs[id].stamp }
    }

    /// Vacates the record of a request that is done.
    #[inline(always)]
    pub(super) fn take_done(&mut self, id: Id<Job>) -> Done {
        let ticket = self.ticket(id);
        self.jobs.give(id);
        let Job { descriptor, tag, value, held, .. } = &mut self.jobs[id];
        let Descriptor { bytes, failed_pieces, error_offset, end_of_file, .. } = *descriptor;
        let (tag, value, error, held) = (*tag, *value, descriptor.error(), take(&mut **held));
        Done { ticket, tag, bytes, value, error, held, failed_pieces, error_offset, end_of_file }
    }

    #[inline(always)]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        Some(match self.notes.pop()? {
            Note::Done(id) => Event::Done(self.take_done(id)),
            // It precedes the request's `Done`, so the record is still the request's.
            Note::Overdue(id) => Event::Overdue { ticket: self.ticket(id), tag: self.jobs[id].tag },
            Note::Notified(lane, value) => {
                self.notifications -= 1;
                Event::Notified { peer: self.noted_peer(lane), value }
            }
            Note::Signalled(lane) => {
                self.lanes[lane].signalled = false;
                Event::Ring { peer: self.noted_peer(lane) }
            }
            Note::Lost(lane) => {
                Event::PeerLost { peer: self.noted_peer(lane), error: self.lanes[lane].lost? }
            }
        })
    }

    fn noted_peer(&mut self, lane: Id<Lane>) -> Peer {
        self.lanes[lane].holds -= 1;
        self.peer(lane)
    }
}
