//! Lets a process copy straight into a peer's window, and the peer know when it has left.
//!
//! ```text
//! visitor: inside = key;  FENCE;  if gate == key && !closed { copy };  inside = 0
//! owner:   gate = 0;      FENCE;  wait until inside != key
//! ```
//!
//! The fences make sure that the visitor sees the gate shut or the owner sees it inside. The
//! visitor's costs several times what a small put does. So after `FENCED_VISITS` it declares
//! itself in `unfenced` and leaves the fence out. An owner that finds such a declaration pays
//! instead, with a system call that makes every processor fence.
//!
//! A peer can write anything here. Every value is only compared, so none can lead us astray.
#![expect(unsafe_code)]

use core::hint::cold_path;
use core::ptr::NonNull;

use crate::sync::atomic::{AtomicU32, AtomicUsize, Ordering, compiler_fence, fence};

/// The owner's barrier takes milliseconds, so only a heavily used window is worth it.
const FENCED_VISITS: u32 = if cfg!(loom) { 1 } else { 1 << 16 };

/// Windows whose slots are equal modulo this share a count, which at worst costs a barrier.
const BUCKETS: usize = if cfg!(loom) { 2 } else { 256 };

/// One visitor's way into all of one owner's windows. It lies in memory that both map.
#[repr(C)]
pub(crate) struct Door {
    /// The key of the window that the visitor is in, or 0.
    inside: AtomicUsize,
    /// Not zero once either side has ended the connection.
    closed: AtomicU32,
    /// Not zero if the owner has a barrier. Set before the visitor maps the door.
    has_barrier: AtomicU32,
    /// For each bucket of windows, the number of the visitor's `Direct`s that do not fence.
    unfenced: [AtomicU32; BUCKETS],
}

impl Door {
    #[cfg(loom)]
    pub(crate) fn new(has_barrier: bool) -> Self {
        Self {
            inside: AtomicUsize::new(0),
            closed: AtomicU32::new(0),
            has_barrier: AtomicU32::new(has_barrier.into()),
            unfenced: core::array::from_fn(|_| AtomicU32::new(0)),
        }
    }

    pub(crate) fn set_has_barrier(&self, has_barrier: bool) {
        // Relaxed: the system call that sends the door comes after this.
        self.has_barrier.store(has_barrier.into(), Ordering::Relaxed);
    }

    /// Shuts one window to every visitor. Afterwards, ask each door about it.
    pub(crate) fn shut_gate(gate: &AtomicUsize) {
        gate.store(0, Ordering::Relaxed);
        // Pairs with the fence in `Direct::fence`; see the module's trace.
        fence(Ordering::SeqCst);
    }

    /// Shuts every window to this visitor.
    pub(crate) fn close(&self) {
        self.closed.store(1, Ordering::Relaxed);
        // Pairs with the fence in `Direct::fence`; see the module's trace.
        fence(Ordering::SeqCst);
    }

    pub(crate) fn is_closed(&self) -> bool {
        // Relaxed, with no partner: it only chooses between two errors.
        self.closed.load(Ordering::Relaxed) != 0
    }

    /// Whether `inside` can be believed only after a barrier, for one window's slot or for all.
    pub(crate) fn needs_barrier(&self, slot: Option<usize>) -> bool {
        let buckets = slot.map_or(0..BUCKETS, |slot| slot % BUCKETS..slot % BUCKETS + 1);
        // Acquire pairs with the Release in `Direct::retire`: those visits are over.
        self.unfenced[buckets].iter().any(|count| count.load(Ordering::Acquire) != 0)
    }

    /// The key of the window that the visitor is in, or 0.
    pub(crate) fn inside(&self) -> usize {
        // Acquire pairs with both Releases in `Direct::visit_after`: earlier copies are complete.
        self.inside.load(Ordering::Acquire)
    }
}

/// A visitor's view of one window.
#[doc(hidden)]
#[derive(Debug)]
pub struct Direct {
    start: NonNull<u8>,
    key: usize,
    gate: NonNull<AtomicUsize>,
    door: NonNull<Door>,
    /// 0 exactly when this is counted in `unfenced`.
    fences_left: u32,
    /// `None` for a `Direct` that always fences.
    bucket: Option<u16>,
}

// SAFETY: the pointers lead to shared mappings that any thread may use.
unsafe impl Send for Direct {}

impl Direct {
    /// A view that always fences.
    ///
    /// # Safety
    ///
    /// `gate` and `door` stay mapped for as long as this and its `tireless` copies are used.
    pub(crate) unsafe fn new(
        start: NonNull<u8>,
        key: usize,
        gate: &AtomicUsize,
        door: &Door,
    ) -> Self {
        Self { start, key, gate: gate.into(), door: door.into(), fences_left: 1, bucket: None }
    }

    /// A copy that stops fencing after many visits, if the owner allows. End it with `retire`.
    pub(crate) fn tireless(&self, slot: usize) -> Self {
        // Relaxed: it was set before the system call that sent us the door.
        let allowed = self.door().has_barrier.load(Ordering::Relaxed) != 0;
        let bucket = allowed.then_some((slot % BUCKETS) as u16);
        Self { fences_left: FENCED_VISITS, bucket, ..*self }
    }

    #[inline]
    fn door<'a>(&self) -> &'a Door {
        // SAFETY: `new` demands that it is mapped while we are used, and no caller keeps it longer.
        unsafe { self.door.as_ref() }
    }

    /// Whether it has stopped fencing, which is for good.
    #[inline]
    pub(crate) fn is_unfenced(&self) -> bool {
        self.fences_left == 0
    }

    /// Runs `access` on the window's first byte, unless the window is shut.
    #[inline(always)]
    pub(crate) fn visit<T>(&mut self, access: impl FnOnce(*mut u8) -> T) -> Option<T> {
        let may_fence = |this: &mut Self| _ = (!this.is_unfenced()).then(|| this.fence());
        self.visit_after(may_fence, access)
    }

    /// As `visit`.
    ///
    /// # Safety
    ///
    /// It `is_unfenced`.
    #[inline(always)]
    pub(crate) unsafe fn visit_unfenced<T>(
        &mut self,
        access: impl FnOnce(*mut u8) -> T,
    ) -> Option<T> {
        self.visit_after(|_| {}, access)
    }

    #[inline(always)]
    fn visit_after<T>(
        &mut self,
        fence: impl FnOnce(&mut Self),
        access: impl FnOnce(*mut u8) -> T,
    ) -> Option<T> {
        let (door, key, start) = (self.door(), self.key, self.start);
        // SAFETY: `new` demands that it is mapped.
        let gate = unsafe { self.gate.as_ref() };
        // Release pairs with the Acquire in `Door::inside`: the last visit is over.
        door.inside.store(key, Ordering::Release);
        fence(self);
        // Pairs with the owner's barrier, which turns it into a real fence.
        compiler_fence(Ordering::SeqCst);
        // Relaxed, as the gate is mapped read-only. The fences above order these two loads.
        let (gate, closed) = (gate.load(Ordering::Relaxed), door.closed.load(Ordering::Relaxed));
        let result = if (gate ^ key) | closed as usize == 0 {
            Some(access(start.as_ptr()))
        } else {
            cold_path();
            None
        };
        // Release pairs with the Acquire in `Door::inside`: this visit is over.
        door.inside.store(0, Ordering::Release);
        result
    }

    #[inline]
    fn fence(&mut self) {
        if let Some(bucket) = self.bucket {
            self.fences_left -= 1;
            if self.fences_left == 0 {
                // Relaxed: with the fence below, an owner that misses this has shut the gate
                // before any of our later loads of it.
                self.door().unfenced[usize::from(bucket) % BUCKETS].fetch_add(1, Ordering::Relaxed);
            }
        }
        // Pairs with the fences in `Door::shut_gate` and `Door::close`.
        fence(Ordering::SeqCst);
    }

    /// Withdraws the declaration, if one was made, which spares the owner its barrier.
    pub(crate) fn retire(self) {
        if let (0, Some(bucket)) = (self.fences_left, self.bucket) {
            // Release pairs with the Acquire in `Door::needs_barrier`.
            self.door().unfenced[usize::from(bucket) % BUCKETS].fetch_sub(1, Ordering::Release);
        }
    }
}
