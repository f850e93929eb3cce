//! A source of memory that another driver exports as a dma-buf.
#![expect(unsafe_code)]

use std::alloc::Layout;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rdmem_core::internal::{ensure, error};
use rdmem_core::{Buf, Result, Source};
use rustix::fs::{SeekFrom, seek};

use crate::Pages;
use crate::os::OrError;

/// A dma-buf, such as a GPU's memory, as the [`Source`] of one arena. Clones name the same one.
///
/// The CPU cannot address its buffers, and only a [`Nic`](super::Nic) can register them.
/// This is unverified: it has not run on a device that supports dma-buf.
#[derive(Clone, Debug)]
pub struct DmaBuf(Arc<Exported>);

#[derive(Debug)]
struct Exported {
    fd: OwnedFd,
    bytes: usize,
    /// The address that stands for offset 0, or zero. Relaxed, with no partner: it is set before
    /// the arena exists.
    base: AtomicUsize,
}

impl DmaBuf {
    /// Takes over the descriptor. The arena's `max_bytes` can be its size at most.
    pub fn new(fd: OwnedFd) -> Result<Self> {
        let bytes = seek(&fd, SeekFrom::End(0))
            .or_error(error!(InvalidInput, "the descriptor has no size: {os}; pass a dma-buf"))?;
        Ok(Self(Arc::new(Exported { fd, bytes: bytes as usize, base: AtomicUsize::new(0) })))
    }

    /// Where a buffer starts in the dma-buf, if it is from this source's arena.
    pub fn offset_of(&self, buf: &Buf) -> Option<u64> {
        let (_, offset) = self.device_object(NonNull::new(buf.as_ptr())?)?;
        Some(offset)
    }
}

// SAFETY: the reservation is one of `Pages`, and is never given access.
unsafe impl Source for DmaBuf {
    fn page_bytes(&self) -> usize {
        rustix::param::page_size()
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        ensure!(
            layout.size() <= self.0.bytes,
            InvalidInput,
            "an arena of {} bytes exceeds its dma-buf of {}; lower `max_bytes`",
            layout.size(),
            self.0.bytes
        );
        // As long as the whole dma-buf, so that no other arena's address can pass for an offset.
        let whole = Layout::from_size_align(self.0.bytes, layout.align()).unwrap_or(layout);
        let start = Pages::private().reserve(whole)?;
        let base = start.addr().get();
        if self.0.base.compare_exchange(0, base, Ordering::Relaxed, Ordering::Relaxed).is_err() {
            // SAFETY: it has just been reserved.
            unsafe { Pages::private().release(start, whole) };
            return Err(error!(InvalidInput, "the dma-buf has an arena already; use that one"));
        }
        Ok(start)
    }

    unsafe fn commit(&self, _: NonNull<u8>, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn decommit(&self, _: NonNull<u8>, _: usize) {}

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        let whole = Layout::from_size_align(self.0.bytes, layout.align()).unwrap_or(layout);
        self.0.base.store(0, Ordering::Relaxed);
        // SAFETY: `reserve` reserved just this, and the caller no longer uses it.
        unsafe { Pages::private().release(start, whole) };
    }

    fn cpu_can_access(&self) -> bool {
        false
    }

    fn device_object(&self, address: NonNull<u8>) -> Option<(isize, u64)> {
        let base = Some(self.0.base.load(Ordering::Relaxed)).filter(|&base| base != 0)?;
        let offset = address.addr().get().checked_sub(base).filter(|&it| it < self.0.bytes)?;
        Some((self.0.fd.as_raw_fd() as isize, offset as u64))
    }
}
