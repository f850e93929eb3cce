//! Turns a provider's status into an error with a remedy.
#![expect(unsafe_code)]

use std::fmt;

use rdmem_core::internal::error;
use rdmem_core::{Error, Result};
use rdmem_os_common::errors::cannot_post;
use windows_sys::Win32::Foundation::RtlNtStatusToDosError;

use super::spi::{self, Status};

/// Gives an error, whose text has `{os}`, a status as its code.
pub(super) fn with_status(error: Error, status: Status) -> Error {
    fn describe(status: i32, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NetworkDirect status {status:#010X}, ")?;
        // SAFETY: it takes no pointer.
        rdmem_os_common::errors::describe(unsafe { RtlNtStatusToDosError(status) } as i32, f)
    }
    error.with_os_code(status as i32, describe)
}

/// For a call that makes something on the adapter. `other` is for any cause but a lack of room.
pub(super) fn making<T>(result: Result<T, Status>, other: Error) -> Result<T> {
    let full =
        error!(OutOfMemory, "the NIC has no more room: {os}; register less, or have fewer peers");
    result.map_err(|status| match status {
        spi::NO_MEMORY | spi::INSUFFICIENT_RESOURCES => with_status(full, status),
        _ => with_status(other, status),
    })
}

pub(super) fn posting(status: Status) -> Result<()> {
    spi::checked(status).map_err(|status| match status {
        spi::CONNECTION_INVALID | spi::CONNECTION_DISCONNECTED => {
            of_completion(status).unwrap_or_else(|| with_status(cannot_post(), status))
        }
        _ => with_status(cannot_post(), status),
    })
}

/// The cause of a failed completion or connection, or `None` if the work was only flushed.
pub(super) fn of_completion(status: Status) -> Option<Error> {
    let error = match status {
        spi::CANCELED => return None,
        spi::TIMEOUT
        | spi::IO_TIMEOUT
        | spi::CONNECTION_DISCONNECTED
        | spi::CONNECTION_RESET
        | spi::CONNECTION_REFUSED
        | spi::CONNECTION_INVALID
        | spi::CONNECTION_ABORTED => error!(
            PeerLost,
            "the peer has died or left, or the network is down: {os}; disconnect it, and connect again"
        ),
        spi::NETWORK_UNREACHABLE | spi::HOST_UNREACHABLE | spi::BAD_NETWORK_NAME => error!(
            PeerLost,
            "this adapter does not reach the peer's: {os}; name adapters of one network, as in `nd:192.0.2.1`"
        ),
        spi::REMOTE_ERROR => error!(
            Revoked,
            "the peer's NIC refused a key, as it does for a window that is revoked or a token that \
             is wrong, and that has ended the connection: {os}; disconnect the peer, and connect again"
        ),
        _ => error!(
            Device,
            "the NIC failed an operation: {os}; see the system's event log, then disconnect the peer \
             and connect again"
        ),
    };
    Some(with_status(error, status))
}
