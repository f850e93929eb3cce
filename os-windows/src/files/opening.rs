//! Opens a file for overlapped I/O, and finds out what its pieces must respect.
#![expect(unsafe_code)]

use std::fs::File;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use std::ptr;

use rdmem_core::driver::FileName;
use rdmem_core::internal::error;
use rdmem_core::{FileInfo, FileMode, Result};
use rdmem_os_common::files::{USUAL_ALIGN, cannot_open, check_adopted, is_a_folder, no_direct_io};
use windows_sys::Wdk::Storage::FileSystem::{
    FILE_INFORMATION_CLASS, FILE_NO_INTERMEDIATE_BUFFERING, FileAccessInformation,
    FileModeInformation, NtQueryInformationFile,
};
use windows_sys::Win32::Foundation::{
    ERROR_NOT_SUPPORTED, GENERIC_READ, GENERIC_WRITE, HANDLE, RtlNtStatusToDosError,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_APPEND_DATA, FILE_FLAG_NO_BUFFERING, FILE_FLAG_OVERLAPPED, FILE_READ_DATA,
    FILE_SHARE_DELETE, FILE_SHARE_READ, FILE_SHARE_WRITE, FILE_STORAGE_INFO, FILE_TYPE_DISK,
    FILE_WRITE_DATA, FileStorageInfo, GetFileInformationByHandleEx, GetFileType, ReOpenFile,
};
use windows_sys::Win32::System::Pipes::GetNamedPipeInfo;

use crate::os::{Called, OrError, THIS_PROCESS, code_of, duplicate, owned};

pub(super) struct Opened {
    /// Its handle may be overlapped, so the standard library must neither read nor write it.
    file: File,
    pub(super) info: FileInfo,
    pub(super) is_pipe: bool,
}

impl Opened {
    /// Nothing is truncated unless it succeeds. A handle that cannot be opened anew is duplicated
    /// if `may_duplicate`, and then may be synchronous or belong to a port of the user's.
    pub(super) fn new(name: FileName<'_>, mode: FileMode, may_duplicate: bool) -> Result<Self> {
        let wants_direct = mode.contains(FileMode::DIRECT);
        let (file, is_direct) = match name {
            FileName::Path(path) => (open(path, mode)?, wants_direct),
            FileName::Handle { raw, .. } => adopt(raw as HANDLE, mode, may_duplicate)?,
            _ => Err(ERROR_NOT_SUPPORTED).or_error(cannot_open())?,
        };
        let mut info = FileInfo::default();
        info.is_stream = is_stream(file.as_raw_handle());
        if !info.is_stream && file.metadata().is_ok_and(|it| it.is_dir()) {
            return Err(is_a_folder());
        }
        if is_direct && !info.is_stream {
            let sector_bytes = sector_bytes(&file).unwrap_or(USUAL_ALIGN);
            (info.memory_align, info.offset_align) = (sector_bytes, sector_bytes);
        } else if wants_direct {
            return Err(no_direct_io());
        }
        if mode.contains(FileMode::TRUNCATE) && !info.is_stream {
            file.set_len(0).map_err(code_of).or_error(cannot_open())?;
        }
        Ok(Self { is_pipe: info.is_stream && is_pipe(file.as_raw_handle()), file, info })
    }

    pub(super) fn handle(&self) -> HANDLE {
        self.file.as_raw_handle()
    }

    /// On a pipe the system's call would wait for the reader.
    pub(super) fn sync(&self) -> Called<usize> {
        let synced = (!self.info.is_stream).then(|| self.file.sync_all().map_err(code_of));
        synced.unwrap_or(Err(ERROR_NOT_SUPPORTED)).map(|()| 0)
    }
}

fn flags(is_direct: bool) -> u32 {
    FILE_FLAG_OVERLAPPED | if is_direct { FILE_FLAG_NO_BUFFERING } else { 0 }
}

fn open(path: &[u8], mode: FileMode) -> Result<File> {
    let path = Path::new(str::from_utf8(path).map_err(|_| {
        error!(InvalidInput, "the path is not valid Unicode; open the file yourself, and adopt it")
    })?);
    let mut options = File::options();
    options.read(mode.contains(FileMode::READ)).write(mode.contains(FileMode::WRITE));
    options
        .create(mode.contains(FileMode::CREATE))
        .custom_flags(flags(mode.contains(FileMode::DIRECT)));
    match options.open(path) {
        Err(_) if path.is_dir() => Err(is_a_folder()),
        opened => opened.map_err(code_of).or_error(cannot_open()),
    }
}

/// Also returns whether the file is unbuffered.
fn adopt(theirs: HANDLE, mode: FileMode, may_duplicate: bool) -> Result<(File, bool)> {
    let access = query(theirs, FileAccessInformation).or_error(cannot_open())?;
    let (reads, writes) = (mode.contains(FileMode::READ), mode.contains(FileMode::WRITE));
    check_adopted(
        (!reads || access & FILE_READ_DATA != 0)
            && (!writes || access & (FILE_WRITE_DATA | FILE_APPEND_DATA) != 0),
        writes && access & FILE_WRITE_DATA == 0 && !is_stream(theirs),
    )?;
    let was_direct =
        query(theirs, FileModeInformation).is_ok_and(|it| it & FILE_NO_INTERMEDIATE_BUFFERING != 0);
    let is_direct = was_direct || mode.contains(FileMode::DIRECT);
    let access = if reads { GENERIC_READ } else { 0 } | if writes { GENERIC_WRITE } else { 0 };
    let sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    let anew = match is_stream(theirs) {
        true => Err(ERROR_NOT_SUPPORTED),
        // SAFETY: the system checks the old handle, and the other is new.
        false => unsafe { owned(ReOpenFile(theirs, access, sharing, flags(is_direct))) },
    };
    match anew {
        Err(_) if may_duplicate => {
            Ok((duplicate(THIS_PROCESS, theirs).or_error(cannot_open())?.into(), was_direct))
        }
        anew => anew.map(|it| (it.into(), is_direct)).or_error(error!(
            Unreachable,
            "cannot open the handle's file anew for overlapped I/O: {os}; open it by its path or \
             with sharing, or use the driver `threads`"
        )),
    }
}

fn is_stream(file: HANDLE) -> bool {
    // SAFETY: the system checks the handle.
    unsafe { GetFileType(file) != FILE_TYPE_DISK }
}

/// `GetFileType` would take a socket for one.
fn is_pipe(file: HANDLE) -> bool {
    let none = ptr::null_mut();
    // SAFETY: the system checks the handle, and each pointer may be null.
    unsafe { GetNamedPipeInfo(file, none, none, none, none) != 0 }
}

/// For a class whose record is one number.
fn query(file: HANDLE, class: FILE_INFORMATION_CLASS) -> Called<u32> {
    let (mut number, mut outcome) = (0u32, Default::default());
    // SAFETY: the length is the number's. The system answers these classes itself, at once.
    unsafe {
        match NtQueryInformationFile(file, &mut outcome, (&raw mut number).cast(), 4, class) {
            0 => Ok(number),
            status => Err(RtlNtStatusToDosError(status)),
        }
    }
}

fn sector_bytes(file: &File) -> Option<usize> {
    let mut info = FILE_STORAGE_INFO::default();
    let (into, length) = (ptr::from_mut(&mut info).cast(), size_of::<FILE_STORAGE_INFO>() as u32);
    // SAFETY: the length is the record's.
    unsafe { GetFileInformationByHandleEx(file.as_raw_handle(), FileStorageInfo, into, length) };
    Some(info.LogicalBytesPerSector as usize).filter(|bytes| bytes.is_power_of_two())
}
