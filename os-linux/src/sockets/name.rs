//! Names a listening socket, and removes its file, if it has one, afterwards.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rdmem_core::Result;
use rdmem_core::internal::{ensure, error};
use rustix::fs::{Mode, chmod};
use rustix::net::SocketAddrUnix;

use crate::fork::Birth;
use crate::os::{OrError, random};

const MAX_NAME_BYTES: usize = 107;

/// Our own socket's name: a zero byte and an abstract name, or an absolute path.
pub(super) struct Name {
    pub(super) bytes: Vec<u8>,
    birth: Birth,
}

impl Name {
    pub(super) fn new(folder: Option<&Path>) -> Result<Self> {
        let name = format!("rdmem-{:016x}", u64::from_ne_bytes(random()?));
        let bytes = match folder {
            None => [b"\0", name.as_bytes()].concat(),
            Some(folder) => {
                let path = folder.join(&name).into_os_string().into_encoded_bytes();
                ensure!(
                    folder.is_absolute() && path.len() <= MAX_NAME_BYTES,
                    InvalidInput,
                    "the socket folder has a path of {} bytes; make it absolute and at most {}",
                    folder.as_os_str().len(),
                    MAX_NAME_BYTES - name.len() - 1
                );
                path
            }
        };
        Ok(Self { bytes, birth: Birth::now() })
    }

    fn path(&self) -> Option<&OsStr> {
        self.bytes.starts_with(b"/").then(|| OsStr::from_bytes(&self.bytes))
    }

    /// Lets other users connect to a bound socket. An abstract one has no permissions.
    pub(super) fn open_to_all(&self) -> Result<()> {
        self.path().map_or(Ok(()), |path| chmod(path, Mode::from_raw_mode(0o666))).or_error(error!(
            System,
            "cannot open a socket to other users: {os}; choose another socket folder"
        ))
    }
}

pub(super) fn socket_address(name: &[u8]) -> Result<SocketAddrUnix> {
    match name {
        [0, name @ ..] => SocketAddrUnix::new_abstract_name(name),
        path => SocketAddrUnix::new(path),
    }
    .or_error(error!(Malformed, "the address names no socket: {os}; carry its bytes unchanged"))
}

impl Drop for Name {
    fn drop(&mut self) {
        if let Some(path) = self.path().filter(|_| !self.birth.is_inherited()) {
            std::fs::remove_file(path).ok();
        }
    }
}
