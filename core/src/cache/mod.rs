//! A cache of the registrations of memory that rdmem did not allocate.
//!
//! A hit reads `entries` and writes one of its reader's `slots`. Everything else happens under one
//! lock, which may be held across calls to devices. Lock order: the budget's, then that one.

mod body;
mod book;
mod builder;
mod entries;
mod index;
mod miss;
mod reader;
mod slots;

pub use builder::CacheBuilder;
pub use reader::CacheReader;
pub(crate) use slots::Lease;

use crate::Error;
use crate::meta::Shared;
use crate::sync::atomic::Ordering;

const MAX_ARENAS: usize = 15;

/// The numbers from 1 up to here stand for arenas.
const FIRST_ENTRY: u32 = 1 + MAX_ARENAS as u32;

bitflags::bitflags! {
    /// What a registration of your own memory must allow. Any allows reading.
    ///
    /// The `PEER` ones are for a runtime that hands the remote key out itself. A window needs none.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Access: u8 {
        /// Only put from it. The memory may be mapped read-only.
        const READ = 0;
        /// Also get into it, or expose it for writing.
        const WRITE = 8;
        /// Let peers read it with the remote key.
        const PEER_READ = 1;
        /// Let peers write it with the remote key.
        const PEER_WRITE = 2 | 8;
        /// Let peers use atomics on it with the remote key.
        const PEER_ATOMIC = 4 | 8;
    }
}

impl Access {
    #[inline(always)]
    fn writes(self) -> bool {
        self.intersects(Self::PEER_WRITE.union(Self::PEER_ATOMIC))
    }
}

/// Registers your own memory on demand, and keeps the registrations for the next time.
///
/// Each thread looks memory up through its own [`reader`](Self::reader). Clones name the same
/// cache. Once its handles and readers have gone, each entry ends with its last buffer.
#[derive(Clone)]
pub struct Cache(Shared<body::Open>);

/// A snapshot of a cache's use. In a forked child, all of it is zero.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CacheStats {
    /// The registrations that exist now, in use or idle, cached or not.
    pub entries: usize,
    /// What they cover, in whole pages.
    pub registered_bytes: usize,
    /// Look-ups that an entry or an arena served.
    pub hits: u64,
    /// Look-ups that made a registration.
    pub misses: u64,
    /// Those of the misses whose registration was not kept.
    pub uncached: u64,
    /// Those of the uncached ones whose range could not be watched.
    pub unwatchable: u64,
    /// Why the last of those could not be.
    pub last_unwatchable: Option<Error>,
    /// Idle entries that were ended to make room, or by `trim`.
    pub evictions: u64,
    /// Entries that were withdrawn because their memory changed.
    pub invalidations: u64,
    /// What stays registered for ever, because a device or a peer could not be proved done with it.
    pub leaked_bytes: usize,
}

impl Cache {
    /// Withdraws every entry that overlaps a range, so that no later look-up can find it. An idle
    /// one is deregistered now, and one in use when its last buffer is dropped.
    pub fn invalidate(&self, start: *const u8, bytes: usize) {
        if let Ok(mut locked) = self.0.body().lock() {
            locked.invalidate(start.addr()..start.addr().saturating_add(bytes));
            locked.collect();
        }
    }

    /// Deregisters every idle entry, and returns the bytes that they covered.
    pub fn trim(&self) -> usize {
        let Ok(mut locked) = self.0.body().lock() else { return 0 };
        let before = locked.book.stats.registered_bytes;
        locked.catch_up();
        locked.evict_all();
        before - locked.book.stats.registered_bytes
    }

    /// How the cache is used now.
    pub fn stats(&self) -> CacheStats {
        let Ok(mut locked) = self.0.body().lock() else { return CacheStats::default() };
        locked.catch_up();
        let hits = locked.book.desks.iter().map(|desk| desk.hits.0.load(Ordering::Relaxed) as u64);
        let leaked_bytes = locked.body.leaked_bytes.load(Ordering::Relaxed);
        CacheStats { hits: hits.sum(), leaked_bytes, ..locked.book.stats }
    }
}

debug_fields!(Cache: |this| { stats: this.stats() });
