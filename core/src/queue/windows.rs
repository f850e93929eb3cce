//! Exposes the queue's own windows, and takes them back from the peers.

use core::mem::{ManuallyDrop, take};

use super::records::Job;
use super::{Queue, Remote};
use crate::driver::{Exposure, WindowSlot};
use crate::local::Held;
use crate::meta::{Id, Shared};
use crate::ring::RING_SECTION;
use crate::window::Frame;
use crate::wire::Writer;
use crate::{Buf, ErrorKind, Refused, Result, Rights, Token, Window, ensure, error};

/// The queue's record of a window.
#[derive(Default)]
pub(super) struct Exposed {
    /// Never dropped by accident: a peer may be using it.
    pub(super) frame: ManuallyDrop<Option<Shared<Frame>>>,
    /// One bit for each driver through which peers may still reach it.
    pub(super) drivers: u8,
    /// Whether it is in the `revoking` list.
    revoking: bool,
    /// Whether it counts in the queue's `atomic_windows`.
    is_atomic: bool,
    /// The revoke request that is waiting for it.
    job: Option<Id<Job>>,
    /// For a ring, the other end, which is released with it.
    other_end: Option<Remote>,
}

impl Queue {
    /// Opens a buffer to every peer that is given the window's token.
    ///
    /// A refusal hands the buffer back, unless one driver had opened it before another failed,
    /// and cannot shut it at once. The queue then frees it as it does that of a dropped window.
    pub fn expose(&mut self, buf: Buf, rights: Rights) -> Result<Window, Refused<Option<Buf>>> {
        self.expose_as(buf, rights & Rights::all(), None)
    }

    /// As `expose`. A ring's token also tells its shape.
    pub(crate) fn expose_as(
        &mut self,
        buf: Buf,
        rights: Rights,
        ring_shape: Option<&[u8]>,
    ) -> Result<Window, Refused<Option<Buf>>> {
        let Some(id) = self.windows.take() else {
            let error = error!(
                Exhausted,
                "the queue has all its {} windows; revoke one and poll, or raise `max_windows`",
                self.windows.capacity()
            );
            return Err(Refused { error, value: Some(buf) });
        };
        let frame = Frame::new(buf, self.next_stamp(), rights, id.index(), self.dropped.clone());
        let frame = Shared::new(self.meta, frame).map_err(|Refused { error, value }| {
            self.windows.give(id);
            Refused { error, value: Some(value.buf) }
        })?;
        self.windows[id] = Exposed::default();
        let slot = WindowSlot(id.index() as u32);
        let exposure = Exposure { slot, key: frame.key, rights, buf: &frame.buf };
        let offered = self.offer(id, &exposure, ring_shape);
        *self.windows[id].frame = Some(frame.clone());
        offered.map(|token| Window(frame.clone(), token)).map_err(|error| {
            // The record lets go of the frame only when every driver has.
            self.begin_revoke(id, None);
            Refused { error, value: frame.try_unwrap().ok().map(|frame| frame.buf) }
        })
    }

    /// Offers a window to every driver, and makes its token.
    fn offer(
        &mut self,
        id: Id<Exposed>,
        window: &Exposure<'_>,
        ring_shape: Option<&[u8]>,
    ) -> Result<Token> {
        let Exposure { key, rights, buf, .. } = *window;
        ensure!(
            !rights.is_empty(),
            InvalidInput,
            "a window needs at least one right; give it some"
        );
        ensure!(
            !rights.contains(Rights::ATOMIC) || buf.as_ptr().addr().is_multiple_of(8),
            InvalidInput,
            "a window for atomics must be aligned to 8 bytes; raise its pool's `align`"
        );
        if rights.contains(Rights::ATOMIC) {
            self.check_atomics_mix(1)?;
            self.windows[id].is_atomic = true;
            self.atomic_windows += 1;
        }
        if rights != Rights::READ {
            buf.origin().check_writable()?;
        }
        let mut token = Writer::token(self.name, key, buf.len() as u64, rights);
        if let Some(shape) = ring_shape {
            token.section(RING_SECTION, |section| section.write(shape))?;
        }
        let mut declined = None;
        // Shared memory, of high priority, comes last: it cannot always shut a window at once.
        for (index, transport) in
            self.transports.iter_mut().enumerate().rev().filter(|(_, it)| !it.info.for_files)
        {
            match token
                .section(transport.info.id, |section| transport.driver.expose(window, section))
            {
                Ok(()) => self.windows[id].drivers |= 1 << index,
                Err(error) if error.kind() == ErrorKind::Unsupported => declined = Some(error),
                Err(error) => {
                    self.windows[id].drivers |=
                        u8::from(error.kind() == ErrorKind::Leaked) << index;
                    return Err(error);
                }
            }
        }
        declined.filter(|_| self.windows[id].drivers == 0).map_or(Ok(token.into_token()), Err)
    }

    pub(super) fn exposed(&self, window: &Window) -> Result<Id<Exposed>> {
        let is_ours = window.0.dropped.is(&self.dropped);
        self.windows.id(window.0.slot).filter(|_| is_ours).ok_or(error!(
            WrongOwner,
            "this window or ring belongs to another queue; use the queue that made it"
        ))
    }

    /// Fails unless this queue exposed the window.
    #[inline]
    pub(crate) fn check_owns(&self, window: &Window) -> Result<()> {
        self.exposed(window).map(drop)
    }

    /// Has a ring's other end released when its window goes.
    pub(crate) fn tie(&mut self, window: &Window, other_end: Remote) {
        if let Ok(id) = self.exposed(window) {
            self.windows[id].other_end = Some(other_end);
        }
    }

    pub(super) fn begin_revoke(&mut self, id: Id<Exposed>, job: Option<Id<Job>>) {
        if core::mem::replace(&mut self.windows[id].revoking, true) {
            return;
        }
        self.windows[id].job = job;
        self.windows.append(&mut self.revoking, id);
        if let Some(remote) = self.windows[id].other_end.take() {
            // It fails only if a disconnect has released it already.
            self.release(remote).ok();
        }
        self.restart_retries();
        self.advance_revoke(id);
    }

    #[inline]
    pub(super) fn notice_dropped_windows(&mut self) {
        let mut next = self.dropped.take_all();
        while let Some(id) = next.and_then(|slot| self.windows.id(slot)) {
            // Only closing the queue, which revokes every window, can have taken the frame.
            next = self.windows[id].frame.as_ref().and_then(|frame| frame.dropped_before());
            self.begin_revoke(id, None);
        }
    }

    #[inline]
    pub(super) fn advance_revokes(&mut self) {
        let mut next = self.revoking.first;
        while let Some(id) = next {
            next = self.windows.after(id);
            self.advance_revoke(id);
        }
    }

    /// Finishes a revoke once no peer, and none of our own requests, uses the window.
    fn advance_revoke(&mut self, id: Id<Exposed>) {
        let slot = WindowSlot(id.index() as u32);
        let drivers = self.retain_drivers(self.windows[id].drivers, |driver| driver.revoke(slot));
        let exposed = &mut self.windows[id];
        exposed.drivers = drivers;
        if drivers != 0 {
            return;
        }
        self.atomic_windows -= usize::from(take(&mut exposed.is_atomic));
        if let (Some(frame), Some(job_id)) = (take(&mut *exposed.frame), exposed.job) {
            let buf = match frame.try_unwrap() {
                Ok(frame) => frame.buf,
                Err(frame) => return *exposed.frame = Some(frame),
            };
            let job = &mut self.engine.jobs[job_id];
            *job.held = Held::Buf(buf);
            job.descriptor.pieces_out = 0;
            self.engine.settle(job_id);
        }
        self.windows.unlink(&mut self.revoking, id);
        self.windows.give(id);
        // `close` waits for this, and must not sleep on it.
        self.engine.moved = true;
    }
}
