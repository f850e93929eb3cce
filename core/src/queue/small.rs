//! Puts that have no completion: small ones from a slice, and those of a ring.
#![expect(unsafe_code)]

use core::hint::cold_path;

use super::admission::Checked;
use super::records::{Audience, Import, Plan};
use super::shortcut::FLAG_BYTES;
use super::{Queue, Target};
use crate::driver::{Op, Part};
use crate::local::{Held, Holdable};
use crate::{Result, Rights, Window, ensure};

/// A copy of a small put's bytes, for a driver to read. Only its own request uses it.
pub(super) type SmallPut = [[u8; 8]; Queue::MAX_SMALL_PUT_BYTES / 8];

/// Passes `slow` a copy of a word, so that the caller's need not be in memory on the fast path.
#[inline(always)]
fn with_copy<T>(bytes: &[u8], slow: impl FnOnce(&[u8]) -> T) -> T {
    slow(<[u8; 8]>::try_from(bytes).as_ref().map_or(bytes, |word| word))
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
        let Some(import) = self.ready_for(bytes, to) else {
            cold_path();
            return with_copy(bytes, |it| self.put_small_fenced(it, to.index, to.stamp, to.offset));
        };
        if import.write_unfenced(to.offset, bytes) {
            return Ok(());
        }
        cold_path();
        if with_copy(bytes, |it| import.post(to.offset, it)) {
            return Ok(());
        }
        with_copy(bytes, |it| self.put_small_fenced(it, to.index, to.stamp, to.offset))
    }

    /// With work waiting anywhere, the slow path makes sure that a small put does not overtake it.
    #[inline(always)]
    fn ready_for(&mut self, bytes: &[u8], to: Target) -> Option<&mut Import> {
        let (index, engine) = (to.index as usize, &mut self.engine);
        (bytes.len() <= Self::MAX_SMALL_PUT_BYTES && index < engine.ready_imports).then_some(())?;
        // SAFETY: there were `ready_imports` records, and their number only grows.
        let import = unsafe { engine.imports.get_mut(index).unwrap_unchecked() };
        (import.stamp == to.stamp).then_some(import)
    }

    /// Takes the target in parts, which keeps it out of memory on the fast path.
    #[cold]
    fn put_small_fenced(
        &mut self,
        bytes: &[u8],
        index: u32,
        stamp: u64,
        offset: u64,
    ) -> Result<()> {
        let to = Target { index, stamp, offset };
        if self.engine.busy.first.is_none() {
            self.engine.ready_imports = self.engine.imports.reached();
        }
        match self.ready_for(bytes, to).is_some_and(|import| import.write(offset, bytes)) {
            true => Ok(()),
            false => self.put_small_slowly(bytes, to),
        }
    }

    #[inline(never)]
    fn put_small_slowly(&mut self, bytes: &[u8], to: Target) -> Result<()> {
        ensure!(
            bytes.len() <= Self::MAX_SMALL_PUT_BYTES,
            InvalidInput,
            "a small put takes {} bytes at most, not {}; put them from a buffer",
            Self::MAX_SMALL_PUT_BYTES,
            bytes.len()
        );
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
        if self.next_in_line(import, lane).is_some_and(|it| it.write(to.offset, bytes)) {
            return Ok(());
        }
        let (lane, import) = (Some(lane), Some(import));
        let checked = Checked { lane, import, audience: Audience::Flush, ..Checked::default() };
        let id = self.accept(checked)?;
        let start = self.small_puts.place_for(id.index())?.cast::<u8>();
        // SAFETY: the room is long enough, and the last request to use it has finished.
        unsafe { start.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        let data = Part { start, bytes: bytes.len(), home: None, offset: to.offset };
        self.engine.jobs[id].plan = Plan { op: Op::Put, data, ..Plan::default() };
        self.begin(id, Held::Nothing);
        Ok(())
    }

    /// Whether only collecting events can make room in the queue.
    pub(crate) fn is_full_of_completions(&self) -> bool {
        let jobs = &self.engine.jobs;
        self.is_full() && jobs.ids().all(|id| jobs[id].audience == Audience::User)
    }

    /// Whether no unfinished request names the window.
    pub(crate) fn is_idle(&self, remote: Target) -> bool {
        self.engine.import(remote).is_ok_and(|(import, _)| self.engine.imports[import].jobs == 0)
    }

    /// Fails unless a ring can send to `remote` now.
    #[inline(always)]
    pub(crate) fn check_ring_can_send(&self, remote: Target) -> Result<()> {
        let (import, lane) = self.engine.import(remote)?;
        self.engine.check_connected(lane)?;
        if let Some(error) = &self.engine.imports[import].ring_error {
            cold_path();
            return Err(*error);
        }
        Ok(())
    }

    /// Puts `parts`, one after another, behind the 32-bit `flag`, then signals `value` there.
    ///
    /// Unless the peer's window is mapped here, the bytes go by way of `staging`, at its offset.
    #[inline(always)]
    pub(crate) fn put_and_signal(
        &mut self,
        parts: [&[u8]; 2],
        staging: (&Window, usize),
        flag: Target,
        value: u32,
    ) -> Result<()> {
        match self.signal_at_once(parts, flag, value) {
            true => Ok(()),
            false => self.signal_by_request(parts, staging, flag, value),
        }
    }

    fn signal_by_request(
        &mut self,
        parts: [&[u8]; 2],
        (staging, staged_at): (&Window, usize),
        flag: Target,
        value: u32,
    ) -> Result<()> {
        let [head, body] = parts;
        let bytes = head.len() + body.len();
        // While a ring has credit its user need not poll, so nothing else takes a NIC's completions.
        if self.is_full() {
            self.progress();
        }
        let (import, lane) = self.engine.admit(flag, (FLAG_BYTES + bytes) as u64, Rights::WRITE)?;
        if self.is_full() {
            return Err(self.full());
        }
        let mut plan =
            Plan { op: Op::Put, last: Some((Op::Signal(value), flag.offset)), ..Plan::default() };
        let mut held = Held::Nothing;
        if bytes > 0 {
            staging.write_at(staged_at, head)?;
            staging.write_at(staged_at + head.len(), body)?;
            let offset = flag.offset + FLAG_BYTES as u64;
            plan.data = Part::of(staging.0.buf.extent(), staged_at, bytes, offset);
            held = staging.hold();
        }
        let (import, audience) = (Some(import), Audience::Ring);
        let id = self.accept(Checked {
            plan,
            lane: Some(lane),
            import,
            audience,
            ..Checked::default()
        })?;
        self.begin(id, held);
        if self.engine.lanes[lane].has_work() {
            self.progress();
        }
        Ok(())
    }
}
