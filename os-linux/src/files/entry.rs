//! Turns a piece into a request of io_uring's.
#![expect(unsafe_code)]

use std::os::fd::AsRawFd;

use io_uring::opcode::{Fsync, Read, ReadFixed, Readv, Write, WriteFixed, Writev};
use io_uring::squeue::{Entry, Flags};
use io_uring::types::{Fd, FsyncFlags};
use rdmem_core::Result;
use rdmem_core::driver::{Op, Piece};
use rustix::io::Errno;

use super::opening::Opened;
use super::segments::Segments;

/// The entry may point into `segments`. `fixed_place` gives the fixed buffer of a lone segment.
///
/// # Safety
///
/// The piece is unfinished.
#[inline]
pub(super) unsafe fn entry_for(
    piece: &Piece,
    file: &Opened,
    segments: &mut Segments,
    fixed_place: impl FnOnce() -> Option<u16>,
) -> Result<Entry> {
    if file.is_past_limit(piece) {
        super::failure(piece, Errno::FBIG)?;
    }
    let (fd, is_read) = (Fd(file.fd.as_raw_fd()), piece.op() == Op::Read);
    let at = if file.info.is_stream { u64::MAX } else { piece.offset() };
    let entry = match piece.segment_count() {
        0 if piece.op() == Op::SyncData => Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
        0 => Fsync::new(fd).build(),
        1 => {
            // SAFETY: the caller's duty.
            let (start, bytes) = (unsafe { piece.local_for_cpu() }?, piece.bytes() as u32);
            match (is_read, fixed_place()) {
                (true, Some(place)) => ReadFixed::new(fd, start, bytes, place).offset(at).build(),
                (false, Some(place)) => WriteFixed::new(fd, start, bytes, place).offset(at).build(),
                (true, None) => Read::new(fd, start, bytes).offset(at).build(),
                (false, None) => Write::new(fd, start, bytes).offset(at).build(),
            }
        }
        _ => {
            // SAFETY: the caller's duty.
            let list = unsafe { segments.list(piece) }?;
            match is_read {
                true => Readv::new(fd, list.as_ptr(), list.len() as u32).offset(at).build(),
                false => Writev::new(fd, list.as_ptr(), list.len() as u32).offset(at).build(),
            }
        }
    };
    // The kernel tries a request on our own thread unless it is told not to. A terminal would block
    // there, and a stream whose reader has left would raise `SIGPIPE`.
    let needs_worker = file.info.is_stream && (!is_read || file.is_character_device);
    Ok(entry.flags(if needs_worker { Flags::ASYNC } else { Flags::empty() }))
}
