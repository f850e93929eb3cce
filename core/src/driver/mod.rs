//! What you implement to give a [`Queue`](crate::Queue) a transport, a way to reach files, or a
//! way to sleep.
//!
//! The queue checks ranges and rights, cuts requests into pieces, orders them and completes the
//! requests. A [`Driver`] only moves pieces and says what became of each.

pub(crate) mod file;
mod piece;
mod reports;
mod terms;
mod waiter;

use core::ptr::NonNull;
use core::task::Poll;
use core::time::Duration;

pub use crate::wire::Section;
pub use file::FileName;
pub(crate) use file::{FileInfo, FileMode};
pub(crate) use piece::Part;
pub use piece::{Op, Piece, PieceId};
pub use reports::{Reports, Work};
pub use terms::{Capacity, Claim, DriverInfo, Exposure, PeerSlot, RemoteSlot, WindowSlot};
pub use waiter::{WaitHandle, Waiter};

use crate::direct::Direct;
use crate::{Error, ErrorKind, Result, error};

/// What ends the requests that are under way when their peer is disconnected.
pub(crate) fn disconnected() -> Error {
    error!(
        Cancelled,
        "the peer was disconnected before the request had finished; flush before disconnecting"
    )
}

const NO_PEERS: Error = Error::new(
    ErrorKind::Unsupported,
    "a driver lacks a method for peers; implement it, or set `for_files` in its info",
);

/// A transport to peers, or a way to reach files. One thread calls it at a time, and only
/// `open_file` may block for long.
///
/// # Safety
///
/// - The driver touches a piece's local memory only between taking the piece and finishing it or
///   putting it back, only within its segments, and writes to it only for [`Op::Get`] and
///   [`Op::Read`].
/// - It touches an exposed window, and lets peers touch it, only within its range and rights,
///   and only until `revoke` has returned true.
/// - It reaches a peer's memory only through a window that the peer has exposed and not revoked,
///   whatever the bytes passed to `import` claim.
/// - It may be dropped with pieces unfinished or windows not revoked. Their memory then stays
///   valid for ever.
#[expect(unsafe_code)]
pub unsafe trait Driver: Send {
    /// The driver's name and limits. The queue asks once.
    fn info(&self) -> DriverInfo;

    /// Called once, first, with the sizes of the queue that the driver joins.
    fn attach(&mut self, _capacity: &Capacity) -> Result<()> {
        Ok(())
    }

    /// Makes an endpoint, and writes what the peer's `connect` will need.
    fn open(&mut self, _peer: PeerSlot, _address: &mut Section<'_>) -> Result<()> {
        Err(NO_PEERS)
    }

    /// Starts to connect an endpoint, given what the peer's `open` wrote. Until it is connected,
    /// `start` takes no pieces for it. The error `Unreachable` lets the next driver try.
    fn connect(&mut self, _peer: PeerSlot, _address: &[u8]) -> Result<()> {
        Err(NO_PEERS)
    }

    /// Opens a file as an endpoint, if the driver is `for_files`. `None` leaves it to the next
    /// driver. So does the error `Unreachable`, which the user is shown as the reason.
    fn open_file(
        &mut self,
        _slot: PeerSlot,
        _name: FileName<'_>,
        _mode: FileMode,
    ) -> Result<Option<FileInfo>> {
        Ok(None)
    }

    /// Ends an endpoint; `poll` must still finish its pieces. The queue repeats the call until
    /// it returns true, which means that the slot is free and the peer has lost its access. A file
    /// is closed only when it has no unfinished piece.
    fn close(&mut self, peer: PeerSlot) -> bool;

    /// Opens a window to peers, and writes what their `import` will need. The error
    /// `Unsupported` leaves the window to the queue's other drivers. `Leaked` says that it is open
    /// in part, and `revoke` then follows.
    fn expose(&mut self, _window: &Exposure<'_>, _token: &mut Section<'_>) -> Result<()> {
        Err(NO_PEERS)
    }

    /// Bars new accesses to a window. The queue repeats the call until it returns true, which
    /// means that no access is under way.
    fn revoke(&mut self, _window: WindowSlot) -> bool {
        false
    }

    /// Prepares to reach a peer's window, given what the peer's `expose` wrote.
    fn import(&mut self, _claim: &Claim, _token: &[u8]) -> Result<()> {
        Err(NO_PEERS)
    }

    /// Forgets a peer's window. No unfinished piece names it.
    fn release(&mut self, _remote: RemoteSlot) {}

    /// Takes as many pieces from `work` as there is room for, and starts them.
    fn start(&mut self, work: &mut Work<'_>);

    /// Says that a file's unfinished piece is no longer wanted. It must still be reported: put it
    /// back if it has moved nothing. The call may be repeated.
    fn cancel(&mut self, _piece: PieceId) {}

    /// Reports what has happened since the last call.
    fn poll(&mut self, reports: &mut Reports<'_>);

    /// Something that becomes ready when, after `arm`, there is news. The queue asks once: a
    /// driver for files, when it has opened its first. Until then it is not polled either.
    fn wait_handle(&self) -> Option<WaitHandle> {
        None
    }

    /// The queue is about to poll once more and then sleep. Returns the longest that it may
    /// sleep, or `None` if the wait handle will announce everything.
    fn arm(&mut self) -> Option<Duration> {
        Some(Duration::from_millis(1))
    }

    /// The queue is awake again. Consume whatever made the wait handle ready.
    fn disarm(&mut self) {}

    /// A view for the queue's shortcuts, valid until `release`.
    #[doc(hidden)]
    fn direct(&mut self, _remote: RemoteSlot) -> Poll<Option<Direct>> {
        Poll::Ready(None)
    }

    /// A way for the queue to post small puts to a window, valid until `release` or `close`.
    #[doc(hidden)]
    fn poster(&mut self, _remote: RemoteSlot) -> Option<Poster> {
        None
    }

    /// Shuts what `direct` gave for any peer that has died. It must be cheap.
    #[doc(hidden)]
    fn look_for_deaths(&mut self) {}

    /// Does what follows the store of an [`Op::Signal`], which the queue has made through `direct`.
    #[doc(hidden)]
    fn signalled(&mut self, _peer: PeerSlot) {}

    /// Whether `notify` can follow a visit through `direct`.
    #[doc(hidden)]
    fn can_notify(&mut self, _peer: PeerSlot) -> bool {
        false
    }

    /// Does an [`Op::Notify`] that `can_notify` has just allowed.
    #[doc(hidden)]
    fn notify(&mut self, _peer: PeerSlot, _value: u32) {}

    /// Takes back what `direct` gave.
    #[doc(hidden)]
    fn retire(&mut self, _direct: Direct) {}
}

/// Starts a put that the queue need not hear of again: if it fails, so does the endpoint.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Poster {
    /// Takes the context, an address, the key and the bytes. False means that it did nothing. The
    /// driver must be alive, and not in use.
    pub(crate) post: unsafe fn(NonNull<()>, u64, u32, &[u8]) -> bool,
    pub(crate) context: NonNull<()>,
    /// Those of the window's first byte.
    pub(crate) address: u64,
    pub(crate) key: u32,
}

#[expect(unsafe_code)]
// SAFETY: the context is part of a driver, which is `Send`.
unsafe impl Send for Poster {}
