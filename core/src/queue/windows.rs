//! Exposes the queue's own windows, and takes them back from the peers.

use core::mem::{ManuallyDrop, take};

use super::records::Job;
use super::{Queue, Remote};
use crate::driver::{Exposure, WindowSlot};
use crate::local::Held;
use crate::meta::{Id, Shared};
use crate::ring::RING_SECTION;
use crate::sync::atomic::{AtomicBool, Ordering};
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
    /// The revoke request that is waiting for it.
    job: Option<Id<Job>>,
    /// For a ring, the other end, which is released with it.
    other_end: Option<Remote>,
}

impl Queue {
    /// Opens a buffer to every peer that is given the window's token.
    pub fn expose(&mut self, buf: Buf, rights: Rights) -> Result<Window, Refused<Buf>> {
        self.expose_as(buf, rights, None)
    }

    /// As `expose`. A ring's token also tells its shape.
    pub(crate) fn expose_as(
        &mut self,
        buf: Buf,
        rights: Rights,
        ring_shape: Option<&[u8]>,
    ) -> Result<Window, Refused<Buf>> {
        let Some(id) = self.windows.take() else {
            let error = error!(
                Exhausted,
                "the queue has all its {} windows; revoke one and poll, or raise `max_windows`",
                self.windows.capacity()
            );
            return Err(Refused { error, value: buf });
        };
        self.windows[id] = Exposed::default();
        let key = self.next_stamp();
        let exposure = Exposure { slot: WindowSlot(id.index() as u32), key, rights, buf: &buf };
        let framed = match self.offer(id, &exposure, ring_shape) {
            Ok(token) => {
                let (dropped, any_dropped) = (AtomicBool::new(false), self.any_dropped.clone());
                let frame =
                    Frame { buf, key, rights, token, slot: id.index(), dropped, any_dropped };
                Shared::new(self.meta, frame)
                    .map_err(|Refused { error, value }| Refused { error, value: value.buf })
            }
            Err(error) => Err(Refused { error, value: buf }),
        };
        // After a failure no token has left this call, so no peer can be using the buffer.
        let frame = framed.inspect_err(|_| self.begin_revoke(id, None))?;
        *self.windows[id].frame = Some(frame.clone());
        Ok(Window(frame))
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
        let mut token = Writer::token(self.name, key, buf.len() as u64, rights);
        if let Some(shape) = ring_shape {
            token.section(RING_SECTION, |section| section.write(shape))?;
        }
        let mut declined = None;
        for (index, transport) in self.transports.iter_mut().enumerate() {
            match token
                .section(transport.info.id, |section| transport.driver.expose(window, section))
            {
                Ok(()) => self.windows[id].drivers |= 1 << index,
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    declined = declined.or(Some(error))
                }
                Err(error) => return Err(error),
            }
        }
        declined.filter(|_| self.windows[id].drivers == 0).map_or(Ok(token.into_token()), Err)
    }

    pub(super) fn exposed(&self, window: &Window) -> Result<Id<Exposed>> {
        let is_ours = window.0.any_dropped.is(&self.any_dropped);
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
        // Acquire pairs with the Release in `Window::drop`, and makes each `dropped` visible.
        if self.any_dropped.load(Ordering::Relaxed)
            && self.any_dropped.swap(false, Ordering::Acquire)
        {
            for id in self.windows.ids() {
                let frame = self.windows[id].frame.as_ref();
                if frame.is_some_and(|frame| frame.dropped.load(Ordering::Relaxed)) {
                    self.begin_revoke(id, None);
                }
            }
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
    }
}
