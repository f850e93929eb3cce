//! One thread's way into a cache.
#![expect(unsafe_code)]

use core::hint::cold_path;
use core::ptr::NonNull;

use super::body::Body;
use super::entries::Guess;
use super::slots::{Desk, Slot};
use super::{Access, Cache};
use crate::buf::Extent;
use crate::meta::Shared;
use crate::sync::atomic::Ordering;
use crate::{Buf, Result, ensure, error};

/// Looks memory up in a [`Cache`], for one thread at a time.
///
/// A hit takes no lock, and writes nothing that another reader reads.
pub struct CacheReader {
    /// The slot that was used last.
    slot: NonNull<Slot>,
    body: NonNull<Body>,
    guess: Guess,
    /// A hit needs neither a fence nor the watcher while this count of forks is `plain_at`.
    forks: &'static core::sync::atomic::AtomicUsize,
    plain_at: usize,
    /// It goes before the cache does, which can then give it to another reader.
    desk: Shared<Desk>,
    cache: Cache,
}

// SAFETY: the pointers lead into the cache, which any thread may use and `cache` keeps alive.
unsafe impl Send for CacheReader {}

impl Cache {
    /// Makes a reader, for one thread.
    pub fn reader(&self) -> Result<CacheReader> {
        let (body, pointer) = (self.0.body(), self.0.0);
        let desks = &mut body.lock()?.book.desks;
        let is_spare =
            |desk: &&Shared<Desk>| desk.is_only() && desk.used_slots().iter().all(Slot::is_free);
        let desk = match desks.iter().find(is_spare) {
            Some(desk) => desk.clone(),
            None => {
                let desk = Desk::new(body, pointer)?;
                ensure!(
                    desks.push(desk.clone()).is_ok(),
                    Exhausted,
                    "the cache has all its {} readers; drop one with its buffers, or raise `max_readers`",
                    desks.len()
                );
                desk
            }
        };
        let is_plain = body.host_fences && body.watcher.is_none();
        Ok(CacheReader {
            slot: desk.slots.start(),
            body: pointer,
            guess: Guess::new(&body.hints, &body.entries),
            forks: body.forks,
            // The count only grows.
            plain_at: body.born.wrapping_sub(usize::from(!is_plain)),
            desk,
            cache: self.clone(),
        })
    }
}

impl CacheReader {
    /// Gives a buffer that stands for your own memory, and holds its registration until it is
    /// dropped, on any thread. Any entry that covers the range with this access serves.
    ///
    /// # Safety
    ///
    /// - Until the buffer is dropped, or for ever if a queue leaks it, the range stays mapped and
    ///   initialised, as if the buffer borrowed it: shared, or exclusively if `access` writes.
    /// - In explicit mode, [`Cache::invalidate`] has followed every earlier look-up in these pages
    ///   whose memory has since been freed, unmapped or discarded. In watched mode that is needed
    ///   only after `MADV_GUARD_INSTALL` and `SHM_REMAP`, which the kernel does not report.
    /// - A `PEER` access opens whole pages, for as long as the entry lasts, to whoever learns its
    ///   remote key. No peer may touch bytes that a Rust reference points to.
    #[inline(always)]
    pub unsafe fn lookup(&mut self, start: *const u8, bytes: usize, access: Access) -> Result<Buf> {
        let range = start.addr()..start.addr().wrapping_add(bytes);
        let access = Access::from_bits_truncate(access.bits());
        // SAFETY: `cache` keeps the tables alive.
        let (id, entry) = unsafe { self.guess.likeliest(range.start) };
        if self.forks.load(Ordering::Relaxed) == self.plain_at
            && range.start < range.end
            && self.slot().is_free()
            && entry.is_live()
            && self.try_hit(id, access, true, || entry.serves_again(&range, access))
        {
            // SAFETY: the slot names a live entry that serves the range, which is so not null.
            return Ok(unsafe { self.lend(NonNull::new_unchecked(start.cast_mut()), bytes) });
        }
        cold_path();
        // SAFETY: our caller has the same duties.
        unsafe { self.lookup_slowly(start, bytes, access, true) }
    }

    /// As [`lookup`](Self::lookup), with a registration that lasts only as long as the buffer.
    ///
    /// # Safety
    ///
    /// As for `lookup`, except that it never needs invalidating.
    pub unsafe fn register_uncached(
        &mut self,
        start: *const u8,
        bytes: usize,
        access: Access,
    ) -> Result<Buf> {
        // SAFETY: our caller has the same duties.
        unsafe { self.lookup_slowly(start, bytes, access, false) }
    }

    #[inline(always)]
    fn body<'a>(&self) -> &'a Body {
        // SAFETY: `cache` keeps it alive, and no caller keeps the reference past its own call.
        unsafe { self.body.as_ref() }
    }

    #[inline(always)]
    fn slot(&self) -> &Slot {
        // SAFETY: it is one of `desk`'s, of which the builder allows no fewer than one.
        unsafe { self.slot.as_ref() }
    }

    /// Names entry `id` in the slot, which is free, if it `serves` once it is named there.
    #[inline(always)]
    fn try_hit(
        &self,
        id: u32,
        access: Access,
        host_fences: bool,
        serves: impl Fn() -> bool,
    ) -> bool {
        self.slot().hold(id, access, host_fences);
        if !serves() {
            cold_path();
            // SAFETY: we hold the slot, and not the lock.
            unsafe { Slot::let_go(self.slot, host_fences) };
            return false;
        }
        self.count_hit();
        true
    }

    #[inline(always)]
    fn count_hit(&self) {
        let hits = &self.desk.hits.0;
        hits.store(hits.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
    }

    /// # Safety
    ///
    /// The slot has just been made to name what registers the range, which is as `lookup` demands.
    #[inline(always)]
    unsafe fn lend(&self, start: NonNull<u8>, bytes: usize) -> Buf {
        // SAFETY: the slot's home is its first field, and its `release` lets the slot go.
        unsafe { Buf::new(Extent { start, bytes, home: self.slot.cast() }) }
    }

    /// # Safety
    ///
    /// As for `lookup`.
    #[inline(never)]
    unsafe fn lookup_slowly(
        &mut self,
        start: *const u8,
        bytes: usize,
        access: Access,
        cacheable: bool,
    ) -> Result<Buf> {
        let end =
            start.addr().checked_add(bytes).filter(|_| (1..=isize::MAX as usize).contains(&bytes));
        let (Some(first), Some(end)) = (NonNull::new(start.cast_mut()), end) else {
            return Err(error!(
                InvalidInput,
                "{} bytes at address {} are no range of memory; check the pointer and the length",
                bytes,
                start.addr()
            ));
        };
        let (body, range) = (self.body(), start.addr()..end);
        let access = Access::from_bits_truncate(access.bits());
        self.find_free_slot()?;
        let last = first.map_addr(|first| first.saturating_add(bytes - 1));
        let arena = body.arenas.iter().position(|arena| arena.is_one_run(first, last));
        if let Some(arena) =
            arena.filter(|_| Access::WRITE.contains(access) && !body.is_inherited())
        {
            self.slot().hold(1 + arena as u32, access, body.host_fences);
            self.count_hit();
        } else {
            // An arena's trimming would leave an entry stale.
            let cacheable = cacheable && arena.is_none();
            let hits = |&id: &u32| {
                let serves = || body.entry(id).serves(&range, access);
                serves() && self.try_hit(id, access, body.host_fences, serves)
            };
            let hit = (cacheable && self.may_hit()).then(|| body.hints.all(range.start).find(hits));
            if let Some(id) = hit.flatten() {
                body.entry(id).note_use();
            } else {
                let (mut locked, slot) = (body.lock()?, self.slot().name());
                // SAFETY: our caller vouches for the range while the buffer holds the slot.
                let (id, is_hit) =
                    unsafe { locked.find_or_register(first, range, access, cacheable, slot) }?;
                self.slot().hold(id, access, body.host_fences);
                is_hit.then(|| self.count_hit());
            }
        }
        // SAFETY: each branch has filled the slot.
        Ok(unsafe { self.lend(first, bytes) })
    }

    /// Whether every entry that names pages which the caller has replaced is withdrawn.
    fn may_hit(&self) -> bool {
        let body = self.body();
        // Acquire pairs with the Release in `Locked::catch_up`.
        let seen = || Some(body.events_seen.load(Ordering::Acquire));
        !body.is_inherited()
            && body.watcher.is_none_or(|it| it.is_ok_and(|it| it.settled() == seen()))
    }

    /// Moves on to a free slot: the next among those used so far, or else a new one.
    fn find_free_slot(&mut self) -> Result<()> {
        let (slots, used) = (&self.desk.slots, self.desk.used_slots().len());
        let here = (self.slot.addr().get() - slots.as_ptr().addr()) / size_of::<Slot>();
        let nearby = (here..used).chain(0..here).take(NEARBY_SLOTS);
        let places = nearby.chain(used..slots.len()).chain(here..used).chain(0..here);
        let mut places = places.filter_map(|place| Some((place, slots.get(place)?)));
        let (place, slot) = places.find(|(_, slot)| slot.is_free()).ok_or(error!(
            Exhausted,
            "this reader has all its {} buffers out; drop some, or raise `bufs_per_reader`",
            slots.len()
        ))?;
        self.desk.reached.store(used.max(place + 1), Ordering::Relaxed);
        self.slot = NonNull::from(slot);
        Ok(())
    }
}

/// The used slots to try before a new one. Each one used lengthens every eviction a little.
const NEARBY_SLOTS: usize = 8;

debug_fields!(CacheReader: |this| { cache: this.cache });
