//! A buffer that peers can reach, as its owner sees it.
//!
//! Invariant: the queue that exposed a window keeps a pointer to its `Frame` until no peer can
//! touch the buffer, and for ever if it cannot prove that. So dropping a `Frame` is always safe.
#![expect(unsafe_code)]

use core::ops::Range;

use crate::meta::Shared;
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::{Buf, Result, Token, error, racy};

bitflags::bitflags! {
    /// What peers may do to a window.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Rights: u8 {
        /// Get from it.
        const READ = 1;
        /// Put into it.
        const WRITE = 2;
        /// Fetch-add and compare-and-swap in it.
        const ATOMIC = 4;
    }
}

/// A buffer that peers can reach, made by [`Queue::expose`](crate::Queue::expose).
///
/// It never lends a slice, since a peer may write at any time. [`Queue::revoke`](crate::Queue::revoke)
/// gives the buffer back. If the window is dropped instead, the queue revokes it when it is next
/// polled, and frees the buffer once no peer can touch it.
pub struct Window(pub(crate) Shared<Frame>, pub(crate) Token);

pub(crate) struct Frame {
    pub(crate) buf: Buf,
    pub(crate) key: u64,
    pub(crate) rights: Rights,
    /// The window's place in its queue.
    pub(crate) slot: usize,
    pub(crate) dropped: Shared<Dropped>,
    /// What headed `dropped` when the window joined it, or `REVOKED`. The Release there
    /// publishes it.
    link: AtomicUsize,
}

const REVOKED: usize = usize::MAX;

/// The slot, plus one, of the window that was dropped last and is not yet known to its queue.
#[derive(Default)]
pub(crate) struct Dropped(AtomicUsize);

impl Dropped {
    /// Empties the list, and gives its first slot.
    #[inline]
    pub(crate) fn take_all(&self) -> Option<usize> {
        // Acquire pairs with the Release in `Window::drop`.
        (self.0.load(Ordering::Relaxed) != 0).then(|| self.0.swap(0, Ordering::Acquire) - 1)
    }
}

impl Frame {
    pub(crate) fn new(
        buf: Buf,
        key: u64,
        rights: Rights,
        slot: usize,
        dropped: Shared<Dropped>,
    ) -> Self {
        Self { buf, key, rights, slot, dropped, link: AtomicUsize::new(0) }
    }

    /// The next slot in the list that `Dropped::take_all` gave.
    pub(crate) fn dropped_before(&self) -> Option<usize> {
        self.link.load(Ordering::Relaxed).checked_sub(1)
    }
}

/// Checks that `bytes` at `offset` lie within `len`.
#[inline]
pub(crate) fn check_range(offset: u64, bytes: u64, len: u64) -> Result<Range<u64>> {
    match offset.checked_add(bytes) {
        Some(end) if end <= len => Ok(offset..end),
        _ => Err(error!(
            OutOfBounds,
            "{} bytes at offset {} do not lie within a buffer or window of {}; check the range",
            bytes,
            offset,
            len
        )),
    }
}

impl Window {
    /// The bytes to carry to a peer, for its [`Queue::import`](crate::Queue::import).
    pub fn token(&self) -> &Token {
        &self.1
    }

    /// The number that names this window. Its queue never uses it for another.
    pub fn key(&self) -> u64 {
        self.0.key
    }

    /// What peers may do.
    pub fn rights(&self) -> Rights {
        self.0.rights
    }

    /// The length in bytes, which is never zero.
    #[expect(clippy::len_without_is_empty, reason = "no window is empty")]
    pub fn len(&self) -> usize {
        self.0.buf.len()
    }

    /// The address of the first byte, for direct access. While you hold a reference to some of
    /// the bytes, your own protocol must keep peers and requests from writing to them.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.buf.as_ptr()
    }

    /// Copies bytes out. A put that is arriving may show in part, so wait for its notification.
    #[inline]
    pub fn read_at(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let from = self.at(offset, into.len(), false)?;
        // SAFETY: `at` checked the source, and `into` is ours alone.
        unsafe { racy::copy(from, into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    /// Copies bytes in.
    #[inline]
    pub fn write_at(&self, offset: usize, from: &[u8]) -> Result<()> {
        let to = self.at(offset, from.len(), true)?;
        // SAFETY: `at` checked the destination, and a window lends no slice of it.
        unsafe { racy::copy(from.as_ptr(), to, from.len()) };
        Ok(())
    }

    /// The 8 bytes at `offset`, whose address must be a multiple of 8, as an atomic word.
    ///
    /// Over shared memory its operations are atomic with the peers' own.
    #[cfg(target_has_atomic = "64")]
    #[inline]
    pub fn atomic_u64(&self, offset: usize) -> Result<&core::sync::atomic::AtomicU64> {
        let word = self.aligned_at(offset, 8)?;
        // SAFETY: it is aligned and lives as long as `self`; all other access is as `racy` says.
        Ok(unsafe { core::sync::atomic::AtomicU64::from_ptr(word.cast()) })
    }

    /// Ends the handle for a queue that is revoking the window, and so need not be told.
    pub(crate) fn surrender(self) {
        // Relaxed, with no partner: only our own `drop` reads it.
        self.0.link.store(REVOKED, Ordering::Relaxed);
    }

    /// Reads a word that a peer's signal sets.
    #[inline]
    pub(crate) fn read_flag(&self, offset: usize) -> Result<u32> {
        let flag = self.aligned_at(offset, 4)?;
        // SAFETY: `aligned_at` checked the bounds and the alignment.
        Ok(unsafe { racy::read_flag(flag) })
    }

    #[inline]
    fn aligned_at(&self, offset: usize, bytes: usize) -> Result<*mut u8> {
        let word = self.at(offset, bytes, true)?;
        crate::ensure!(
            word.addr().is_multiple_of(bytes),
            InvalidInput,
            "the word at offset {} is not aligned to {} bytes; align the offset and the pool",
            offset,
            bytes
        );
        Ok(word)
    }

    #[inline]
    fn at(&self, offset: usize, bytes: usize, write: bool) -> Result<*mut u8> {
        self.0.buf.check_cpu_access(write)?;
        check_range(offset as u64, bytes as u64, self.len() as u64)?;
        Ok(self.as_ptr().wrapping_add(offset))
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let Frame { slot, dropped, link, .. } = &*self.0;
        let join = |head| {
            link.store(head, Ordering::Relaxed);
            Some(slot + 1)
        };
        if link.load(Ordering::Relaxed) != REVOKED {
            // Release pairs with the Acquire in `Dropped::take_all`.
            dropped.0.fetch_update(Ordering::Release, Ordering::Relaxed, join).ok();
        }
    }
}

debug_fields!(Window: |this| { len: this.len(), rights: this.rights() });
