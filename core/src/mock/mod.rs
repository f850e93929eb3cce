//! Stand-ins for memory, a NIC and a network that misbehave on request, for tests.
//!
//! They move real bytes within one process, and their faults follow a seed.
//!
//! ```
//! use core::time::Duration;
//! use rdmem_core::mock::{METADATA, MockNet, MockSource, MockWaiter, connect};
//! use rdmem_core::{Arena, Event, Queue, Rights};
//!
//! let pool = Arena::builder(METADATA, MockSource::new()).build()?.pool(4096).build()?;
//! let net = MockNet::new();
//! let (driver, other) = (net.driver(), net.driver());
//! driver.control().set(|faults| faults.fail_piece = Some(0));
//! let mut queue = Queue::builder(METADATA, MockWaiter::new()).driver(driver).build()?;
//! let mut target = Queue::builder(METADATA, MockWaiter::new()).driver(other).build()?;
//! let (peer, _) = connect(&mut queue, &mut target)?;
//!
//! let window = target.expose(pool.alloc()?, Rights::WRITE)?;
//! let remote = queue.import(peer, window.token())?;
//! queue.put(pool.alloc()?, remote.at(0)).submit()?;
//! let Event::Done(mut done) = queue.wait(Duration::from_secs(1))? else { panic!() };
//! assert!(done.result().is_err() && done.take_buf().is_some());
//! # Ok::<(), rdmem_core::Error>(())
//! ```
#![allow(unsafe_code)]

mod device;
mod driver;
mod faults;
mod net;
mod source;

use core::time::Duration;

pub use device::MockDevice;
pub use driver::MockDriver;
pub use faults::{Faults, MockControl};
pub use net::MockNet;
pub use source::{METADATA, MockSource};

use crate::driver::Waiter;
use crate::{Peer, Queue, Result};

/// Connects two queues of one process. Returns each one's name for the other.
pub fn connect(first: &mut Queue, second: &mut Queue) -> Result<(Peer, Peer)> {
    let ((to_second, first_address), (to_first, second_address)) =
        (first.endpoint()?, second.endpoint()?);
    first.connect(to_second, &second_address)?;
    second.connect(to_first, &first_address)?;
    Ok((to_second, to_first))
}

/// A clock that moves only when its queue sleeps, and then at once by the whole of the sleep.
#[derive(Debug, Default)]
pub struct MockWaiter {
    now: Duration,
}

impl MockWaiter {
    /// A clock at zero.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Waiter for MockWaiter {
    fn now(&self) -> Duration {
        self.now
    }

    fn sleep(&mut self, limit: Duration) -> Result<()> {
        self.now = self.now.saturating_add(limit);
        Ok(())
    }
}

/// Fails one call, chosen by how many come before it.
#[derive(Debug, Default)]
struct Countdown(Option<usize>);

impl Countdown {
    fn fails_now(&mut self) -> bool {
        let now = self.0 == Some(0);
        self.0 = self.0.and_then(|left| left.checked_sub(1));
        now
    }
}
