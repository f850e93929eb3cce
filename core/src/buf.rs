//! Buffers: the right to use a range of registered memory.
//!
//! Invariant: at most one `Buf` covers any byte, and its `Home` lives until it has been released.
#![allow(unsafe_code)]

use core::mem::ManuallyDrop;
use core::ptr::NonNull;
use core::slice;

use crate::meta::Shared;
use crate::{Arena, DeviceHandle, Refused, Registration, Result, ensure};

/// What a buffer knows of its allocator, whose first field this is.
pub(crate) struct Home {
    pub(crate) arena: Arena,
    /// Takes a buffer back. It may end the allocator's life.
    pub(crate) release: unsafe fn(Extent),
}

/// Describes some of a live buffer's bytes without owning them.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub(crate) start: NonNull<u8>,
    pub(crate) bytes: usize,
    pub(crate) home: NonNull<Home>,
}

// SAFETY: an extent is only addresses; using them needs `unsafe` and a live buffer.
unsafe impl Send for Extent {}
// SAFETY: as for `Send`.
unsafe impl Sync for Extent {}

/// Registered memory that its holder owns. Dropping it, on any thread, frees it.
///
/// A buffer keeps its memory alive after its pool and arena have been dropped. It starts with
/// zeros or with what an earlier user of the pool left in it.
pub struct Buf(Extent);

impl Buf {
    /// # Safety
    ///
    /// The allocator at `extent.home` has just lent out these bytes, which are initialised if the
    /// CPU can access them. Its `release` may be called on any thread.
    #[inline]
    pub(crate) unsafe fn new(extent: Extent) -> Self {
        Self(extent)
    }

    #[inline]
    pub(crate) fn extent(&self) -> Extent {
        self.0
    }

    #[inline]
    pub(crate) fn arena(&self) -> &Arena {
        // SAFETY: the module's invariant.
        unsafe { &self.0.home.as_ref().arena }
    }

    /// The length in bytes, which is never zero.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "no buffer is empty")]
    pub fn len(&self) -> usize {
        self.0.bytes
    }

    /// The address of the first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.start.as_ptr()
    }

    /// The contents, unless only a device can address this memory.
    #[inline]
    pub fn bytes(&self) -> Result<&[u8]> {
        check_cpu_access(self.arena())?;
        // SAFETY:
        // - Valid: the memory is committed, accessible and initialised (`Source`, `Buf::new`).
        // - Unchanging: writing needs `&mut Buf`, and a request or a window that lets a device
        //   or a peer write holds the `Buf` by value and never lends it out.
        Ok(unsafe { slice::from_raw_parts(self.as_ptr(), self.len()) })
    }

    /// The contents for writing, unless only a device can address this memory.
    #[inline]
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        check_cpu_access(self.arena())?;
        // SAFETY: as in `bytes`; and this is the only `Buf` for the range, borrowed exclusively.
        Ok(unsafe { slice::from_raw_parts_mut(self.as_ptr(), self.len()) })
    }

    /// The buffer's keys on `device`, if its arena has that device. It takes constant time.
    #[inline]
    pub fn registration(&self, device: &DeviceHandle) -> Option<Registration> {
        // SAFETY: `self` is a live buffer of that arena.
        unsafe { self.arena().registration(self.0.start, device) }
    }

    /// Makes the buffer read-only and clonable, to put one payload to many peers.
    pub fn share(self) -> Result<SharedBuf, Refused<Buf>> {
        Shared::new(self.arena().meta(), self).map(SharedBuf)
    }

    /// Gives up the buffer without freeing it. [`Pool::from_raw`](crate::Pool::from_raw) undoes this.
    #[inline]
    pub fn into_raw(self) -> NonNull<u8> {
        ManuallyDrop::new(self).0.start
    }

    /// Records that the buffer will never be freed, and returns its length.
    pub(crate) fn count_as_leaked(&self) -> usize {
        self.arena().count_leak(self.len());
        self.len()
    }
}

#[inline]
pub(crate) fn check_cpu_access(arena: &Arena) -> Result<()> {
    ensure!(
        arena.cpu_can_access(),
        Unsupported,
        "the CPU cannot address this memory; move its bytes with a device, or use another source"
    );
    Ok(())
}

impl Drop for Buf {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the home is alive, it lent out exactly this extent, and we never use it again.
        unsafe { (self.0.home.as_ref().release)(self.0) }
    }
}

/// A read-only buffer with any number of holders. The last one to go frees it.
#[derive(Clone)]
pub struct SharedBuf(Shared<Buf>);

impl SharedBuf {
    /// Gives the buffer back for writing, if no other clone exists.
    pub fn try_into_buf(self) -> Result<Buf, Self> {
        self.0.try_unwrap().map_err(Self)
    }
}

impl core::ops::Deref for SharedBuf {
    type Target = Buf;

    #[inline]
    fn deref(&self) -> &Buf {
        &self.0
    }
}

debug_fields!(Buf: |this| { start: this.0.start, bytes: this.0.bytes });
debug_fields!(SharedBuf: |this| { buf: **this });
