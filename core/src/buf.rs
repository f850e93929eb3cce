//! Buffers: the right to use a range of registered memory.
//!
//! Invariant: at most one `Buf` covers any byte that may be written, and its `Home` lives until it
//! has been released.
#![expect(unsafe_code)]

use core::mem::ManuallyDrop;
use core::ptr::NonNull;
use core::slice;

use crate::cache::Lease;
use crate::meta::Shared;
use crate::{Arena, DeviceHandle, Metadata, Refused, Registration, Result, ensure};

/// Takes back the buffer with this home and start. It may end the allocator's life.
type Release = unsafe fn(NonNull<Home>, NonNull<u8>);

/// What a buffer knows of its allocator, or of its slot in a cache, whose first field this is.
pub(crate) struct Home {
    /// `None` for a cache's slot.
    arena: Option<Arena>,
    release: Release,
    pub(crate) meta: Metadata,
    /// Whether every buffer from here is one that the CPU can read and write.
    is_plain: bool,
}

impl Home {
    pub(crate) fn in_arena(arena: &Arena, release: Release) -> Self {
        let (meta, is_plain) = (arena.meta(), arena.cpu_can_access());
        Self { arena: Some(arena.clone()), release, meta, is_plain }
    }

    pub(crate) fn in_cache(meta: Metadata, release: Release) -> Self {
        Self { arena: None, release, meta, is_plain: false }
    }
}

/// Where a live buffer's memory and keys come from.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Arena(&'a Arena),
    Cache(Lease<'a>),
}

impl<'a> Origin<'a> {
    /// # Safety
    ///
    /// `home` is that of a buffer that lives for `'a`.
    #[inline]
    pub(crate) unsafe fn of(home: NonNull<Home>) -> Self {
        // SAFETY: the buffer keeps its home alive, and one with no arena is a slot that it holds.
        unsafe {
            home.as_ref().arena.as_ref().map_or_else(|| Self::Cache(Lease::at(home)), Self::Arena)
        }
    }

    /// `None` for the user's own memory.
    #[inline]
    pub(crate) fn arena(self) -> Option<&'a Arena> {
        match self {
            Self::Arena(arena) => Some(arena),
            Self::Cache(lease) => lease.arena(),
        }
    }

    #[inline]
    pub(crate) fn check_cpu_access(self) -> Result<()> {
        ensure!(
            self.arena().is_none_or(Arena::cpu_can_access),
            Unsupported,
            "the CPU cannot address this memory; move its bytes with a device, or use another source"
        );
        Ok(())
    }

    #[inline]
    pub(crate) fn check_writable(self) -> Result<()> {
        ensure!(
            !matches!(self, Self::Cache(lease) if !lease.is_writable()),
            Denied,
            "this buffer may only be read; look its memory up with `Access::WRITE`"
        );
        Ok(())
    }

    /// # Safety
    ///
    /// `address` is in the buffer.
    #[inline]
    pub(crate) unsafe fn registration(
        self,
        address: NonNull<u8>,
        device: &DeviceHandle,
    ) -> Option<Registration> {
        match (self.arena(), self) {
            // SAFETY: the buffer is live, and in that arena.
            (Some(arena), _) => unsafe { arena.registration(address, device) },
            (None, Self::Cache(lease)) => lease.registration(device),
            (None, Self::Arena(_)) => None,
        }
    }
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
/// A buffer keeps its memory alive after its pool or heap and its arena have been dropped. It
/// starts with zeros or with what an earlier buffer left there. One from a
/// [`CacheReader`](crate::CacheReader) stands for the user's own memory, and only holds its registration.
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
    fn home(&self) -> &Home {
        // SAFETY: the module's invariant.
        unsafe { self.0.home.as_ref() }
    }

    #[inline]
    pub(crate) fn origin(&self) -> Origin<'_> {
        // SAFETY: `self` lives for as long as the result does.
        unsafe { Origin::of(self.0.home) }
    }

    /// Fails unless the CPU may read the buffer, and write it too if `write`.
    #[inline]
    pub(crate) fn check_cpu_access(&self, write: bool) -> Result<()> {
        if self.home().is_plain {
            return Ok(());
        }
        self.origin().check_cpu_access()?;
        if write { self.origin().check_writable() } else { Ok(()) }
    }

    /// # Safety
    ///
    /// The allocator has made the buffer this long, and the bytes are as `new` demands.
    pub(crate) unsafe fn set_len(&mut self, bytes: usize) {
        self.0.bytes = bytes;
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
        self.check_cpu_access(false)?;
        // SAFETY:
        // - Valid: the memory is committed, accessible and initialised (`Source`, `Buf::new`).
        // - Unchanging: writing needs `&mut Buf`, and a request or a window that lets a device
        //   or a peer write holds the `Buf` by value and never lends it out.
        Ok(unsafe { slice::from_raw_parts(self.as_ptr(), self.len()) })
    }

    /// The contents for writing, unless only a device can address this memory or it is read-only.
    #[inline]
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.check_cpu_access(true)?;
        // SAFETY: as in `bytes`; and this is the only `Buf` for the range, borrowed exclusively.
        Ok(unsafe { slice::from_raw_parts_mut(self.as_ptr(), self.len()) })
    }

    /// The buffer's keys on `device`, if its arena or cache has that device, in constant time.
    #[inline]
    pub fn registration(&self, device: &DeviceHandle) -> Option<Registration> {
        // SAFETY: it is our own first byte.
        unsafe { self.origin().registration(self.0.start, device) }
    }

    /// Makes the buffer read-only and clonable, to put one payload to many peers.
    pub fn share(self) -> Result<SharedBuf, Refused<Buf>> {
        Shared::new(self.home().meta, self).map(SharedBuf)
    }

    /// Gives up the buffer without freeing it. The `from_raw` of its pool or heap undoes this.
    #[inline]
    pub fn into_raw(self) -> NonNull<u8> {
        ManuallyDrop::new(self).0.start
    }

    /// Records that the buffer will never be freed, and returns its length.
    pub(crate) fn count_as_leaked(&self) -> usize {
        match self.origin() {
            Origin::Arena(arena) => arena.count_leak(self.len()),
            Origin::Cache(lease) => lease.count_leak(self.len()),
        }
        self.len()
    }
}

impl Drop for Buf {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the home is alive, it lent out exactly this extent, and we never use it again.
        unsafe { (self.0.home.as_ref().release)(self.0.home, self.0.start) }
    }
}

/// A read-only buffer with any number of holders. The last one to go frees it.
#[derive(Clone)]
pub struct SharedBuf(pub(crate) Shared<Buf>);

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
