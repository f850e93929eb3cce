//! The latest ranges that have lost their pages. One thread writes, and any may read.
//!
//! Every atomic is SeqCst. The increment in `push` pairs with the loads of `count`: a reader sees
//! each event below the count, and, since the writer counts an event before it starts on the next,
//! sees afterwards whether its place may have been written again.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// A cache that is further behind than this drops all its entries.
const PLACES: usize = 4096;

pub(super) struct Log {
    count: AtomicUsize,
    places: Vec<[AtomicUsize; 2]>,
}

impl Log {
    pub(super) fn new() -> Self {
        Self { count: 0.into(), places: (0..PLACES).map(|_| Default::default()).collect() }
    }

    pub(super) fn count(&self) -> usize {
        self.count.load(SeqCst)
    }

    pub(super) fn push(&self, range: Range<usize>) {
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
