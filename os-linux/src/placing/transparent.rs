//! Turns the kernel's transparent huge pages from a hint into a fact, or keeps them away.
#![expect(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;

use rdmem_core::Result;
use rdmem_core::internal::error;
use rustix::io::Errno;
use rustix::mm::{Advice, madvise};

use super::smaps;
use crate::os::{OrError, check};

/// From Linux 6.1. It works even where `shmem_enabled` or `enabled` says `never`.
const MADV_COLLAPSE: c_int = 25;
/// A collapse gives up when it meets a page that the kernel is busy with.
const ATTEMPTS: usize = 4;

fn pointer(range: &Range<usize>) -> *mut c_void {
    ptr::without_provenance_mut(range.start)
}

/// Tells later faults in a range to take huge pages, or not to.
pub(super) fn advise(range: &Range<usize>, huge: bool) -> Result<()> {
    let advice = if huge { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage };
    // SAFETY: neither advice changes contents or access.
    match unsafe { madvise(pointer(range), range.len(), advice) } {
        // The kernel has no transparent huge pages to keep away.
        Err(Errno::INVAL) if !huge => Ok(()),
        other => {
            other.or_error(error!(System, "cannot set the size of pages: {os}; allow `madvise`"))
        }
    }
}

/// Fails unless all of a range that has been filled in is, or can be made, huge pages.
pub(super) fn insist(range: &Range<usize>) -> Result<()> {
    // SAFETY: the pages keep their contents and access.
    let collapse = |_| check(unsafe { libc::madvise(pointer(range), range.len(), MADV_COLLAPSE) });
    let outcome = (0..ATTEMPTS).map(collapse).find(|outcome| *outcome != Err(Errno::AGAIN));
    let Err(errno) = outcome.unwrap_or(Err(Errno::AGAIN)) else { return Ok(()) };
    // A kernel that cannot collapse may have given huge pages at the faults.
    let mut huge_bytes = 0;
    smaps::each_area(range, |area| huge_bytes += area.transparent_bytes);
    let outcome = if huge_bytes >= range.len() { Ok(()) } else { Err(errno) };
    outcome.or_error(error!(
        OutOfMemory,
        "only {} of {} bytes are in transparent huge pages: {os}; free some memory, and check \
         `enabled` and, for shared pages, `shmem_enabled` in /sys/kernel/mm/transparent_hugepage",
        huge_bytes,
        range.len()
    ))
}
