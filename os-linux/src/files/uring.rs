//! The driver over io_uring. It makes its ring when it is given its first file.
//!
//! Invariant: each slot in use has one request in the ring, and at most one cancel. The completion
//! queue has room for them all, and only a slot's own completion frees it.
#![expect(unsafe_code)]

use std::collections::VecDeque;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use io_uring::squeue::Entry;
use io_uring::types::Fd;
use io_uring::{IoUring, opcode};
use rdmem_core::driver::{
    Capacity, Driver, DriverInfo, FileName, Op, PeerSlot, Piece, PieceId, Reports, WaitHandle, Work,
};
use rdmem_core::internal::error;
use rdmem_core::{Error, ErrorKind, FileInfo, FileMode, Result};
use rdmem_os_common::errors::describe;
use rdmem_os_common::files::check_is_the_kernels;
use rustix::io::Errno;

use super::entry::entry_for;
use super::fixed::{FixedBuffers, Ring};
use super::opening::Opened;
use super::report;
use super::segments::Segments;
use super::shares::Shares;
use super::submitter::Submitter;
use crate::fork::Birth;

const MAX_SLOTS: usize = 16_384;
/// No more than this many requests wait for one system call.
const MAX_DEFERRED: usize = 32;
/// How often in a row, for each slot, `EFAULT` is put down to the end of a thread.
const MAX_EXCUSES: usize = 16;
/// Marks the completion of a cancel, whose number is its slot's.
const CANCEL: u64 = 1 << 63;

pub(super) struct Uring {
    ring: Option<Arc<Ring>>,
    fixed: FixedBuffers,
    birth: Birth,
    /// By their slots, less `first_file`.
    files: Vec<Option<Opened>>,
    /// It numbers them in the same way.
    shares: Shares,
    first_file: usize,
    slots: Vec<Slot>,
    vacant: Vec<usize>,
    max_slots: usize,
    /// The numbers of the entries that the kernel has not taken.
    unsubmitted: VecDeque<u64>,
    /// The requests in a row that have ended with `EFAULT`.
    faults: usize,
    /// Why the kernel takes no more.
    failure: Option<Error>,
    /// Whether the queue may sleep before its next poll, so that nothing can be left to that.
    is_armed: bool,
}

#[derive(Default)]
struct Slot {
    piece: Option<Piece>,
    segments: Segments,
    submitter: Submitter,
    /// Whether the request only waits until a stream is ready.
    is_waiting: bool,
    /// The completions to come: the request's and its cancel's. So no cancel can hit a later request.
    completions: u8,
    is_cancelled: bool,
}

fn unusable(error: &std::io::Error) -> Error {
    error!(
        Unreachable,
        "io_uring cannot be used: {os}; allow its calls (see `kernel.io_uring_disabled` and the \
         container's filter) and raise `ulimit -l`, or use the driver `threads`"
    )
    .with_os_code(error.raw_os_error().unwrap_or(libc::EIO), describe)
}

impl Uring {
    pub(super) fn new(fixed: &FixedBuffers) -> Self {
        Self {
            ring: None,
            fixed: fixed.clone(),
            birth: Birth::now(),
            files: Vec::new(),
            shares: Shares::default(),
            first_file: 0,
            slots: Vec::new(),
            vacant: Vec::new(),
            max_slots: 0,
            unsubmitted: VecDeque::new(),
            faults: 0,
            failure: None,
            is_armed: false,
        }
    }

    /// A filter may allow making a ring and not entering it, so this tries both.
    fn make_ring(&self) -> std::io::Result<IoUring> {
        let entries = self.max_slots.next_power_of_two() as u32;
        let ring = IoUring::builder().setup_cqsize(4 * entries).build(2 * entries)?;
        ring.submit()?;
        Ok(ring)
    }

    /// In a forked child there is none, since its queues are still the parent's.
    #[inline]
    fn ring(&self) -> Option<&Ring> {
        self.ring.as_deref().filter(|_| !self.birth.is_inherited())
    }

    /// # Safety
    ///
    /// What the entry names stays valid until its completion.
    #[inline]
    unsafe fn push(&mut self, entry: &Entry) {
        // SAFETY: only this driver uses the queue, and the caller vouches for the entry.
        let pushed =
            self.ring().map(|it| unsafe { it.ring.submission_shared().push(entry) }.is_ok());
        debug_assert!(
            pushed != Some(false) || self.failure.is_some(),
            "it has room for two a slot"
        );
        self.unsubmitted.push_back(entry.get_user_data());
    }

    /// What the kernel does not take now, it is offered again by the next poll.
    fn submit(&mut self) {
        let Some(ring) =
            self.ring().filter(|_| !self.unsubmitted.is_empty() && self.failure.is_none())
        else {
            return;
        };
        match ring.ring.submit() {
            Ok(taken) => {
                let taken = self.unsubmitted.drain(..taken.min(self.unsubmitted.len()));
                for slot in taken.filter(|data| data & CANCEL == 0) {
                    self.slots[slot as usize].submitter = Submitter::current();
                }
            }
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::INTR | Errno::AGAIN | Errno::BUSY | Errno::NOMEM) => {}
                _ => self.failure = Some(unusable(&error)),
            },
        }
    }

    /// # Safety
    ///
    /// The piece is unfinished.
    #[inline]
    unsafe fn entry_for(&mut self, piece: &Piece, file: usize, slot: usize) -> Result<Entry> {
        let closed = || Error::new(ErrorKind::WrongOwner, "the file is closed; open it again");
        let (ring, file) = self.ring.as_ref().zip(self.files[file].as_ref()).ok_or_else(closed)?;
        // SAFETY: the caller's duty.
        unsafe {
            entry_for(piece, file, &mut self.slots[slot].segments, || {
                ring.place_of(piece, &self.fixed)
            })
        }
    }

    #[inline]
    fn vacant_slot(&mut self) -> Option<usize> {
        if self.vacant.is_empty() && self.slots.len() < self.max_slots {
            self.vacant.push(self.slots.len());
            self.slots.push(Slot::default());
        }
        self.vacant.last().copied()
    }

    #[inline]
    fn complete(&mut self, data: u64, result: i32, reports: &mut Reports<'_>) {
        let index = (data & !CANCEL) as usize;
        let excuses = MAX_EXCUSES * self.slots.len();
        let slot = &mut self.slots[index];
        if let Some(piece) = slot.piece.as_ref().filter(|_| data & CANCEL == 0) {
            let place = piece.peer().index() - self.first_file;
            let file = self.files[place].as_ref();
            let answer = usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result));
            self.faults = if answer == Err(Errno::FAULT) { self.faults + 1 } else { 0 };
            match file.filter(|it| it.info.is_stream && !slot.is_cancelled) {
                // A descriptor that does not block would be tried again without a pause.
                Some(stream) if answer == Err(Errno::AGAIN) && !slot.is_waiting => {
                    let event = if piece.op() == Op::Read { libc::POLLIN } else { libc::POLLOUT };
                    let entry = opcode::PollAdd::new(Fd(stream.fd.as_raw_fd()), event as u32);
                    slot.is_waiting = true;
                    // SAFETY: it names no memory.
                    return unsafe { self.push(&entry.build().user_data(data)) };
                }
                _ if slot.is_waiting && answer.is_ok() => reports.put_back(piece.id()),
                // Its thread may have ended. A true fault comes again.
                _ if (1..=excuses).contains(&self.faults)
                    && slot.submitter != Submitter::current() =>
                {
                    reports.put_back(piece.id())
                }
                _ => report(reports, piece, answer),
            }
            slot.piece = None;
            self.shares.give(place);
        }
        slot.completions -= 1;
        if slot.completions == 0 {
            (slot.is_waiting, slot.is_cancelled) = (false, false);
            self.vacant.push(index);
        }
    }
}

// SAFETY: a request names only its piece's segments, and the piece is reported only by the request's
// own completion, after which the kernel is done with them.
unsafe impl Driver for Uring {
    fn info(&self) -> DriverInfo {
        super::info("uring", 16, 50)
    }

    fn attach(&mut self, capacity: &Capacity) -> Result<()> {
        self.first_file = capacity.peers;
        // A window for each of four files. Streams, which may wait for ever, take one slot each.
        let own_slots = capacity.files.min(MAX_SLOTS / 2);
        let shared_slots = (4 * capacity.pieces_per_file).min(MAX_SLOTS - own_slots);
        self.shares = Shares::new(shared_slots);
        self.max_slots = (shared_slots + capacity.files).min(capacity.pieces).min(MAX_SLOTS);
        Ok(())
    }

    fn open_file(
        &mut self,
        slot: PeerSlot,
        name: FileName<'_>,
        mode: FileMode,
    ) -> Result<Option<FileInfo>> {
        check_is_the_kernels(name)?;
        self.failure.map_or(Ok(()), Err)?;
        if self.ring.is_none() {
            let ring = self.make_ring().map_err(|error| unusable(&error))?;
            (self.ring, self.birth) = (Some(self.fixed.join(ring)), Birth::now());
            self.slots.reserve(self.max_slots);
            self.vacant.reserve(self.max_slots);
            self.unsubmitted.reserve(2 * self.max_slots);
        }
        let place = slot.index() - self.first_file;
        self.files.resize_with(self.files.len().max(place + 1), || None);
        self.shares.grow_to(self.files.len());
        Ok(Some(self.files[place].insert(Opened::new(name, mode)?).info))
    }

    fn close(&mut self, slot: PeerSlot) -> bool {
        self.files[slot.index() - self.first_file] = None;
        true
    }

    fn start(&mut self, work: &mut Work<'_>) {
        let file = work.peer().index() - self.first_file;
        let counts = self.files[file].as_ref().is_some_and(|it| !it.info.is_stream);
        while self.ring().is_some()
            && self.shares.has_room(file)
            && let Some(slot) = self.vacant_slot()
            && let Some(piece) = work.next()
        {
            // SAFETY: the piece has just been taken.
            match self.failure.map_or_else(|| unsafe { self.entry_for(&piece, file, slot) }, Err) {
                Ok(entry) => {
                    self.vacant.pop();
                    if counts {
                        self.shares.take(file);
                    }
                    (self.slots[slot].piece, self.slots[slot].completions) = (Some(piece), 1);
                    // SAFETY: the slot keeps its list, and the queue the piece's memory and its file.
                    unsafe { self.push(&entry.user_data(slot as u64)) };
                }
                Err(error) => work.reports().finish(piece.id(), Err(error)),
            }
        }
        if self.unsubmitted.len() >= MAX_DEFERRED || self.is_armed || !work.may_defer() {
            self.submit();
        }
    }

    fn cancel(&mut self, id: PieceId) {
        let is_target =
            |slot: &Slot| !slot.is_cancelled && slot.piece.is_some_and(|it| it.id() == id);
        if let Some(index) = self.slots.iter().position(is_target) {
            self.slots[index].is_cancelled = true;
            self.slots[index].completions += 1;
            let entry =
                opcode::AsyncCancel::new(index as u64).build().user_data(index as u64 | CANCEL);
            // SAFETY: it names no memory.
            unsafe { self.push(&entry) };
            self.submit();
        }
    }

    fn poll(&mut self, reports: &mut Reports<'_>) {
        if self.vacant.len() == self.slots.len() {
            return;
        }
        self.submit();
        // SAFETY: only this driver uses the queue.
        let next = |ring: &Ring| unsafe { ring.ring.completion_shared() }.next();
        // A few at a time, so that the disk gets new work before the last is dealt with.
        for _ in 0..MAX_DEFERRED {
            let Some(done) = self.ring().and_then(next) else { break };
            self.complete(done.user_data(), done.result(), reports);
        }
        self.submit();
        // The ring is never entered again, so these never start.
        while let Some((error, data)) =
            self.failure.and_then(|it| Some((it, self.unsubmitted.pop_front()?)))
        {
            self.complete(data, -error.os_code().unwrap_or(libc::EIO), reports);
        }
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        self.ring().map(|it| WaitHandle(it.ring.as_raw_fd() as isize))
    }

    /// The poll that follows may leave entries that the kernel had no room for.
    fn arm(&mut self) -> Option<Duration> {
        self.is_armed = true;
        self.submit();
        let nap = Duration::from_millis(if self.unsubmitted.is_empty() { 1000 } else { 1 });
        (self.vacant.len() < self.slots.len()).then_some(nap)
    }

    fn disarm(&mut self) {
        self.is_armed = false;
    }
}

impl Drop for Uring {
    /// Closing a ring does not wait for its requests, so their lists stay.
    fn drop(&mut self) {
        let busy = self.slots.iter_mut().filter(|slot| slot.piece.is_some());
        busy.for_each(|slot| std::mem::forget(std::mem::take(&mut slot.segments)));
    }
}
