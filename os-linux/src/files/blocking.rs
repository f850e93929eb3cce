//! The blocking calls behind the driver `threads`.
#![expect(unsafe_code)]

use std::os::fd::AsRawFd;

use rdmem_core::driver::{FileName, Op, Piece};
use rdmem_core::{FileInfo, FileMode, Result};
use rdmem_os_common::files::{Answer, BlockingFile};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::opening::Opened;
use super::segments::Segments;
use super::{EventFd, answer};
use crate::os::{block_signals, check};

/// How often a thread that waits for a stream comes back, so that its piece can be given up.
const STREAM_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

// SAFETY: each call has only the piece's segments, and has finished with them when it returns.
unsafe impl BlockingFile for Opened {
    type Bell = EventFd;
    type Scratch = Segments;

    fn start_thread() -> Self::Scratch {
        block_signals();
        Segments::default()
    }

    fn forks() -> usize {
        crate::fork::forks()
    }

    fn open(name: FileName<'_>, mode: FileMode) -> Result<Self> {
        Self::new(name, mode)
    }

    fn info(&self) -> FileInfo {
        self.info
    }

    unsafe fn perform(&self, piece: &Piece, segments: &mut Self::Scratch) -> Answer {
        // SAFETY: the caller's duty, and the segments are the piece's.
        match unsafe { segments.list(piece).map(|list| perform(piece, self, list)) } {
            Ok(result) => answer(piece, result),
            Err(error) => Some(Err(error)),
        }
    }
}

/// # Safety
///
/// The segments are those of the piece, which is unfinished.
unsafe fn perform(
    piece: &Piece,
    file: &Opened,
    segments: &mut [libc::iovec],
) -> Result<usize, Errno> {
    let call = match piece.op() {
        Op::Read => libc::preadv2,
        Op::Write => libc::pwritev2,
        Op::SyncData => return rustix::fs::fdatasync(&file.fd).map(|()| 0),
        _ => return rustix::fs::fsync(&file.fd).map(|()| 0),
    };
    let transfer = |segments: &[libc::iovec], offset, flags| {
        // SAFETY: the caller vouches for the segments.
        let bytes = unsafe {
            call(file.fd.as_raw_fd(), segments.as_ptr(), segments.len() as _, offset, flags)
        };
        check(bytes.min(0) as i32).map(|_| bytes as usize)
    };
    if !file.info.is_stream {
        return transfer(segments, piece.offset() as _, 0);
    }
    let event = if piece.op() == Op::Read { PollFlags::IN } else { PollFlags::OUT };
    if poll(&mut [PollFd::new(&file.fd, event)], Some(&STREAM_WAIT))? == 0 {
        return Err(Errno::AGAIN);
    }
    match transfer(segments, -1, libc::RWF_NOWAIT) {
        // A stream that is ready takes this much without blocking.
        Err(Errno::OPNOTSUPP) if piece.op() == Op::Write => {
            segments[0].iov_len = segments[0].iov_len.min(libc::PIPE_BUF);
            transfer(&segments[..1], -1, 0)
        }
        Err(Errno::OPNOTSUPP) => transfer(segments, -1, 0),
        answer => answer,
    }
}
