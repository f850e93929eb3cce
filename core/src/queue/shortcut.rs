//! Moves bytes without cutting any piece: in a window that is mapped here, or by an inline write.
//!
//! A shortcut reports no error. When it does not apply it does nothing, and the request takes the
//! ordinary way, which finds the cause.
#![allow(unsafe_code)]

use core::mem::ManuallyDrop;
use core::task::Poll;

use super::descriptor::Descriptor;
use super::records::{Audience, Import, Job, Note};
use super::{Lane, Queue, Target, Ticket};
use crate::driver::{Op, Part, RemoteSlot};
use crate::local::Held;
use crate::meta::Id;
use crate::{Rights, racy};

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
    #[inline]
    pub(super) fn next_in_line(&mut self, id: Id<Import>, lane: Id<Lane>) -> Option<&mut Import> {
        let (lane, import) = (&self.engine.lanes[lane], &mut self.engine.imports[id]);
        if !import.direct_settled
            && let Poll::Ready(direct) =
                self.transports[lane.driver?].driver.direct(RemoteSlot(id.index() as u32))
        {
            (import.direct, import.direct_settled) = (direct, true);
        }
        (!lane.has_work()).then_some(import)
    }

    /// Does a put or a get of one piece now, and returns a record for `complete_at_once`.
    ///
    /// # Safety
    ///
    /// `part` lies in a live buffer that the CPU can access. For a get, nothing else refers to it.
    #[inline]
    pub(super) unsafe fn copy_at_once(
        &mut self,
        op: Op,
        part: Part,
        target: Target,
    ) -> Option<Id<Job>> {
        let (import, lane) = self.engine.import(target).ok()?;
        let Lane { driver, max_piece_bytes, .. } = self.engine.lanes[lane];
        let is_mapped = self.next_in_line(import, lane)?.direct.is_some();
        if !is_mapped
            || part.bytes > max_piece_bytes
            || self.pending() == self.engine.jobs.capacity()
        {
            return None;
        }
        self.disarm();
        self.transports.get_mut(driver?)?.driver.look_for_deaths();
        let (local, is_get) = (part.start.as_ptr(), op == Op::Get);
        let copy = |remote| {
            let (from, to) = if is_get { (remote, local) } else { (local, remote) };
            // SAFETY: `visit` vouches for the remote range, and our caller for the local one.
            unsafe { racy::copy(from, to, part.bytes) }
        };
        let right = if is_get { Rights::READ } else { Rights::WRITE };
        self.engine.imports[import]
            .visit(target.offset, part.bytes, right, copy)
            .then(|| self.engine.jobs.take())?
    }

    #[inline]
    pub(super) fn complete_at_once(
        &mut self,
        id: Id<Job>,
        held: Held,
        tag: u64,
        bytes: usize,
    ) -> Ticket {
        let stamp = self.next_stamp();
        let job = &mut self.engine.jobs[id];
        job.descriptor = Descriptor::done(bytes as u64);
        (job.stamp, job.tag, job.value, job.audience) = (stamp, tag, 0, Audience::User);
        // A window is not handed back, and holding it would delay its revoke.
        if !matches!(held, Held::Window(_)) {
            job.held = ManuallyDrop::new(held);
        }
        self.engine.notes.push(Note::Done(id));
        Ticket { index: id.index() as u32, stamp }
    }
}
