//! The calls that reserve ranges of addresses, and change what is behind them.
#![expect(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};

use rdmem_core::internal::error;
use rdmem_core::{Error, Result};
use rustix::mm::{
    Advice, MapFlags, MprotectFlags, ProtFlags, madvise, mlock, mmap, mmap_anonymous, mprotect,
    munmap,
};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use crate::os::OrError;

/// Checks the result of an `mmap` of `bytes`.
pub(crate) fn mapped(
    result: rustix::io::Result<*mut std::ffi::c_void>,
    bytes: usize,
) -> Result<NonNull<u8>> {
    let failed = error!(
        OutOfMemory,
        "cannot map {} bytes: {os}; use a smaller arena, or raise `ulimit -v` or `vm.max_map_count`",
        bytes
    );
    NonNull::new(result.or_error(failed)?.cast()).ok_or(failed)
}

/// Maps a file at an offset, or else anonymous pages, over a range, with no access.
///
/// It reserves no huge page: a mapping that failed for lack of them would leave a hole in the
/// reservation, which another thread could take.
///
/// # Safety
///
/// The range is whole pages of the caller's own mapping, which nothing uses.
pub(crate) unsafe fn replace(
    start: NonNull<u8>,
    bytes: usize,
    file: Option<(&OwnedFd, u64)>,
) -> Result<()> {
    let (at, none) = (start.as_ptr().cast(), ProtFlags::empty());
    let flags = MapFlags::FIXED | MapFlags::NORESERVE;
    // SAFETY: the caller's duty.
    let result = unsafe {
        match file {
            Some((file, offset)) => mmap(at, bytes, none, flags | MapFlags::SHARED, file, offset),
            None => mmap_anonymous(at, bytes, none, flags | MapFlags::PRIVATE),
        }
    };
    mapped(result, bytes).map(drop)
}

/// Maps addresses with no access and no memory behind them. The two numbers are a valid `Layout`.
pub(crate) fn reserve(bytes: usize, align: usize) -> Result<NonNull<u8>> {
    let (bytes, slack) = (bytes.next_multiple_of(page_size()), align.saturating_sub(page_size()));
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: the kernel chooses an address that nothing uses.
    let whole = unsafe {
        mmap_anonymous(ptr::null_mut(), bytes.saturating_add(slack), ProtFlags::empty(), flags)
    };
    let whole = mapped(whole, bytes)?;
    let before = whole.align_offset(align);
    // SAFETY: `before <= slack`, so both ends lie in what we have just mapped. Unmapping an empty
    // range fails, harmlessly.
    unsafe {
        munmap(whole.as_ptr().cast(), before).ok();
        munmap(whole.add(before + bytes).as_ptr().cast(), slack - before).ok();
        Ok(whole.add(before))
    }
}

/// # Safety
///
/// The range is the caller's own mapping, which nothing uses any more.
pub(crate) unsafe fn release(start: NonNull<u8>, bytes: usize) {
    // SAFETY: the caller's duty.
    unsafe { munmap(start.as_ptr().cast(), bytes) }.ok();
}

/// Lets the CPU read and write a range.
///
/// # Safety
///
/// The range is whole pages of the caller's own mapping.
pub(crate) unsafe fn allow_access(start: NonNull<u8>, bytes: usize) -> Result<()> {
    // SAFETY: the caller's duty.
    unsafe { mprotect(start.as_ptr().cast(), bytes, MprotectFlags::READ | MprotectFlags::WRITE) }.or_error(error!(
        OutOfMemory,
        "cannot commit {} bytes: {os}; free some memory, or raise `ulimit -d` or `vm.max_map_count`",
        bytes
    ))
}

/// # Safety
///
/// The range is whole pages of the caller's own mapping, which nothing uses.
pub(crate) unsafe fn deny_access(start: NonNull<u8>, bytes: usize) {
    // SAFETY: the caller's duty. If it fails, the range only stays accessible.
    unsafe { mprotect(start.as_ptr().cast(), bytes, MprotectFlags::empty()) }.ok();
}

/// Allows access to a range and takes its pages now, where a shortage is `failed` and no signal.
///
/// # Safety
///
/// The range is whole pages of the caller's own mapping.
pub(crate) unsafe fn fill(start: NonNull<u8>, bytes: usize, failed: Error) -> Result<()> {
    // One call holds the lock of the address space to its end, and every other thread that maps
    // or commits memory waits for that. A piece takes a few milliseconds.
    const PIECE_BYTES: usize = 8 << 20;
    // SAFETY: the caller's duty.
    unsafe { allow_access(start, bytes)? };
    (0..bytes).step_by(PIECE_BYTES).try_for_each(|offset| {
        let (at, piece) = (start.as_ptr().wrapping_add(offset), PIECE_BYTES.min(bytes - offset));
        // SAFETY: the piece is in the caller's range, and filling pages in does not change them.
        let populate = || unsafe { madvise(at.cast(), piece, Advice::LinuxPopulateWrite) };
        rustix::io::retry_on_intr(populate).or_error(failed)
    })
}

/// # Safety
///
/// The range is committed pages of the caller's own mapping.
pub(crate) unsafe fn lock(start: NonNull<u8>, bytes: usize) -> Result<()> {
    // SAFETY: the caller's duty.
    unsafe { mlock(start.as_ptr().cast(), bytes) }.or_error(error!(
        OutOfMemory,
        "cannot lock {} more bytes under a memlock limit of {}: {os}; raise `ulimit -l`, or lock less",
        bytes,
        getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX)
    ))
}
