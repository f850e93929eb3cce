//! Manual-reset events.
#![expect(unsafe_code)]

use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr;

use rdmem_core::driver::WaitHandle;
use rdmem_core::internal::error;
use rdmem_core::{Error, Result};
use rdmem_os_common::Bell;
use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::Threading::{CreateEventW, ResetEvent, SetEvent};

use crate::os::{OrError, owned};

pub(crate) fn cannot_wait() -> Error {
    error!(System, "cannot wait for events: {os}; close some handles, or free some memory")
}

/// A manual-reset event. The system checks each use, so a peer's handle to anything else is harmless.
#[derive(Debug)]
pub(crate) struct Event(pub(crate) OwnedHandle);

impl Event {
    pub(crate) fn raw(&self) -> HANDLE {
        self.0.as_raw_handle()
    }
}

impl Bell for Event {
    fn new() -> Result<Self> {
        // SAFETY: both pointers may be null, and the handle is new.
        unsafe { owned(CreateEventW(ptr::null(), 1, 0, ptr::null())) }
            .map(Self)
            .or_error(cannot_wait())
    }

    fn ring(&self) {
        // SAFETY: the handle is open.
        unsafe { SetEvent(self.raw()) };
    }

    fn silence(&self) {
        // SAFETY: the handle is open.
        unsafe { ResetEvent(self.raw()) };
    }

    fn wait_handle(&self) -> WaitHandle {
        WaitHandle(self.raw() as isize)
    }
}
