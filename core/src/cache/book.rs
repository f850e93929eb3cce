//! Retires entries and ends their registrations, under the cache's lock.
//!
//! Invariant: an entry is deregistered only when a fence has followed its withdrawal, and no slot
//! named it after that; or when it was never published, and its one slot has let go.

use core::ops::Range;

use super::body::Body;
use super::index::Index;
use super::slots::{Desk, Slot, SlotName};
use super::{CacheStats, FIRST_ENTRY};
use crate::meta::{Numbered, Shared, Table};
use crate::source::Nested;
use crate::sync::TurnGuard;
use crate::sync::atomic::Ordering;
use crate::{Metadata, Result};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum State {
    #[default]
    Vacant,
    Cached,
    /// Withdrawn, and in `retired`.
    Retired,
    /// Registered for the one buffer that has this slot, and never published.
    Uncached(SlotName),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Record {
    pub(super) state: State,
    /// The last census at which a slot named the entry.
    held_at: u64,
}

pub(super) struct Book {
    pub(super) index: Index,
    /// By the entry's number, for those that have ever been used.
    pub(super) records: Numbered<Record>,
    pub(super) vacant: Table<u32>,
    retired: Table<u32>,
    /// Whether an entry has been withdrawn since the last fence.
    fence_due: bool,
    census: u64,
    /// The clock's hand.
    hand: usize,
    pub(super) desks: Table<Shared<Desk>>,
    pub(super) stats: CacheStats,
    closed: bool,
}

impl Book {
    /// For entries with numbers below `ids`.
    pub(super) fn new(meta: Metadata, ids: usize, max_readers: usize) -> Result<Self> {
        let mut records = Numbered::with_capacity(meta, ids)?;
        records.grow_to(FIRST_ENTRY as usize - 1);
        Ok(Self {
            index: Index::new(meta, ids)?,
            records,
            vacant: Table::with_capacity(meta, ids)?,
            retired: Table::with_capacity(meta, ids)?,
            fence_due: false,
            census: 0,
            hand: 0,
            desks: Table::with_capacity(meta, max_readers)?,
            stats: CacheStats::default(),
            closed: false,
        })
    }
}

pub(super) struct Locked<'a> {
    pub(super) body: &'a Body,
    pub(super) book: TurnGuard<'a, Book>,
}

impl Locked<'_> {
    /// Retires the entries that overlap a range. `collect` must follow.
    pub(super) fn invalidate(&mut self, range: Range<usize>) {
        while let Some(id) =
            (!range.is_empty()).then(|| self.book.index.overlapping(&range)).flatten()
        {
            self.retire(id);
            self.book.stats.invalidations += 1;
        }
    }

    /// Applies the watcher's log. Returns false if the entries may still be stale.
    pub(super) fn catch_up(&mut self) -> bool {
        let Some(Ok(watcher)) = self.body.watcher else { return true };
        let Some(events) = watcher.settled() else { return false };
        let mut seen = self.body.events_seen.load(Ordering::Relaxed);
        while seen != events {
            let range = watcher.event(seen);
            seen = if range == (0..usize::MAX) { events } else { seen.wrapping_add(1) };
            self.invalidate(range);
        }
        // Release pairs with the Acquire in `CacheReader::may_hit`: those entries are withdrawn.
        self.body.events_seen.store(events, Ordering::Release);
        if self.book.fence_due {
            self.collect();
        }
        true
    }

    fn retire(&mut self, id: u32) {
        self.body.entry(id).withdraw();
        self.book.index.remove(id);
        self.book.records[id as usize].state = State::Retired;
        self.book.retired.push(id).ok();
        self.book.fence_due = true;
    }

    /// Notes which entries the slots name.
    fn take_census(&mut self) {
        let Book { desks, records, census, .. } = &mut *self.book;
        *census += 1;
        for id in desks.iter().flat_map(|desk| desk.used_slots()).filter_map(Slot::entry) {
            records[id as usize].held_at = *census;
        }
    }

    fn is_held(&self, id: u32) -> bool {
        self.book.records[id as usize].held_at == self.book.census
    }

    /// Ends each retired entry that no slot names.
    pub(super) fn collect(&mut self) {
        self.book.fence_due = self.book.fence_due && !self.body.fence_readers();
        if self.book.fence_due || self.book.retired.is_empty() {
            return;
        }
        self.take_census();
        for place in (0..self.book.retired.len()).rev() {
            if self.book.retired.get(place).is_some_and(|&id| !self.is_held(id))
                && let Some(id) = self.book.retired.swap_remove(place)
            {
                self.end(id, self.body.registry.devices.len());
            }
        }
    }

    /// A slot has let go of entry `id`, which was not live. While it waited for the lock it named
    /// no entry, so that one may have ended, and `id` be another buffer's by now.
    pub(super) fn collect_after_drop(&mut self, id: u32, slot: SlotName) {
        match self.book.records[id as usize].state {
            State::Uncached(owner) if owner == slot => {
                self.end(id, self.body.registry.devices.len())
            }
            State::Retired => self.collect(),
            State::Vacant | State::Cached | State::Uncached(_) => {}
        }
    }

    /// Ends an entry that nothing uses, and that the first `devices` devices have registered.
    #[expect(unsafe_code)]
    pub(super) fn end(&mut self, id: u32, devices: usize) {
        let (body, bytes) = (self.body, self.body.entry(id).range().len());
        let _nested = Nested::enter(body.meta);
        // SAFETY: they are the entry's live registrations, unused by the module's invariant, and
        // only the holder of our lock sets keys.
        let stuck = unsafe { body.registry.end(id as usize, devices) };
        body.budget.refund(body.registry.devices.charge_for(bytes) - stuck * bytes);
        body.leaked_bytes.fetch_add(bytes * stuck.min(1), Ordering::Relaxed);
        self.book.records[id as usize].state = State::Vacant;
        self.book.vacant.push(id).ok();
        self.book.stats.entries -= 1;
        self.book.stats.registered_bytes -= bytes;
    }

    /// Retires the next idle entry that has not been hit since the hand last passed it, and
    /// returns its bytes.
    pub(super) fn evict_one(&mut self) -> Option<usize> {
        self.take_census();
        let ids = self.book.records.len();
        for _ in 0..2 * ids {
            let id = self.book.hand as u32;
            self.book.hand = (id as usize + 1).checked_rem(ids)?;
            if self.is_idle(id) && !self.body.entry(id).take_use() {
                self.retire(id);
                self.book.stats.evictions += 1;
                self.collect();
                return Some(self.body.entry(id).range().len());
            }
        }
        None
    }

    pub(super) fn evict_all(&mut self) {
        self.take_census();
        for id in 0..self.book.records.len() as u32 {
            if self.is_idle(id) {
                self.retire(id);
                self.book.stats.evictions += 1;
            }
        }
        self.collect();
    }

    fn is_idle(&self, id: u32) -> bool {
        self.book.records[id as usize].state == State::Cached && !self.is_held(id)
    }

    /// Retires everything, for the last handle. Returns whether the cache can be destroyed.
    pub(super) fn close(&mut self) -> bool {
        self.invalidate(0..usize::MAX);
        (1..FIRST_ENTRY).for_each(|id| self.body.entry(id).withdraw());
        (self.book.fence_due, self.book.closed) = (true, true);
        self.collect();
        self.is_deserted()
    }

    /// Whether no handle and no buffer is left.
    pub(super) fn is_deserted(&self) -> bool {
        let mut slots = self.book.desks.iter().flat_map(|desk| desk.used_slots());
        self.book.closed && !self.book.fence_due && slots.all(Slot::ends_up_free)
    }
}
