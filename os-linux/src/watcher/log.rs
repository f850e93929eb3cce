//! The latest ranges that have lost their pages. One thread writes, and any may read.
//!
//! Every atomic is SeqCst. The increment in `push` pairs with the loads of `count`: a reader sees
//! each event below the count, and, since the writer counts an event before it starts on the next,
//! sees afterwards whether its place may have been written again. The store that ends `record`
//! pairs with the load in `settled`: the event that was read is counted.
//!
//! The core's loom models include this file, so it makes no system call.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
#[cfg(not(loom))]
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::vec::Vec;

#[cfg(loom)]
use crate::sync::atomic::{AtomicBool, AtomicUsize};

/// A cache that is further behind than this drops all its entries.
const PLACES: usize = if cfg!(loom) { 2 } else { 4096 };

pub(super) struct Log {
    reading: AtomicBool,
    count: AtomicUsize,
    places: Vec<[AtomicUsize; 2]>,
}

impl Log {
    pub(super) fn new() -> Self {
        let (reading, count) = Default::default();
        Self { reading, count, places: (0..PLACES).map(|_| Default::default()).collect() }
    }

    /// Logs the event that `read` gives, if any. After a failure, nothing is ever settled.
    pub(super) fn record<E>(&self, read: impl FnOnce() -> Result<Option<Range<usize>>, E>) -> bool {
        self.reading.store(true, SeqCst);
        let Ok(event) = read() else { return false };
        event.into_iter().for_each(|range| self.push(range));
        self.reading.store(false, SeqCst);
        true
    }

    /// The count, unless an event is being read. Ask the kernel first that none is pending.
    pub(super) fn settled(&self) -> Option<usize> {
        (!self.reading.load(SeqCst)).then(|| self.count())
    }

    fn count(&self) -> usize {
        self.count.load(SeqCst)
    }

    fn push(&self, range: Range<usize>) {
        let [start, end] = &self.places[self.count() % PLACES];
        start.store(range.start, SeqCst);
        end.store(range.end, SeqCst);
        self.count.fetch_add(1, SeqCst);
    }

    /// For an event that is too old to tell, it is every address.
    pub(super) fn get(&self, number: usize) -> Range<usize> {
        let [start, end] = self.places[number % PLACES].each_ref().map(|word| word.load(SeqCst));
        if self.count() - number < PLACES { start..end } else { 0..usize::MAX }
    }
}
