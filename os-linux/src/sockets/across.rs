//! Copies to and from a peer's memory that we cannot map, with one system call a piece.
#![expect(unsafe_code)]

use std::os::fd::AsFd;

use rdmem_core::Result;
use rdmem_core::internal::{ensure, error};
use rdmem_core::shm::peer_gone;
use rdmem_os_common::errors::cannot_copy_across;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};

use super::endpoint::Endpoint;
use crate::os::{OrError, check};

/// Fails once the peer's number may name another process, or another program after an `exec`.
fn check_alive(endpoint: &Endpoint) -> Result<()> {
    let ends =
        endpoint.process.as_ref().zip(endpoint.outgoing.as_ref()).filter(|_| endpoint.pid > 0);
    let (process, socket) = ends.ok_or(error!(
        Denied,
        "cannot reach the peer's own memory from another pid namespace, or without a pidfd; \
         have it expose a buffer from `Transports::arena`"
    ))?;
    let mut ends =
        [process, socket].map(|end| PollFd::from_borrowed_fd(end.as_fd(), PollFlags::IN));
    let ended = retry_on_intr(|| poll(&mut ends, Some(&Timespec::default())));
    if ended == Ok(0) { Ok(()) } else { Err(peer_gone()) }
}

/// # Safety
///
/// As for `System::copy`.
pub(super) unsafe fn copy(
    endpoint: &Endpoint,
    local: *mut [u8],
    address: usize,
    put: bool,
) -> Result<()> {
    let call = if put { libc::process_vm_writev } else { libc::process_vm_readv };
    let mut done = 0;
    while done < local.len() {
        check_alive(endpoint)?;
        let rest = |start: *mut u8| libc::iovec {
            iov_base: start.wrapping_add(done).cast(),
            iov_len: local.len() - done,
        };
        let (here, there) = (rest(local.cast()), rest(std::ptr::without_provenance_mut(address)));
        // SAFETY: the caller vouches for `here`, and the kernel checks `there`.
        let moved = unsafe { call(endpoint.pid, &here, 1, &there, 1, 0) };
        let failed = match check(moved.min(0) as i32) {
            Err(Errno::SRCH) => return Err(peer_gone()),
            other => other,
        };
        failed.or_error(match failed {
            Err(Errno::PERM | Errno::NOSYS) => error!(
                Denied,
                "the kernel forbids copying to or from the peer's own memory: {os}; that needs \
                 ptrace rights over it (see `kernel.yama.ptrace_scope`) and `process_vm_writev` and \
                 `process_vm_readv`, or have it expose a buffer from `Transports::arena`"
            ),
            _ => cannot_copy_across(),
        })?;
        ensure!(
            moved > 0,
            System,
            "the kernel copied none of {} bytes of the peer's; retry",
            local.len() - done
        );
        done += moved as usize;
    }
    // What a get has read must have been the peer's.
    if put { Ok(()) } else { check_alive(endpoint) }
}
