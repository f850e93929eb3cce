//! The queue, and the loop that moves its work along.

mod admission;
mod builder;
mod close;
mod descriptor;
mod engine;
mod event;
mod file_pieces;
mod files;
mod notes;
mod peers;
mod records;
mod remotes;
mod request;
mod shortcut;
mod sizing;
mod small;
mod stopping;
mod wait;
mod windows;

use core::mem::ManuallyDrop;

pub use builder::QueueBuilder;
pub(crate) use engine::{Engine, Outcome};
pub use event::{Done, Event, Ticket};
pub use files::{FileBuilder, FileTarget, OpenFile};
pub use peers::Peer;
pub(crate) use records::Lane;
pub use remotes::{Remote, Target};
pub use request::Request;

use crate::driver::{Driver, DriverInfo, Reports, Waiter, Work};
use crate::local::Held;
use crate::meta::{Id, List, Owned, Shared, Slots, Table};
use crate::time::Nanos;
use crate::window::Dropped;
use crate::{Batch, Metadata, Result};
use small::SmallPut;
use windows::Exposed;

const MAX_DRIVERS: usize = 8;

/// While events are waiting, `poll` still asks the drivers this often, so that a caller who
/// always has a completion to collect hears of notifications and deadlines too.
const POLLS_PER_PROGRESS: u8 = 16;

/// One-sided transfers to any number of peers, and I/O on files, for one thread at a time.
///
/// The queue owns each buffer while it is in flight, and hands it back in a [`Done`]. It has no
/// thread: work moves when you submit, [`poll`](Self::poll) or [`wait`](Self::wait).
pub struct Queue {
    engine: Engine,
    /// By falling priority.
    transports: heapless::Vec<Transport, MAX_DRIVERS>,
    waiter: Owned<dyn Waiter>,
    windows: Slots<Exposed>,
    revoking: List<Exposed>,
    /// The windows with `Rights::ATOMIC`.
    atomic_windows: usize,
    dropped: Shared<Dropped>,
    /// For each request, room for a small put's bytes. Leaked if a driver may still read it.
    small_puts: ManuallyDrop<Table<SmallPut>>,
    meta: Metadata,
    /// Tells this queue's addresses and tokens from those of others.
    name: u64,
    last_stamp: u64,
    polls_without_progress: u8,
    /// How long the last sleep was that waited for a peer to leave a window.
    retry: Nanos,
    armed: bool,
    alarm_set: bool,
    closed: bool,
}

struct Transport {
    driver: Owned<dyn Driver>,
    info: DriverInfo,
    /// The peers that are connected through it.
    peers: usize,
    /// False for a driver for files until it has opened one.
    is_polled: bool,
}

impl Lane {
    /// The one that `connect` chose, or that has the file.
    #[inline]
    fn transport<'a>(&self, transports: &'a mut [Transport]) -> Option<&'a mut Transport> {
        transports.get_mut(self.driver?)
    }
}

impl Queue {
    /// Moves work along and returns the next event, if there is one. It never waits for a peer.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Event> {
        self.progress_if_due();
        self.engine.next_event()
    }

    #[inline(always)]
    fn progress_if_due(&mut self) {
        self.polls_without_progress += 1;
        if self.engine.notes.len() == 0 || self.polls_without_progress == POLLS_PER_PROGRESS {
            self.progress();
        }
    }

    /// The requests that are unfinished or whose [`Done`] has not been collected.
    #[inline]
    pub fn pending(&self) -> usize {
        self.engine.jobs.used()
    }

    /// Makes an empty batch with room for so many buffers and pieces. Any queue can use it.
    pub fn batch(&self, max_bufs: usize, max_pieces: usize) -> Result<Batch> {
        Batch::new(self.meta, max_bufs, max_pieces)
    }

    #[inline]
    fn next_stamp(&mut self) -> u64 {
        self.last_stamp += 1;
        self.last_stamp
    }

    /// Does all that can be done without waiting. Events stay in the queue.
    #[inline]
    pub(crate) fn progress(&mut self) {
        self.polls_without_progress = 0;
        self.advance(true);
    }

    /// For a ring that watches its own slots. Reading a peer's count of signals would take that
    /// cache line from the peer at every message. The next `progress` sees what has changed, so
    /// this must not put that off.
    #[inline]
    pub(crate) fn progress_without_signals(&mut self) {
        self.advance(false);
    }

    fn advance(&mut self, wants_signals: bool) {
        self.engine.wants_signals = wants_signals;
        self.disarm();
        for transport in self.transports.iter_mut().filter(|it| it.is_polled) {
            transport.driver.poll(&mut Reports(&mut self.engine));
        }
        self.expire_overdue();
        self.notice_dropped_windows();
        self.advance_revokes();
        if self.engine.retired.first.is_some() {
            self.forget_retired_imports();
        }
        // Only this loop unlinks, and drivers only append, so `next` stays in the list.
        let mut next = self.engine.busy.first;
        while let Some(lane) = next {
            next = self.engine.lanes.after(lane);
            self.pass_on_cancels(lane);
            self.start(lane);
            self.unlist_if_idle(lane);
        }
    }

    #[inline]
    fn expire_overdue(&mut self) {
        if let Some(deadline) = self.engine.next_deadline {
            let now = self.now();
            if deadline <= now {
                self.engine.expire(now);
            }
        }
    }

    #[inline]
    fn pass_on_cancels(&mut self, id: Id<Lane>) {
        let lane = &mut self.engine.lanes[id];
        if core::mem::take(&mut lane.cancel_due)
            && let Some(transport) = lane.transport(&mut self.transports)
        {
            self.engine.unwanted_pieces(id).for_each(|it| transport.driver.cancel(it));
        }
    }

    /// Offers the lane's work to its driver.
    #[inline]
    fn start(&mut self, lane: Id<Lane>) {
        let record = &self.engine.lanes[lane];
        if record.has_work() {
            let is_batch = |id| matches!(*self.engine.jobs[id].held, Held::Batch(_));
            let copied = record.waiting.first.is_some_and(is_batch).then(|| self.copy_run(lane));
            let pieces_left = self.engine.window - copied.flatten().unwrap_or(0);
            if let Some(it) = self.engine.lanes[lane].transport(&mut self.transports) {
                it.driver.start(&mut Work {
                    reports: Reports(&mut self.engine),
                    lane,
                    pieces_left,
                });
            }
        }
    }

    fn unlist_if_idle(&mut self, id: Id<Lane>) {
        let Lane { closing, cancel_due, .. } = self.engine.lanes[id];
        if self.engine.lanes[id].has_work() || cancel_due || (closing && !self.advance_close(id)) {
            return;
        }
        self.engine.lanes[id].listed = false;
        self.engine.lanes.unlink(&mut self.engine.busy, id);
        if closing {
            self.engine.lanes.give_anywhere(id);
            // `close` waits for this, and must not sleep on it.
            self.engine.moved = true;
        }
    }

    /// Calls `finished` for each driver in the set, and returns the set of those that said false.
    fn retain_drivers(&mut self, set: u8, mut finished: impl FnMut(&mut dyn Driver) -> bool) -> u8 {
        let drivers = self.transports.iter_mut().enumerate();
        drivers.fold(0, |rest, (index, transport)| {
            let stays = set & 1 << index != 0 && !finished(&mut *transport.driver);
            rest | u8::from(stays) << index
        })
    }
}

debug_fields!(Queue: |this| {
    pending: this.pending(),
    peers: this.engine.lanes.used(),
    windows: this.windows.used()
});
