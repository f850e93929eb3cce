//! The methods of a queue that take or give the system's own types.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::path::Path;

use rdmem_core::{FileBuilder, Queue};

/// What a [`Queue`] has only on Linux.
pub trait QueueExt: sealed::Sealed {
    /// The descriptor that your own epoll can watch for reading, after [`Queue::arm`]. The queue
    /// owns it. A queue whose waiter has no handle gives `None`.
    fn wait_fd(&self) -> Option<RawFd>;

    /// Starts to open a file.
    fn file<'a>(&'a mut self, path: &'a (impl AsRef<Path> + ?Sized)) -> FileBuilder<'a>;

    /// Starts to take a copy of an open descriptor, which must allow the mode.
    fn adopt_file<'a>(&'a mut self, file: &'a impl AsFd) -> FileBuilder<'a>;
}

impl QueueExt for Queue {
    fn wait_fd(&self) -> Option<RawFd> {
        self.wait_handle().map(|handle| handle.0 as RawFd)
    }

    fn file<'a>(&'a mut self, path: &'a (impl AsRef<Path> + ?Sized)) -> FileBuilder<'a> {
        self.file_by_bytes(path.as_ref().as_os_str().as_encoded_bytes())
    }

    fn adopt_file<'a>(&'a mut self, file: &'a impl AsFd) -> FileBuilder<'a> {
        // SAFETY: the builder borrows the descriptor's owner.
        unsafe { self.file_by_handle(file.as_fd().as_raw_fd() as isize) }
    }
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for rdmem_core::Queue {}
}
