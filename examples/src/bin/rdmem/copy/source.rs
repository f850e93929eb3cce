//! The file that `rdmem copy` reads.

use std::fs::{File, Metadata};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rdmem::{FileMode, OpenFile, Queue};

use super::options::{Options, is_ime};
use super::pipeline::SLOTS;
use super::system;

pub(super) struct Source<'a> {
    pub(super) path: &'a Path,
    /// `None` for an `ime:` path, which only a queue can open.
    file: Option<File>,
    /// As it was when it was opened, if it is a regular file.
    pub(super) before: Option<Metadata>,
}

impl<'a> Source<'a> {
    pub(super) fn open(path: &'a Path) -> Result<Self> {
        let mut this = Self { path, file: None, before: None };
        if !is_ime(path) {
            ensure!(system::is_device(path) || !path.is_dir(), "{path:?} is a folder; name a file");
            this.file = Some(File::open(path).with_context(|| this.cannot_read())?);
            this.before = this.metadata()?;
        }
        Ok(this)
    }

    fn metadata(&self) -> Result<Option<Metadata>> {
        self.file.as_ref().map_or(Ok(None), system::regular).with_context(|| self.cannot_read())
    }

    /// 0 if it is not known.
    pub(super) fn len(&self) -> u64 {
        self.before.as_ref().map_or(0, Metadata::len)
    }

    /// Gives the queue the file, and tells how many blocks may be read at once.
    pub(super) fn give_to(
        &self,
        queue: &mut Queue,
        options: &Options,
        notes: &mut String,
    ) -> Result<(OpenFile, usize)> {
        Ok(match &self.file {
            // A file that hides its size may be made up as it is read.
            Some(file) => {
                let ahead = if self.len() > 0 { SLOTS } else { 1 };
                (options.adopt(queue, file, FileMode::READ, notes)?, ahead)
            }
            None => (options.open_ime(queue, self.path, FileMode::READ, notes)?, SLOTS),
        })
    }

    pub(super) fn cannot_read(&self) -> String {
        format!("cannot read {:?}; check the path and its permissions", self.path)
    }

    pub(super) fn check_unchanged(&self) -> Result<()> {
        let state = |it: &Option<Metadata>| it.as_ref().map(|it| (it.len(), it.modified().ok()));
        ensure!(
            state(&self.before) == state(&self.metadata()?),
            "{:?} changed while it was being read; copy it when nothing is writing to it",
            self.path
        );
        Ok(())
    }
}
