//! Stand-ins for everything that the core calls. Any of their calls can be made to fail, and a
//! ledger says what they have lent out.
//!
//! All their state belongs to the thread, so each test has a rig of its own and must stay on it.

pub mod adapter;
pub mod driver;
pub mod ledger;
pub mod plan;
pub mod source;
pub mod system;

use std::cell::Cell;
use std::time::Duration;

use rdmem::Result;
use rdmem::driver::{WaitHandle, Waiter};

/// The least that a sleep takes, so that few are needed to reach any time limit.
pub const TICK: Duration = Duration::from_millis(100);

thread_local! {
    static NOW: Cell<Duration> = Cell::default();
}

/// Starts afresh, and frees what has been leaked. Nothing that the rig made may be used again.
pub fn reset() {
    NOW.take();
    plan::reset();
    ledger::reset();
    system::reset();
    adapter::reset();
}

/// The rig's clock, which moves only when a queue sleeps.
#[derive(Debug)]
pub struct Clock;

impl Waiter for Clock {
    fn now(&self) -> Duration {
        NOW.get()
    }

    fn sleep(&mut self, limit: Duration) -> Result<()> {
        NOW.set(NOW.get().saturating_add(limit.max(TICK)));
        plan::admit("sleep")
    }

    fn watch(&mut self, _: WaitHandle) -> Result<()> {
        plan::admit("watch")
    }

    fn arm(&mut self) -> Result<()> {
        plan::admit("arm")
    }

    fn set_alarm(&mut self, _: Option<Duration>) -> Result<()> {
        plan::admit("alarm")
    }
}
