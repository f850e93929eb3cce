//! Checks the settings of a cache, and makes its tables.

use super::body::{Body, Open};
use super::book::Book;
use super::entries::Hints;
use super::{Cache, FIRST_ENTRY, MAX_ARENAS};
use crate::budget::Member;
use crate::meta::{Numbered, Shared};
use crate::registry::{Devices, Registry};
use crate::sync::atomic::AtomicUsize;
use crate::sync::{Apart, Turn};
use crate::{Arena, Budget, DeviceHandle, Metadata, Result, ensure};

const MAX_SETTING: usize = 1 << 24;

/// The count of forks where there is no host, and so no fork.
static NO_FORKS: core::sync::atomic::AtomicUsize = core::sync::atomic::AtomicUsize::new(0);

/// The settings of a [`Cache`].
#[must_use]
pub struct CacheBuilder {
    meta: Metadata,
    devices: Devices,
    arenas: heapless::Vec<Arena, MAX_ARENAS>,
    overflowed: bool,
    budget: Option<Budget>,
    max_bytes: usize,
    max_entries: usize,
    max_readers: usize,
    bufs_per_reader: usize,
    watched: bool,
}

impl Cache {
    /// Starts a cache in explicit mode that keeps its records in `metadata`.
    pub fn builder(metadata: Metadata) -> CacheBuilder {
        CacheBuilder {
            meta: metadata,
            devices: Devices::default(),
            arenas: heapless::Vec::new(),
            overflowed: false,
            budget: None,
            max_bytes: usize::MAX,
            max_entries: 1 << 16,
            max_readers: 4096,
            bufs_per_reader: 1024,
            watched: false,
        }
    }
}

impl CacheBuilder {
    /// Registers memory with `device` too. A cache takes up to 8.
    pub fn device(mut self, device: &DeviceHandle) -> Self {
        self.devices.add(device);
        self
    }

    /// Serves look-ups within this arena's buffers and raw allocations from the arena's own
    /// registrations, with no entry. A cache takes up to 15, and each needs all its devices.
    pub fn arena(mut self, arena: &Arena) -> Self {
        self.overflowed |= self.arenas.push(arena.clone()).is_err();
        self
    }

    /// Charges registrations to `budget`, which can then evict from the cache.
    pub fn budget(mut self, budget: &Budget) -> Self {
        self.budget = Some(budget.clone());
        self
    }

    /// The most that the entries may cover, in whole pages. By default only the budget limits it.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// The most entries, uncached ones included: up to 16,777,216. The default is 65,536.
    pub fn max_entries(mut self, entries: usize) -> Self {
        self.max_entries = entries;
        self
    }

    /// The readers that can exist at once: up to 16,777,216. The default is 4,096.
    pub fn max_readers(mut self, readers: usize) -> Self {
        self.max_readers = readers;
        self
    }

    /// The buffers that each reader can have out at once: up to 16,777,216. The default is 1,024.
    pub fn bufs_per_reader(mut self, bufs: usize) -> Self {
        self.bufs_per_reader = bufs;
        self
    }

    /// Has the system tell the cache when pages go, so that you need not invalidate. Each look-up
    /// then makes a system call, and a range that cannot be watched is not cached. Only Linux can.
    pub fn watched(mut self) -> Self {
        self.watched = true;
        self
    }

    /// Makes the cache.
    pub fn build(self) -> Result<Cache> {
        self.check()?;
        let (meta, host, ids) =
            (self.meta, self.meta.host(), self.max_entries + FIRST_ENTRY as usize);
        let forks = host.map_or(&NO_FORKS, |host| host.forks());
        let watcher = host.filter(|_| self.watched).and_then(|host| host.watcher());
        ensure!(
            !self.watched || watcher.is_some(),
            Unsupported,
            "watched mode needs Linux and the `METADATA` of rdmem-linux, since no other system \
             tells when pages go; use explicit mode, and call `invalidate` before you free memory"
        );
        let body = Body {
            hints: Hints::new(meta, self.max_entries)?,
            entries: Numbered::zeroed(meta, ids)?,
            forks,
            born: forks.load(core::sync::atomic::Ordering::Relaxed),
            host_fences: host.is_some_and(|host| host.fence_all_threads()),
            watcher,
            events_seen: AtomicUsize::new(0),
            registry: Registry::new(meta, self.devices, ids)?,
            budget: self.budget.map_or_else(|| Budget::new(meta, usize::MAX), Ok)?,
            book: Apart(Turn::new(Book::new(meta, ids, self.max_readers)?)),
            member: Member::default(),
            leaked_bytes: AtomicUsize::new(0),
            max_bytes: self.max_bytes,
            bufs_per_reader: self.bufs_per_reader,
            arenas: self.arenas,
            meta,
        };
        Ok(Cache(Shared::new(meta, Open::new(body)?)?))
    }

    fn check(&self) -> Result<()> {
        self.devices.check()?;
        ensure!(
            !self.overflowed,
            InvalidInput,
            "a cache takes {} arenas at most; use a second cache",
            MAX_ARENAS
        );
        ensure!(
            self.arenas.iter().all(|arena| self.devices.iter().all(|it| arena.has_device(it))),
            InvalidInput,
            "an arena lacks one of the cache's devices; give it them all, or leave it out"
        );
        for size in [self.max_entries, self.max_readers, self.bufs_per_reader] {
            ensure!(
                (1..=MAX_SETTING).contains(&size),
                InvalidInput,
                "a cache cannot have {} entries, readers or buffers a reader; keep each from 1 to {}",
                size,
                MAX_SETTING
            );
        }
        ensure!(
            self.max_bytes >= self.meta.page_bytes(),
            InvalidInput,
            "a cache of {} bytes has no room for one page of {}; raise `max_bytes`",
            self.max_bytes,
            self.meta.page_bytes()
        );
        Ok(())
    }
}

debug_fields!(CacheBuilder: |this| { max_entries: this.max_entries, watched: this.watched });
