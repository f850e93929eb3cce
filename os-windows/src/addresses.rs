//! The calls that reserve ranges of addresses, and change what is behind them.
#![expect(unsafe_code)]

use std::alloc::Layout;
use std::ptr::{self, NonNull};
use std::sync::Mutex;

use rdmem_core::Result;
use rdmem_core::internal::error;
use windows_sys::Win32::Foundation::{ERROR_INVALID_ADDRESS, ERROR_WORKING_SET_QUOTA};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_NOACCESS, PAGE_READWRITE, VirtualAlloc,
    VirtualAllocExNuma, VirtualFree, VirtualLock,
};
use windows_sys::Win32::System::Threading::{GetProcessWorkingSetSize, SetProcessWorkingSetSize};

use crate::os::{Called, OrError, THIS_PROCESS, check, last_error};
use crate::section::{self, cannot_commit, cannot_map};

/// The system aligns every reservation this far.
const GRANULE_BYTES: usize = 64 << 10;

/// Makes an allocation or a view with `place`, which is given its address, or null for any.
///
/// Windows cannot cut a reservation, so this finds room, gives it up and takes a part of it again.
pub(crate) fn aligned(
    layout: Layout,
    place: impl Fn(*const u8) -> Called<NonNull<u8>>,
) -> Called<NonNull<u8>> {
    if layout.align() <= GRANULE_BYTES {
        return place(ptr::null());
    }
    let attempt = || {
        let bytes = layout.size().saturating_add(layout.align());
        // SAFETY: the system chooses addresses that nothing uses, and nothing sees them.
        let room = unsafe {
            let room = VirtualAlloc(ptr::null(), bytes, MEM_RESERVE, PAGE_NOACCESS);
            check((!room.is_null()).into())?;
            VirtualFree(room, 0, MEM_RELEASE);
            room.cast::<u8>()
        };
        place(room.map_addr(|room| room.next_multiple_of(layout.align())))
    };
    // Another thread can take the room meanwhile, but not time after time.
    let mut attempts = std::iter::repeat_with(attempt).take(1000);
    attempts.find(|it| *it != Err(ERROR_INVALID_ADDRESS)).unwrap_or(Err(ERROR_INVALID_ADDRESS))
}

/// Reserves addresses with no memory behind them. Their pages will prefer `node`.
pub(crate) fn reserve_private(layout: Layout, node: Option<u32>) -> Result<NonNull<u8>> {
    let place = |at: *const u8| {
        let (at, bytes) = (at.cast(), layout.size());
        // SAFETY: reserving fails where anything is mapped already.
        let start = unsafe {
            match node {
                Some(node) => {
                    VirtualAllocExNuma(THIS_PROCESS, at, bytes, MEM_RESERVE, PAGE_READWRITE, node)
                }
                None => VirtualAlloc(at, bytes, MEM_RESERVE, PAGE_READWRITE),
            }
        };
        NonNull::new(start.cast()).ok_or_else(last_error)
    };
    aligned(layout, place).or_error(cannot_map(layout.size()))
}

/// Has the system promise pages for a range, so that no touch of it can fail.
///
/// # Safety
///
/// The range lies in the caller's own reservation.
pub(crate) unsafe fn commit_range(start: NonNull<u8>, bytes: usize) -> Result<()> {
    // SAFETY: the caller's duty.
    let start = unsafe { VirtualAlloc(start.as_ptr().cast(), bytes, MEM_COMMIT, PAGE_READWRITE) };
    check((!start.is_null()).into()).or_error(cannot_commit(bytes))
}

/// A process can lock only as much as its minimum working set, so that grows to the peak.
///
/// # Safety
///
/// The range is committed pages of the caller's own reservation.
pub(crate) unsafe fn lock(start: NonNull<u8>, bytes: usize) -> Result<()> {
    static GROWING: Mutex<()> = Mutex::new(());
    let _alone = rdmem_os_common::lock(&GROWING);
    // SAFETY: the caller's duty.
    let lock = || check(unsafe { VirtualLock(start.as_ptr().cast(), bytes) });
    let grow = || {
        // The system locks page tables with the pages.
        let (mut least, mut most, more) = (0, 0, bytes + bytes / 256 + GRANULE_BYTES);
        // SAFETY: both pointers are to locals.
        unsafe {
            check(GetProcessWorkingSetSize(THIS_PROCESS, &mut least, &mut most))?;
            check(SetProcessWorkingSetSize(THIS_PROCESS, least + more, most + more))
        }
    };
    match lock() {
        Err(ERROR_WORKING_SET_QUOTA) => grow().and_then(|()| lock()),
        other => other,
    }
    .or_error(error!(
        OutOfMemory,
        "cannot lock {} more bytes: {os}; free some memory, give the account the right \
         SeIncreaseWorkingSetPrivilege, or lock less",
        bytes
    ))
}

/// # Safety
///
/// `start` is that of the caller's own view or allocation, which nothing uses any more.
pub(crate) unsafe fn release(start: NonNull<u8>, is_view: bool) {
    // SAFETY: the caller's duty.
    unsafe {
        if is_view {
            section::unmap(start);
        } else {
            VirtualFree(start.as_ptr().cast(), 0, MEM_RELEASE);
        }
    }
}
