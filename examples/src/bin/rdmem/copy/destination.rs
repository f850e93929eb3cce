//! The file that `rdmem copy` writes. It replaces an existing one whole, or not at all.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rdmem::{FileMode, OpenFile, Queue, QueueExt};
use tempfile::TempPath;

use super::options::{Options, is_ime};
use super::source::Source;
use super::system::{self, Draft};

/// The path that `dst` stands for: inside it if it is a folder, and at the end of any links.
pub(super) fn resolve(source: &Source<'_>, dst: &Path) -> Result<PathBuf> {
    if is_taken_as_it_is(dst) {
        return Ok(dst.to_owned());
    }
    let (src, is_regular) = (source.path, source.before.is_some());
    let plain = src.to_str().and_then(|it| it.strip_prefix("ime:")).map_or(src, Path::new);
    let path = match plain.file_name() {
        Some(name) if dst.is_dir() => dst.join(name),
        _ => dst.to_owned(),
    };
    ensure!(
        !(is_regular && path.is_file() && same_file::is_same_file(src, &path).unwrap_or(false)),
        "{src:?} and {path:?} are the same file; name another destination"
    );
    follow_links(path)
}

fn is_taken_as_it_is(path: &Path) -> bool {
    is_ime(path) || system::is_device(path)
}

fn follow_links(path: PathBuf) -> Result<PathBuf> {
    let Ok(existing) = path.metadata() else {
        ensure!(
            !path.is_symlink(),
            "{path:?} is a link that leads nowhere; remove it, or name its target"
        );
        let is_file_name = path.file_name().is_some_and(|name| {
            path.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes())
        });
        ensure!(is_file_name, "there is no folder {path:?}; make it, or name a file");
        return Ok(path);
    };
    if !existing.is_file() || !path.is_symlink() {
        return Ok(path);
    }
    fs::canonicalize(&path).with_context(|| cannot_write(&path))
}

pub(super) fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}; check its folder, the permissions and the free space")
}

/// What the first process tells the second about the destination.
pub(super) struct Order {
    path: PathBuf,
    /// The permissions of a new file: those of the source, so that a private file stays private.
    mode: u32,
}

impl Order {
    pub(super) fn new(path: &Path, source: Option<&Metadata>) -> Self {
        Self { path: path.to_owned(), mode: source.map_or(0o666, system::mode) }
    }

    pub(super) fn of_listener(path: &Path) -> Result<Self> {
        if is_taken_as_it_is(path) {
            return Ok(Self::new(path, None));
        }
        ensure!(!path.is_dir(), "{path:?} is a folder; with `--listen`, name the file itself");
        Ok(Self::new(&follow_links(path.to_owned())?, None))
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        [&self.mode.to_le_bytes(), self.path.as_os_str().as_encoded_bytes()].concat()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (mode, path) =
            bytes.split_first_chunk().context("the first process named no destination")?;
        Ok(Self { path: system::path(path)?, mode: u32::from_le_bytes(*mode) })
    }
}

pub(super) struct Destination {
    path: PathBuf,
    target: Target,
}

enum Target {
    Draft(Draft),
    /// A device or a pipe, which must not be replaced.
    Stream(File),
    /// A new file that is written in place, since the driver cannot rename.
    Ime,
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

/// Runs `make` on a hidden name beside `path`. The name goes when it is dropped.
pub(super) fn hidden<T>(
    path: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().prefix(".rdmem").make_in(folder_of(path), make)?.into_parts())
}

impl Destination {
    pub(super) fn open(Order { path, mode }: Order) -> Result<Self> {
        if is_ime(&path) {
            return Ok(Self { path, target: Target::Ime });
        }
        // Opening an existing file also proves that we may change it.
        let exists = system::is_device(&path) || path.exists();
        let old = exists.then(|| File::options().write(true).open(&path)).transpose();
        let target = match old.with_context(|| cannot_write(&path))? {
            Some(old) if system::regular(&old)?.is_none() => Target::Stream(old),
            old => Target::Draft(Draft::new(&path, mode, old)?),
        };
        Ok(Self { path, target })
    }

    pub(super) fn is_file(&self) -> bool {
        !matches!(self.target, Target::Stream(_))
    }

    pub(super) fn give_to(
        &self,
        queue: &mut Queue,
        options: &Options,
        notes: &mut String,
    ) -> Result<OpenFile> {
        match &self.target {
            Target::Draft(draft) => {
                draft.lend(|it| options.adopt(queue, it, FileMode::WRITE, notes))
            }
            Target::Stream(file) => options.adopt(queue, file, FileMode::WRITE, notes),
            Target::Ime => {
                self.check_new_in_ime(queue)?;
                options.open_ime(queue, &self.path, FileMode::WRITE | FileMode::CREATE, notes)
            }
        }
    }

    /// An old file could not be replaced whole, and might be the source under another name.
    fn check_new_in_ime(&self, queue: &mut Queue) -> Result<()> {
        let is_missing =
            |code| io::Error::from_raw_os_error(code).kind() == io::ErrorKind::NotFound;
        match queue.file(&self.path).open() {
            Ok(_) => {
                bail!("{:?} exists, and `copy` replaces nothing in IME; remove it first", self.path)
            }
            Err(error) if error.os_code().is_some_and(is_missing) => Ok(()),
            Err(error) => Err(error).with_context(|| format!("{:?}", self.path)),
        }
    }

    pub(super) fn cannot_write(&self) -> String {
        cannot_write(&self.path)
    }

    /// Cuts any padding off, puts the data on the disk, then gives it the destination's name.
    pub(super) fn commit(self, queue: &mut Queue, file: OpenFile, bytes: u64) -> Result<()> {
        if let Target::Ime = self.target {
            queue.sync(file).run()?.result().with_context(|| self.cannot_write())?;
        }
        queue.close_file(file)?;
        let Target::Draft(draft) = self.target else { return Ok(()) };
        let synced = draft.file.set_len(bytes).and_then(|()| draft.file.sync_all());
        synced.and_then(|()| draft.publish(&self.path)).with_context(|| cannot_write(&self.path))
    }
}
