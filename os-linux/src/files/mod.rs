//! The drivers for files, and what they share: how a system call's answer becomes a report.

mod blocking;
mod entry;
mod fixed;
#[cfg(feature = "ime")]
mod ime;
mod opening;
mod segments;
mod shares;
mod submitter;
mod uring;

use std::os::fd::OwnedFd;

use rdmem_core::driver::{Op, Piece, Reports, WaitHandle};
use rdmem_core::internal::error;
use rdmem_core::{QueueBuilder, Result};
use rdmem_os_common::Bell;
use rdmem_os_common::files::{self, Answer, Threads, info};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;

use crate::os::OrError;
use crate::waiter::{cannot_wait, handle_of};
pub(crate) use fixed::FixedBuffers;

pub(crate) fn add_drivers(queue: QueueBuilder, fixed: &FixedBuffers) -> QueueBuilder {
    #[cfg(feature = "ime")]
    let queue = queue.driver(ime::Ime::default());
    queue.driver(uring::Uring::new(fixed)).driver(Threads::<opening::Opened>::default())
}

struct EventFd(OwnedFd);

impl Bell for EventFd {
    fn new() -> Result<Self> {
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map(Self).or_error(cannot_wait())
    }

    fn ring(&self) {
        rustix::io::write(&self.0, &1u64.to_ne_bytes()).ok();
    }

    fn silence(&self) {
        rustix::io::read(&self.0, &mut [0; 8]).ok();
    }

    fn wait_handle(&self) -> WaitHandle {
        handle_of(&self.0)
    }
}

/// What a read, a write or a sync came to. One that was interrupted is offered again.
#[inline]
fn answer(piece: &Piece, result: Result<usize, Errno>) -> Answer {
    match result {
        Ok(0) if piece.op() == Op::Write => Some(failure(piece, Errno::NOSPC)),
        Ok(bytes) => Some(Ok(bytes)),
        Err(Errno::INTR | Errno::AGAIN | Errno::CANCELED) => None,
        Err(errno) => Some(failure(piece, errno)),
    }
}

#[inline]
fn report(reports: &mut Reports<'_>, piece: &Piece, result: Result<usize, Errno>) {
    files::report(reports, piece.id(), answer(piece, result));
}

#[cold]
fn failure(piece: &Piece, errno: Errno) -> Result<usize> {
    Err(errno).or_error(match (piece.op(), errno) {
        (Op::Write, Errno::FBIG) => error!(
            Exhausted,
            "cannot write {} bytes at offset {}: {os}; raise `ulimit -f`, or use several files",
            piece.bytes(),
            piece.offset()
        ),
        _ => files::failure(piece, matches!(errno, Errno::NOSPC | Errno::DQUOT)),
    })
}
