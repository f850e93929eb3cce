//! Small things that every module needs from the system: errors, randomness and signals.
#![expect(unsafe_code)]

use std::io;

use rdmem_core::internal::error;
use rdmem_core::{Error, Result};
use rdmem_os_common::errors::describe;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use rustix::rand::{GetRandomFlags, getrandom};

/// Turns the failure of a system call into an rdmem error.
pub(crate) trait OrError<T> {
    /// Uses `error`, whose text has `{os}`, unless the cause is one that any call can have.
    fn or_error(self, error: Error) -> Result<T>;
}

impl<T> OrError<T> for Result<T, Errno> {
    fn or_error(self, error: Error) -> Result<T> {
        self.map_err(|errno| match errno {
            Errno::MFILE => out_of_descriptors().with_os_code(errno.raw_os_error(), describe),
            _ => error.with_os_code(errno.raw_os_error(), describe),
        })
    }
}

/// The result of the libc call that has just returned `status`.
pub(crate) fn check(status: i32) -> Result<i32, Errno> {
    match status {
        -1 => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        _ => Ok(status),
    }
}

pub(crate) fn out_of_descriptors() -> Error {
    error!(
        Exhausted,
        "the process has all its {} file descriptors open; raise `ulimit -n`",
        getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
    )
}

/// Up to 256 bytes, which the kernel always gives in full.
pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .or_error(error!(System, "cannot get random bytes: {os}; allow `getrandom`"))?;
    Ok(bytes)
}

/// Keeps every signal from this thread, so that none of the program's handlers runs on it.
pub(crate) fn block_signals() {
    let mut all = std::mem::MaybeUninit::uninit();
    // SAFETY: the first call fills the set that the second reads.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), std::ptr::null_mut());
    }
}
