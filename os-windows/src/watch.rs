//! Has the system's thread pool wait for a handle.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rdmem_core::Result;
use rdmem_os_common::Bell;
use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::Threading::{
    CloseThreadpoolWait, CreateThreadpoolWait, PTP_CALLBACK_INSTANCE, PTP_WAIT, SetThreadpoolWait,
    WaitForThreadpoolWaitCallbacks,
};

use crate::event::{Event, cannot_wait};
use crate::os::{OrError, check};

/// Once started, runs an action on a thread of the system's when a handle is signalled.
pub(crate) struct Watch {
    wait: PTP_WAIT,
    context: Arc<Context>,
}

struct Context {
    handle: OwnedHandle,
    /// Returns whether to wait again.
    action: Box<dyn Fn() -> bool + Send + Sync>,
    is_waiting: AtomicBool,
    is_over: AtomicBool,
}

impl Watch {
    pub(crate) fn new(
        handle: OwnedHandle,
        action: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let (is_waiting, is_over) = Default::default();
        let context = Arc::new(Context { handle, action: Box::new(action), is_waiting, is_over });
        let shared = Arc::as_ptr(&context).cast_mut().cast();
        // SAFETY: `drop` ends every callback before the context goes.
        let wait = unsafe { CreateThreadpoolWait(Some(signalled), shared, ptr::null()) };
        check((wait != 0).into()).or_error(cannot_wait())?;
        Ok(Self { wait, context })
    }

    /// Makes one that sets `event`, each time that it is started.
    pub(crate) fn relay(handle: OwnedHandle, event: &Arc<Event>) -> Result<Self> {
        let event = Arc::clone(event);
        Self::new(handle, move || (event.ring(), false).1)
    }

    pub(crate) fn handle(&self) -> HANDLE {
        self.context.handle.as_raw_handle()
    }

    /// Afterwards, an action that has not yet begun follows the handle's being signalled.
    pub(crate) fn start(&self) {
        // SAFETY: the wait is open, and belongs to this context.
        unsafe { self.context.start(self.wait) };
    }
}

impl Context {
    /// # Safety
    ///
    /// `wait` is open, and was made with this context.
    unsafe fn start(&self, wait: PTP_WAIT) {
        // SeqCst pairs with the store in `signalled`: if this finds a wait, its action is to come.
        if !self.is_waiting.swap(true, Ordering::SeqCst) {
            // SAFETY: the handle stays open until `Watch::drop` has ended the wait.
            unsafe { SetThreadpoolWait(wait, self.handle.as_raw_handle(), ptr::null()) };
        }
    }
}

unsafe extern "system" fn signalled(
    _: PTP_CALLBACK_INSTANCE,
    context: *mut c_void,
    wait: PTP_WAIT,
    _: u32,
) {
    // SAFETY: `Watch::drop` waits for this call before it lets go of the context.
    let context = unsafe { &*context.cast::<Context>() };
    // SeqCst pairs with the swap in `start`.
    context.is_waiting.store(false, Ordering::SeqCst);
    // SeqCst pairs with the store in `Watch::drop`.
    if (context.action)() && !context.is_over.load(Ordering::SeqCst) {
        // SAFETY: as above, and the wait is closed later still.
        unsafe { context.start(wait) };
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // SeqCst pairs with the load in `signalled`.
        self.context.is_over.store(true, Ordering::SeqCst);
        // SAFETY: the wait is open. After the first call no callback starts it again, so after the
        // third none runs or is to come.
        unsafe {
            WaitForThreadpoolWaitCallbacks(self.wait, 1);
            SetThreadpoolWait(self.wait, ptr::null_mut(), ptr::null());
            WaitForThreadpoolWaitCallbacks(self.wait, 1);
            CloseThreadpoolWait(self.wait);
        }
    }
}

impl std::fmt::Debug for Watch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Watch").field(&self.context.handle).finish()
    }
}
