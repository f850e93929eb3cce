//! A peer's process: finding it, checking whose it is, and copying to and from its memory.
#![expect(unsafe_code)]

use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr;

use rdmem_core::internal::{ensure, error};
use rdmem_core::{Error, Result};
use rdmem_os_common::errors::cannot_copy_across;
use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, FILETIME, HANDLE, WAIT_TIMEOUT};
use windows_sys::Win32::Security::{
    EqualSid, GetTokenInformation, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::Diagnostics::Debug::{ReadProcessMemory, WriteProcessMemory};
use windows_sys::Win32::System::Threading::{
    GetProcessTimes, OpenProcess, OpenProcessToken, PROCESS_DUP_HANDLE,
    PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SYNCHRONIZE, PROCESS_VM_OPERATION, PROCESS_VM_READ,
    PROCESS_VM_WRITE, WaitForSingleObject,
};

use crate::os::{Called, OrError, THIS_PROCESS, check, owned};

pub(super) fn unreachable() -> Error {
    error!(
        Unreachable,
        "shared memory does not reach the peer; check that it is alive, has not used this address \
         already, and runs on this machine, outside any other container"
    )
}

/// When a process was made. With its number, which is used again, that names it.
pub(super) fn birth(process: HANDLE) -> u64 {
    let [mut made, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the system checks the handle, and each pointer is to a local.
    unsafe { GetProcessTimes(process, &mut made, &mut ended, &mut kernel, &mut user) };
    u64::from(made.dwHighDateTime) << 32 | u64::from(made.dwLowDateTime)
}

pub(super) fn has_ended(process: HANDLE) -> bool {
    // SAFETY: the system checks the handle.
    unsafe { WaitForSingleObject(process, 0) != WAIT_TIMEOUT }
}

/// Opens the process with this number and birth, with all the rights that a peer needs.
pub(super) fn open(id: u32, born: u64, other_users: bool) -> Result<OwnedHandle> {
    // SAFETY: it takes no pointer, and the handle is new.
    let open = |rights| unsafe { owned(OpenProcess(rights | PROCESS_SYNCHRONIZE, 0, id)) };
    // Until its birth has been seen, the number may be from another machine, which another transport
    // could reach. The handle also keeps the number from being used again.
    let seen = match open(PROCESS_QUERY_LIMITED_INFORMATION) {
        refused @ Err(ERROR_ACCESS_DENIED) => refused.or_error(error!(
            Unreachable,
            "cannot look at the peer, process {}: {os}; if it runs on this machine, run both as \
             one user, or let each open the other",
            id
        )),
        seen => seen.map_err(|_| unreachable()),
    }?;
    if birth(seen.as_raw_handle()) != born || has_ended(seen.as_raw_handle()) {
        return Err(unreachable());
    }
    ensure!(
        other_users || has_our_user(seen.as_raw_handle()) == Ok(true),
        Denied,
        "the peer, process {}, runs as another user, or hides which; call `allow_other_users` on both sides",
        id
    );
    open(PROCESS_DUP_HANDLE | PROCESS_VM_OPERATION | PROCESS_VM_READ | PROCESS_VM_WRITE).or_error(error!(
        Denied,
        "cannot open the peer, process {}, to take its memory: {os}; run both as one user, and both \
         elevated or neither",
        id
    ))
}

fn has_our_user(process: HANDLE) -> Called<bool> {
    /// Room for the longest SID, which the record points to.
    #[derive(Default)]
    #[repr(C)]
    struct User(TOKEN_USER, [u32; 17]);

    let mut users = <[User; 2]>::default();
    for (process, user) in [process, THIS_PROCESS].into_iter().zip(&mut users) {
        let (mut token, room) = (ptr::null_mut(), size_of::<User>() as u32);
        // SAFETY: the length is the record's, the other pointers are to locals, and the token is new.
        unsafe {
            check(OpenProcessToken(process, TOKEN_QUERY, &mut token))?;
            let _token = owned(token)?;
            check(GetTokenInformation(token, TokenUser, ptr::from_mut(user).cast(), room, &mut 0))?;
        }
    }
    // SAFETY: each points into its own record, which has not moved.
    Ok(unsafe { EqualSid(users[0].0.User.Sid, users[1].0.User.Sid) } != 0)
}

/// # Safety
///
/// As for `System::copy`.
pub(super) unsafe fn copy(
    process: HANDLE,
    local: *mut [u8],
    address: usize,
    put: bool,
) -> Result<()> {
    let (here, there) = (local.cast(), ptr::without_provenance(address));
    // SAFETY: the caller vouches for `here`, and the system checks `there`.
    let copied = check(unsafe {
        match put {
            true => WriteProcessMemory(process, there, here, local.len(), ptr::null_mut()),
            false => ReadProcessMemory(process, there, here, local.len(), ptr::null_mut()),
        }
    });
    if copied.is_err() && has_ended(process) {
        return Err(rdmem_core::shm::peer_gone());
    }
    copied.or_error(cannot_copy_across())
}
