//! The unit of work that a driver moves.
#![expect(unsafe_code)]

use core::ptr::NonNull;

use super::{PeerSlot, RemoteSlot};
use crate::buf::{Extent, Home, Origin};
use crate::{DeviceHandle, Error, ErrorKind, Registration, Result};

/// What a piece does.
///
/// The queue offers anything but a put, a get, a read or a write only when all earlier pieces for
/// the same peer or file have finished, so a driver may complete pieces in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// Copy the local bytes into the remote window.
    Put,
    /// Copy from the remote window into the local bytes.
    Get,
    /// Add to the aligned 64-bit word at the offset, wrapping round.
    FetchAdd(u64),
    /// Replace the aligned 64-bit word at the offset, if it has the expected value.
    CompareSwap {
        /// What the word must be.
        expected: u64,
        /// What it then becomes.
        new: u64,
    },
    /// Make finished puts visible to the peer's CPU.
    #[default]
    Flush,
    /// As `Flush`, then have the peer's driver call [`Reports::notified`](super::Reports::notified).
    Notify(u32),
    /// As `Flush`, then store this as one little-endian word at the offset, which is aligned to
    /// 4, then have the peer's driver call [`Reports::signalled`](super::Reports::signalled).
    Signal(u32),
    /// Fill the segments from the file.
    Read,
    /// Write the segments to the file.
    Write,
    /// As `fsync`.
    Sync,
    /// As `fdatasync`.
    SyncData,
}

impl Op {
    /// The queue gives an operation on a file only to a driver for files.
    pub(crate) const NOT_FOR_PEERS: Error =
        Error::new(ErrorKind::Unsupported, "a peer is not a file; report this as a fault in rdmem");
}

/// Names a piece in reports. Any value is safe to report; one that is not in flight is ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PieceId(pub u64);

/// A run of local bytes, and the remote offset that goes with it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub(crate) start: NonNull<u8>,
    pub(crate) bytes: usize,
    /// `None` for bytes in the queue's own memory.
    pub(crate) home: Option<NonNull<Home>>,
    pub(crate) offset: u64,
}

// SAFETY: a part is only addresses; using them needs `unsafe` and a live request.
unsafe impl Send for Part {}
// SAFETY: as for `Send`.
unsafe impl Sync for Part {}

impl Default for Part {
    fn default() -> Self {
        Self { start: NonNull::dangling(), bytes: 0, home: None, offset: 0 }
    }
}

impl Part {
    /// `bytes` from `skip` on, which the caller has checked to lie in the extent.
    #[inline]
    pub(crate) fn of(extent: Extent, skip: usize, bytes: usize, offset: u64) -> Self {
        let start = extent.start.map_addr(|start| start.saturating_add(skip));
        Self { start, bytes, home: Some(extent.home), offset }
    }

    /// Removes up to `most` bytes from the front, and returns them.
    #[inline]
    pub(crate) fn cut(&mut self, most: usize) -> Self {
        let front = Self { bytes: self.bytes.min(most), ..*self };
        self.start = self.start.map_addr(|start| start.saturating_add(front.bytes));
        self.bytes -= front.bytes;
        self.offset += front.bytes as u64;
        front
    }
}

/// One operation, within the driver's limits and within the claims of the window's token.
#[derive(Clone, Copy, Debug, Default)]
pub struct Piece {
    pub(crate) id: PieceId,
    pub(crate) op: Op,
    pub(crate) peer: PeerSlot,
    pub(crate) remote: RemoteSlot,
    pub(crate) part: Part,
    /// For a file: the parts of the request's batch that follow on, and the sum of their lengths.
    pub(crate) more: Option<NonNull<[Part]>>,
    pub(crate) more_bytes: usize,
    /// Whether its request moves more than the caches hold.
    pub(crate) is_bulk: bool,
}

// SAFETY: a piece is only addresses; using them needs `unsafe` and a live request.
unsafe impl Send for Piece {}
// SAFETY: as for `Send`.
unsafe impl Sync for Piece {}

impl Part {
    /// # Safety
    ///
    /// A request holds the part's buffer.
    #[inline]
    pub(crate) unsafe fn for_cpu(&self) -> Result<*mut u8> {
        // SAFETY: the buffer keeps its home alive.
        self.home.map_or(Ok(()), |home| unsafe { Origin::of(home) }.check_cpu_access())?;
        Ok(self.start.as_ptr())
    }
}

impl Piece {
    /// # Safety
    ///
    /// The piece's request is not done, nor will it be while the slice is in use.
    #[inline]
    unsafe fn more<'a>(&self) -> &'a [Part] {
        // SAFETY: the request holds its batch, whose list does not change meanwhile.
        self.more.map_or(&[], |more| unsafe { more.as_ref() })
    }

    /// Removes this many of its bytes from the front.
    ///
    /// # Safety
    ///
    /// As for `more`.
    pub(crate) unsafe fn advance(&mut self, mut bytes: usize) {
        bytes -= self.part.cut(bytes).bytes;
        while self.part.bytes == 0
            // SAFETY: the caller's duty.
            && let [next, rest @ ..] = unsafe { self.more() }
        {
            self.part = Part { offset: self.part.offset, ..*next };
            (self.more, self.more_bytes) = (Some(rest.into()), self.more_bytes - next.bytes);
            bytes -= self.part.cut(bytes).bytes;
        }
    }

    /// How many runs of local bytes it has. Only a file's piece can have more than one.
    #[inline]
    pub fn segment_count(&self) -> usize {
        usize::from(self.part.bytes > 0) + self.more.map_or(0, |more| more.len())
    }

    /// Each run of local bytes in turn, or an error to finish the piece with if the CPU cannot
    /// address it.
    ///
    /// # Safety
    ///
    /// The piece is neither finished nor put back until the iterator has been dropped.
    #[inline]
    pub unsafe fn segments(&self) -> impl Iterator<Item = Result<*mut [u8]>> {
        // SAFETY: an unfinished piece's request holds its buffers and its list.
        unsafe {
            let parts = core::iter::once(&self.part).filter(|it| it.bytes > 0).chain(self.more());
            parts.map(|part| Ok(core::ptr::slice_from_raw_parts_mut(part.for_cpu()?, part.bytes)))
        }
    }

    /// The name to report it by.
    #[inline]
    pub fn id(&self) -> PieceId {
        self.id
    }

    /// What to do.
    #[inline]
    pub fn op(&self) -> Op {
        self.op
    }

    /// The endpoint or the file to do it on.
    #[inline]
    pub fn peer(&self) -> PeerSlot {
        self.peer
    }

    /// The window to do it to. It means nothing for a flush or a notification.
    #[inline]
    pub fn remote(&self) -> RemoteSlot {
        self.remote
    }

    /// Where in that window, or in the file.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.part.offset
    }

    /// The length of a put, a get, a read or a write, which is not zero. Other operations have 0.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.part.bytes + self.more_bytes
    }

    /// The first local byte, for a device to use. [`bytes`](Self::bytes) follow it only if the
    /// piece has one segment.
    #[inline]
    pub fn local(&self) -> NonNull<u8> {
        self.part.start
    }

    /// As [`local`](Self::local), or an error to finish the piece with if the CPU cannot address it.
    ///
    /// # Safety
    ///
    /// The piece has not been finished or put back.
    #[inline]
    pub unsafe fn local_for_cpu(&self) -> Result<*mut u8> {
        // SAFETY: an unfinished piece's request holds the buffer.
        unsafe { self.part.for_cpu() }
    }

    /// The keys of the first segment on `device`. A small put's bytes, 64 at most, have none.
    ///
    /// # Safety
    ///
    /// The piece has not been finished or put back.
    #[inline]
    pub unsafe fn registration(&self, device: &DeviceHandle) -> Option<Registration> {
        // SAFETY: an unfinished piece's request holds the buffer that `start` points into.
        unsafe { Origin::of(self.part.home?).registration(self.part.start, device) }
    }
}
