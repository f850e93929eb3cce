//! What a hit reads, without a lock: the entries, and hints from an address to one of them.
//!
//! A hint may be stale or another address's, since the entry is checked. Each has two places, the
//! newer first, and covers a page, 128 KiB or 4 MiB, as suits the length of its entry. Hints are
//! Relaxed, with no partner.

use core::ops::Range;

use super::Access;
use crate::meta::{Table, Zeroable};
use crate::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize, Ordering};
use crate::{Metadata, Result};

const HINT_SHIFTS: [u32; 3] = [12, 17, 22];

/// Set in `Entry::access` while look-ups may use the entry.
const LIVE: u8 = 0x80;

/// Its fields change under the cache's lock; the range, only while no slot holds the entry.
#[derive(Default)]
#[repr(align(32))]
pub(super) struct Entry {
    start: AtomicUsize,
    end: AtomicUsize,
    access: AtomicU8,
    /// Whether it was hit since the clock's hand passed. Relaxed, with no partner: only a hint.
    used: AtomicBool,
}

// SAFETY: integers, and a `bool`.
unsafe impl Zeroable for Entry {}
// SAFETY: integers only.
unsafe impl Zeroable for [AtomicU32; 2] {}

impl Entry {
    #[inline(always)]
    pub(super) fn serves(&self, range: &Range<usize>, access: Access) -> bool {
        let needed = access.bits() | LIVE;
        // Acquire pairs with the Release in `publish`: we see the range and the keys.
        self.access.load(Ordering::Acquire) & needed == needed
            && self.start.load(Ordering::Relaxed) <= range.start
            && self.end.load(Ordering::Relaxed) >= range.end
    }

    /// Relaxed: the fences in `slots` order it against the slots.
    #[inline(always)]
    pub(super) fn is_live(&self) -> bool {
        self.access.load(Ordering::Relaxed) != 0
    }

    pub(super) fn range(&self) -> Range<usize> {
        self.start.load(Ordering::Relaxed)..self.end.load(Ordering::Relaxed)
    }

    pub(super) fn set_range(&self, range: Range<usize>) {
        self.start.store(range.start, Ordering::Relaxed);
        self.end.store(range.end, Ordering::Relaxed);
        self.used.store(false, Ordering::Relaxed);
    }

    pub(super) fn publish(&self, access: Access) {
        // Release pairs with the Acquire in `serves`.
        self.access.store(access.bits() | LIVE, Ordering::Release);
    }

    pub(super) fn withdraw(&self) {
        self.access.store(0, Ordering::Relaxed);
    }

    /// It writes only after the clock's hand has passed, so hits leave the cache line shared.
    #[inline(always)]
    pub(super) fn note_use(&self) {
        if !self.used.load(Ordering::Relaxed) {
            self.used.store(true, Ordering::Relaxed);
        }
    }

    pub(super) fn take_use(&self) -> bool {
        self.used.swap(false, Ordering::Relaxed)
    }
}

pub(super) struct Hints {
    pairs: Table<[AtomicU32; 2]>,
    shift: u32,
}

impl Hints {
    pub(super) fn new(meta: Metadata, entries: usize) -> Result<Self> {
        let pairs = (2 * entries).next_power_of_two().max(if cfg!(loom) { 2 } else { 1024 });
        Ok(Self { pairs: Table::zeroed(meta, pairs)?, shift: u64::BITS - pairs.ilog2() })
    }

    /// Multiplying by the golden ratio spreads evenly spaced addresses almost without collisions.
    #[inline(always)]
    fn pair(&self, address: usize, shift: u32) -> &[AtomicU32; 2] {
        let hash = ((address >> shift) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // SAFETY: the shift leaves as many bits as it takes to count the pairs.
        unsafe { self.pairs.get_unchecked((hash >> self.shift) as usize) }
    }

    #[inline(always)]
    pub(super) fn likeliest(&self, address: usize) -> u32 {
        self.pair(address, HINT_SHIFTS[0])[0].load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn all(&self, address: usize) -> impl Iterator<Item = u32> {
        let places = HINT_SHIFTS.into_iter().flat_map(move |shift| self.pair(address, shift));
        places.map(|place| place.load(Ordering::Relaxed))
    }

    /// Leads later look-ups near `address` to entry `id`.
    pub(super) fn add(&self, address: usize, id: u32, entries: &[Entry]) {
        let bytes = entries[id as usize].range().len();
        let shift = HINT_SHIFTS.into_iter().rfind(|shift| bytes >> shift > 0);
        let [newer, older] = self.pair(address, shift.unwrap_or(HINT_SHIFTS[0]));
        let displaced = newer.swap(id, Ordering::Relaxed);
        if displaced != id && entries[displaced as usize].is_live() {
            older.store(displaced, Ordering::Relaxed);
        }
    }
}
