//! Counters that all the processes share, in a file of their own. They outlive a killed process,
//! and do not depend on rdmem.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rustix::mm::{MapFlags, ProtFlags, mmap};

use super::settings::{MAX_MEMBERS, MAX_THREADS};
use super::tally::Tally;

/// A number whose every access is `SeqCst`, and so pairs with every other.
#[repr(transparent)]
pub(super) struct Word(AtomicU64);

impl Word {
    pub(super) fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }

    pub(super) fn set(&self, value: u64) {
        self.0.store(value, SeqCst);
    }

    pub(super) fn add(&self, more: u64) {
        self.0.fetch_add(more, SeqCst);
    }

    /// Returns false, and changes nothing, unless the number is `old`.
    pub(super) fn replace(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }
}

/// How much of one stream a worker has sent over a link, and how much of the other's it has read.
#[repr(C)]
pub(super) struct Stream {
    pub(super) sent: Word,
    pub(super) read: Word,
}

/// What one worker writes.
#[repr(C)]
pub(super) struct Desk {
    tallies: [Word; Tally::ALL.len()],
    /// The last rest that it has reached.
    pub(super) rested: Word,
    /// One for each member, as is `messages`.
    pub(super) letters: [Stream; MAX_MEMBERS],
    pub(super) messages: [Stream; MAX_MEMBERS],
}

impl Desk {
    pub(super) fn tally(&self, what: Tally) -> &Word {
        &self.tallies[what as usize]
    }

    pub(super) fn count(&self, what: Tally) {
        self.tally(what).add(1);
    }
}

#[repr(C)]
pub(super) struct Board {
    /// Set by a check that fails, so that a kill cannot hide it.
    pub(super) failed: Word,
    /// The number of the rest that has been called, or 0.
    pub(super) rest: Word,
    /// The last rest in which each member has given everything back.
    pub(super) emptied: [Word; MAX_MEMBERS],
    pub(super) desks: [[Desk; MAX_THREADS]; MAX_MEMBERS],
    pub(super) supervisor: Desk,
    rounds: [[[Word; MAX_MEMBERS]; MAX_MEMBERS]; MAX_THREADS],
}

impl Board {
    /// The first call for a folder makes the board, with zeros.
    pub(super) fn open(folder: &Path) -> &'static Self {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(folder.join("board")).unwrap();
        file.set_len(size_of::<Self>() as u64).unwrap();
        let (rights, at) = (ProtFlags::READ | ProtFlags::WRITE, std::ptr::null_mut());
        // SAFETY: the mapping is new, aligned to a page, long enough and never unmapped. A board
        // has only atomic words, for which any bytes are valid and which others may change.
        unsafe { &*mmap(at, size_of::<Self>(), rights, MapFlags::SHARED, file, 0).unwrap().cast() }
    }

    /// Numbers the connections between two workers. Whoever ends one raises it first, so a loss
    /// under an unchanged number has no cause. It is odd while one of them is being killed.
    pub(super) fn round(&self, thread: usize, one: usize, other: usize) -> &Word {
        &self.rounds[thread][one.min(other)][one.max(other)]
    }

    pub(super) fn total(&self, what: Tally) -> u64 {
        let desks = self.desks.iter().flatten().chain([&self.supervisor]);
        desks.map(|desk| desk.tally(what).get()).sum()
    }
}
