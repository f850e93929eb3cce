//! The clock and the sleep that a queue needs from its platform.

use core::time::Duration;

use crate::Result;

/// Something that the system can wait on: a file descriptor on Linux, and a manual-reset event on
/// Windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitHandle(pub isize);

/// Tells a queue the time, and sleeps for it.
pub trait Waiter: Send {
    /// The time since a fixed moment in the last few centuries. It never goes back.
    fn now(&self) -> Duration;

    /// Returns when a watched handle is ready or `limit` has passed. It may return early.
    fn sleep(&mut self, limit: Duration) -> Result<()>;

    /// Makes `sleep` return whenever a driver's handle is ready.
    fn watch(&mut self, _handle: WaitHandle) -> Result<()> {
        Ok(())
    }

    /// One handle that is ready whenever a watched one is, or the alarm has gone off.
    fn wait_handle(&self) -> Option<WaitHandle> {
        None
    }

    /// The user is about to sleep on `wait_handle`. A call of `set_alarm` may follow.
    fn arm(&mut self) -> Result<()> {
        Ok(())
    }

    /// Sets the alarm to go off `after` a time that is not zero, or clears it.
    fn set_alarm(&mut self, _after: Option<Duration>) -> Result<()> {
        Ok(())
    }
}
