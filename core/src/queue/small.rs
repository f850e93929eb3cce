//! Puts that have no completion: small ones from a slice, and those of a ring.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::ptr::NonNull;

use super::records::{Audience, Plan};
use super::request::Checked;
use super::{Queue, Target};
use crate::driver::{Op, Part};
use crate::local::{Held, Holdable};
use crate::{Result, Rights, Window, ensure, racy};

/// A copy of a small put's bytes, for a driver to read. Only its own request uses it.
pub(super) struct SmallPut(UnsafeCell<[u8; Queue::MAX_SMALL_PUT_BYTES]>);

impl Default for SmallPut {
    fn default() -> Self {
        Self(UnsafeCell::new([0; _]))
    }
}

impl Queue {
    /// The longest slice that [`put_small`](Self::put_small) takes.
    pub const MAX_SMALL_PUT_BYTES: usize = 64;

    /// Puts up to 64 bytes straight from a slice, which is free again on return.
    ///
    /// There is no completion. A failure that is not known at once is reported by the next
    /// [`flush`](Self::flush), and fails any notification before that. Over shared memory this is
    /// a few inlined instructions, and over a NIC one inline write. One that cannot start at once
    /// takes a place in the queue until it has finished.
    #[inline(always)]
    pub fn put_small(&mut self, bytes: &[u8], to: Target) -> Result<()> {
        // SAFETY: `visit` passes a mapped range of this length, in an open window.
        let write = |at| unsafe { racy::write_small(bytes, at) };
        // With work waiting anywhere, the slow path makes sure that this does not overtake it.
        if bytes.len() <= Self::MAX_SMALL_PUT_BYTES
            && self.engine.busy.first.is_none()
            && let Some(import) = self.engine.imports.get_mut(to.index as usize)
            && import.stamp == to.stamp
            && (import.visit(to.offset, bytes.len(), Rights::WRITE, write)
                || import.post(to.offset, bytes))
        {
            return Ok(());
        }
        self.put_small_slowly(bytes, to.index, to.stamp, to.offset)
    }

    /// Takes the target in parts, which keeps it out of memory on the fast path.
    #[cold]
    fn put_small_slowly(
        &mut self,
        bytes: &[u8],
        index: u32,
        stamp: u64,
        offset: u64,
    ) -> Result<()> {
        ensure!(
            bytes.len() <= Self::MAX_SMALL_PUT_BYTES,
            InvalidInput,
            "a small put takes {} bytes at most, not {}; put them from a buffer",
            Self::MAX_SMALL_PUT_BYTES,
            bytes.len()
        );
        let to = Target { index, stamp, offset };
        let (import, lane) = self.engine.admit(to, bytes.len() as u64, Rights::WRITE)?;
        if self.engine.imports[import].poster.is_some() {
            // A send queue has room again only once its completions have been taken.
            for has_polled in [false, true] {
                if !self.engine.lanes[lane].has_work()
                    && self.engine.imports[import].post(to.offset, bytes)
                {
                    return Ok(());
                }
                (!has_polled).then(|| self.progress());
                self.engine.admit(to, bytes.len() as u64, Rights::WRITE)?;
            }
        }
        // SAFETY: `visit` passes a mapped range of this length, in an open window.
        let write = |at| unsafe { racy::write_small(bytes, at) };
        if self
            .next_in_line(import, lane)
            .is_some_and(|it| it.visit(offset, bytes.len(), Rights::WRITE, write))
        {
            return Ok(());
        }
        let id = self.reserve()?;
        let room = self.small_puts.shared_at(id.index()).0.get().cast::<u8>();
        // SAFETY: the room is long enough, and the last request to use it has finished.
        unsafe { room.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        let start = NonNull::new(room).unwrap_or(NonNull::dangling());
        let data = Part { start, bytes: bytes.len(), home: None, offset };
        let plan = Plan { op: Op::Put, data, ..Plan::default() };
        let checked =
            Checked { plan, lane: Some(lane), import: Some(import), audience: Audience::Flush };
        self.accept(id, checked, Held::Nothing, 0, None);
        Ok(())
    }

    /// Whether only collecting events can make room in the queue.
    pub(crate) fn is_full_of_completions(&self) -> bool {
        let jobs = &self.engine.jobs;
        self.pending() == jobs.capacity()
            && jobs.ids().all(|id| jobs[id].audience == Audience::User)
    }

    /// Whether no unfinished request names the window.
    pub(crate) fn is_idle(&self, remote: Target) -> bool {
        self.engine.import(remote).is_ok_and(|(import, _)| self.engine.imports[import].jobs == 0)
    }

    /// Fails unless a ring can send to `remote` now.
    #[inline]
    pub(crate) fn check_ring_can_send(&self, remote: Target) -> Result<()> {
        let (import, lane) = self.engine.import(remote)?;
        self.engine.driver_of(lane)?;
        self.engine.imports[import].ring_error.map_or(Ok(()), Err)
    }

    /// Puts `parts`, one after another, at `to`, then signals `value` at `flag_offset`.
    ///
    /// Unless the peer's window is mapped here, the bytes go by way of `staging` at `staged_at`.
    pub(crate) fn put_and_signal(
        &mut self,
        parts: [&[u8]; 2],
        (staging, staged_at): (&Window, usize),
        to: Target,
        (flag_offset, value): (u64, u32),
    ) -> Result<()> {
        let [head, body] = parts;
        let bytes = head.len() + body.len();
        // While a ring has credit its user need not poll, so nothing else takes a NIC's completions.
        if self.pending() == self.engine.jobs.capacity() {
            self.progress();
        }
        self.engine.admit(Target { offset: flag_offset, ..to }, 4, Rights::WRITE)?;
        let (import, lane) = self.engine.admit(to, bytes as u64, Rights::WRITE)?;
        if self.pending() == self.engine.jobs.capacity() {
            return Err(self.full());
        }
        // SAFETY: `visit` passes a mapped range as long as both parts, in an open window.
        let write = |at: *mut u8| unsafe {
            racy::write_small(head, at);
            racy::copy(body.as_ptr(), at.add(head.len()), body.len());
        };
        let mut plan =
            Plan { op: Op::Put, last: Some((Op::Signal(value), flag_offset)), ..Plan::default() };
        let mut held = Held::Nothing;
        if bytes > 0
            && !self
                .next_in_line(import, lane)
                .is_some_and(|it| it.visit(to.offset, bytes, Rights::WRITE, write))
        {
            staging.write_at(staged_at, head)?;
            staging.write_at(staged_at + head.len(), body)?;
            plan.data = Part::of(staging.0.buf.extent(), staged_at, bytes, to.offset);
            held = staging.hold();
        }
        let checked =
            Checked { plan, lane: Some(lane), import: Some(import), audience: Audience::Ring };
        let id = self.reserve()?;
        self.accept(id, checked, held, 0, None);
        if self.engine.lanes[lane].has_work() {
            self.progress();
        }
        Ok(())
    }
}
