//! What `copy` does with files that is particular to Windows.
#![allow(unsafe_code)]

use std::fs::{File, Metadata};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Component, Path, PathBuf, Prefix};

use anyhow::{Context, Result};
use tempfile::TempPath;
use windows_sys::Win32::Foundation::GENERIC_WRITE;
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, GetKernelObjectSecurity, SetKernelObjectSecurity,
};
use windows_sys::Win32::Storage::FileSystem::{
    DELETE, FILE_DISPOSITION_INFO, FILE_READ_ATTRIBUTES, FILE_TYPE_DISK, FileDispositionInfo,
    GetFileType, SetFileInformationByHandle, WRITE_DAC,
};
use windows_sys::core::BOOL;

use super::destination::{cannot_write, hidden};

pub(super) const DRIVER: &str = "iocp";

/// Whether a path must not be looked at before it is opened: looking at a pipe uses it up.
pub(super) fn is_device(path: &Path) -> bool {
    let path = std::path::absolute(path).unwrap_or_default();
    matches!(path.components().next(), Some(Component::Prefix(it))
        if matches!(it.kind(), Prefix::DeviceNS(name) if !name.as_encoded_bytes().ends_with(b":")))
}

/// `None` for a device or a pipe.
pub(super) fn regular(file: &File) -> io::Result<Option<Metadata>> {
    // SAFETY: the handle is open.
    (unsafe { GetFileType(file.as_raw_handle()) } == FILE_TYPE_DISK)
        .then(|| file.metadata())
        .transpose()
}

/// A new file has the permissions that its folder gives it.
pub(super) fn mode(_: &Metadata) -> u32 {
    0
}

pub(super) fn path(bytes: &[u8]) -> Result<PathBuf> {
    Ok(str::from_utf8(bytes)
        .context("the destination's path is not valid Unicode; name another")?
        .into())
}

pub(super) fn try_direct<T>(
    _: &File,
    adopt: impl FnOnce() -> Result<Option<T>>,
) -> Result<Option<T>> {
    adopt()
}

fn check(succeeded: BOOL) -> io::Result<()> {
    if succeeded != 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// A new file that is marked for deletion, so that a killed process leaves nothing behind.
pub(super) struct Draft {
    pub(super) file: File,
    name: TempPath,
}

impl Draft {
    /// It takes the access list of `old`.
    pub(super) fn new(path: &Path, _: u32, old: Option<File>) -> Result<Self> {
        let access = GENERIC_WRITE
            | FILE_READ_ATTRIBUTES
            | DELETE
            | if old.is_some() { WRITE_DAC } else { 0 };
        let make = |name: &Path| {
            File::options().write(true).access_mode(access).create_new(true).open(name)
        };
        let (file, name) = hidden(path, make).with_context(|| cannot_write(path))?;
        let this = Self { file, name };
        this.doom(true).with_context(|| cannot_write(path))?;
        old.map_or(Ok(()), |old| this.take_access_list(&old)).with_context(|| {
            format!("cannot replace {path:?} and keep its permissions; remove it first")
        })?;
        Ok(this)
    }

    fn take_access_list(&self, old: &File) -> io::Result<()> {
        // No list is longer than 64 KiB.
        let mut room = vec![0u64; 16 << 10];
        let (list, bytes) = (room.as_mut_ptr().cast(), size_of_val(&*room) as u32);
        // SAFETY: both handles are open, and the second call reads what the first has written.
        unsafe {
            check(GetKernelObjectSecurity(
                old.as_raw_handle(),
                DACL_SECURITY_INFORMATION,
                list,
                bytes,
                &mut 0,
            ))?;
            check(SetKernelObjectSecurity(
                self.file.as_raw_handle(),
                DACL_SECURITY_INFORMATION,
                list,
            ))
        }
    }

    fn doom(&self, is_doomed: bool) -> io::Result<()> {
        let mark = FILE_DISPOSITION_INFO { DeleteFile: is_doomed };
        let (mark, bytes) = ((&raw const mark).cast(), size_of_val(&mark) as u32);
        // SAFETY: the handle is open, and the length is the record's.
        check(unsafe {
            SetFileInformationByHandle(self.file.as_raw_handle(), FileDispositionInfo, mark, bytes)
        })
    }

    /// A marked file cannot be opened again.
    pub(super) fn lend<T>(&self, adopt: impl FnOnce(&File) -> Result<T>) -> Result<T> {
        self.doom(false)?;
        let adopted = adopt(&self.file);
        self.doom(true)?;
        adopted
    }

    pub(super) fn publish(self, path: &Path) -> io::Result<()> {
        self.doom(false)?;
        drop(self.file);
        std::fs::rename(&self.name, path)
    }
}
