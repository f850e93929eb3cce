//! What a hit reads, without a lock: the entries, and hints from an address to one of them.
//!
//! A hint may be stale or another address's, since the entry is checked. Each has two places, the
//! newer first, and covers a page, 128 KiB or 4 MiB, as suits the length of its entry. Hints are
//! Relaxed, with no partner. Both tables are dense, since a hit costs what it misses in the
//! processor's caches.
//!
//! Invariant: every hint is the number of an entry.

use core::ops::Range;
use core::ptr::NonNull;

use super::Access;
use crate::meta::{Numbered, zeroable};
use crate::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use crate::{Metadata, Result};

const HINT_SHIFTS: [u32; 3] = [12, 17, 22];

/// An entry starts at a multiple of this, which leaves room for its access and these two flags.
pub(super) const GRAIN_BYTES: usize = 64;
/// Look-ups may use the entry.
const LIVE: usize = 16;
/// It was hit since the clock's hand passed. Relaxed, with no partner: only advice.
const USED: usize = 32;

/// It changes under the cache's lock, but for `USED`; its range, only while no buffer holds it.
#[derive(Default)]
#[repr(align(16))]
pub(super) struct Entry {
    start_and_flags: AtomicUsize,
    end: AtomicUsize,
}

zeroable!(Entry { start_and_flags, end });

impl Entry {
    #[inline(always)]
    fn has(&self, range: &Range<usize>, flags: usize) -> bool {
        // Acquire pairs with the Release in `publish`: we see the end and the keys.
        let word = self.start_and_flags.load(Ordering::Acquire);
        word & flags == flags
            && word <= range.start | (GRAIN_BYTES - 1)
            && self.end.load(Ordering::Relaxed) >= range.end
    }

    #[inline]
    pub(super) fn serves(&self, range: &Range<usize>, access: Access) -> bool {
        self.has(range, usize::from(access.bits()) | LIVE)
    }

    /// Whether it serves, and needs no `note_use`.
    #[inline(always)]
    pub(super) fn serves_again(&self, range: &Range<usize>, access: Access) -> bool {
        self.has(range, usize::from(access.bits()) | LIVE | USED)
    }

    /// Relaxed: the fences in `slots` order it against the slots.
    #[inline(always)]
    pub(super) fn is_live(&self) -> bool {
        self.start_and_flags.load(Ordering::Relaxed) & LIVE != 0
    }

    pub(super) fn range(&self) -> Range<usize> {
        let start = self.start_and_flags.load(Ordering::Relaxed) & !(GRAIN_BYTES - 1);
        start..self.end.load(Ordering::Relaxed)
    }

    pub(super) fn set_range(&self, range: Range<usize>) {
        self.start_and_flags.store(range.start, Ordering::Relaxed);
        self.end.store(range.end, Ordering::Relaxed);
    }

    pub(super) fn publish(&self, access: Access) {
        // Release pairs with the Acquire in `has`.
        self.start_and_flags.fetch_or(usize::from(access.bits()) | LIVE, Ordering::Release);
    }

    pub(super) fn withdraw(&self) {
        self.start_and_flags.fetch_and(!LIVE, Ordering::Relaxed);
    }

    /// It writes only after the clock's hand has passed, so hits leave the cache line shared.
    #[inline]
    pub(super) fn note_use(&self) {
        if self.start_and_flags.load(Ordering::Relaxed) & USED == 0 {
            self.start_and_flags.fetch_or(USED, Ordering::Relaxed);
        }
    }

    pub(super) fn take_use(&self) -> bool {
        self.start_and_flags.fetch_and(!USED, Ordering::Relaxed) & USED != 0
    }
}

pub(super) struct Hints {
    newer: Numbered<AtomicU32>,
    older: Numbered<AtomicU32>,
    shift: u32,
}

/// The place for a page or a larger unit, among `1 << (64 - shift)`, which is 16 or more. Sixteen
/// neighbours share a cache line, and the golden ratio spreads the lines almost without collisions.
#[inline(always)]
fn place(unit: usize, shift: u32) -> usize {
    (((unit >> 4) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift) as usize ^ (unit % 16)
}

impl Hints {
    pub(super) fn new(meta: Metadata, entries: usize) -> Result<Self> {
        let places = (4 * entries).next_power_of_two().max(if cfg!(loom) { 16 } else { 1024 });
        let (newer, older) = (Numbered::zeroed(meta, places)?, Numbered::zeroed(meta, places)?);
        Ok(Self { newer, older, shift: u64::BITS - places.trailing_zeros() })
    }

    #[inline]
    pub(super) fn all(&self, address: usize) -> impl Iterator<Item = u32> {
        let places = HINT_SHIFTS.into_iter().map(move |unit| place(address >> unit, self.shift));
        let hints = places.flat_map(|place| [&self.newer[place], &self.older[place]]);
        hints.map(|hint| hint.load(Ordering::Relaxed))
    }

    /// Leads later look-ups near `address` to entry `id`.
    pub(super) fn add(&self, address: usize, id: u32, entries: &Numbered<Entry>) {
        let bytes = entries[id as usize].range().len();
        let unit = HINT_SHIFTS.into_iter().rfind(|unit| bytes >> unit > 0);
        let place = place(address >> unit.unwrap_or(HINT_SHIFTS[0]), self.shift);
        let displaced = self.newer[place].swap(id, Ordering::Relaxed);
        if displaced != id && entries[displaced as usize].is_live() {
            self.older[place].store(displaced, Ordering::Relaxed);
        }
    }
}

/// A reader's own copy of what leads to the likeliest entry, which saves it a chain of loads.
pub(super) struct Guess {
    hints: NonNull<AtomicU32>,
    entries: NonNull<Entry>,
    shift: u32,
}

impl Guess {
    pub(super) fn new(hints: &Hints, entries: &[Entry]) -> Self {
        let (newer, entries) = (NonNull::from(&*hints.newer).cast(), NonNull::from(entries).cast());
        Self { hints: newer, entries, shift: hints.shift }
    }

    /// # Safety
    ///
    /// The tables that `new` was given belong to one cache, which is alive.
    #[inline(always)]
    #[expect(unsafe_code)]
    pub(super) unsafe fn likeliest(&self, address: usize) -> (u32, &Entry) {
        // SAFETY: `place` stays below the number of hints, and each hint numbers an entry.
        unsafe {
            let hint = self.hints.add(place(address >> HINT_SHIFTS[0], self.shift));
            let id = hint.as_ref().load(Ordering::Relaxed);
            (id, self.entries.add(id as usize).as_ref())
        }
    }
}
