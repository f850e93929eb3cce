//! A file that stands in for a reservation's ordinary pages, one commit at a time: huge pages from
//! the kernel's pool, or blocks of a file system.
//!
//! Invariant: the file is as long as the reservation. A committed range is mapped from it, at the
//! same offsets, if and only if its pages are marked.
#![expect(unsafe_code)]

use std::alloc::Layout;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

use rdmem_core::internal::{Sharing, ensure, error};
use rdmem_core::{Folder, Result};
use rustix::fs::{
    FallocateFlags, IFlags, OFlags, SealFlags, fallocate, fstatfs, ftruncate, ioctl_setflags,
};
use rustix::io::retry_on_intr;

use super::text;
use crate::fork::Birth;
use crate::os::{OrError, random};
use crate::{METADATA, headroom, memfd};

const HUGETLBFS_MAGIC: u32 = 0x9584_58f6;
const TMPFS_MAGIC: u32 = 0x0102_1994;

#[derive(Debug)]
pub(crate) struct Overlay {
    pub(crate) file: OwnedFd,
    pub(crate) birth: Birth,
    /// Its name among shared objects. A file in a folder has none: it cannot be sealed against
    /// shrinking, so no peer would map it.
    id: Option<u64>,
    pub(super) base: usize,
    page_bytes: usize,
    /// One for each page. Relaxed suffices: whoever has a byte of a commit got it, through the
    /// holder's own Release and Acquire, after these were written.
    marks: NonNull<[AtomicBool]>,
}

// SAFETY: `marks` is owned, and holds atomics.
unsafe impl Send for Overlay {}
// SAFETY: as for `Send`.
unsafe impl Sync for Overlay {}

impl Overlay {
    /// Huge pages, of which it reserves none.
    pub(super) fn huge(reservation: &Range<usize>, page_bytes: usize) -> Result<Self> {
        let file = memfd::create_huge(reservation.len(), page_bytes)?;
        memfd::seal(&file, SealFlags::SEAL)?;
        Self::new(file, Some(u64::from_ne_bytes(random()?)), reservation, page_bytes)
    }

    /// A file that never has a name, so that nothing is left behind however the process ends.
    pub(super) fn in_folder(reservation: &Range<usize>, folder: &Folder) -> Result<Self> {
        let (bytes, page_bytes) = (reservation.len(), rustix::param::page_size());
        let failed = error!(
            System,
            "cannot make a file of {} bytes in the placement's folder: {os}; name a folder that \
             you can write in, on a file system with `O_TMPFILE` and `mmap`",
            bytes
        );
        let flags = OFlags::TMPFILE | OFlags::EXCL | OFlags::RDWR;
        let file = text::open(format_args!("{}", folder.as_str()), flags).or_error(failed)?;
        ensure!(
            fstatfs(&file).or_error(failed)?.f_type as u32 != HUGETLBFS_MAGIC,
            InvalidInput,
            "the placement's folder holds huge pages, not files; ask for `2m` or `1g` instead"
        );
        // Btrfs would need new blocks for each write otherwise. Other file systems refuse this.
        ioctl_setflags(&file, IFlags::NOCOW).ok();
        memfd::check_size(bytes)?;
        ftruncate(&file, bytes as u64).or_error(failed)?;
        // A mapping that fails over the reservation would leave a hole in it, so try one elsewhere.
        memfd::try_mapping(&file).or_error(failed)?;
        Self::new(file, None, reservation, page_bytes)
    }

    fn new(
        file: OwnedFd,
        id: Option<u64>,
        range: &Range<usize>,
        page_bytes: usize,
    ) -> Result<Self> {
        let pages = range.len() / page_bytes;
        // `METADATA` reserves zeros, and needs no commit.
        let marks = NonNull::slice_from_raw_parts(METADATA.reserve(layout(pages))?.cast(), pages);
        Ok(Self { file, birth: Birth::now(), id, base: range.start, page_bytes, marks })
    }

    pub(crate) fn offset_of(&self, address: usize) -> u64 {
        (address - self.base) as u64
    }

    pub(crate) fn is_huge(&self) -> bool {
        self.id.is_some()
    }

    pub(crate) fn sharing(&self) -> Option<Sharing> {
        Some(Sharing { handle: self.file.as_raw_fd() as isize, id: self.id? })
    }

    /// Whether the committed range that has `address` is mapped from the file.
    pub(crate) fn covers(&self, address: usize) -> bool {
        self.mark_of(address).is_some_and(|mark| mark.load(Ordering::Relaxed))
    }

    pub(crate) fn mark(&self, range: &Range<usize>, covers: bool) {
        let marks = range.clone().step_by(self.page_bytes).filter_map(|page| self.mark_of(page));
        marks.for_each(|mark| mark.store(covers, Ordering::Relaxed));
    }

    fn mark_of(&self, address: usize) -> Option<&AtomicBool> {
        // SAFETY: `new` reserved that many zeroed bytes, and only `drop` releases them.
        unsafe { self.marks.as_ref() }.get(address.checked_sub(self.base)? / self.page_bytes)
    }

    /// Takes a range's blocks from the file system, so that no store can find it full.
    pub(crate) fn allocate(&self, range: &Range<usize>) -> Result<()> {
        let failed = error!(
            OutOfMemory,
            "cannot take {} bytes from the placement's file system: {os}; \
             free some space, or name a folder on one that has `fallocate`",
            range.len()
        );
        let space = fstatfs(&self.file).or_error(failed)?;
        // Asking for too much would fill it for a moment, for everyone.
        let free = space.f_bavail.saturating_mul(space.f_frsize as u64);
        ensure!(
            space.f_blocks == 0 || range.len() as u64 <= free,
            OutOfMemory,
            "cannot commit {} bytes: the placement's file system has only {} free; \
             free some space, or name another folder",
            range.len(),
            free
        );
        if space.f_type as u32 == TMPFS_MAGIC {
            headroom::check(range.len(), true)?;
        }
        self.fallocate(range, FallocateFlags::empty()).or_error(failed)
    }

    /// Gives a range's pages or blocks back, which makes it zeros. False means that it cannot.
    pub(crate) fn discard(&self, range: &Range<usize>) -> bool {
        self.fallocate(range, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE).is_ok()
    }

    fn fallocate(&self, range: &Range<usize>, flags: FallocateFlags) -> rustix::io::Result<()> {
        let (offset, bytes) = (self.offset_of(range.start), range.len() as u64);
        retry_on_intr(|| fallocate(&self.file, flags, offset, bytes))
    }
}

fn layout(pages: usize) -> Layout {
    // The addresses have been reserved, so a byte for each page of them is a valid size.
    Layout::array::<AtomicBool>(pages).unwrap_or(Layout::new::<AtomicBool>())
}

impl Drop for Overlay {
    fn drop(&mut self) {
        // SAFETY: `new` reserved it with this layout, and every reference to it borrowed `self`.
        unsafe { METADATA.release(self.marks.cast(), layout(self.marks.len())) };
    }
}
