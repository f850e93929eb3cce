//! A reusable list of pieces that one request gathers or scatters.

use core::ops::RangeBounds;

use crate::driver::Part;
use crate::local::checked_part;
use crate::meta::{Owned, Table};
use crate::{Buf, Error, Metadata, Refused, Result, ensure, error};

/// Buffers and a list of pieces in them, put, got, written or read as one request with one completion.
///
/// Each piece has an offset that counts from the request's target, so one batch can serve many
/// windows. Pieces that continue one another, locally and remotely, are merged. Make a batch with
/// [`Queue::batch`](crate::Queue::batch).
pub struct Batch(Owned<Lists>);

struct Lists {
    bufs: Table<Buf>,
    /// Each lies within one of `bufs`, and is not empty.
    parts: Table<Part>,
    /// The buffer that the last part lies in.
    last_buf: usize,
    /// The highest remote offset that a part reaches.
    end: u64,
    total_bytes: u64,
    /// Why some part cannot be written to.
    read_only: Option<Error>,
}

/// Names a buffer within its [`Batch`], by the order in which they were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchBuf(usize);

impl Batch {
    /// The most pieces, and the most buffers, that a batch can be made for.
    pub const MAX_PIECES: usize = 1 << 20;

    pub(crate) fn new(meta: Metadata, max_bufs: usize, max_pieces: usize) -> Result<Self> {
        let allowed = 1..=Self::MAX_PIECES;
        ensure!(
            allowed.contains(&max_bufs) && allowed.contains(&max_pieces),
            InvalidInput,
            "a batch cannot have {} buffers and {} pieces; keep both from 1 to {}",
            max_bufs,
            max_pieces,
            Self::MAX_PIECES
        );
        let (bufs, parts) =
            (Table::with_capacity(meta, max_bufs)?, Table::with_capacity(meta, max_pieces)?);
        let lists = Lists { bufs, parts, last_buf: 0, end: 0, total_bytes: 0, read_only: None };
        Owned::new(meta, lists).map(Self)
    }

    /// Takes a buffer for pieces to lie in.
    pub fn add(&mut self, buf: Buf) -> Result<BatchBuf, Refused<Buf>> {
        let held = self.0.bufs.len();
        let error = error!(Exhausted, "the batch has all its {} buffers; make a larger one", held);
        self.0.bufs.push(buf).map_err(|value| Refused { error, value })?;
        Ok(BatchBuf(held))
    }

    /// Appends a piece: `range` of `buf`, at `offset` from the request's target. An empty range
    /// adds nothing. Where pieces overlap at their destination, either may win.
    pub fn push(
        &mut self,
        buf: BatchBuf,
        range: impl RangeBounds<usize>,
        offset: u64,
    ) -> Result<()> {
        let range = (range.start_bound().cloned(), range.end_bound().cloned());
        let part = checked_part(self.buf(buf)?.extent(), range, offset)?;
        let read_only = self.buf(buf)?.origin().check_writable().err();
        let lists = &mut *self.0;
        let end = offset.checked_add(part.bytes as u64).ok_or(error!(
            OutOfBounds,
            "{} bytes at offset {} lie past the end of any window; check the offset",
            part.bytes,
            offset
        ))?;
        let continued_by_part = |last: &Part| {
            lists.last_buf == buf.0
                && last.start.addr().get() + last.bytes == part.start.addr().get()
                && last.offset + last.bytes as u64 == offset
        };
        match lists.parts.last_mut() {
            _ if part.bytes == 0 => return Ok(()),
            Some(last) if continued_by_part(last) => last.bytes += part.bytes,
            _ => lists.parts.push(part).map_err(|_| {
                let most = lists.parts.capacity();
                error!(Exhausted, "the batch has all its {} pieces; make a larger one", most)
            })?,
        }
        lists.last_buf = buf.0;
        lists.read_only = lists.read_only.or(read_only);
        lists.end = lists.end.max(end);
        lists.total_bytes = lists.total_bytes.saturating_add(part.bytes as u64);
        Ok(())
    }

    /// The number of pieces, after merging.
    pub fn pieces(&self) -> usize {
        self.0.parts.len()
    }

    /// The sum of their lengths.
    pub fn total_bytes(&self) -> u64 {
        self.0.total_bytes
    }

    /// The contents of one of the buffers.
    pub fn bytes(&self, buf: BatchBuf) -> Result<&[u8]> {
        self.buf(buf)?.bytes()
    }

    /// The contents of one of the buffers, for writing.
    pub fn bytes_mut(&mut self, buf: BatchBuf) -> Result<&mut [u8]> {
        let unknown = self.unknown(buf);
        self.0.bufs.get_mut(buf.0).ok_or(unknown)?.bytes_mut()
    }

    /// Forgets the pieces, and keeps the buffers.
    pub fn clear(&mut self) {
        let lists = &mut *self.0;
        lists.parts.clear();
        (lists.end, lists.total_bytes, lists.read_only) = (0, 0, None);
    }

    /// Forgets the pieces, and gives back the buffer that was added last.
    pub fn pop(&mut self) -> Option<Buf> {
        self.clear();
        self.0.bufs.pop()
    }

    #[inline]
    pub(crate) fn parts(&self) -> &[Part] {
        &self.0.parts
    }

    pub(crate) fn bufs(&self) -> &[Buf] {
        &self.0.bufs
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        self.0.read_only.map_or(Ok(()), Err)
    }

    pub(crate) fn end(&self) -> u64 {
        self.0.end
    }

    fn buf(&self, buf: BatchBuf) -> Result<&Buf> {
        self.0.bufs.get(buf.0).ok_or_else(|| self.unknown(buf))
    }

    fn unknown(&self, buf: BatchBuf) -> Error {
        error!(
            WrongOwner,
            "the batch has {} buffers and no number {}; use a name that its own `add` returned",
            self.0.bufs.len(),
            buf.0
        )
    }
}

debug_fields!(Batch: |this| { bufs: this.0.bufs.len(), pieces: this.pieces() });
