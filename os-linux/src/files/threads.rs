//! The driver that makes blocking calls on a few threads of its own, which start when needed.

use std::collections::{HashMap, VecDeque};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rdmem_core::driver::{
    Capacity, Driver, DriverInfo, FileInfo, FileMode, FileName, Op, PeerSlot, Piece, PieceId,
    Reports, WaitHandle, Work,
};
use rdmem_core::{Result, error};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::mailbox::{Mailbox, lock};
use super::opening::{Opened, check_is_the_kernels};
use super::{list_segments, report};
use crate::host::Birth;
use crate::os::{block_signals, check};

/// There is one more for each open stream, which can wait for ever.
const THREADS: usize = 8;
/// How often a thread that waits for a stream comes back, so that its piece can be given up.
const STREAM_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// The outer error is that the memory cannot be used.
type Answer = Result<Result<usize, Errno>>;

#[derive(Default)]
pub(super) struct Threads {
    pool: Option<Arc<Pool>>,
    files: HashMap<PeerSlot, Arc<Opened>>,
    streams: usize,
    threads: usize,
    pieces_out: usize,
    max_pieces: usize,
}

struct Pool {
    tasks: Mutex<Tasks>,
    has_tasks: Condvar,
    answers: Mailbox<(Piece, Answer)>,
    birth: Birth,
}

struct Tasks {
    waiting: VecDeque<(Piece, Arc<Opened>)>,
    idle_threads: usize,
    is_over: bool,
}

impl Pool {
    fn work(&self) {
        block_signals();
        let (mut segments, mut tasks) = (Vec::new(), lock(&self.tasks));
        while !tasks.is_over {
            let Some((piece, file)) = tasks.waiting.pop_front() else {
                tasks.idle_threads += 1;
                tasks = self.has_tasks.wait(tasks).unwrap_or_else(PoisonError::into_inner);
                tasks.idle_threads -= 1;
                continue;
            };
            drop(tasks);
            // SAFETY: the piece is finished only by this answer, and its memory stays if it never is.
            let answer = unsafe {
                list_segments(&piece, &mut segments).map(|()| perform(&piece, &file, &mut segments))
            };
            // The file must close when its driver lets go.
            drop(file);
            self.answers.post((piece, answer));
            tasks = lock(&self.tasks);
        }
    }
}

/// # Safety
///
/// The segments are those of the piece, which is unfinished.
unsafe fn perform(
    piece: &Piece,
    file: &Opened,
    segments: &mut [libc::iovec],
) -> Result<usize, Errno> {
    let call = match piece.op() {
        Op::Read => libc::preadv2,
        Op::Write => libc::pwritev2,
        Op::SyncData => return rustix::fs::fdatasync(&file.fd).map(|()| 0),
        _ => return rustix::fs::fsync(&file.fd).map(|()| 0),
    };
    let transfer = |segments: &[libc::iovec], offset, flags| {
        // SAFETY: the caller vouches for the segments.
        let bytes = unsafe {
            call(file.fd.as_raw_fd(), segments.as_ptr(), segments.len() as _, offset, flags)
        };
        check(bytes.min(0) as i32).map(|_| bytes as usize)
    };
    if !file.info.is_stream {
        return transfer(segments, piece.offset() as _, 0);
    }
    let event = if piece.op() == Op::Read { PollFlags::IN } else { PollFlags::OUT };
    if poll(&mut [PollFd::new(&file.fd, event)], Some(&STREAM_WAIT))? == 0 {
        return Err(Errno::AGAIN);
    }
    match transfer(segments, -1, libc::RWF_NOWAIT) {
        // A stream that is ready takes this much without blocking.
        Err(Errno::OPNOTSUPP) if piece.op() == Op::Write => {
            segments[0].iov_len = segments[0].iov_len.min(libc::PIPE_BUF);
            transfer(&segments[..1], -1, 0)
        }
        Err(Errno::OPNOTSUPP) => transfer(segments, -1, 0),
        answer => answer,
    }
}

impl Threads {
    /// In a forked child there is none: its threads are gone, and may have held its locks.
    fn pool(&self) -> Option<&Arc<Pool>> {
        self.pool.as_ref().filter(|pool| !pool.birth.is_inherited())
    }

    fn add_thread(&mut self, pool: Arc<Pool>) -> Result<()> {
        let thread = std::thread::Builder::new().name("rdmem-files".into());
        let started = thread.spawn(move || pool.work()).map(|_| self.threads += 1);
        started.map_err(|_| error!(System, "cannot start a thread for file I/O; raise `ulimit -u`"))
    }
}

// SAFETY: a thread uses only its piece's segments, and posts its answer when it has finished.
unsafe impl Driver for Threads {
    fn info(&self) -> DriverInfo {
        super::info("threads", 17, 10)
    }

    fn attach(&mut self, capacity: &Capacity) -> Result<()> {
        self.max_pieces = capacity.pieces;
        Ok(())
    }

    fn open_file(
        &mut self,
        slot: PeerSlot,
        name: FileName<'_>,
        mode: FileMode,
    ) -> Result<Option<FileInfo>> {
        check_is_the_kernels(name)?;
        if self.pool.is_none() {
            // More than this is seldom out, and the lists then grow.
            let usual = self.max_pieces.min(1024);
            let tasks = Mutex::new(Tasks {
                waiting: VecDeque::with_capacity(usual),
                idle_threads: 0,
                is_over: false,
            });
            let pool = Arc::new(Pool {
                tasks,
                has_tasks: Condvar::new(),
                answers: Mailbox::new(usual)?,
                birth: Birth::now(),
            });
            self.add_thread(Arc::clone(&pool))?;
            self.pool = Some(pool);
        }
        let file = Opened::new(name, mode)?;
        let info = file.info;
        self.streams += usize::from(info.is_stream);
        self.files.insert(slot, Arc::new(file));
        Ok(Some(info))
    }

    fn close(&mut self, slot: PeerSlot) -> bool {
        self.streams -= usize::from(self.files.remove(&slot).is_some_and(|it| it.info.is_stream));
        true
    }

    fn start(&mut self, work: &mut Work<'_>) {
        let (Some(pool), Some(file)) = (self.pool().cloned(), self.files.get(&work.peer())) else {
            return;
        };
        let (mut tasks, mut added) = (lock(&pool.tasks), 0);
        for piece in work {
            tasks.waiting.push_back((piece, Arc::clone(file)));
            added += 1;
        }
        let (idle, waiting) = (tasks.idle_threads, tasks.waiting.len());
        drop(tasks);
        self.pieces_out += added;
        (0..added.min(idle)).for_each(|_| pool.has_tasks.notify_one());
        for _ in 0..waiting
            .saturating_sub(idle)
            .min((THREADS + self.streams).saturating_sub(self.threads))
        {
            // Those that exist will get to the work.
            self.add_thread(Arc::clone(&pool)).ok();
        }
    }

    fn cancel(&mut self, id: PieceId) {
        let Some(pool) = self.pool() else { return };
        let waiting = &mut lock(&pool.tasks).waiting;
        let place = waiting.iter().position(|(piece, _)| piece.id() == id);
        if let Some((piece, _)) = place.and_then(|place| waiting.remove(place)) {
            pool.answers.post((piece, Ok(Err(Errno::CANCELED))));
        }
    }

    fn poll(&mut self, reports: &mut Reports<'_>) {
        let Some(pool) = self.pool().filter(|_| self.pieces_out > 0) else { return };
        let mut count = 0;
        pool.answers.take_all(|(piece, answer)| {
            count += 1;
            match answer {
                Ok(answer) => report(reports, &piece, answer),
                Err(error) => reports.finish(piece.id(), Err(error)),
            }
        });
        self.pieces_out -= count;
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        self.pool().map(|pool| pool.answers.wait_handle())
    }

    fn arm(&mut self) -> Option<Duration> {
        self.pool()?.answers.arm();
        None
    }

    fn disarm(&mut self) {
        self.pool().inspect(|pool| pool.answers.disarm());
    }
}

impl Drop for Threads {
    /// Each thread ends when its call does. A disk may keep one for long, so none is waited for.
    fn drop(&mut self) {
        if let Some(pool) = self.pool() {
            lock(&pool.tasks).is_over = true;
            pool.has_tasks.notify_all();
        }
    }
}
