//! What a cache's handles, readers and buffers share, and how long it lives.
#![expect(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use super::book::{Book, Locked};
use super::entries::{Entry, Hints};
use super::slots::SlotName;
use super::{Access, FIRST_ENTRY, MAX_ARENAS};
use crate::budget::{Holder, Member};
use crate::meta::{self, Numbered};
use crate::registry::Registry;
use crate::sync::atomic::{AtomicUsize, Ordering, fence};
use crate::sync::{Apart, Turn};
use crate::{Arena, Budget, Metadata, Result, Watcher, ensure};

pub(super) struct Body {
    pub(super) hints: Hints,
    /// Entry 0 is never live. Those below `FIRST_ENTRY` stand for `arenas`, and serve no range.
    pub(super) entries: Numbered<Entry>,
    /// The host's count of forks, and its value in the process that built the cache. Relaxed, with
    /// no partner: it changes only in a child, before that has a second thread.
    pub(super) forks: &'static core::sync::atomic::AtomicUsize,
    pub(super) born: usize,
    /// Whether the host can make every thread fence.
    pub(super) host_fences: bool,
    /// `None` in explicit mode. An error says why nothing can be watched.
    pub(super) watcher: Option<Result<&'static dyn Watcher>>,
    /// The watcher's events that the entries reflect.
    pub(super) events_seen: AtomicUsize,
    pub(super) meta: Metadata,
    pub(super) arenas: heapless::Vec<Arena, MAX_ARENAS>,
    /// For each entry, its registration with each device.
    pub(super) registry: Registry,
    pub(super) budget: Budget,
    pub(super) max_bytes: usize,
    pub(super) bufs_per_reader: usize,
    pub(super) member: Member,
    /// Relaxed, with no partner: a statistic.
    pub(super) leaked_bytes: AtomicUsize,
    pub(super) book: Apart<Turn<Book>>,
}

impl Body {
    #[inline(always)]
    pub(super) fn entry(&self, id: u32) -> &Entry {
        &self.entries[id as usize]
    }

    /// True in a forked child, whose pages the entries do not name, and where the lock may be held.
    #[inline(always)]
    pub(super) fn is_inherited(&self) -> bool {
        self.forks.load(Ordering::Relaxed) != self.born
    }

    pub(super) fn lock(&self) -> Result<Locked<'_>> {
        ensure!(
            !self.is_inherited(),
            WrongOwner,
            "this cache belongs to the parent process; build a new one after forking"
        );
        Ok(Locked { body: self, book: self.book.0.take(self.meta) })
    }

    /// The FENCE of retiring; see `slots`. False means that the slots cannot be believed.
    pub(super) fn fence_readers(&self) -> bool {
        // Pairs with the real fence in `reader_fence`, and the host's with its compiler fence.
        fence(Ordering::SeqCst);
        !self.host_fences || self.meta.host().is_some_and(|host| host.fence_all_threads())
    }

    /// Runs `leave` under the lock, for a slot that held entry `id` after it was retired.
    ///
    /// # Safety
    ///
    /// Until `leave` has run, the caller's slot keeps the cache alive. It does not use it again.
    #[cold]
    pub(super) unsafe fn settle(
        this: NonNull<Self>,
        id: u32,
        slot: SlotName,
        leave: impl FnOnce(),
    ) {
        // SAFETY: the caller's slot, and then the lock, keep the cache alive.
        let Ok(mut locked) = unsafe { this.as_ref() }.lock() else { return };
        leave();
        locked.collect_after_drop(id, slot);
        if locked.is_deserted() {
            drop(locked);
            // SAFETY: no handle is left and every slot is free, so nothing leads here.
            unsafe { Self::destroy(this) };
        }
    }

    /// # Safety
    ///
    /// `Open::new` made it, and nothing uses it any more.
    unsafe fn destroy(this: NonNull<Self>) {
        // SAFETY: the caller's duty.
        unsafe {
            let meta = this.as_ref().meta;
            this.drop_in_place();
            meta::free(meta, this.cast(), Layout::new::<Self>());
        }
    }
}

/// What the handles and readers share. Dropping it closes the cache.
pub(super) struct Open(pub(super) NonNull<Body>);

// SAFETY: the body is shared through atomics and its lock, and the budget's turn guards `member`.
unsafe impl Send for Open {}
// SAFETY: as for `Send`.
unsafe impl Sync for Open {}

impl Open {
    pub(super) fn new(body: Body) -> Result<Self> {
        (1..FIRST_ENTRY).for_each(|id| body.entry(id).publish(Access::READ));
        let this = meta::allocate::<Body>(body.meta, 1)?;
        // SAFETY: `this` is fresh room for one. It stays there until after `drop` has left the
        // budget, and any thread can use it, as `Open` is `Sync`.
        unsafe {
            this.write(body);
            this.as_ref().budget.join(this);
        }
        Ok(Self(this))
    }

    #[inline(always)]
    pub(super) fn body(&self) -> &Body {
        // SAFETY: an open cache is not destroyed.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let body = self.body();
        // A child leaves its copy in the budget, for ever, and its parent's registrations alone.
        if let Ok(mut locked) = body.lock() {
            // Once we have left, the budget could not get at what is idle.
            locked.evict_all();
            drop(locked);
            // SAFETY: `new` joined this budget, and only this call leaves it.
            unsafe { body.budget.leave(&body.member) };
        }
        if body.lock().is_ok_and(|mut locked| locked.close()) {
            // SAFETY: as in `settle`.
            unsafe { Body::destroy(self.0) };
        }
    }
}

/// How long a budget waits for a busy cache: a second or two on Linux. There is a limit because
/// the lock's holder may be waiting for the budget, through a device that allocates from a heap.
const RECLAIM_PAUSES: usize = 20_000;

impl Holder for Body {
    fn member(&self) -> &Member {
        &self.member
    }

    fn reclaim(&self) -> usize {
        let book =
            (!self.is_inherited()).then(|| self.book.0.take_within(self.meta, RECLAIM_PAUSES));
        book.flatten().and_then(|book| Locked { body: self, book }.evict_one()).unwrap_or(0)
    }
}
