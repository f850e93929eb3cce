//! The models' sources. Each execution must give back all the metadata that it took, once.

use core::alloc::Layout;
use core::cell::RefCell;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicIsize, Ordering};
use std::vec::Vec;

use super::shadow;
use crate::mock::{self, MockSource};
use crate::{Host, Metadata, Result, Sharing, Source};

/// For a system with no barrier and no watcher.
pub(crate) static METADATA: Metadata = &Quarantine(None);

/// It frees nothing before the execution ends, so that a late access is reported and does no harm.
pub(super) struct Quarantine(pub(super) Option<&'static dyn Host>);

struct Reservation {
    start: NonNull<u8>,
    layout: Layout,
    is_released: bool,
}

std::thread_local! {
    static RESERVATIONS: RefCell<Vec<Reservation>> = RefCell::default();
}

pub(super) fn check_and_reset() {
    for Reservation { start, layout, is_released } in RESERVATIONS.take() {
        assert!(is_released, "{} bytes of metadata were never freed", layout.size());
        // SAFETY: `reserve` got it there, and the execution that used it has ended.
        unsafe { mock::METADATA.release(start, layout) };
    }
}

// SAFETY: it passes each call on, but for `release`, which `check_and_reset` does later.
unsafe impl Source for Quarantine {
    fn page_bytes(&self) -> usize {
        mock::METADATA.page_bytes()
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        let start = mock::METADATA.reserve(layout)?;
        RESERVATIONS
            .with_borrow_mut(|all| all.push(Reservation { start, layout, is_released: false }));
        Ok(start)
    }

    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: our caller has the same duties.
        unsafe { mock::METADATA.commit(start, bytes) }
    }

    unsafe fn decommit(&self, _: NonNull<u8>, _: usize) {}

    unsafe fn release(&self, start: NonNull<u8>, _: Layout) {
        RESERVATIONS.with_borrow_mut(|all| {
            let reservation = all.iter_mut().find(|it| it.start == start).unwrap();
            assert!(!core::mem::replace(&mut reservation.is_released, true), "freed twice");
        });
    }

    fn pause(&self) {
        loom::thread::yield_now();
    }

    fn host(&self) -> Option<&'static dyn Host> {
        self.0
    }
}

/// An arena's memory. A decommit counts as a write, and its handle for sharing is its address.
pub(super) struct Pages(MockSource, AtomicIsize);

impl Pages {
    pub(super) fn new(counter: &MockSource) -> Self {
        Self(counter.clone(), AtomicIsize::new(0))
    }
}

// SAFETY: it passes each call on.
unsafe impl Source for Pages {
    fn page_bytes(&self) -> usize {
        self.0.page_bytes()
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        // Relaxed, with no partner: loom runs all its threads on one real one.
        self.0.reserve(layout).inspect(|it| self.1.store(it.as_ptr() as isize, Ordering::Relaxed))
    }

    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: our caller has the same duties.
        unsafe { self.0.commit(start, bytes) }
    }

    unsafe fn decommit(&self, start: NonNull<u8>, bytes: usize) {
        shadow::copied(ptr::null(), start.as_ptr(), bytes);
        // SAFETY: our caller has the same duties.
        unsafe { self.0.decommit(start, bytes) }
    }

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: our caller has the same duties.
        unsafe { self.0.release(start, layout) }
    }

    fn sharing(&self, _: NonNull<u8>) -> Option<Sharing> {
        Some(Sharing { handle: self.1.load(Ordering::Relaxed), id: 1 })
    }
}
