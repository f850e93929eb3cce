//! Says which entries are in use, with no write that another thread reads on its own hit.
//!
//! Each buffer from a cache has a slot of its reader's, which names the entry.
//!
//! ```text
//! hit:     slot = entry;    FENCE;  if entry is live { use it }
//! drop:    slot = LEAVING;  FENCE;  if entry is live { slot = FREE } else { take the lock }
//! retire:  entry not live;  FENCE;  deregister it unless a slot names it
//! ```
//!
//! So a retired entry is deregistered at once, or else by the last drop. Where the host can make
//! every thread fence, the side that retires does that, and the other two fence only the compiler.
//!
//! A slot that is not free also keeps the cache alive. Closing retires every entry, and waits out
//! `LEAVING`, so the drop that frees the last slot does it under the lock, and ends the cache.
#![expect(unsafe_code)]

use core::ptr::NonNull;

use super::body::Body;
use super::entries::Entry;
use super::{Access, FIRST_ENTRY};
use crate::buf::Home;
use crate::meta::{Shared, Table};
use crate::sync::Apart;
use crate::sync::atomic::{AtomicU32, AtomicUsize, Ordering, compiler_fence, fence};
use crate::{Arena, DeviceHandle, Registration, Result};

const FREE: u32 = 0;
const LEAVING: u32 = u32::MAX;
/// On its way to the lock. Like `LEAVING`, it names no entry.
const SETTLING: u32 = u32::MAX - 1;

/// `home` comes first, so that a buffer's pointer to it is a pointer to the whole.
#[repr(C, align(64))]
pub(super) struct Slot {
    home: Home,
    body: NonNull<Body>,
    /// The body's, which saves a drop one load.
    entries: NonNull<Entry>,
    /// The entry's number, above a bit that says whether the buffer may be written.
    held: AtomicU32,
}

/// Tells a slot from every other.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct SlotName(usize);

/// One reader's slots. They last as long as the cache, and may pass to a later reader.
pub(super) struct Desk {
    pub(super) slots: Table<Slot>,
    /// No slot from this one on has been used. It is written before a slot, and fenced with it.
    pub(super) reached: AtomicUsize,
    /// Only the reader writes it. Relaxed, with no partner: a statistic.
    pub(super) hits: Apart<AtomicUsize>,
}

// SAFETY: the pointers are followed only while the slot keeps the cache alive, and a `Body` is `Sync`.
unsafe impl Send for Slot {}
// SAFETY: as for `Send`.
unsafe impl Sync for Slot {}

/// The FENCE of a hit and of a drop.
#[inline(always)]
fn reader_fence(host_fences: bool) {
    // Either pairs with `Body::fence_readers`.
    if host_fences { compiler_fence(Ordering::SeqCst) } else { fence(Ordering::SeqCst) }
}

impl Desk {
    /// `body` is the pointer to `cache` with which it can be destroyed.
    pub(super) fn new(cache: &Body, body: NonNull<Body>) -> Result<Shared<Self>> {
        let (meta, entries) = (cache.meta, NonNull::from(&*cache.entries).cast());
        let release = if cache.host_fences { release::<true> } else { release::<false> };
        let mut slots = Table::with_capacity(meta, cache.bufs_per_reader)?;
        let slot = || Slot {
            home: Home::in_cache(meta, release),
            body,
            entries,
            held: AtomicU32::new(FREE),
        };
        while slots.push(slot()).is_ok() {}
        Ok(Shared::new(meta, Self { slots, reached: AtomicUsize::new(1), hits: Apart::default() })?)
    }

    pub(super) fn used_slots(&self) -> &[Slot] {
        self.slots.get(..self.reached.load(Ordering::Relaxed)).unwrap_or(&self.slots)
    }
}

impl Slot {
    pub(super) fn name(&self) -> SlotName {
        SlotName(NonNull::from(self).addr().get())
    }

    #[inline(always)]
    fn load(&self) -> u32 {
        // Acquire pairs with each Release in this module: earlier uses of an entry are over.
        self.held.load(Ordering::Acquire)
    }

    #[inline(always)]
    fn store(&self, held: u32) {
        // Release pairs with the Acquire in `load`.
        self.held.store(held, Ordering::Release);
    }

    #[inline(always)]
    pub(super) fn is_free(&self) -> bool {
        self.load() == FREE
    }

    /// Whether the slot is free, once a drop that needs no lock has finished with it.
    pub(super) fn ends_up_free(&self) -> bool {
        while self.load() == LEAVING {
            self.home.meta.pause();
        }
        self.is_free()
    }

    pub(super) fn entry(&self) -> Option<u32> {
        Some(self.load()).filter(|held| (FREE + 1..SETTLING).contains(held)).map(|held| held >> 1)
    }

    /// Names an entry in a free slot. Unless under the lock, check afterwards that it is live.
    #[inline(always)]
    pub(super) fn hold(&self, id: u32, access: Access, host_fences: bool) {
        self.store(id << 1 | u32::from(access.writes()));
        reader_fence(host_fences);
    }

    /// Frees the slot of a buffer, or of a hit that came too late.
    ///
    /// # Safety
    ///
    /// The caller holds the slot, and neither uses its entry again nor holds the cache's lock.
    #[inline(always)]
    pub(super) unsafe fn let_go(this: NonNull<Self>, host_fences: bool) {
        // SAFETY: the slot keeps itself and the cache alive until it is free, which is our last
        // touch of either. What it holds is the number of an entry.
        unsafe {
            let (slot, id) = (this.as_ref(), this.as_ref().held.load(Ordering::Relaxed) >> 1);
            slot.store(LEAVING);
            reader_fence(host_fences);
            if slot.entries.add(id as usize).as_ref().is_live() {
                return slot.store(FREE);
            }
            slot.store(SETTLING);
            Body::settle(slot.body, id, slot.name(), || slot.store(FREE));
        }
    }
}

/// # Safety
///
/// The slot at `home` stands for a buffer that is not used again.
unsafe fn release<const HOST_FENCES: bool>(home: NonNull<Home>, _: NonNull<u8>) {
    // SAFETY: the buffer holds the slot, and no buffer is dropped under the lock.
    unsafe { Slot::let_go(home.cast(), HOST_FENCES) }
}

/// What a live buffer's slot says about it.
#[derive(Clone, Copy)]
pub(crate) struct Lease<'a> {
    body: &'a Body,
    held: u32,
}

impl<'a> Lease<'a> {
    /// # Safety
    ///
    /// `home` is a slot that a buffer holds for `'a`.
    #[inline]
    pub(crate) unsafe fn at(home: NonNull<Home>) -> Self {
        // SAFETY: the slot keeps itself and the cache alive.
        unsafe {
            let slot = home.cast::<Slot>().as_ref();
            Self { body: slot.body.as_ref(), held: slot.load() }
        }
    }

    #[inline]
    pub(crate) fn is_writable(self) -> bool {
        self.held & 1 != 0
    }

    /// The arena that the memory lies in, if it is rdmem's own.
    #[inline]
    pub(crate) fn arena(self) -> Option<&'a Arena> {
        let id = Some(self.held >> 1).filter(|&id| id < FIRST_ENTRY)?;
        self.body.arenas.get(id as usize - 1)
    }

    #[inline]
    pub(crate) fn registration(self, device: &DeviceHandle) -> Option<Registration> {
        // SAFETY: the keys were written before the slot could name the entry, and stay while it does.
        unsafe { self.body.registry.get(self.held as usize >> 1, device) }
    }

    pub(crate) fn count_leak(self, bytes: usize) {
        self.body.leaked_bytes.fetch_add(bytes, Ordering::Relaxed);
    }
}
