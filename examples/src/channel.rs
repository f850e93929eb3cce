//! A two-way channel between a process and one that it starts, whose standard input it becomes.

use std::fmt::Debug;
use std::fs::File;
use std::io::{self, Read, Write};

pub(crate) trait Channel: Read + Write + Debug + Send + Sync {}

impl<T: Read + Write + Debug + Send + Sync> Channel for T {}

#[cfg(target_os = "linux")]
pub(crate) fn pair() -> io::Result<(File, File)> {
    use std::os::fd::OwnedFd;
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    Ok((OwnedFd::from(ours).into(), OwnedFd::from(theirs).into()))
}

#[cfg(target_os = "linux")]
pub(crate) fn standard_input() -> io::Result<File> {
    std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned().map(File::from)
}

/// Only a named pipe goes both ways. It has one instance, so if a stranger opens it, we cannot.
#[cfg(windows)]
#[allow(unsafe_code)]
pub(crate) fn pair() -> io::Result<(File, File)> {
    use std::hash::{BuildHasher, RandomState};
    use std::os::windows::io::{HandleOrInvalid, OwnedHandle};

    use windows_sys::Win32::Storage::FileSystem::{
        FILE_FLAG_FIRST_PIPE_INSTANCE, PIPE_ACCESS_DUPLEX,
    };
    use windows_sys::Win32::System::Pipes::{CreateNamedPipeA, PIPE_REJECT_REMOTE_CLIENTS};

    let name = format!(r"\\.\pipe\rdmem-{:x}", RandomState::new().hash_one(std::process::id()));
    // Both sides write before they read.
    let (text, room) = (format!("{name}\0"), 2 * crate::MAX_MESSAGE_BYTES);
    let (access, mode) =
        (PIPE_ACCESS_DUPLEX | FILE_FLAG_FIRST_PIPE_INSTANCE, PIPE_REJECT_REMOTE_CLIENTS);
    // SAFETY: the name ends in a zero, and the handle is new unless it is the invalid one.
    let ours = unsafe {
        let pipe =
            CreateNamedPipeA(text.as_ptr(), access, mode, 1, room, room, 0, std::ptr::null());
        OwnedHandle::try_from(HandleOrInvalid::from_raw_handle(pipe))
    };
    let ours = ours.map_err(|_| io::Error::last_os_error())?;
    Ok((ours.into(), File::options().read(true).write(true).open(name)?))
}

#[cfg(windows)]
pub(crate) fn standard_input() -> io::Result<File> {
    std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned().map(File::from)
}
