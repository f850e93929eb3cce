//! The file that `rdmem copy` writes. It replaces an existing one whole, or not at all.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD, OFlags, linkat};
use tempfile::TempPath;

/// The path that `dst` stands for: inside it if it is a folder, and at the end of any links.
pub(super) fn resolve(src: &Path, source: &Metadata, dst: &Path) -> Result<PathBuf> {
    let path = match src.file_name() {
        Some(name) if dst.is_dir() => dst.join(name),
        _ => dst.to_owned(),
    };
    let is_source =
        |it: Metadata| it.is_file() && (it.dev(), it.ino()) == (source.dev(), source.ino());
    ensure!(
        !path.metadata().is_ok_and(is_source),
        "{src:?} and {path:?} are the same file; name another destination"
    );
    follow_links(path)
}

fn follow_links(path: PathBuf) -> Result<PathBuf> {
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

    pub(super) fn of_listener(path: &Path) -> Result<Self> {
        ensure!(!path.is_dir(), "{path:?} is a folder; with `--listen`, name the file itself");
        Ok(Self { path: follow_links(path.to_owned())?, mode: 0o666 })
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
    file: File,
    state: State,
}

enum State {
    /// The file has no name until it is committed, so a killed process leaves nothing behind.
    Unnamed,
    /// The file system has no unnamed files. This name goes if it is dropped.
    Hidden(TempPath),
    /// A device or a pipe, which must not be replaced.
    Stream,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

/// Runs `make` on a hidden name beside `path`.
fn hidden<T>(path: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().prefix(".rdmem").make_in(folder_of(path), make)?.into_parts())
}

impl Destination {
    pub(super) fn open(Order { path, mode }: Order) -> Result<Self> {
        // Opening an existing file also proves that we may change it.
        let old = path.exists().then(|| File::options().write(true).open(&path)).transpose();
        let old = match old.with_context(|| cannot_write(&path))? {
            Some(file) if !file.metadata()?.is_file() => {
                return Ok(Self { path, file, state: State::Stream });
            }
            other => other.map(|file| file.metadata()).transpose()?,
        };
        let mut options = File::options();
        options.write(true).mode(if old.is_some() { 0o600 } else { mode });
        let unnamed =
            options.clone().custom_flags(OFlags::TMPFILE.bits() as i32).open(folder_of(&path));
        let mut named = |_| hidden(&path, |name| options.create_new(true).open(name));
        let (file, state) = unnamed
            .map(|file| (file, State::Unnamed))
            .or_else(|error| named(error).map(|(file, name)| (file, State::Hidden(name))))
            .with_context(|| cannot_write(&path))?;
        if let Some(old) = old {
            fchown(&file, Some(old.uid()), Some(old.gid())).with_context(|| {
                format!("cannot replace {path:?} and keep its owner and group; remove it first")
            })?;
            file.set_permissions(old.permissions()).with_context(|| cannot_write(&path))?;
        }
        Ok(Self { path, file, state })
    }

    pub(super) fn is_file(&self) -> bool {
        !matches!(self.state, State::Stream)
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    pub(super) fn cannot_write(&self) -> String {
        cannot_write(&self.path)
    }

    /// Cuts any padding off, puts the data on the disk, then gives it the destination's name.
    pub(super) fn commit(self, bytes: u64) -> Result<()> {
        let Self { path, file, state } = self;
        let ours = format!("/proc/self/fd/{}", file.as_raw_fd());
        let link = |name: &Path| Ok(linkat(CWD, &ours, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let sync = || file.set_len(bytes).and_then(|()| file.sync_all());
        let commit = || -> io::Result<()> {
            let name = match state {
                State::Stream => return Ok(()),
                State::Hidden(name) => sync().map(|()| name)?,
                State::Unnamed => sync().and_then(|()| hidden(&path, link))?.1,
            };
            name.persist(&path).map_err(|failure| failure.error)?;
            // A folder that may only be written cannot be opened to sync it.
            File::open(folder_of(&path)).map_or(Ok(()), |folder| folder.sync_all())
        };
        commit().with_context(|| cannot_write(&path))
    }
}
