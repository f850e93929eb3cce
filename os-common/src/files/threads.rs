//! The driver that makes blocking calls on a few threads of its own, which start when needed.
#![expect(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rdmem_core::driver::{
    Capacity, Driver, DriverInfo, FileName, PeerSlot, Piece, PieceId, Reports, WaitHandle, Work,
};
use rdmem_core::internal::error;
use rdmem_core::{FileInfo, FileMode, Result};

use super::{Answer, check_is_the_kernels, report};
use crate::{Bell, Mailbox, lock};

/// There is one more for each open stream, which can wait for ever.
const THREADS: usize = 8;

/// A file as the system's blocking calls reach it.
///
/// # Safety
///
/// `perform` keeps a driver's contract for its piece, and has finished with it when it returns.
pub unsafe trait BlockingFile: Send + Sync + Sized + 'static {
    /// What wakes the queue.
    type Bell: Bell;
    /// What a thread keeps from one piece to the next.
    type Scratch;

    /// Called first on each thread.
    fn start_thread() -> Self::Scratch;

    /// A count that differs in a forked child.
    fn forks() -> usize {
        0
    }

    /// Nothing is truncated unless it succeeds.
    fn open(name: FileName<'_>, mode: FileMode) -> Result<Self>;

    /// What `open` found.
    fn info(&self) -> FileInfo;

    /// Does a piece, or some of it.
    ///
    /// # Safety
    ///
    /// The piece is unfinished.
    unsafe fn perform(&self, piece: &Piece, scratch: &mut Self::Scratch) -> Answer;

    /// Ends a stream's `perform` of its latest piece soon, unless that comes back by itself.
    fn interrupt(&self, _piece: PieceId) {}
}

/// The driver.
pub struct Threads<F: BlockingFile> {
    pool: Option<Arc<Pool<F>>>,
    files: HashMap<PeerSlot, Arc<F>>,
    /// The latest piece of each open stream, which has one at a time.
    streams: HashMap<PeerSlot, Option<PieceId>>,
    threads: usize,
    pieces_out: usize,
    max_pieces: usize,
}

struct Pool<F: BlockingFile> {
    tasks: Mutex<Tasks<F>>,
    has_tasks: Condvar,
    answers: Mailbox<(PieceId, Answer), F::Bell>,
    forks: usize,
}

struct Tasks<F> {
    waiting: VecDeque<(Piece, Arc<F>)>,
    idle_threads: usize,
    is_over: bool,
}

impl<F: BlockingFile> Pool<F> {
    fn work(&self) {
        let (mut scratch, mut tasks) = (F::start_thread(), lock(&self.tasks));
        while !tasks.is_over {
            let Some((piece, file)) = tasks.waiting.pop_front() else {
                tasks.idle_threads += 1;
                tasks = self.has_tasks.wait(tasks).unwrap_or_else(PoisonError::into_inner);
                tasks.idle_threads -= 1;
                continue;
            };
            drop(tasks);
            // SAFETY: the piece is finished only by this answer, and its memory stays if it never is.
            let answer = unsafe { file.perform(&piece, &mut scratch) };
            // The file must close when its driver lets go.
            drop(file);
            self.answers.post((piece.id(), answer));
            tasks = lock(&self.tasks);
        }
    }
}

impl<F: BlockingFile> Default for Threads<F> {
    fn default() -> Self {
        let (files, streams) = Default::default();
        Self { pool: None, files, streams, threads: 0, pieces_out: 0, max_pieces: 0 }
    }
}

impl<F: BlockingFile> fmt::Debug for Threads<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Threads").field("threads", &self.threads).finish_non_exhaustive()
    }
}

impl<F: BlockingFile> Threads<F> {
    /// In a forked child there is none: its threads are gone, and may have held its locks.
    fn pool(&self) -> Option<&Arc<Pool<F>>> {
        self.pool.as_ref().filter(|pool| pool.forks == F::forks())
    }

    fn add_thread(&mut self, pool: Arc<Pool<F>>) -> Result<()> {
        let thread = std::thread::Builder::new().name("rdmem-files".into());
        let started = thread.spawn(move || pool.work()).map(|_| self.threads += 1);
        started.map_err(|_| error!(System, "cannot start a thread for file I/O; free some memory, or on Linux raise `ulimit -u`"))
    }
}

// SAFETY: a thread uses only its piece's segments, and posts its answer when it has finished.
unsafe impl<F: BlockingFile> Driver for Threads<F> {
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
                forks: F::forks(),
            });
            self.add_thread(Arc::clone(&pool))?;
            self.pool = Some(pool);
        }
        let file = F::open(name, mode)?;
        let info = file.info();
        self.streams.extend(info.is_stream.then_some((slot, None)));
        self.files.insert(slot, Arc::new(file));
        Ok(Some(info))
    }

    fn close(&mut self, slot: PeerSlot) -> bool {
        self.files.remove(&slot);
        self.streams.remove(&slot);
        true
    }

    fn start(&mut self, work: &mut Work<'_>) {
        let (Some(pool), Some(file)) = (self.pool().cloned(), self.files.get(&work.peer())) else {
            return;
        };
        let (mut tasks, mut added) = (lock(&pool.tasks), 0);
        let mut latest = self.streams.get_mut(&work.peer());
        for piece in work {
            latest.iter_mut().for_each(|it| **it = Some(piece.id()));
            tasks.waiting.push_back((piece, Arc::clone(file)));
            added += 1;
        }
        let (idle, waiting) = (tasks.idle_threads, tasks.waiting.len());
        drop(tasks);
        self.pieces_out += added;
        (0..added.min(idle)).for_each(|_| pool.has_tasks.notify_one());
        for _ in 0..waiting
            .saturating_sub(idle)
            .min((THREADS + self.streams.len()).saturating_sub(self.threads))
        {
            // Those that exist will get to the work.
            self.add_thread(Arc::clone(&pool)).ok();
        }
    }

    fn cancel(&mut self, id: PieceId) {
        let Some(pool) = self.pool() else { return };
        let mut tasks = lock(&pool.tasks);
        let place = tasks.waiting.iter().position(|(piece, _)| piece.id() == id);
        if place.and_then(|place| tasks.waiting.remove(place)).is_some() {
            return pool.answers.post((id, None));
        }
        drop(tasks);
        let its_streams = self.streams.iter().filter(|(_, latest)| **latest == Some(id));
        its_streams.for_each(|(slot, _)| self.files[slot].interrupt(id));
    }

    fn poll(&mut self, reports: &mut Reports<'_>) {
        let Some(pool) = self.pool().filter(|_| self.pieces_out > 0) else { return };
        let mut count = 0;
        pool.answers.take_all(|(piece, answer)| {
            count += 1;
            report(reports, piece, answer);
        });
        self.pieces_out -= count;
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        self.pool().map(|pool| pool.answers.bell.wait_handle())
    }

    fn arm(&mut self) -> Option<Duration> {
        self.pool()?.answers.arm();
        None
    }

    fn disarm(&mut self) {
        self.pool().inspect(|pool| pool.answers.disarm());
    }
}

impl<F: BlockingFile> Drop for Threads<F> {
    /// Each thread ends when its call does. A disk may keep one for long, so none is waited for.
    fn drop(&mut self) {
        if let Some(pool) = self.pool() {
            lock(&pool.tasks).is_over = true;
            pool.has_tasks.notify_all();
        }
    }
}
