//! The atomics that the core uses, which the loom models replace, and a lock for slow work.
#![expect(unsafe_code)]

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};

#[cfg(loom)]
pub(crate) use crate::models::atomic;
#[cfg(not(loom))]
pub(crate) use core::sync::atomic;

use crate::Source;
use atomic::{AtomicBool, Ordering};

/// Gives a value its own pair of cache lines, since processors fetch lines in pairs.
#[derive(Default)]
#[cfg_attr(target_pointer_width = "64", repr(C, align(128)))]
pub(crate) struct Apart<T>(pub(crate) T);

/// The spinning doubles this often, for some microseconds in all.
const SPIN_ROUNDS: u32 = if cfg!(loom) { 1 } else { 8 };

/// A lock that may be held across system calls: its waiters spin briefly, then sleep in
/// [`Source::pause`].
#[derive(Default)]
pub(crate) struct Turn<T> {
    taken: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `value` is reached only through a `TurnGuard`, and `taken` admits one at a time.
unsafe impl<T: Send> Sync for Turn<T> {}

impl<T> Turn<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { taken: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(crate) fn try_take(&self) -> Option<TurnGuard<'_, T>> {
        // Acquire pairs with the Release in `TurnGuard::drop`: we see the last holder's writes.
        let won = self.taken.compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed);
        won.is_ok().then(|| TurnGuard(self))
    }

    #[inline]
    pub(crate) fn take(&self, host: &dyn Source) -> TurnGuard<'_, T> {
        self.try_take().unwrap_or_else(|| self.wait(host))
    }

    /// As `take`, but gives up after so many pauses.
    pub(crate) fn take_within(&self, host: &dyn Source, pauses: usize) -> Option<TurnGuard<'_, T>> {
        self.try_take().or_else(|| (0..pauses).find_map(|_| self.take_or_pause(host)))
    }

    #[cold]
    fn wait(&self, host: &dyn Source) -> TurnGuard<'_, T> {
        loop {
            if let Some(guard) = self.take_or_pause(host) {
                return guard;
            }
        }
    }

    fn take_or_pause(&self, host: &dyn Source) -> Option<TurnGuard<'_, T>> {
        for spins in (0..SPIN_ROUNDS).map(|round| 1 << round) {
            (0..spins).for_each(|_| core::hint::spin_loop());
            // Relaxed, with no partner: it only spares the holder's cache line a write.
            if let Some(Some(guard)) =
                (!self.taken.load(Ordering::Relaxed)).then(|| self.try_take())
            {
                return Some(guard);
            }
        }
        host.pause();
        None
    }
}

pub(crate) struct TurnGuard<'a, T>(&'a Turn<T>);

impl<T> TurnGuard<'_, T> {
    /// Lets others have their turn while `work` runs.
    pub(crate) fn without<R>(&mut self, host: &dyn Source, work: impl FnOnce() -> R) -> R {
        /// Takes the turn back even if `work` unwinds, since the guard will give it up.
        struct Retake<'a, T>(&'a Turn<T>, &'a dyn Source);

        impl<T> Drop for Retake<'_, T> {
            fn drop(&mut self) {
                core::mem::forget(self.0.take(self.1));
            }
        }

        // `self` stays borrowed, so nothing reaches the value through it meanwhile.
        drop(TurnGuard(self.0));
        let _retake = Retake(self.0, host);
        work()
    }
}

impl<T> Deref for TurnGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the only guard, and the reference borrows it.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for TurnGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and the reference borrows it exclusively.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for TurnGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // Release pairs with the Acquire in `Turn::try_take`.
        self.0.taken.store(false, Ordering::Release);
    }
}
