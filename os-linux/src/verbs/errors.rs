//! Turns the three ways in which verbs reports a failure into errors with a remedy.

use std::ffi::c_int;
use std::ptr::NonNull;

use ibverbs_sys::ibv_wc_status::*;
use rdmem_core::internal::error;
use rdmem_core::{Error, Result};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::os::{OrError, check};

/// The result of a constructor, which gives null and sets `errno`.
pub(super) fn made<T>(object: *mut T) -> Result<NonNull<T>, Errno> {
    NonNull::new(object).ok_or_else(|| status(-1).err().unwrap_or(Errno::IO))
}

/// The result of a call that returns an `errno`. Some providers give -1 and set it, or negate it.
#[inline]
pub(super) fn status(code: c_int) -> Result<(), Errno> {
    match code {
        0 => Ok(()),
        -1 => check(code).map(drop),
        _ => Err(Errno::from_raw_os_error(code.unsigned_abs().min(4095) as i32)),
    }
}

/// For a call that locks about `bytes` of memory. `other` is for any cause but a lack of that.
pub(super) fn locking<T>(result: Result<T, Errno>, bytes: usize, other: Error) -> Result<T> {
    let errno = match result {
        Ok(value) => return Ok(value),
        Err(errno) => errno,
    };
    let error = match (errno, getrlimit(Resource::Memlock).current) {
        // Unless the limit is zero this has another cause, such as a container's rules for devices.
        (Errno::PERM, Some(1..)) => other,
        (Errno::NOMEM | Errno::PERM | Errno::AGAIN, Some(limit)) => error!(
            OutOfMemory,
            "the NIC cannot lock {} more bytes under a memlock limit of {}: {os}; raise `ulimit -l` \
             (`memlock` in /etc/security/limits.conf), or register less",
            bytes,
            limit
        ),
        (Errno::NOMEM, None) => error!(
            OutOfMemory,
            "the NIC has no room for {} more bytes: {os}; register less, or have fewer peers",
            bytes
        ),
        _ => other,
    };
    Err(errno).or_error(error)
}

/// The cause of a failed completion, or `None` if it was only flushed.
pub(super) fn of_completion(status: u32) -> Option<Error> {
    Some(match status {
        IBV_WC_WR_FLUSH_ERR => return None,
        IBV_WC_RETRY_EXC_ERR => error!(
            PeerLost,
            "the peer's NIC does not answer: the peer has died or left, or the network is down; \
             disconnect it and connect again, or raise `timeout` or `retries`"
        ),
        IBV_WC_REM_ACCESS_ERR => error!(
            Revoked,
            "the peer's NIC refused a key, as it does for a window that is revoked or a token that \
             is wrong, and that has ended the connection; disconnect the peer, and connect again"
        ),
        IBV_WC_RNR_RETRY_EXC_ERR | IBV_WC_REM_INV_REQ_ERR | IBV_WC_REM_OP_ERR => error!(
            PeerLost,
            "the peer's NIC could not do an operation (`ibv_wc_status` {}); \
             disconnect the peer, and connect again",
            status
        ),
        _ => error!(
            Device,
            "the NIC failed an operation (`ibv_wc_status` {}); \
             see the kernel's log, then disconnect the peer and connect again",
            status
        ),
    })
}

/// For a call that looks for the way to a peer.
pub(super) fn no_path<T>(result: Result<T, Errno>) -> Result<T> {
    let error = match result {
        Err(Errno::TIMEDOUT | Errno::NETUNREACH | Errno::HOSTUNREACH | Errno::NODEV) => error!(
            Unreachable,
            "the NIC finds no path to the peer's GID: {os}; check that the two addresses reach each \
             other, or choose others with `gid=`"
        ),
        _ => error!(
            Device,
            "the NIC refused a connection's settings: {os}; check that the port is up and still has \
             its GID, and make a new endpoint"
        ),
    };
    result.or_error(error)
}
