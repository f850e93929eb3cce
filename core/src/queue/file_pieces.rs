//! What is particular to a file's pieces: their checks, their merging, and how they end.

use super::descriptor::Descriptor;
use super::engine::{Outcome, wrong_count};
use super::records::Job;
use crate::driver::{FileInfo, FileMode, Op, Part, Piece};
use crate::local::Held;
use crate::{Error, Result, ensure};

/// What a lane knows of its file.
pub(super) struct FileState {
    pub(super) info: FileInfo,
    mode: FileMode,
    sync_error: Option<Error>,
    /// Whether the next piece must wait for the last: that was a sync, or this is a stream.
    pub(super) is_serial: bool,
}

impl FileState {
    pub(super) fn new(info: FileInfo, mode: FileMode) -> Self {
        Self { info, mode, sync_error: None, is_serial: false }
    }

    /// Checks a request whose `parts` lie from `base` on, and reach no further than `end` past it.
    #[inline]
    pub(super) fn admit(&self, op: Op, parts: &[Part], base: u64, end: u64) -> Result<()> {
        ensure!(
            op != Op::Read || self.mode.contains(FileMode::READ),
            Denied,
            "a read needs a file opened with `FileMode::READ`"
        );
        ensure!(
            op != Op::Write || self.mode.contains(FileMode::WRITE),
            Denied,
            "a write needs a file opened with `FileMode::WRITE`"
        );
        ensure!(
            base.saturating_add(end) <= i64::MAX as u64,
            OutOfBounds,
            "{} bytes at offset {} lie past the end of any file; check the offset",
            end,
            base
        );
        let FileInfo { memory_align, offset_align, .. } = self.info;
        for part in parts.iter().take_while(|_| memory_align > 1 || offset_align > 1) {
            let offset = base + part.offset;
            ensure!(
                offset.is_multiple_of(offset_align as u64)
                    && part.bytes.is_multiple_of(offset_align),
                InvalidInput,
                "direct I/O cannot move {} bytes at offset {}; make both multiples of {}",
                part.bytes,
                offset,
                offset_align
            );
            ensure!(
                part.bytes == 0 || part.start.addr().get().is_multiple_of(memory_align),
                InvalidInput,
                "the memory of the piece at offset {} is misaligned for direct I/O; align it to {} bytes",
                offset,
                memory_align
            );
        }
        Ok(())
    }

    /// Takes in what became of a piece. Returns whether some of it is left, and its error.
    #[inline]
    #[expect(unsafe_code)]
    pub(super) fn land(
        &mut self,
        outcome: Outcome,
        piece: &mut Piece,
        job: &mut Descriptor,
    ) -> (bool, Option<Error>) {
        let (is_read, wanted) = (piece.op == Op::Read, piece.bytes());
        let error = match outcome {
            Outcome::NotStarted => return (true, None),
            Outcome::Moved(0) if wanted == 0 => {
                return (self.sync_error.is_some(), self.sync_error);
            }
            Outcome::Moved(bytes) if bytes <= wanted && (bytes > 0 || is_read) => {
                job.bytes += bytes as u64;
                if bytes == wanted {
                    return (false, None);
                }
                // SAFETY: the piece is out, so its request is not done.
                unsafe { piece.advance(bytes) };
                let is_at_end =
                    is_read && (bytes == 0 || !bytes.is_multiple_of(self.info.offset_align));
                if is_at_end {
                    job.end_of_file =
                        Some(job.end_of_file.map_or(piece.offset(), |it| it.min(piece.offset())));
                }
                return (!is_at_end, None);
            }
            Outcome::Moved(bytes) => wrong_count(bytes, wanted),
            Outcome::Fetched(_) => wrong_count(8, wanted),
            Outcome::Failed(error) => error,
        };
        if wanted == 0 {
            return (true, Some(*self.sync_error.get_or_insert(error)));
        }
        if job.failed_pieces == 0 {
            job.error_offset = piece.offset();
        }
        job.failed_pieces += piece.segment_count() as u32;
        (true, Some(error))
    }
}

impl Job {
    /// Adds to a piece that has just been cut the parts of the batch that follow on in the file.
    #[inline]
    pub(super) fn gather(&mut self, piece: &mut Piece, max_segments: usize, max_bytes: usize) {
        let (Held::Batch(batch), 0, 1..) = (&*self.held, self.plan.data.bytes, piece.part.bytes)
        else {
            return;
        };
        let rest = batch.parts().get(self.plan.next_part..).unwrap_or_default();
        let follows = |part: &&Part| {
            let follows = self.plan.base + part.offset == piece.offset() + piece.bytes() as u64
                && part.bytes <= max_bytes - piece.bytes();
            piece.more_bytes += if follows { part.bytes } else { 0 };
            follows
        };
        let count = rest.iter().take(max_segments - 1).take_while(follows).count();
        piece.more = rest.get(..count).map(Into::into);
        self.plan.next_part += count;
    }
}
