//! The methods of a queue that take the standard library's types.
#![expect(unsafe_code)]

#[cfg(unix)]
use std::os::fd::{AsFd, AsRawFd};
#[cfg(windows)]
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::path::Path;

use rdmem_core::{FileBuilder, Queue};

/// Opens a [`Queue`]'s files by the standard library's types.
pub trait QueueExt: sealed::Sealed {
    /// Starts to open a file. On Windows its path must be valid Unicode.
    fn file<'a>(&'a mut self, path: &'a (impl AsRef<Path> + ?Sized)) -> FileBuilder<'a>;

    /// Starts to take a copy of an open descriptor, which must allow the mode.
    #[cfg(unix)]
    fn adopt_file<'a>(&'a mut self, file: &'a impl AsFd) -> FileBuilder<'a>;

    /// Starts to take a copy of an open handle, which must allow the mode.
    #[cfg(windows)]
    fn adopt_file<'a>(&'a mut self, file: &'a impl AsHandle) -> FileBuilder<'a>;
}

impl QueueExt for Queue {
    fn file<'a>(&'a mut self, path: &'a (impl AsRef<Path> + ?Sized)) -> FileBuilder<'a> {
        self.file_by_bytes(path.as_ref().as_os_str().as_encoded_bytes())
    }

    #[cfg(unix)]
    fn adopt_file<'a>(&'a mut self, file: &'a impl AsFd) -> FileBuilder<'a> {
        // SAFETY: `as_fd` lends an open descriptor for `'a`, which the builder does not outlive.
        unsafe { self.file_by_handle(file.as_fd().as_raw_fd() as isize) }
    }

    #[cfg(windows)]
    fn adopt_file<'a>(&'a mut self, file: &'a impl AsHandle) -> FileBuilder<'a> {
        // SAFETY: `as_handle` lends an open handle for `'a`, which the builder does not outlive.
        unsafe { self.file_by_handle(file.as_handle().as_raw_handle() as isize) }
    }
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for rdmem_core::Queue {}
}
