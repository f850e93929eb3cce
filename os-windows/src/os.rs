//! Small things that every module needs from the system: errors, handles, randomness and time.
#![expect(unsafe_code)]

use std::ffi::OsStr;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{FromRawHandle, OwnedHandle};
use std::ptr;
use std::time::Duration;

use rdmem_core::{Error, Result};
use rdmem_os_common::errors::describe;
use windows_sys::Win32::Foundation::{
    DUPLICATE_SAME_ACCESS, DuplicateHandle, GetLastError, HANDLE, INVALID_HANDLE_VALUE,
};
use windows_sys::Win32::Security::Cryptography::ProcessPrng;
use windows_sys::Win32::System::SystemInformation::GetTickCount64;
use windows_sys::core::BOOL;

/// What a call of the system came to, with the code of `GetLastError` for a failure.
pub(crate) type Called<T> = Result<T, u32>;

/// What `GetCurrentProcess` returns.
pub(crate) const THIS_PROCESS: HANDLE = -1isize as HANDLE;

/// The same on every processor that Windows runs on.
pub(crate) const PAGE_BYTES: usize = 4096;

/// Turns the failure of a system call into an rdmem error.
pub(crate) trait OrError<T> {
    /// Uses `error`, whose text has `{os}`.
    fn or_error(self, error: Error) -> Result<T>;
}

impl<T> OrError<T> for Called<T> {
    fn or_error(self, error: Error) -> Result<T> {
        self.map_err(|code| error.with_os_code(code as i32, describe))
    }
}

pub(crate) fn last_error() -> u32 {
    // SAFETY: it reads a word of this thread's.
    unsafe { GetLastError() }
}

/// The result of the call that has just returned `succeeded`.
pub(crate) fn check(succeeded: BOOL) -> Called<()> {
    if succeeded != 0 { Ok(()) } else { Err(last_error()) }
}

/// The code of a failure in the standard library. It has none for a path with a zero in it.
pub(crate) fn code_of(error: std::io::Error) -> u32 {
    error.raw_os_error().map_or(windows_sys::Win32::Foundation::ERROR_INVALID_NAME, |it| it as u32)
}

/// The result of the call that has just made `handle`.
///
/// # Safety
///
/// Unless it stands for a failure, the handle is the caller's to close with `CloseHandle`.
pub(crate) unsafe fn owned(handle: HANDLE) -> Called<OwnedHandle> {
    check((!handle.is_null() && handle != INVALID_HANDLE_VALUE).into())?;
    // SAFETY: the caller's duty.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// A handle of our own to whatever `handle` names in `process`.
pub(crate) fn duplicate(process: HANDLE, handle: HANDLE) -> Called<OwnedHandle> {
    let mut ours = ptr::null_mut();
    // SAFETY: the system checks both handles and leaves them as they are. The new one is ours.
    unsafe {
        let same = DUPLICATE_SAME_ACCESS;
        check(DuplicateHandle(process, handle, THIS_PROCESS, &mut ours, 0, 0, same))?;
        owned(ours)
    }
}

pub(crate) fn random() -> u128 {
    let mut bytes = [0; 16];
    // SAFETY: the length is the array's. The call is documented never to fail.
    unsafe { ProcessPrng(bytes.as_mut_ptr(), bytes.len()) };
    u128::from_ne_bytes(bytes)
}

/// A clock that costs no system call, and may be 16 ms behind.
#[inline]
pub(crate) fn coarse_now() -> Duration {
    // SAFETY: it takes no pointer.
    Duration::from_millis(unsafe { GetTickCount64() })
}

/// In UTF-16, with a zero at the end.
pub(crate) fn wide(text: &OsStr) -> Vec<u16> {
    text.encode_wide().chain([0]).collect()
}
