//! A call of a provider's that may finish later.
//!
//! Invariant: while `is_pending`, the provider may write to the record, so it is never freed then.
#![expect(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use rdmem_os_common::Bell;
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::spi::{Object, PENDING, SUCCESS, Slow, Status};
use crate::event::Event;

pub(super) struct Pending {
    /// A leaked box.
    record: NonNull<OVERLAPPED>,
    event: Arc<Event>,
    is_pending: bool,
}

// SAFETY: it owns the record, and any thread may collect a call.
unsafe impl Send for Pending {}

impl Pending {
    /// The event is set when a call that was pending has finished.
    pub(super) fn new(event: Arc<Event>) -> Self {
        Self { record: Box::leak(Box::<OVERLAPPED>::default()).into(), event, is_pending: false }
    }

    pub(super) fn is_pending(&self) -> bool {
        self.is_pending
    }

    /// Sets the event, until the next call.
    pub(super) fn ring(&self) {
        self.event.ring();
    }

    /// Resets the event, and makes a call, unless one is pending.
    pub(super) fn start(&mut self, call: impl FnOnce(*mut OVERLAPPED) -> Status) -> Status {
        if self.is_pending {
            return PENDING;
        }
        self.event.silence();
        // SAFETY: by the invariant, the provider has finished with the record.
        unsafe { self.record.write(OVERLAPPED { hEvent: self.event.raw(), ..Default::default() }) };
        self.note(call(self.record.as_ptr()))
    }

    fn note(&mut self, status: Status) -> Status {
        self.is_pending = status == PENDING;
        status
    }

    /// What the pending call came to, or `PENDING`. With none pending, it is `SUCCESS`.
    ///
    /// # Safety
    ///
    /// A pending call is one of this object's.
    pub(super) unsafe fn collect(&mut self, object: &Object<impl Slow>, waits: bool) -> Status {
        let mut status = SUCCESS;
        while self.is_pending {
            let result = object.methods().overlapped().result;
            // SAFETY: the caller's duty.
            status =
                self.note(unsafe { result(object.this(), self.record.as_ptr(), waits.into()) });
            if !waits {
                break;
            }
        }
        status
    }

    /// Makes a call of this object's, and waits for it. None may be pending.
    pub(super) fn see_through(
        &mut self,
        object: &Object<impl Slow>,
        call: impl FnOnce(*mut OVERLAPPED) -> Status,
    ) -> Status {
        assert!(!self.is_pending);
        match self.start(call) {
            // SAFETY: the call that is pending is the one above.
            PENDING => unsafe { self.collect(object, true) },
            status => status,
        }
    }

    /// Cancels all the object's calls, and waits for ours.
    ///
    /// # Safety
    ///
    /// As for `collect`.
    pub(super) unsafe fn cancel(&mut self, object: &Object<impl Slow>) {
        if self.is_pending {
            // SAFETY: the caller's duty.
            unsafe {
                (object.methods().overlapped().cancel)(object.this());
                self.collect(object, true);
            }
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.is_pending {
            std::mem::forget(Arc::clone(&self.event));
        } else {
            // SAFETY: `new` leaked this box, and by the invariant nothing else uses it.
            drop(unsafe { Box::from_raw(self.record.as_ptr()) });
        }
    }
}
