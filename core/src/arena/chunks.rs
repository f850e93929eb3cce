//! Maps regions to addresses and back, for a source that gives only separate chunks.
//!
//! Invariant: while a region has a start, one of `slots` names it, no further than `reach` past
//! the start's hash. A search passes vacant slots, so removing a region disturbs no other.
//!
//! Relaxed suffices throughout: whoever has a buffer in a region got it, through its holder's own
//! Release and Acquire, after these were written. Anyone else can only fail to find it.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::{self, NonNull};

use crate::meta::{Table, zeroable};
use crate::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering};
use crate::{Metadata, Result};

pub(super) struct Chunks {
    regions: Table<Place>,
    /// A region plus one, or 0. There are a power of two, and at least half are vacant.
    slots: Table<AtomicU32>,
    reach: AtomicUsize,
    region_shift: u32,
}

#[derive(Default)]
struct Place {
    start: AtomicPtr<u8>,
    /// The alignment with which the region's chunk was reserved.
    align: AtomicUsize,
}

zeroable!(Place { start, align });

impl Chunks {
    pub(super) fn new(meta: Metadata, regions: usize, region_shift: u32) -> Result<Self> {
        Ok(Self {
            regions: Table::zeroed(meta, regions)?,
            slots: Table::zeroed(meta, (2 * regions).next_power_of_two())?,
            reach: AtomicUsize::new(0),
            region_shift,
        })
    }

    #[inline]
    pub(super) fn start(&self, region: usize) -> Option<NonNull<u8>> {
        NonNull::new(self.regions.get(region)?.start.load(Ordering::Relaxed))
    }

    /// The region that has `address`.
    #[inline]
    pub(super) fn find(&self, address: NonNull<u8>) -> Option<usize> {
        let number = self.number(address);
        self.slots_for(number).take(self.reach.load(Ordering::Relaxed) + 1).find_map(|slot| {
            let region = (slot.load(Ordering::Relaxed) as usize).checked_sub(1)?;
            (self.number(self.start(region)?) == number).then_some(region)
        })
    }

    /// Gives a run that has no addresses those of a chunk, which is aligned to a region.
    pub(super) fn insert(&self, run: Range<usize>, chunk: NonNull<u8>, align: usize) {
        for (region, place) in self.places(run.clone()) {
            let offset = (region - run.start) << self.region_shift;
            let start = chunk.map_addr(|chunk| chunk.saturating_add(offset));
            place.start.store(start.as_ptr(), Ordering::Relaxed);
            place.align.store(align, Ordering::Relaxed);
            let distance = self.swap_name(start, 0, region as u32 + 1);
            self.reach.fetch_max(distance, Ordering::Relaxed);
        }
    }

    /// Takes a run's addresses away, and returns the layout of its chunk.
    pub(super) fn remove(&self, run: Range<usize>) -> Option<Layout> {
        let align = self.regions.get(run.start)?.align.load(Ordering::Relaxed);
        for (region, place) in self.places(run.clone()) {
            self.swap_name(self.start(region)?, region as u32 + 1, 0);
            place.start.store(ptr::null_mut(), Ordering::Relaxed);
        }
        Layout::from_size_align(run.len() << self.region_shift, align).ok()
    }

    fn places(&self, run: Range<usize>) -> impl Iterator<Item = (usize, &Place)> {
        run.clone().zip(self.regions.get(run).unwrap_or_default())
    }

    /// Changes the first slot for `start` that holds `old`, and returns its distance from the hash.
    fn swap_name(&self, start: NonNull<u8>, old: u32, new: u32) -> usize {
        let swap = |slot: &AtomicU32| {
            slot.compare_exchange(old, new, Ordering::Relaxed, Ordering::Relaxed).is_ok()
        };
        self.slots_for(self.number(start)).position(swap).unwrap_or_default()
    }

    #[inline]
    fn number(&self, address: NonNull<u8>) -> usize {
        address.addr().get() >> self.region_shift
    }

    /// Goes round the slots for ever. Multiplying by the golden ratio spreads any stride.
    #[inline]
    fn slots_for(&self, number: usize) -> impl Iterator<Item = &AtomicU32> {
        let hash = ((number as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 33) as usize;
        let mask = self.slots.len().wrapping_sub(1);
        (hash..).map_while(move |place| self.slots.get(place & mask))
    }
}
