//! Memory that has a descriptor and no name, so that it can be shared and leaves no file behind.
#![expect(unsafe_code)]

use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};

use rdmem_core::internal::{ensure, error};
use rdmem_core::{Result, shm};
use rustix::fs::{
    MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate, memfd_create,
};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::process::{Resource, getrlimit};

use crate::addresses::mapped;
use crate::os::OrError;

/// Fails if a file may not have this size. The kernel would not only refuse, but send SIGXFSZ.
pub(crate) fn check_size(bytes: usize) -> Result<()> {
    let limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    ensure!(
        bytes as u64 <= limit,
        OutOfMemory,
        "{} bytes of shared, huge or file-backed memory exceed the file-size limit of {}; \
         raise `ulimit -f`",
        bytes,
        limit
    );
    Ok(())
}

/// Makes sparse memory of a size that no one can change.
pub(crate) fn create(bytes: usize) -> Result<OwnedFd> {
    create_with(MemfdFlags::empty(), bytes)
}

/// The same in huge pages, which it takes from the kernel's pool as they are first touched.
pub(crate) fn create_huge(bytes: usize, page_bytes: usize) -> Result<OwnedFd> {
    let size = MemfdFlags::from_bits_retain(page_bytes.ilog2() << libc::MFD_HUGE_SHIFT);
    create_with(MemfdFlags::HUGETLB | size, bytes)
}

fn create_with(flags: MemfdFlags, bytes: usize) -> Result<OwnedFd> {
    check_size(bytes)?;
    let failed =
        error!(System, "cannot make {} bytes of shared memory: {os}; allow `memfd_create`", bytes);
    let flags = flags | MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let fd = memfd_create(c"rdmem", flags).or_error(failed)?;
    ftruncate(&fd, bytes as u64).or_error(failed)?;
    seal(&fd, SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(fd)
}

pub(crate) fn seal(fd: &OwnedFd, seals: SealFlags) -> Result<()> {
    fcntl_add_seals(fd, seals)
        .or_error(error!(System, "cannot seal shared memory: {os}; use Linux 5.14 or later"))
}

/// A shared mapping of the whole of a memfd.
#[derive(Debug)]
pub(crate) struct Mapping(NonNull<[u8]>);

// SAFETY: it only owns the mapping; its users decide how the bytes are accessed.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Refuses memory that could shrink under the mapping, which would make a touch a SIGBUS.
    pub(crate) fn new(fd: impl AsFd, writable: bool) -> Result<Self> {
        ensure!(
            fcntl_get_seals(&fd).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)),
            PeerLost,
            "the peer sent memory that is not sealed against shrinking; run rdmem on both sides"
        );
        let size = fstat(&fd)
            .or_error(error!(System, "cannot size shared memory: {os}; allow `fstat`"))?;
        let bytes = size.st_size as usize;
        let access = if writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        // Otherwise the kernel would set huge pages aside for all that the owner has not committed.
        let flags = MapFlags::SHARED | MapFlags::NORESERVE;
        // SAFETY: the kernel chooses an address that nothing uses.
        let start = unsafe { mmap(ptr::null_mut(), bytes, access, flags, fd, 0) };
        let start = mapped(start, bytes)?;
        Ok(Self(NonNull::slice_from_raw_parts(start, bytes)))
    }
}

/// Fails if a file's system cannot map it for writing.
pub(crate) fn try_mapping(fd: impl AsFd) -> rustix::io::Result<()> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses an address that nothing uses, and nothing sees the mapping.
    unsafe { munmap(mmap(ptr::null_mut(), 1, access, MapFlags::SHARED, fd, 0)?, 1) }
}

impl shm::Mapping for Mapping {
    #[inline]
    fn memory(&self) -> NonNull<[u8]> {
        self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this, and `shm::System` ends every use with the drop.
        unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) }.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_could_shrink_is_not_mapped_and_ours_cannot() {
        let unsealed = memfd_create(c"test", MemfdFlags::ALLOW_SEALING).unwrap();
        for fd in [unsealed, tempfile::tempfile().unwrap().into()] {
            ftruncate(&fd, 4096).unwrap();
            assert!(Mapping::new(&fd, true).unwrap_err().to_string().contains("not sealed"));
        }
        let ours = create(4096).unwrap();
        assert_eq!(ftruncate(&ours, 0), Err(rustix::io::Errno::PERM));
        Mapping::new(&ours, true).unwrap();
    }
}
