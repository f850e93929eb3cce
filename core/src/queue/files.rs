//! Opens and closes files, and makes the requests that read, write and sync them.

use super::file_pieces::FileState;
use super::request::Aim;
use super::{Engine, Lane, Queue, Request};
use crate::driver::{FileInfo, FileMode, FileName, Op, PeerSlot};
use crate::meta::Id;
use crate::{Error, ErrorKind, Local, LocalMut, Result, ensure, error};

/// Names a file in the queue that opened it.
#[derive(Clone, Copy, Debug)]
pub struct OpenFile {
    start: FileTarget,
    info: FileInfo,
    driver: &'static str,
    fallback: Option<Error>,
}

/// A place in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileTarget {
    index: u32,
    stamp: u64,
    pub(super) offset: u64,
}

impl OpenFile {
    /// The place `offset` bytes into the file. A stream ignores the offset.
    #[inline]
    pub fn at(&self, offset: u64) -> FileTarget {
        FileTarget { offset, ..self.start }
    }

    /// The alignment that it needs, and whether it is a stream.
    pub fn info(&self) -> FileInfo {
        self.info
    }

    /// The name of its driver, such as `"uring"`.
    pub fn driver(&self) -> &'static str {
        self.driver
    }

    /// Why a driver of higher priority could not serve it, if one could not.
    pub fn fallback(&self) -> Option<Error> {
        self.fallback
    }
}

/// A file that is about to be opened.
#[must_use = "nothing is opened until `open` is called"]
pub struct FileBuilder<'a> {
    queue: &'a mut Queue,
    name: FileName<'a>,
    mode: FileMode,
    via: &'a str,
}

impl<'a> FileBuilder<'a> {
    /// The default is `FileMode::READ`.
    pub fn mode(self, mode: FileMode) -> Self {
        Self { mode, ..self }
    }

    /// Uses the driver of this name and no other. The default, `"auto"`, takes the one of highest
    /// priority that can serve the file. Letter case and surrounding spaces do not matter.
    pub fn via(self, driver: &'a str) -> Self {
        Self { via: driver.trim(), ..self }
    }

    /// Opens the file, which may block as the system's own call does.
    pub fn open(self) -> Result<OpenFile> {
        ensure!(
            self.mode.contains(FileMode::WRITE) || self.mode - FileMode::DIRECT == FileMode::READ,
            InvalidInput,
            "a file needs `READ` or `WRITE`, and `WRITE` to be created or truncated; add that mode"
        );
        let lanes = &mut self.queue.engine.lanes;
        let id = lanes.take_from_annex().ok_or(error!(
            Exhausted,
            "the queue has all its {} files open; close one and poll, or raise `max_files`",
            lanes.annex_capacity()
        ))?;
        lanes[id] = Lane::default();
        self.queue
            .offer_file(id, self.name, self.mode, self.via)
            .inspect_err(|_| self.queue.close_file_lane(id))
    }
}

impl Engine {
    #[inline]
    pub(super) fn file(&self, target: FileTarget) -> Result<(Id<Lane>, &FileState)> {
        let open = |id: Id<Lane>| match &self.lanes[id] {
            Lane { stamp, closing: false, file: Some(file), .. } if *stamp == target.stamp => {
                Some((id, file))
            }
            _ => None,
        };
        self.lanes.id(target.index as usize).and_then(open).ok_or_else(|| {
            error!(
                WrongOwner,
                "this file has been closed, or belongs to another queue; open it here"
            )
        })
    }
}

impl Queue {
    /// Starts to open the file with this path, in the bytes of the system's `OsStr`. The OS crates
    /// add `file`, which takes a `Path`.
    pub fn file_by_bytes<'a>(&'a mut self, path: &'a [u8]) -> FileBuilder<'a> {
        FileBuilder { queue: self, name: FileName::Path(path), mode: FileMode::READ, via: "auto" }
    }

    /// # Safety
    ///
    /// The handle stays open for as long as the builder lives.
    #[doc(hidden)]
    #[expect(unsafe_code)]
    pub unsafe fn file_by_handle(&mut self, handle: isize) -> FileBuilder<'_> {
        FileBuilder { name: FileName::Handle { raw: handle }, ..self.file_by_bytes(b"") }
    }

    /// Closes a file once the requests that it has been given are done. Only a sync reports
    /// whether written bytes have reached the disk.
    pub fn close_file(&mut self, file: OpenFile) -> Result<()> {
        let (id, _) = self.engine.file(file.start)?;
        self.close_file_lane(id);
        Ok(())
    }

    fn close_file_lane(&mut self, id: Id<Lane>) {
        self.engine.lanes[id].closing = true;
        self.engine.list(id);
        self.unlist_if_idle(id);
    }

    /// Fills `local` from a file. Reaching its end gives a short count, and no error.
    #[inline]
    pub fn read<L: LocalMut>(&mut self, local: L, from: FileTarget) -> Request<'_, L> {
        self.request(local, Op::Read, Aim::File(from))
    }

    /// Writes `local` to a file.
    #[inline]
    pub fn write<L: Local>(&mut self, local: L, to: FileTarget) -> Request<'_, L> {
        self.request(local, Op::Write, Aim::File(to))
    }

    /// Does `fsync` after all earlier requests to the file, and before any later one. Once a sync
    /// has failed, so does every later one, since the system may have dropped the bytes.
    pub fn sync(&mut self, file: OpenFile) -> Request<'_, ()> {
        self.request((), Op::Sync, Aim::File(file.start))
    }

    /// As [`sync`](Self::sync), with `fdatasync`.
    pub fn sync_data(&mut self, file: OpenFile) -> Request<'_, ()> {
        self.request((), Op::SyncData, Aim::File(file.start))
    }

    fn offer_file(
        &mut self,
        id: Id<Lane>,
        name: FileName<'_>,
        mode: FileMode,
        via: &str,
    ) -> Result<OpenFile> {
        let (stamp, index, mut fallback) = (self.next_stamp(), id.index() as u32, None);
        let is_wanted = |name: &str| [name, "auto"].iter().any(|it| it.eq_ignore_ascii_case(via));
        ensure!(
            self.transports.iter().any(|it| it.info.for_files && is_wanted(it.info.name)),
            InvalidInput,
            "the queue has no driver of that name for files; use `auto`, or one that it has, such as `threads`"
        );
        let drivers = self.transports.iter_mut().enumerate();
        for (place, transport) in
            drivers.filter(|(_, it)| it.info.for_files && is_wanted(it.info.name))
        {
            let info = match transport.driver.open_file(PeerSlot(index), name, mode) {
                Err(error) if error.kind() == ErrorKind::Unreachable => {
                    fallback.get_or_insert(error);
                    continue;
                }
                opened => opened?,
            };
            let Some(info) = info else { continue };
            self.engine.lanes[id] = Lane {
                stamp,
                open_drivers: 1 << place,
                driver: Some(place),
                max_piece_bytes: transport.info.max_piece_bytes,
                file: Some(FileState::new(info, mode)),
                // Its requests report a loss, which is no peer's.
                told: true,
                ..Lane::default()
            };
            if !transport.is_polled {
                transport.driver.wait_handle().map_or(Ok(()), |it| self.waiter.watch(it))?;
                transport.is_polled = true;
            }
            let start = FileTarget { index, stamp, offset: 0 };
            return Ok(OpenFile { start, info, driver: transport.info.name, fallback });
        }
        Err(fallback
            .unwrap_or(error!(Unreachable, "no driver that was asked takes this path; use `auto`")))
    }
}

debug_fields!(FileBuilder<'a>: |this| { mode: this.mode, via: this.via });
