//! The errors that both systems give. One that has `{os}` still lacks the system's code.

use std::{fmt, io};

use rdmem_core::Error;
use rdmem_core::internal::error;

/// Writes the system's description of an `errno` or a Windows error code.
pub fn describe(code: i32, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(f, "{}", io::Error::from_raw_os_error(code))
}

/// For a second reservation of pages that have one object behind them.
pub fn serves_one_arena() -> Error {
    error!(InvalidInput, "shared or placed pages serve one arena; make another `Pages`")
}

/// For a size of huge pages.
pub fn no_such_pages(bytes: usize) -> Error {
    error!(Unsupported, "this machine has no pages of {} bytes; ask for another size", bytes)
}

/// For the shared-memory driver's part of an address.
pub fn short_address() -> Error {
    error!(
        Malformed,
        "the address's part for shared memory is too short; carry its bytes unchanged"
    )
}

/// For a copy between processes.
pub fn cannot_copy_across() -> Error {
    error!(
        System,
        "cannot copy to or from the peer's own memory: {os}; it must keep a window mapped"
    )
}

/// For a send or a receive.
pub fn cannot_post() -> Error {
    error!(Device, "the NIC refused to take work: {os}; disconnect the peer, and connect again")
}
