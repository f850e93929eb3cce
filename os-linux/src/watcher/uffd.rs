//! A userfaultfd that protects nothing, and so gets only the events of ranges that lose pages.
#![expect(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use linux_raw_sys::general::{
    UFFD_API, UFFD_EVENT_REMAP, UFFD_FEATURE_EVENT_REMAP, UFFD_FEATURE_EVENT_REMOVE,
    UFFD_FEATURE_EVENT_UNMAP, UFFD_USER_MODE_ONLY, UFFDIO_REGISTER_MODE_WP, uffdio_api,
    uffdio_range, uffdio_register, uffdio_writeprotect,
};
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_WRITEPROTECT};
use rdmem_core::Result;
use rdmem_core::internal::error;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{UserfaultfdFlags, userfaultfd};

use crate::os::{OrError, check};

pub(super) struct Userfault(OwnedFd);

/// # Safety
///
/// The request takes a `T`, and touches no other memory.
pub(super) unsafe fn ioctl<T>(
    fd: &impl AsRawFd,
    request: u32,
    argument: &mut T,
) -> Result<(), Errno> {
    // SAFETY: the caller's duty.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), request as _, std::ptr::from_mut(argument)) })
        .map(drop)
}

impl Userfault {
    pub(super) fn open() -> Result<Self> {
        let denied = error!(
            Unsupported,
            "cannot watch memory: {os}; allow `userfaultfd`, or use explicit mode"
        );
        let flags = UserfaultfdFlags::CLOEXEC
            | UserfaultfdFlags::NONBLOCK
            | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
        // SAFETY: we never ask it to handle a fault or to change a page.
        let fd = unsafe { userfaultfd(flags) }.or_error(denied)?;
        let features =
            UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE;
        let mut api = uffdio_api { api: UFFD_API.into(), features: features.into(), ioctls: 0 };
        // SAFETY: that is this request's type.
        unsafe { ioctl(&fd, UFFDIO_API, &mut api) }.or_error(denied)?;
        Ok(Self(fd))
    }

    pub(super) fn register(&self, range: Range<usize>) -> Result<()> {
        let range = uffdio_range { start: range.start as u64, len: range.len() as u64 };
        let mut request =
            uffdio_register { range, mode: UFFDIO_REGISTER_MODE_WP.into(), ioctls: 0 };
        // SAFETY: that is this request's type.
        unsafe { ioctl(&self.0, UFFDIO_REGISTER, &mut request) }.or_error(error!(
            Unsupported,
            "cannot watch {} bytes at address {}: {os}; if another library watches them, or the \
             kernel cannot write-protect them, use explicit mode",
            range.len,
            range.start
        ))
    }

    /// Whether no event is pending. The kernel checks that before it refuses the empty range.
    pub(super) fn is_settled(&self) -> bool {
        let mut nothing = uffdio_writeprotect { range: uffdio_range { start: 0, len: 0 }, mode: 0 };
        // SAFETY: that is this request's type.
        Err(Errno::INVAL) == unsafe { ioctl(&self.0, UFFDIO_WRITEPROTECT, &mut nothing) }
    }

    /// Returns true when an event can be read.
    pub(super) fn wait(&self, limit: Option<Duration>) -> bool {
        let limit = limit.and_then(|limit| limit.try_into().ok());
        retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::IN)], limit.as_ref())) == Ok(1)
    }

    /// The range of the next event, which lets the thread that caused it go on.
    pub(super) fn read(&self) -> Result<Option<Range<usize>>, Errno> {
        let mut message = [[0; 8]; 4];
        match rustix::io::read(&self.0, message.as_flattened_mut()) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            other => other?,
        };
        let [_, start, end, moved_bytes] = message.map(usize::from_ne_bytes);
        let is_move = u32::from(message[0][0]) == UFFD_EVENT_REMAP;
        Ok(Some(start..if is_move { start + moved_bytes } else { end }))
    }
}

const _: () = assert!(size_of::<linux_raw_sys::general::uffd_msg>() == 32);
