//! Opens a file of the kernel's, and finds out what its pieces must respect.
#![expect(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rdmem_core::driver::{FileName, Op, Piece};
use rdmem_core::{FileInfo, FileMode, Result};
use rdmem_os_common::files::{USUAL_ALIGN, cannot_open, check_adopted, is_a_folder, no_direct_io};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, StatxFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Resource, getrlimit};

use crate::os::OrError;

pub(super) struct Opened {
    pub(super) fd: OwnedFd,
    pub(super) info: FileInfo,
    pub(super) is_character_device: bool,
    /// `ulimit -f` when it was opened, if that applies.
    size_limit: u64,
}

pub(super) fn flags_of(mode: FileMode) -> OFlags {
    let access = match (mode.contains(FileMode::READ), mode.contains(FileMode::WRITE)) {
        (_, false) => OFlags::RDONLY,
        (false, true) => OFlags::WRONLY,
        (true, true) => OFlags::RDWR,
    };
    let others = [(FileMode::CREATE, OFlags::CREATE), (FileMode::TRUNCATE, OFlags::TRUNC)];
    others
        .into_iter()
        .filter(|(ours, _)| mode.contains(*ours))
        .fold(access, |all, (_, it)| all | it)
}

impl Opened {
    /// Nothing is truncated unless it succeeds.
    pub(super) fn new(name: FileName<'_>, mode: FileMode) -> Result<Self> {
        let flags = (flags_of(mode) - OFlags::TRUNC) | OFlags::CLOEXEC | OFlags::NOCTTY;
        let open = |path: &[u8]| retry_on_intr(|| fs::open(path, flags, Mode::from(0o666)));
        let fd = match name {
            FileName::Path(path) => open(path),
            FileName::Handle { raw, .. } => {
                // SAFETY: `FileName` promises that it is open during this call.
                let theirs = unsafe { BorrowedFd::borrow_raw(raw as _) };
                check_allows(theirs, mode)?;
                let is_direct = fs::fcntl_getfl(theirs).is_ok_and(|it| it.contains(OFlags::DIRECT));
                match mode.contains(FileMode::DIRECT) && !is_direct && !is_stream(theirs)? {
                    // A copy would share its flags with the original.
                    true => open(format!("/proc/self/fd/{}", theirs.as_raw_fd()).as_bytes()),
                    false => rustix::io::fcntl_dupfd_cloexec(theirs, 0),
                }
            }
            _ => Err(Errno::NOTSUP),
        };
        let (fd, mut info) = (fd.or_error(cannot_open())?, FileInfo::default());
        let (kind, flags) = (kind_of(fd.as_fd())?, fs::fcntl_getfl(&fd).or_error(cannot_open())?);
        if kind == FileType::Directory {
            return Err(is_a_folder());
        }
        info.is_stream = is_stream(fd.as_fd())?;
        // On a pipe the flag means something else.
        if mode.contains(FileMode::DIRECT) || (flags.contains(OFlags::DIRECT) && !info.is_stream) {
            let aligns = (!info.is_stream).then(|| make_direct(&fd, kind, flags)).flatten();
            (info.memory_align, info.offset_align) = aligns.ok_or(no_direct_io())?;
        }
        if mode.contains(FileMode::TRUNCATE) && kind == FileType::RegularFile {
            fs::ftruncate(&fd, 0).or_error(cannot_open())?;
        }
        let size_limit =
            getrlimit(Resource::Fsize).current.filter(|_| kind == FileType::RegularFile);
        let is_character_device = kind == FileType::CharacterDevice;
        Ok(Self { fd, info, is_character_device, size_limit: size_limit.unwrap_or(u64::MAX) })
    }

    /// The kernel would send a signal for this write, which ends most programs.
    #[inline]
    pub(super) fn is_past_limit(&self, piece: &Piece) -> bool {
        piece.op() == Op::Write && piece.offset() >= self.size_limit
    }
}

fn kind_of(fd: BorrowedFd<'_>) -> Result<FileType> {
    Ok(FileType::from_raw_mode(fs::fstat(fd).or_error(cannot_open())?.st_mode))
}

fn is_stream(fd: BorrowedFd<'_>) -> Result<bool> {
    Ok(!matches!(kind_of(fd)?, FileType::RegularFile | FileType::BlockDevice)
        || fs::tell(fd) == Err(Errno::SPIPE))
}

fn check_allows(fd: BorrowedFd<'_>, mode: FileMode) -> Result<()> {
    let flags = fs::fcntl_getfl(fd).or_error(cannot_open())?;
    check_adopted(
        [OFlags::RDWR, flags_of(mode) & OFlags::RWMODE].contains(&(flags & OFlags::RWMODE)),
        mode.contains(FileMode::WRITE) && flags.contains(OFlags::APPEND) && !is_stream(fd)?,
    )
}

/// Returns the alignments of memory and of offsets, if the I/O will really be direct.
fn make_direct(fd: &OwnedFd, kind: FileType, flags: OFlags) -> Option<(usize, usize)> {
    fs::fcntl_setfl(fd, flags | OFlags::DIRECT).ok()?;
    let found = fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok();
    match found.filter(|it| it.stx_mask & StatxFlags::DIOALIGN.bits() != 0) {
        Some(it) => (it.stx_dio_offset_align > 0)
            .then_some((it.stx_dio_mem_align as _, it.stx_dio_offset_align as _)),
        // tmpfs takes the flag, and has only the page cache. A disk's node lies on one too.
        None => (kind == FileType::BlockDevice
            || fs::fstatfs(fd).ok()?.f_type != libc::TMPFS_MAGIC as _)
            .then_some((USUAL_ALIGN, USUAL_ALIGN)),
    }
}
