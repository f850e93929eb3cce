//! Large pages and files, which Windows gives only together with their addresses.
#![expect(unsafe_code)]

use std::alloc::Layout;
use std::fs::File;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use std::ptr::{self, NonNull};

use rdmem_core::internal::{Grant, ensure, error};
use rdmem_core::{Folder, PageSize, Result};
use windows_sys::Win32::Foundation::{ERROR_DISK_FULL, ERROR_DISK_QUOTA_EXCEEDED, ERROR_SUCCESS};
use windows_sys::Win32::Security::{
    AdjustTokenPrivileges, LookupPrivilegeValueW, SE_LOCK_MEMORY_NAME, SE_PRIVILEGE_ENABLED,
    TOKEN_ADJUST_PRIVILEGES, TOKEN_PRIVILEGES,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_ATTRIBUTE_TEMPORARY, FILE_FLAG_DELETE_ON_CLOSE,
};
use windows_sys::Win32::System::Memory::{
    FILE_MAP_LARGE_PAGES, MEM_COMMIT, MEM_EXTENDED_PARAMETER, MEM_LARGE_PAGES, MEM_RESERVE,
    MemExtendedParameterAttributeFlags, MemExtendedParameterNumaNode, PAGE_READWRITE, SEC_COMMIT,
    SEC_LARGE_PAGES, VirtualAlloc2,
};
use windows_sys::Win32::System::Threading::OpenProcessToken;

use crate::addresses::aligned;
use crate::os::{Called, OrError, THIS_PROCESS, check, code_of, last_error, owned, random};
use crate::pages::{Backing, Sort};
use crate::section::{self, NO_FILE};

/// `MEM_EXTENDED_PARAMETER_NONPAGED_HUGE`.
const PAGES_OF_1_GIB: u64 = 0x10;

/// `None` means that the grant needs neither, or has fallen back to ordinary pages.
pub(crate) fn reserve(
    grant: &Grant,
    layout: Layout,
    is_shared: bool,
    node: Option<u32>,
) -> Result<Option<(NonNull<u8>, Backing)>> {
    match (&grant.folder, grant.size.pooled_bytes()) {
        (Some(folder), _) => grant.kind_fallback.absorb(in_folder(folder, layout)),
        (None, Some(_)) => grant.pages_fallback.absorb(large(grant, layout, is_shared, node)),
        (None, None) => Ok(None),
    }
}

/// The file is not sparse, so it has all its space from the start. It goes with the backing.
fn in_folder(folder: &Folder, layout: Layout) -> Result<(NonNull<u8>, Backing)> {
    let path = Path::new(folder.as_str()).join(format!("rdmem-{:032x}", random()));
    let mut options = File::options();
    options.read(true).write(true).create_new(true).share_mode(0);
    let options =
        options.custom_flags(FILE_FLAG_DELETE_ON_CLOSE).attributes(FILE_ATTRIBUTE_TEMPORARY);
    let made = (options.open(path).map_err(code_of)).and_then(|file| {
        Ok((section::create(file.as_raw_handle(), 0, layout.size(), None)?, file))
    });
    let failed = match made {
        Err(ERROR_DISK_FULL | ERROR_DISK_QUOTA_EXCEEDED) => error!(
            OutOfMemory,
            "the placement's folder has no room for the arena's {} bytes: {os}; free some space, \
             or lower `max_bytes`",
            layout.size()
        ),
        _ => error!(
            System,
            "cannot make a file of {} bytes in the placement's folder: {os}; name a folder that \
             you can write in",
            layout.size()
        ),
    };
    let (section, file) = made.or_error(failed)?;
    let (start, mut backing) = Backing::view(Sort::File, section, 0, layout)?;
    backing.file = Some(file);
    Ok((start, backing))
}

fn large(
    grant: &Grant,
    layout: Layout,
    is_shared: bool,
    node: Option<u32>,
) -> Result<(NonNull<u8>, Backing)> {
    let (bytes, is_gib) = (layout.size(), grant.size == PageSize::Huge1GiB);
    let failed = error!(
        OutOfMemory,
        "cannot get pages of {} bytes for all the arena's {}: {os}; lower `max_bytes`, or build it \
         sooner after the machine has started",
        grant.page_bytes,
        bytes
    );
    if is_shared {
        ensure!(
            !is_gib,
            Unsupported,
            "Windows cannot share pages of 1 GiB; ask for pages of 2 MiB, or use private pages"
        );
        let section = section::create(NO_FILE, SEC_COMMIT | SEC_LARGE_PAGES, bytes, node);
        return Backing::view(Sort::Large, section.or_error(failed)?, FILE_MAP_LARGE_PAGES, layout);
    }
    let wishes = [
        node.map(|node| (MemExtendedParameterNumaNode, node.into())),
        is_gib.then_some((MemExtendedParameterAttributeFlags, PAGES_OF_1_GIB)),
    ];
    let parameter = |(sort, value)| {
        let mut parameter = MEM_EXTENDED_PARAMETER::default();
        (parameter.Anonymous1._bitfield, parameter.Anonymous2.ULong64) = (sort as u64, value);
        parameter
    };
    let place = |at: *const u8| {
        let mut wishes: Vec<_> = wishes.into_iter().flatten().map(parameter).collect();
        let list = if wishes.is_empty() { ptr::null_mut() } else { wishes.as_mut_ptr() };
        let (flags, count) = (MEM_RESERVE | MEM_COMMIT | MEM_LARGE_PAGES, wishes.len() as u32);
        // SAFETY: the count is the list's, and the call fails where anything is mapped already.
        let start = unsafe {
            VirtualAlloc2(THIS_PROCESS, at.cast(), bytes, flags, PAGE_READWRITE, list, count)
        };
        NonNull::new(start.cast()).ok_or_else(last_error)
    };
    Ok((aligned(layout, place).or_error(failed)?, Backing::private(Sort::Large)))
}

/// Turns on the privilege that large pages need, if the process has it.
pub(super) fn enable_privilege() -> Result<()> {
    let enable = || -> Called<()> {
        let mut token = ptr::null_mut();
        let mut wanted = TOKEN_PRIVILEGES { PrivilegeCount: 1, ..Default::default() };
        wanted.Privileges[0].Attributes = SE_PRIVILEGE_ENABLED;
        // SAFETY: each pointer is to a local or a constant, or may be null. The token is new.
        unsafe {
            check(OpenProcessToken(THIS_PROCESS, TOKEN_ADJUST_PRIVILEGES, &mut token))?;
            let _token = owned(token)?;
            let id = &mut wanted.Privileges[0].Luid;
            check(LookupPrivilegeValueW(ptr::null(), SE_LOCK_MEMORY_NAME, id))?;
            check(AdjustTokenPrivileges(token, 0, &wanted, 0, ptr::null_mut(), ptr::null_mut()))?;
            // It also succeeds for a privilege that the token lacks, and says so only here.
            check((last_error() == ERROR_SUCCESS).into())
        }
    };
    enable().or_error(error!(
        Denied,
        "large pages need SeLockMemoryPrivilege: {os}; give the account the right \"Lock pages in \
         memory\" in secpol.msc, sign in again, and run an administrator's program elevated"
    ))
}
