//! Memory that has a handle and no name, so that it can be shared and leaves nothing behind.
#![expect(unsafe_code)]

use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{self, NonNull};

use rdmem_core::internal::error;
use rdmem_core::{Error, Result, shm};
use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::Memory::{
    CreateFileMappingNumaW, FILE_MAP_READ, FILE_MAP_WRITE, MEM_COMMIT, MEMORY_BASIC_INFORMATION,
    MEMORY_MAPPED_VIEW_ADDRESS, MapViewOfFileEx, PAGE_READONLY, PAGE_READWRITE, SEC_COMMIT,
    UnmapViewOfFile, VirtualAlloc, VirtualQuery,
};

use crate::os::{Called, OrError, check, last_error, owned};

/// The paging file, in the place of a file's handle.
pub(crate) const NO_FILE: HANDLE = INVALID_HANDLE_VALUE;

/// Makes a section, whose size nobody can change. `flags` are those that start with `SEC_`.
pub(crate) fn create(
    file: HANDLE,
    flags: u32,
    bytes: usize,
    node: Option<u32>,
) -> Called<OwnedHandle> {
    let (high, low, node) = ((bytes >> 32) as u32, bytes as u32, node.unwrap_or(u32::MAX));
    let flags = PAGE_READWRITE | flags;
    // SAFETY: the system checks `file`, both pointers may be null, and the handle is new.
    unsafe { owned(CreateFileMappingNumaW(file, ptr::null(), flags, high, low, ptr::null(), node)) }
}

/// Maps all of a section, at `at` unless that is null. It fails where anything is mapped already.
pub(crate) fn map(section: &OwnedHandle, access: u32, at: *const u8) -> Called<NonNull<u8>> {
    // SAFETY: the handle is open, and no mapping is replaced.
    let view = unsafe { MapViewOfFileEx(section.as_raw_handle(), access, 0, 0, 0, at.cast()) };
    NonNull::new(view.Value.cast()).ok_or_else(last_error)
}

/// # Safety
///
/// `map` returned `start`, and nothing uses the view any more.
pub(crate) unsafe fn unmap(start: NonNull<u8>) {
    // SAFETY: the caller's duty.
    unsafe { UnmapViewOfFile(MEMORY_MAPPED_VIEW_ADDRESS { Value: start.as_ptr().cast() }) };
}

/// The runs of like pages, from the page of `from` to the end of its allocation or view.
pub(crate) fn runs(from: NonNull<u8>) -> impl Iterator<Item = MEMORY_BASIC_INFORMATION> {
    let query = |at: *const std::ffi::c_void| {
        let mut run = MEMORY_BASIC_INFORMATION::default();
        // SAFETY: any address may be asked about, and the length is that of `run`.
        (unsafe { VirtualQuery(at, &mut run, size_of_val(&run)) } != 0).then_some(run)
    };
    std::iter::successors(query(from.as_ptr().cast()), move |last| {
        let next = query(last.BaseAddress.wrapping_byte_add(last.RegionSize));
        next.filter(|next| next.AllocationBase == last.AllocationBase)
    })
}

pub(crate) fn cannot_map(bytes: usize) -> Error {
    error!(OutOfMemory, "cannot map {} bytes: {os}; use a smaller arena", bytes)
}

pub(crate) fn cannot_commit(bytes: usize) -> Error {
    error!(
        OutOfMemory,
        "cannot commit {} bytes: {os}; free some memory, or enlarge the paging file or the job's \
         memory limit",
        bytes
    )
}

/// A view of the whole of a section.
#[derive(Debug)]
pub(crate) struct View {
    memory: NonNull<[u8]>,
    protection: u32,
}

// SAFETY: it only owns the view; its users decide how the bytes are accessed.
unsafe impl Send for View {}
// SAFETY: as for `Send`.
unsafe impl Sync for View {}

impl View {
    /// Makes committed zeros, and a view that can write to them.
    pub(crate) fn create(bytes: usize) -> Result<(OwnedHandle, Self)> {
        let section =
            create(NO_FILE, SEC_COMMIT, bytes.max(1), None).or_error(cannot_commit(bytes))?;
        let view = Self::new(&section, true).or_error(cannot_map(bytes))?;
        Ok((section, view))
    }

    pub(crate) fn new(section: &OwnedHandle, writable: bool) -> Called<Self> {
        let (access, protection) = if writable {
            (FILE_MAP_WRITE, PAGE_READWRITE)
        } else {
            (FILE_MAP_READ, PAGE_READONLY)
        };
        let start = map(section, access, ptr::null())?;
        let bytes = runs(start).map(|run| run.RegionSize).sum();
        Ok(Self { memory: NonNull::slice_from_raw_parts(start, bytes), protection })
    }
}

impl shm::Mapping for View {
    #[inline]
    fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }

    /// What is committed in a section stays so for as long as the section does.
    fn back(&self, offset: usize, bytes: usize) -> Result<()> {
        let start = self.memory.cast::<u8>().map_addr(|start| start.saturating_add(offset));
        let end = start.addr().get().saturating_add(bytes);
        let mut runs = runs(start).take_while(|run| run.BaseAddress.addr() < end);
        if runs.all(|run| run.State == MEM_COMMIT) {
            return Ok(());
        }
        // SAFETY: committing changes no byte, and fails for a range that leaves one view.
        let backed =
            unsafe { VirtualAlloc(start.as_ptr().cast(), bytes, MEM_COMMIT, self.protection) };
        check((!backed.is_null()).into()).or_error(cannot_commit(bytes))
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: `new` mapped this, and its users end every use with the drop.
        unsafe { unmap(self.memory.cast()) };
    }
}
