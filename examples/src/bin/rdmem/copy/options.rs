//! The options of `rdmem copy`, and how they open a file.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rdmem::{ErrorKind, FileMode, OpenFile, Placement, Queue, QueueExt};

use super::system;
use crate::network::Network;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The file to read. With --listen, the file to write.
    pub(super) src: PathBuf,
    /// The file to write, or a folder to write it in. It changes only if the whole copy succeeds.
    #[arg(required_unless_present_any = ["listen", "connect"], conflicts_with_all = ["listen", "connect"])]
    pub(super) dst: Option<PathBuf>,
    #[command(flatten)]
    pub(super) network: Network,
    /// Where the blocks lie: default, hbm, prefer-hbm, or any other placement, such as node=1,thp.
    #[arg(long, default_value = "default", value_name = "PLACEMENT")]
    memory: Placement,
    /// Require pages of 2 MiB.
    #[arg(long)]
    huge: bool,
    /// The driver for the files: auto, threads, and uring on Linux or iocp on Windows.
    #[arg(long, default_value = "auto", value_parser = driver)]
    files: String,
    /// Bypass the page cache for each file that allows it.
    #[arg(long)]
    direct: bool,
}

pub(crate) fn driver(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    ["auto", system::DRIVER, "threads"]
        .contains(&&name[..])
        .then_some(name)
        .ok_or(format!("use auto, {} or threads", system::DRIVER))
}

pub(super) fn is_ime(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"ime:")
}

impl Options {
    pub(crate) fn check(&self) -> Result<()> {
        self.placement().and_then(|_| self.network.check())
    }

    /// Gives the queue a file. Adds a line to `notes` for each option that it cannot follow.
    pub(super) fn adopt(
        &self,
        queue: &mut Queue,
        file: &File,
        mode: FileMode,
        notes: &mut String,
    ) -> Result<OpenFile> {
        let mut adopt = |mode| queue.adopt_file(file).mode(mode).via(&self.files).open();
        // Padding the last block would overwrite what follows it on a device.
        let may_pad = mode == FileMode::READ || system::regular(file)?.is_some();
        let direct = || match adopt(mode | FileMode::DIRECT) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
            opened => Ok(Some(opened?)),
        };
        let direct = (self.direct && may_pad).then(|| system::try_direct(file, direct));
        let file = match direct.transpose()?.flatten() {
            Some(direct) => direct,
            None => {
                self.note_not_direct(mode, notes);
                adopt(mode)?
            }
        };
        notes.extend(
            file.fallback().map(|why| format!("rdmem: fell back to {}: {why}\n", file.driver())),
        );
        Ok(file)
    }

    /// As `adopt`, for an `ime:` path. Only one driver takes those, whatever `--files` says.
    pub(super) fn open_ime(
        &self,
        queue: &mut Queue,
        path: &Path,
        mode: FileMode,
        notes: &mut String,
    ) -> Result<OpenFile> {
        self.note_not_direct(mode, notes);
        queue.file(path).mode(mode).open().with_context(|| format!("{path:?}"))
    }

    fn note_not_direct(&self, mode: FileMode, notes: &mut String) {
        let which = if mode == FileMode::READ { "source" } else { "destination" };
        if self.direct {
            *notes += &format!("rdmem: the {which} has no direct I/O, so it got ordinary I/O\n");
        }
    }

    /// What `--memory` and `--huge` ask for together.
    pub(super) fn placement(&self) -> Result<Placement> {
        let huge = if self.huge { "2m" } else { "" };
        format!("{huge},{}", self.memory).parse().ok().context(
            "`--huge` requires pages of 2 MiB, and `--memory` asks for others; leave one out",
        )
    }
}
