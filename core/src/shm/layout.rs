//! The control memory that two processes share, and the protocols of its words.
//!
//! The other process can write anything into it. So it holds only atomics, each value read from it
//! is compared or bounds-checked before use, and each side keeps its own counts in private.
#![expect(unsafe_code)]

use crate::Rights;
use crate::direct::Door;
use crate::sync::Apart;
use crate::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering, fence};

/// Notifications that can be unread.
const NOTIFICATIONS: u32 = if cfg!(loom) { 2 } else { 256 };

/// The reader publishes its count this often. A blocked sender has more than this unread.
const RECEIPT_EVERY: u32 = NOTIFICATIONS.div_ceil(4);

/// Everything that one sender writes to one target. The target creates it.
#[repr(C)]
pub(super) struct Mailbox {
    pub(super) door: Apart<Door>,
    /// How many signals the sender has stored.
    signals: Apart<AtomicU32>,
    /// How many notifications the target has read, as of its last receipt.
    receipt: Apart<AtomicU32>,
    pub(super) target_asleep: Apart<Sleeper>,
    pub(super) sender_asleep: Apart<Sleeper>,
    /// The notification's number, counting from 1, above its value.
    notifications: [AtomicU64; NOTIFICATIONS as usize],
}

/// ```text
/// sleeper: asleep = 1;  FENCE;  look for news;  sleep if there is none
/// waker:   store news;  FENCE;  if asleep { asleep = 0; wake }
/// ```
#[derive(Default)]
#[repr(transparent)]
pub(super) struct Sleeper(AtomicU32);

impl Sleeper {
    /// After setting its flags, the sleeper calls `fence_before_sleep`.
    pub(super) fn set(&self, asleep: bool) {
        self.0.store(asleep.into(), Ordering::Relaxed);
    }

    pub(super) fn fence_before_sleep() {
        // Pairs with the fence in `needs_waking`.
        fence(Ordering::SeqCst);
    }

    /// Call this after storing news. It is true once for each sleep.
    #[inline]
    pub(super) fn needs_waking(&self) -> bool {
        // Pairs with the fence in `fence_before_sleep`.
        fence(Ordering::SeqCst);
        self.0.load(Ordering::Relaxed) != 0 && self.0.swap(0, Ordering::Relaxed) != 0
    }
}

/// The sender's private counts.
#[derive(Default)]
pub(super) struct Sent {
    notifications: u32,
    receipt: u32,
    signals: u32,
}

/// The target's private counts.
#[derive(Default)]
pub(super) struct Seen {
    notifications: u32,
    signals: u32,
}

impl Mailbox {
    #[cfg(loom)]
    pub(super) fn new(has_barrier: bool) -> Self {
        Self {
            door: Apart(Door::new(has_barrier)),
            signals: Apart::default(),
            receipt: Apart::default(),
            target_asleep: Apart::default(),
            sender_asleep: Apart::default(),
            notifications: core::array::from_fn(|_| AtomicU64::new(0)),
        }
    }

    /// Whether a notification fits. Once it does, it does until the next is sent.
    #[inline]
    pub(super) fn has_room(&self, sent: &mut Sent) -> bool {
        let is_full = |sent: &Sent| sent.notifications.wrapping_sub(sent.receipt) >= NOTIFICATIONS;
        if is_full(sent) {
            // Acquire pairs with the Release in `consume`: the old entries have been read.
            sent.receipt = self.receipt.0.load(Ordering::Acquire);
        }
        !is_full(sent)
    }

    /// Returns false if there is no room.
    #[inline]
    pub(super) fn notify(&self, sent: &mut Sent, value: u32) -> bool {
        if !self.has_room(sent) {
            return false;
        }
        let entry = &self.notifications[(sent.notifications % NOTIFICATIONS) as usize];
        sent.notifications = sent.notifications.wrapping_add(1);
        // Release pairs with the Acquire in `peek`: the target sees what we put before.
        entry.store(u64::from(sent.notifications) << 32 | u64::from(value), Ordering::Release);
        true
    }

    /// The value of the next notification, if it has come.
    #[inline]
    pub(super) fn peek(&self, seen: &Seen) -> Option<u32> {
        // Acquire pairs with the Release in `notify`.
        let entry = self.notifications[(seen.notifications % NOTIFICATIONS) as usize]
            .load(Ordering::Acquire);
        ((entry >> 32) as u32 == seen.notifications.wrapping_add(1)).then_some(entry as u32)
    }

    /// Steps past the notification that `peek` gave. Returns true if the sender needs waking.
    pub(super) fn consume(&self, seen: &mut Seen) -> bool {
        seen.notifications = seen.notifications.wrapping_add(1);
        seen.notifications.is_multiple_of(RECEIPT_EVERY) && {
            // Release pairs with the Acquire in `has_room`.
            self.receipt.0.store(seen.notifications, Ordering::Release);
            self.sender_asleep.0.needs_waking()
        }
    }

    #[inline]
    pub(super) fn signal(&self, sent: &mut Sent) {
        sent.signals = sent.signals.wrapping_add(1);
        // Release pairs with the Acquire in `take_signals`: the signalled word is set.
        self.signals.0.store(sent.signals, Ordering::Release);
    }

    /// Whether `take_signals` would find something.
    #[inline(always)]
    pub(super) fn has_signals(&self, seen: &Seen) -> bool {
        // Relaxed: `take_signals` loads it again.
        self.signals.0.load(Ordering::Relaxed) != seen.signals
    }

    /// Whether there have been signals since the last call.
    #[inline]
    pub(super) fn take_signals(&self, seen: &mut Seen) -> bool {
        // Acquire pairs with the Release in `signal`.
        let signals = self.signals.0.load(Ordering::Acquire);
        core::mem::replace(&mut seen.signals, signals) != signals
    }
}

/// Where one window lies. A queue has a table of these, which its peers map read-only, so they
/// use only Relaxed loads and fences.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Listing {
    segment: AtomicU64,
    offset: AtomicUsize,
    bytes: AtomicUsize,
    rights: AtomicU32,
    /// The window's key while it is open, else 0. It is not first, since a load waits for a store
    /// at the same offset in another page, and a visit has just stored at a door's offset 0.
    pub(super) gate: AtomicUsize,
}

/// The contents of a listing.
pub(super) struct Place {
    /// The label with which the arena's memory was sent.
    pub(super) segment: u64,
    pub(super) offset: usize,
    pub(super) bytes: usize,
    pub(super) rights: Rights,
}

impl Listing {
    pub(super) fn open(&self, key: usize, place: &Place) {
        // Pairs with the second fence in `read`: whoever sees a new field sees the old gate shut.
        fence(Ordering::Release);
        self.segment.store(place.segment, Ordering::Relaxed);
        self.offset.store(place.offset, Ordering::Relaxed);
        self.bytes.store(place.bytes, Ordering::Relaxed);
        self.rights.store(place.rights.bits().into(), Ordering::Relaxed);
        // Release pairs with the first fence in `read`: whoever sees the key sees the fields.
        self.gate.store(key, Ordering::Release);
    }

    /// The place of the window with this key, unless it is shut. No key is ever used twice.
    pub(super) fn read(&self, key: usize) -> Option<Place> {
        let before = self.gate.load(Ordering::Relaxed);
        // Pairs with the Release of `gate` in `open`.
        fence(Ordering::Acquire);
        let place = Place {
            segment: self.segment.load(Ordering::Relaxed),
            offset: self.offset.load(Ordering::Relaxed),
            bytes: self.bytes.load(Ordering::Relaxed),
            rights: Rights::from_bits_truncate(self.rights.load(Ordering::Relaxed) as u8),
        };
        // Pairs with the fence in `open`.
        fence(Ordering::Acquire);
        (key != 0 && before == key && self.gate.load(Ordering::Relaxed) == key).then_some(place)
    }
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Mailbox>() == 3712 && size_of::<Listing>() == 64);

/// Control memory, which every pattern of bytes is a valid value of.
///
/// # Safety
///
/// The type consists of atomic integers and padding, and needs no more alignment than a page.
pub(super) unsafe trait Control: Sync {}

// SAFETY: see its fields.
unsafe impl Control for Mailbox {}
// SAFETY: see its fields.
unsafe impl Control for Listing {}

/// As many values as fit in a mapping.
#[inline]
pub(super) fn view<T: Control>(mapping: &impl super::Mapping) -> &[T] {
    let memory = mapping.memory();
    // SAFETY: `System` promises aligned memory that lasts as long as the mapping, and `Control`
    // that any contents, changing at any time, are valid.
    unsafe { core::slice::from_raw_parts(memory.cast().as_ptr(), memory.len() / size_of::<T>()) }
}

#[cfg(all(test, loom))]
#[path = "../models/mailbox.rs"]
mod models;
