//! The drivers for files, and what they share: how a system call's answer becomes a report.
#![allow(unsafe_code)]

mod fixed;
#[cfg(feature = "ime")]
mod ime;
mod mailbox;
mod opening;
mod threads;
mod uring;

use rdmem_core::driver::{DriverInfo, Op, Piece, Reports};
use rdmem_core::{QueueBuilder, Result, error};
use rustix::io::Errno;

use crate::os::OrError;
pub(crate) use fixed::FixedBuffers;

/// Far below what one call takes, so that a cancel need not wait for gigabytes.
const MAX_PIECE_BYTES: usize = 32 << 20;

pub(crate) fn add_drivers(queue: QueueBuilder, fixed: &FixedBuffers) -> QueueBuilder {
    #[cfg(feature = "ime")]
    let queue = queue.driver(ime::Ime::default());
    queue.driver(uring::Uring::new(fixed)).driver(threads::Threads::default())
}

fn info(name: &'static str, id: u16, priority: u8) -> DriverInfo {
    let mut info = DriverInfo::new(name, id);
    (info.priority, info.max_piece_bytes, info.for_files) = (priority, MAX_PIECE_BYTES, true);
    info
}

/// Lists a piece's segments.
///
/// # Safety
///
/// The piece is unfinished.
unsafe fn list_segments(piece: &Piece, list: &mut Vec<libc::iovec>) -> Result<()> {
    list.clear();
    // SAFETY: the caller's duty.
    unsafe { piece.segments() }.try_for_each(|segment| {
        segment.map(|it| list.push(libc::iovec { iov_base: it.cast(), iov_len: it.len() }))
    })
}

/// Reports what a read, a write or a sync gave. One that was interrupted is offered again.
#[inline]
fn report(reports: &mut Reports<'_>, piece: &Piece, answer: Result<usize, Errno>) {
    match answer {
        Ok(0) if piece.op() == Op::Write => {
            reports.finish(piece.id(), failure(piece, Errno::NOSPC))
        }
        Ok(bytes) => reports.finish(piece.id(), Ok(bytes)),
        Err(Errno::INTR | Errno::AGAIN | Errno::CANCELED) => reports.put_back(piece.id()),
        Err(errno) => reports.finish(piece.id(), failure(piece, errno)),
    }
}

#[cold]
fn failure(piece: &Piece, errno: Errno) -> Result<usize> {
    let (bytes, offset) = (piece.bytes(), piece.offset());
    Err(errno).or_error(match (piece.op(), errno) {
        (Op::Read, _) => error!(System, "cannot read {} bytes at offset {}: {os}; check the file and its disk", bytes, offset),
        (Op::Write, Errno::NOSPC | Errno::DQUOT) => error!(Exhausted, "cannot write {} bytes at offset {}: {os}; free some space, or raise the quota", bytes, offset),
        (Op::Write, Errno::FBIG) => error!(Exhausted, "cannot write {} bytes at offset {}: {os}; raise `ulimit -f`, or use several files", bytes, offset),
        (Op::Write, _) => error!(System, "cannot write {} bytes at offset {}: {os}; check the file and its disk or reader", bytes, offset),
        _ => error!(System, "cannot sync the file: {os}; what was written may be lost, so check the disk and write it again"),
    })
}
