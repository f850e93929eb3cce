//! The file that `rdmem copy` writes. It replaces an existing one whole, or not at all.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use atomic_write_file::AtomicWriteFile;

/// The path that `dst` stands for: inside it if it is a folder, and at the end of any links.
pub(super) fn resolve(src: &Path, source: &Metadata, dst: &Path) -> Result<PathBuf> {
    let path = match src.file_name() {
        Some(name) if dst.is_dir() => dst.join(name),
        _ => dst.to_owned(),
    };
    let Ok(existing) = path.metadata() else {
        ensure!(
            !path.is_symlink(),
            "{path:?} is a link that leads nowhere; remove it, or name its target"
        );
        let is_file_name = path
            .file_name()
            .is_some_and(|name| path.as_os_str().as_bytes().ends_with(name.as_bytes()));
        ensure!(is_file_name, "there is no folder {path:?}; make it, or name a file");
        return Ok(path);
    };
    if !existing.is_file() {
        return Ok(path);
    }
    ensure!(
        (existing.dev(), existing.ino()) != (source.dev(), source.ino()),
        "{src:?} and {path:?} are the same file; name another destination"
    );
    fs::canonicalize(&path).with_context(|| cannot_write(&path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}; check its folder, the permissions and the free space")
}

/// What the first process tells the second about the destination.
pub(super) struct Order {
    path: PathBuf,
    /// The permissions of a new file: those of the source, so that a private file stays private.
    mode: u32,
}

impl Order {
    pub(super) fn new(path: &Path, source: &Metadata) -> Self {
        Self {
            path: path.to_owned(),
            mode: if source.is_file() { source.mode() & 0o777 } else { 0o666 },
        }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        [&self.mode.to_le_bytes(), self.path.as_os_str().as_bytes()].concat()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (mode, path) =
            bytes.split_first_chunk().context("the first process named no destination")?;
        Ok(Self { path: OsStr::from_bytes(path).into(), mode: u32::from_le_bytes(*mode) })
    }
}

pub(super) struct Destination {
    path: PathBuf,
    sink: Sink,
}

enum Sink {
    /// It has no name until it is committed, so a killed process leaves nothing behind.
    File(AtomicWriteFile),
    /// A device or a pipe, which must not be replaced.
    Stream(File),
}

impl Destination {
    pub(super) fn open(Order { path, mode }: Order) -> Result<Self> {
        let open = || {
            // Opening an existing file also proves that we may change it.
            let existing =
                path.exists().then(|| File::options().write(true).open(&path)).transpose()?;
            match existing {
                Some(stream) if !stream.metadata()?.is_file() => Ok(Sink::Stream(stream)),
                _ => AtomicWriteFile::options().mode(mode).open(&path).map(Sink::File),
            }
        };
        Ok(Self { sink: open().with_context(|| cannot_write(&path))?, path })
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.sink {
            Sink::File(file) => file.write_all(bytes),
            Sink::Stream(stream) => stream.write_all(bytes),
        }
        .with_context(|| cannot_write(&self.path))
    }

    /// Puts the data on the disk, then gives it the destination's name.
    pub(super) fn commit(self) -> Result<()> {
        match self.sink {
            Sink::File(file) => file.commit().with_context(|| cannot_write(&self.path)),
            Sink::Stream(_) => Ok(()),
        }
    }
}
