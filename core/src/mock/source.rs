//! Sources over the global allocator.

use alloc::alloc::{alloc, dealloc};
use alloc::sync::Arc;
use core::alloc::Layout;
use core::ptr::NonNull;

use spin::mutex::SpinMutex;

use super::Countdown;
use crate::{Metadata, Result, Source, ensure, error};

/// Metadata from the global allocator.
pub static METADATA: Metadata = &Global;

struct Global;

// SAFETY: the allocator gives disjoint memory of the layout, and `commit` zeroes it.
unsafe impl Source for Global {
    fn page_bytes(&self) -> usize {
        4096
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        // SAFETY: the size is not zero.
        let start = (layout.size() > 0).then(|| unsafe { alloc(layout) });
        start.and_then(NonNull::new).ok_or(error!(
            OutOfMemory,
            "the global allocator refused {} bytes; ask for less",
            layout.size()
        ))
    }

    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: the caller has reserved the range, and nothing uses it yet.
        unsafe { start.write_bytes(0, bytes) };
        Ok(())
    }

    unsafe fn decommit(&self, start: NonNull<u8>, bytes: usize) {
        // SAFETY: it is still allocated and no longer used. The pattern shows up a late reader.
        unsafe { start.write_bytes(0xdd, bytes) };
    }

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: `reserve` allocated it with this layout.
        unsafe { dealloc(start.as_ptr(), layout) };
    }

    #[cfg(loom)]
    fn pause(&self) {
        loom::thread::yield_now();
    }
}

/// A source that counts and can fail. Clones share their counts, so keep one to look at.
#[derive(Clone, Debug, Default)]
pub struct MockSource {
    state: Arc<SpinMutex<State>>,
    device_only: bool,
}

#[derive(Debug, Default)]
struct State {
    reservations: usize,
    commits: usize,
    failure: Countdown,
}

impl MockSource {
    /// Ordinary memory, in pages of 4 KiB.
    pub fn new() -> Self {
        Self::default()
    }

    /// Memory that claims to be out of the CPU's reach, and that the source never touches.
    pub fn device_only() -> Self {
        Self { device_only: true, ..Self::default() }
    }

    /// Lets `calls` reservations and commits succeed, and fails the next one.
    pub fn fail_after(&self, calls: usize) {
        self.state.lock().failure = Countdown(Some(calls));
    }

    /// The reservations that have not been released.
    pub fn reservations(&self) -> usize {
        self.state.lock().reservations
    }

    /// The commits so far, less the decommits.
    #[doc(hidden)]
    pub fn commits(&self) -> usize {
        self.state.lock().commits
    }

    fn admit(&self, bytes: usize) -> Result<()> {
        let fails = self.state.lock().failure.fails_now();
        ensure!(!fails, OutOfMemory, "the mock source refused {} bytes, as the test asked", bytes);
        Ok(())
    }
}

// SAFETY: it passes calls on to `Global`, and skips the zeroing only if it denies the CPU access.
unsafe impl Source for MockSource {
    fn page_bytes(&self) -> usize {
        Global.page_bytes()
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        self.admit(layout.size())?;
        Global.reserve(layout).inspect(|_| self.state.lock().reservations += 1)
    }

    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        self.admit(bytes)?;
        self.state.lock().commits += 1;
        // SAFETY: our caller has the same duties.
        if self.device_only { Ok(()) } else { unsafe { Global.commit(start, bytes) } }
    }

    unsafe fn decommit(&self, start: NonNull<u8>, bytes: usize) {
        self.state.lock().commits -= 1;
        if !self.device_only {
            // SAFETY: our caller has the same duties.
            unsafe { Global.decommit(start, bytes) };
        }
    }

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        self.state.lock().reservations -= 1;
        // SAFETY: our caller has the same duties.
        unsafe { Global.release(start, layout) };
    }

    fn cpu_can_access(&self) -> bool {
        !self.device_only
    }
}
