//! A queue's clock and its sleep: a wait for its drivers' events and a timer.
#![expect(unsafe_code)]

use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdmem_core::Result;
use rdmem_core::driver::{WaitHandle, Waiter};
use rdmem_core::internal::ensure;
use rdmem_os_common::Bell;
use windows_sys::Win32::Foundation::{HANDLE, WAIT_FAILED};
use windows_sys::Win32::System::Threading::{
    CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, CREATE_WAITABLE_TIMER_MANUAL_RESET,
    CreateWaitableTimerExW, INFINITE, SetWaitableTimer, TIMER_ALL_ACCESS, WaitForMultipleObjects,
};

use crate::event::{Event, cannot_wait};
use crate::os::{OrError, THIS_PROCESS, check, duplicate, owned};
use crate::watch::Watch;

/// What one call can wait for.
pub(crate) const MAX_HANDLES: usize = 64;
/// No timer is set for longer. One that goes off early only costs a wake-up.
const FAR_OFF: Duration = Duration::from_secs(1 << 31);

/// The [`Waiter`] of Windows. You need it only for a queue that [`Transports`](crate::Transports)
/// does not make.
#[derive(Debug)]
pub struct SystemWaiter {
    /// Each sets `any`, if the user sleeps on that.
    drivers: Vec<Watch>,
    alarm: Watch,
    any: Arc<Event>,
    /// A wait's own limit would be rounded up to a tick of 16 ms.
    limit: OwnedHandle,
    start: Instant,
}

impl SystemWaiter {
    /// Opens three handles.
    pub fn new() -> Result<Self> {
        let any = Arc::new(Event::new()?);
        let (alarm, limit) = (Watch::relay(timer()?, &any)?, timer()?);
        Ok(Self { drivers: Vec::new(), alarm, any, limit, start: Instant::now() })
    }
}

fn timer() -> Result<OwnedHandle> {
    let flags = CREATE_WAITABLE_TIMER_MANUAL_RESET | CREATE_WAITABLE_TIMER_HIGH_RESOLUTION;
    // SAFETY: both pointers may be null, and the handle is new.
    unsafe { owned(CreateWaitableTimerExW(ptr::null(), ptr::null(), flags, TIMER_ALL_ACCESS)) }
        .or_error(cannot_wait())
}

/// This also undoes its having gone off, which cancelling would not.
fn set(timer: HANDLE, after: Duration) -> Result<()> {
    let due = -(after.min(FAR_OFF).as_nanos().div_ceil(100).max(1) as i64);
    // SAFETY: the system checks the handle, and reads only `due`.
    check(unsafe { SetWaitableTimer(timer, &due, 0, None, ptr::null(), 0) }).or_error(cannot_wait())
}

impl Waiter for SystemWaiter {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn sleep(&mut self, limit: Duration) -> Result<()> {
        let mut handles = [self.limit.as_raw_handle(); MAX_HANDLES];
        handles[1..].iter_mut().zip(&self.drivers).for_each(|(it, watch)| *it = watch.handle());
        set(handles[0], limit)?;
        let count = 1 + self.drivers.len() as u32;
        // SAFETY: `watch` keeps the count within the array, and the handles are open.
        let woke = unsafe { WaitForMultipleObjects(count, handles.as_ptr(), 0, INFINITE) };
        check((woke != WAIT_FAILED).into()).or_error(cannot_wait())
    }

    fn watch(&mut self, handle: WaitHandle) -> Result<()> {
        ensure!(
            self.drivers.len() < MAX_HANDLES - 1,
            Exhausted,
            "a waiter watches {} handles at most; give the queue fewer drivers",
            MAX_HANDLES - 1
        );
        let ours = duplicate(THIS_PROCESS, handle.0 as HANDLE).or_error(cannot_wait())?;
        self.drivers.push(Watch::relay(ours, &self.any)?);
        Ok(())
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        Some(self.any.wait_handle())
    }

    fn arm(&mut self) -> Result<()> {
        self.any.silence();
        self.drivers.iter().chain([&self.alarm]).for_each(Watch::start);
        Ok(())
    }

    fn set_alarm(&mut self, after: Option<Duration>) -> Result<()> {
        set(self.alarm.handle(), after.unwrap_or(FAR_OFF))
    }
}
