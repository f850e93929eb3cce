//! Moves bytes without cutting any piece: in a window that is mapped here, or by an inline write.
//!
//! A shortcut reports no error. When it does not apply it does nothing, and the request takes the
//! ordinary way, which finds the cause.
#![expect(unsafe_code)]

use core::mem::ManuallyDrop;
use core::task::Poll;

use super::descriptor::{Descriptor, Input};
use super::records::{Audience, Import, Job, Note};
use super::{Engine, Lane, Queue, Target, Ticket};
use crate::direct::Direct;
use crate::driver::{Driver, Op, Part, PeerSlot, RemoteSlot};
use crate::local::{Held, Holdable};
use crate::meta::Id;
use crate::{Rights, racy};

pub(super) const FLAG_BYTES: usize = size_of::<u32>();

#[inline(always)]
fn right_for(op: Op) -> Rights {
    if op == Op::Get { Rights::READ } else { Rights::WRITE }
}

/// The source and the destination of a put or a get.
#[inline(always)]
fn ends(op: Op, part: &Part, remote: *mut u8) -> (*const u8, *mut u8) {
    if op == Op::Get { (remote, part.start.as_ptr()) } else { (part.start.as_ptr(), remote) }
}

impl Import {
    #[inline(always)]
    fn fits(&self, offset: u64, bytes: usize) -> bool {
        offset.checked_add(bytes as u64).is_some_and(|end| end <= self.bytes)
    }

    /// Has the driver post a small put to this window, if it can.
    #[inline(always)]
    pub(super) fn post(&mut self, offset: u64, bytes: &[u8]) -> bool {
        self.poster.as_ref().filter(|_| self.fits(offset, bytes.len())).is_some_and(|it| {
            // SAFETY: the queue owns both us and the driver, and is not calling it. It takes the
            // poster away when it releases us, which it does before it closes our endpoint.
            unsafe { (it.post)(it.context, it.address.wrapping_add(offset), it.key, bytes) }
        })
    }

    /// Writes a few bytes to a window that is mapped here, if that needs no fence.
    #[inline(always)]
    pub(super) fn write_unfenced(&mut self, offset: u64, bytes: &[u8]) -> bool {
        offset.saturating_add(bytes.len() as u64) < self.unfenced_limit
            // SAFETY: a limit above 0 says that `direct` is there and unfenced, and that the range
            // lies in its mapping and may be written.
            && unsafe {
                let write = |start: *mut u8| racy::write_small(bytes, start.add(offset as usize));
                self.direct.as_mut().unwrap_unchecked().visit_unfenced(write).is_some()
            }
    }

    /// Writes a few bytes to a window that is mapped here, and opens the way to `write_unfenced`.
    #[inline(always)]
    pub(super) fn write(&mut self, offset: u64, bytes: &[u8]) -> bool {
        // SAFETY: `visit` passes a mapped range of this length, in an open window.
        let write = |at| unsafe { racy::write_small(bytes, at) };
        let is_written = self.visit(offset, bytes.len(), Rights::WRITE, write);
        if is_written && self.direct.as_ref().is_some_and(Direct::is_unfenced) {
            self.unfenced_limit = self.bytes + 1;
        }
        is_written
    }

    /// Gives `access` the address of `bytes` at `offset`, if the window is mapped here, is open,
    /// is long enough and has the right.
    #[inline(always)]
    pub(super) fn visit(
        &mut self,
        offset: u64,
        bytes: usize,
        right: Rights,
        access: impl FnOnce(*mut u8),
    ) -> bool {
        let fits = self.fits(offset, bytes);
        match &mut self.direct {
            Some(direct) if fits && self.rights.contains(right) => {
                direct.visit(|start| access(start.wrapping_add(offset as usize))).is_some()
            }
            _ => false,
        }
    }
}

impl Queue {
    /// The import, with its mapping if it has one, unless earlier work for its peer is waiting.
    #[inline(always)]
    pub(super) fn next_in_line(&mut self, id: Id<Import>, lane: Id<Lane>) -> Option<&mut Import> {
        self.settle_direct(id, lane);
        (!self.engine.lanes[lane].has_work()).then(|| &mut self.engine.imports[id])
    }

    #[inline(always)]
    fn settle_direct(&mut self, id: Id<Import>, lane: Id<Lane>) {
        if !self.engine.imports[id].direct_settled {
            self.ask_for_direct(id, lane);
        }
    }

    #[cold]
    fn ask_for_direct(&mut self, id: Id<Import>, lane: Id<Lane>) {
        if let Some(transport) = self.engine.lanes[lane].transport(&mut self.transports)
            && let Poll::Ready(direct) = transport.driver.direct(RemoteSlot(id.index() as u32))
        {
            let import = &mut self.engine.imports[id];
            (import.direct, import.direct_settled) = (direct, true);
        }
    }

    /// As `Import::visit`, for a request of one piece that would start now.
    #[inline(always)]
    fn visit_at_once(
        &mut self,
        target: Target,
        bytes: usize,
        right: Rights,
        may_start: impl FnOnce(&Lane, &mut dyn Driver, PeerSlot) -> bool,
        access: impl FnOnce(*mut u8),
    ) -> Option<(&mut dyn Driver, PeerSlot)> {
        let (import, lane) = self.engine.find_import(target)?;
        self.next_in_line(import, lane)?.direct.as_ref()?;
        if self.is_full() {
            return None;
        }
        self.disarm();
        let (peer, lane) = (PeerSlot(lane.index() as u32), &self.engine.lanes[lane]);
        let driver = &mut *lane.transport(&mut self.transports)?.driver;
        driver.look_for_deaths();
        let is_done = bytes <= lane.max_piece_bytes
            && may_start(lane, driver, peer)
            && self.engine.imports[import].visit(target.offset, bytes, right, access);
        is_done.then_some((driver, peer))
    }

    /// Does a put or a get of one piece now, with its notification, and returns a record for
    /// `complete_at_once`.
    ///
    /// # Safety
    ///
    /// `part` lies in a live buffer that the CPU can access. For a get, nothing else refers to it.
    #[inline(always)]
    pub(super) unsafe fn copy_at_once(
        &mut self,
        op: Op,
        part: Part,
        target: Target,
        notify: Option<u32>,
    ) -> Option<Id<Job>> {
        let may_start = |lane: &Lane, driver: &mut dyn Driver, peer| {
            notify.is_none() || lane.small_put_error.is_none() && driver.can_notify(peer)
        };
        let copy = |remote| {
            let (from, to) = ends(op, &part, remote);
            // SAFETY: `visit` vouches for the remote range, and our caller for the local one.
            unsafe { racy::copy(from, to, part.bytes) }
        };
        let (driver, peer) =
            self.visit_at_once(target, part.bytes, right_for(op), may_start, copy)?;
        if let Some(value) = notify {
            driver.notify(peer, value);
        }
        self.engine.jobs.take()
    }

    /// Copies the next parts of a batch that is first in its lane, in one visit, and counts them.
    /// It leaves the last part to the driver, so that the request ends in the ordinary way.
    pub(super) fn copy_run(&mut self, lane_id: Id<Lane>) -> Option<usize> {
        let id = self.engine.lanes[lane_id].waiting.first?;
        let import =
            self.engine.jobs[id].import.filter(|&it| self.engine.imports[it].stamp != 0)?;
        self.settle_direct(import, lane_id);
        let Engine { lanes, jobs, imports, window, moved, .. } = &mut self.engine;
        let (lane, Job { plan, held, descriptor, .. }) = (&lanes[lane_id], &mut jobs[id]);
        let Held::Batch(batch) = &**held else { return None };
        let first = plan.next_part.checked_sub(1)?;
        let (_, parts) = batch.parts().get(first..)?.split_last()?;
        let is_whole = parts.first()?.bytes == plan.data.bytes;
        (is_whole && lane.flights == 0 && imports[import].direct.is_some()).then_some(())?;
        // SAFETY: the batch holds each part's buffer.
        let is_plain =
            |it: &&Part| it.bytes <= lane.max_piece_bytes && unsafe { it.for_cpu() }.is_ok();
        let run = parts.get(..parts.iter().take(*window).take_while(is_plain).count())?;

        let copy = |remote: *mut u8| {
            let copies = run.iter().map(|part| {
                let (from, to) = ends(plan.op, part, remote.wrapping_add(part.offset as usize));
                (from, to, part.bytes)
            });
            // SAFETY: `visit` vouches for the window up to the batch's end. The request holds the
            // batch, the CPU can access these parts, and a get was checked to be able to write them.
            unsafe { racy::copy_each(copies, plan.is_bulk) }
        };
        let reach = batch.end().try_into().ok().filter(|_| !run.is_empty())?;
        imports[import].visit(plan.base, reach, right_for(plan.op), copy).then_some(())?;
        let started = descriptor.apply(Input::Start);
        debug_assert!(started, "a stopped request has an empty plan");
        descriptor.bytes += run.iter().map(|part| part.bytes as u64).sum::<u64>();
        (plan.data.bytes, plan.next_part, *moved) = (0, first + run.len(), true);
        plan.refill(held);
        Some(run.len())
    }

    /// Does all of `put_and_signal` now, if it can.
    #[inline(always)]
    pub(super) fn signal_at_once(
        &mut self,
        [head, body]: [&[u8]; 2],
        flag: Target,
        value: u32,
    ) -> bool {
        let mut is_aligned = false;
        let write = |at: *mut u8| {
            is_aligned = at.cast::<u32>().is_aligned();
            // SAFETY: `visit` passes a mapped range that holds the flag and both parts, in an open
            // window, and the flag is aligned.
            is_aligned.then(|| unsafe {
                racy::write_small(head, at.add(FLAG_BYTES));
                match body.len() <= Self::MAX_SMALL_PUT_BYTES {
                    true => racy::write_small(body, at.add(FLAG_BYTES + head.len())),
                    false => racy::copy(body.as_ptr(), at.add(FLAG_BYTES + head.len()), body.len()),
                }
                racy::set_flag(at, value);
            });
        };
        let bytes = FLAG_BYTES + head.len() + body.len();
        let visited = self.visit_at_once(flag, bytes, Rights::WRITE, |_, _, _| true, write);
        visited.filter(|_| is_aligned).map(|(driver, peer)| driver.signalled(peer)).is_some()
    }

    #[inline(always)]
    pub(super) fn complete_at_once<L: Holdable>(
        &mut self,
        id: Id<Job>,
        local: L,
        tag: u64,
        bytes: usize,
    ) -> Ticket {
        let stamp = self.next_stamp();
        let job = &mut self.engine.jobs[id];
        job.descriptor = Descriptor::done(bytes as u64);
        (job.stamp, job.tag, job.value, job.audience) = (stamp, tag, 0, Audience::User);
        // A window is not handed back, and holding it would delay its revoke.
        if L::COMES_BACK {
            job.held = ManuallyDrop::new(local.hold());
        }
        self.engine.notes.push(Note::Done(id));
        Ticket { index: id.index() as u32, stamp }
    }
}
