//! Builds requests, and checks them.

use core::ops::{Bound, RangeBounds};
use core::time::Duration;

use super::admission::Checked;
use super::records::{Audience, Job, Plan};
use super::{Done, FileTarget, Peer, Queue, Target, Ticket};
use crate::driver::{Op, Part};
use crate::local::{Bounds, Held, Shape, checked_part};
use crate::meta::Id;
use crate::{Local, LocalMut, Refused, Result, Rights, Window, ensure, error};

/// From here on, a copy that passes the caches by is the faster one.
const BULK_BYTES: u64 = 8 << 20;
const WHOLE: Bounds = (Bound::Unbounded, Bound::Unbounded);

/// A request that is being put together. `L` is what it will own.
#[must_use = "a request does nothing until `submit` is called"]
pub struct Request<'q, L> {
    queue: &'q mut Queue,
    local: L,
    op: Op,
    aim: Aim,
    range: Bounds,
    notify: Option<u32>,
    tag: u64,
    deadline: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(super) enum Aim {
    Window(Target),
    File(FileTarget),
    Peer(Peer),
    Here,
}

impl Queue {
    #[inline]
    pub(super) fn request<L>(&mut self, local: L, op: Op, aim: Aim) -> Request<'_, L> {
        Request { queue: self, local, op, aim, range: WHOLE, notify: None, tag: 0, deadline: None }
    }

    /// Copies `local` into a peer's window. It completes when the target's side has the bytes;
    /// a notification or a flush after it says that the target's CPU can see them.
    #[inline]
    pub fn put<L: Local>(&mut self, local: L, to: Target) -> Request<'_, L> {
        self.request(local, Op::Put, Aim::Window(to))
    }

    /// Fills `local` from a peer's window.
    #[inline]
    pub fn get<L: LocalMut>(&mut self, local: L, from: Target) -> Request<'_, L> {
        self.request(local, Op::Get, Aim::Window(from))
    }

    /// Adds to an aligned 64-bit word, after all earlier requests to the same peer.
    /// [`Done::fetched`](crate::Done::fetched) gives the old value.
    #[inline]
    pub fn fetch_add(&mut self, word: Target, addend: u64) -> Request<'_, ()> {
        self.request((), Op::FetchAdd(addend), Aim::Window(word))
    }

    /// Sets an aligned 64-bit word to `new` if it is `expected`, after all earlier requests to
    /// the same peer. [`Done::fetched`](crate::Done::fetched) gives the old value.
    #[inline]
    pub fn compare_swap(&mut self, word: Target, expected: u64, new: u64) -> Request<'_, ()> {
        self.request((), Op::CompareSwap { expected, new }, Aim::Window(word))
    }

    /// Completes when all earlier requests to `peer` have, and its CPU can see their bytes. It
    /// fails if the peer is dead, or with the first error of a small put since the last flush.
    #[inline]
    pub fn flush(&mut self, peer: Peer) -> Request<'_, ()> {
        self.request((), Op::Flush, Aim::Peer(peer))
    }

    /// Gives `peer` an [`Event::Notified`](crate::Event::Notified), after all earlier requests to it.
    #[inline]
    pub fn notify(&mut self, peer: Peer, value: u32) -> Request<'_, ()> {
        self.request((), Op::Notify(value), Aim::Peer(peer))
    }

    /// Bars new accesses to a window. It completes, with the buffer, once each peer has left its
    /// copy or died, and none of your own requests uses the window. It cannot be cancelled.
    pub fn revoke(&mut self, window: Window) -> Request<'_, Window> {
        self.request(window, Op::Flush, Aim::Here)
    }

    /// Starts nothing more of a request. It still completes, with `Cancelled` if any of it was
    /// left undone. Returns false if it had completed already, or is a revoke.
    pub fn cancel(&mut self, ticket: Ticket) -> bool {
        let cause = error!(Cancelled, "the request was cancelled; submit it again if it is wanted");
        let id = self.engine.jobs.id(ticket.index as usize);
        id.is_some_and(|id| {
            let job = &self.engine.jobs[id];
            job.stamp == ticket.stamp && job.lane.is_some() && self.engine.stop(id, cause)
        })
    }
}

impl<L> Request<'_, L> {
    /// Your own number, which comes back in the request's events.
    #[inline]
    pub fn tag(mut self, tag: u64) -> Self {
        self.tag = tag;
        self
    }

    /// Starts nothing more of the request once this long has passed since `submit`. It then
    /// fails with `DeadlinePassed`, or gives an [`Event::Overdue`](crate::Event::Overdue) while
    /// pieces are still out.
    #[inline]
    pub fn deadline(mut self, after: Duration) -> Self {
        self.deadline = Some(after);
        self
    }

    /// Checks where the request goes. It moves `bytes` there, and needs `rights`.
    #[inline]
    fn route(&self, plan: Plan, bytes: u64, rights: Rights) -> Result<Checked> {
        let engine = &self.queue.engine;
        let (import, lane) = match self.aim {
            Aim::Window(target) => {
                engine.admit(target, bytes, rights).map(|(i, l)| (Some(i), Some(l)))?
            }
            Aim::Peer(peer) => {
                let lane = engine.lane(peer)?;
                engine.check_connected(lane).map(|()| (None, Some(lane)))?
            }
            Aim::File(target) => {
                let (lane, _) = engine.file(target)?;
                engine.check_connected(lane).map(|()| (None, Some(lane)))?
            }
            Aim::Here => (None, None),
        };
        let Self { tag, deadline, .. } = *self;
        Ok(Checked { plan, lane, import, audience: Audience::User, tag, deadline })
    }

    #[inline]
    fn offset(&self) -> u64 {
        match self.aim {
            Aim::Window(target) => target.offset,
            Aim::File(target) => target.offset,
            Aim::Peer(_) | Aim::Here => 0,
        }
    }
}

impl<'q, L: Local> Request<'q, L> {
    /// Moves only this range of the local buffer or window. A batch has its own ranges.
    #[inline]
    pub fn range(mut self, range: impl RangeBounds<usize>) -> Self {
        self.range = (range.start_bound().cloned(), range.end_bound().cloned());
        self
    }

    /// Gives the peer an [`Event::Notified`](crate::Event::Notified) once all the bytes have moved.
    #[inline]
    pub fn notify(mut self, value: u32) -> Self {
        self.notify = Some(value);
        self
    }

    /// Starts the request, or hands the local side back.
    #[inline(always)]
    #[expect(unsafe_code)]
    pub fn submit(self) -> Result<Ticket, Refused<L>> {
        if let (Shape::Whole(buf), Aim::Window(target)) = (self.local.shape(), self.aim)
            && buf.check_cpu_access(self.op == Op::Get).is_ok()
            && let Ok(part) = checked_part(buf.extent(), self.range, target.offset)
            // SAFETY: `part` lies in `buf`, which we hold and the CPU can access. A get has a
            // `Buf` of its own, or a window, which lends no slice.
            && let Some(id) = unsafe { self.queue.copy_at_once(self.op, part, target, self.notify) }
        {
            return Ok(self.queue.complete_at_once(id, self.local, self.tag, part.bytes));
        }
        // Built anew, so that only this path has to put the request in memory.
        let Self { queue, local, op, aim, range, notify, tag, deadline } = self;
        Self { queue, local, op, aim, range, notify, tag, deadline }.submit_in_pieces()
    }

    /// Starts the request and sleeps until it has completed. Other events stay in the queue.
    pub fn run(self) -> Result<Done, Refused<L>> {
        self.start(Audience::Caller).map(|(queue, id)| queue.see_through(id))
    }

    #[inline(never)]
    fn submit_in_pieces(self) -> Result<Ticket, Refused<L>> {
        self.start(Audience::User).map(|(queue, id)| queue.engine.ticket(id))
    }

    #[inline]
    fn start(self, audience: Audience) -> Result<(&'q mut Queue, Id<Job>), Refused<L>> {
        match self.check().and_then(|it| self.queue.accept(Checked { audience, ..it })) {
            Ok(id) => {
                self.queue.begin(id, self.local.hold());
                Ok((self.queue, id))
            }
            Err(error) => Err(Refused { error, value: self.local }),
        }
    }

    #[inline]
    fn check(&self) -> Result<Checked> {
        let base = self.offset();
        let (data, reach, bytes) = match self.local.shape() {
            Shape::Whole(buf) => checked_part(buf.extent(), self.range, base)
                .map(|part| (part, part.bytes as u64, part.bytes as u64))?,
            Shape::Pieces(batch) => {
                ensure!(
                    self.range == WHOLE,
                    InvalidInput,
                    "a batch takes no `range`; leave it out"
                );
                (Part::default(), batch.end(), batch.total_bytes())
            }
        };
        if matches!(self.op, Op::Get | Op::Read) {
            self.local.shape().check_writable()?;
        }
        if let Aim::File(target) = self.aim {
            ensure!(
                self.notify.is_none(),
                InvalidInput,
                "a file has no peer to notify; leave `notify` out"
            );
            let whole = [Part { offset: 0, ..data }];
            let parts =
                if let Shape::Pieces(batch) = self.local.shape() { batch.parts() } else { &whole };
            self.queue.engine.file(target)?.1.admit(self.op, parts, base, reach)?;
        }
        let last = self.notify.map(|value| (Op::Notify(value), 0));
        let rights = if self.op == Op::Get { Rights::READ } else { Rights::WRITE };
        let is_bulk = bytes >= BULK_BYTES;
        self.route(Plan { op: self.op, data, next_part: 0, base, is_bulk, last }, reach, rights)
    }
}

impl Request<'_, ()> {
    /// Starts the request.
    #[inline]
    pub fn submit(mut self) -> Result<Ticket> {
        self.start_bare(Audience::User).map(|id| self.queue.engine.ticket(id))
    }

    /// Starts the request and sleeps until it has completed. Other events stay in the queue.
    pub fn run(mut self) -> Result<Done> {
        self.start_bare(Audience::Caller).map(|id| self.queue.see_through(id))
    }

    #[inline]
    fn start_bare(&mut self, audience: Audience) -> Result<Id<Job>> {
        let plan = Plan { last: Some((self.op, self.offset())), ..Plan::default() };
        let checked = self.route(plan, 8, Rights::ATOMIC)?;
        if let (Some(_), Some(lane)) = (checked.import, checked.lane) {
            ensure!(
                self.offset().is_multiple_of(8),
                InvalidInput,
                "an atomic at offset {} is misaligned; use a multiple of 8",
                self.offset()
            );
            ensure!(
                self.queue.info_of(lane)?.atomics,
                Unsupported,
                "the transport to this peer has no atomics; use puts and notifications"
            );
        }
        let id = self.queue.accept(Checked { audience, ..checked })?;
        self.queue.begin(id, Held::Nothing);
        Ok(id)
    }
}

impl Request<'_, Window> {
    /// Starts the revoke, or hands the window back.
    pub fn submit(self) -> Result<Ticket, Refused<Window>> {
        let Self { queue, local: window, tag, deadline, .. } = self;
        let checked = Checked { tag, deadline, ..Checked::default() };
        let (exposed, id) =
            match queue.exposed(&window).and_then(|it| Ok((it, queue.accept(checked)?))) {
                Ok(both) => both,
                Err(error) => return Err(Refused { error, value: window }),
            };
        window.surrender();
        // The window stands for a piece that is out until `advance_revoke` has it back.
        queue.engine.jobs[id].descriptor.pieces_out = 1;
        queue.begin_revoke(exposed, Some(id));
        Ok(queue.engine.ticket(id))
    }
}

debug_fields!(Request<'q, L>: |this| { op: this.op, tag: this.tag });
