//! A clock that a test moves, and that notes what a queue asks of it.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rdmem::driver::Waiter;
use rdmem::{Event, Queue, Result};

pub(crate) fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// State that a test shares with what it has given to a queue.
#[derive(Debug, Default)]
pub(crate) struct Common<T>(Arc<Mutex<T>>);

impl<T> Common<T> {
    pub(crate) fn get(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

impl<T> Clone for Common<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Time {
    pub(crate) now: Duration,
    pub(crate) sleeps: Vec<Duration>,
    pub(crate) alarm: Option<Duration>,
}

pub(crate) type Clock = Common<Time>;

impl Waiter for Clock {
    fn now(&self) -> Duration {
        self.get().now
    }

    fn sleep(&mut self, limit: Duration) -> Result<()> {
        let mut time = self.get();
        time.now = time.now.saturating_add(limit);
        time.sleeps.push(limit);
        Ok(())
    }

    fn set_alarm(&mut self, after: Option<Duration>) -> Result<()> {
        self.get().alarm = after;
        Ok(())
    }
}

/// Polls until there is no event.
pub(crate) fn events(queue: &mut Queue) -> Vec<Event> {
    std::iter::from_fn(|| queue.poll()).collect()
}

/// As `events`, in a few words each.
pub(crate) fn news(queue: &mut Queue) -> Vec<String> {
    let describe = |event| match event {
        Event::Done(done) => match done.result() {
            Ok(bytes) => format!("done {bytes}"),
            Err(error) => format!("failed {:?}", error.kind()),
        },
        Event::Notified { value, .. } => format!("notified {value}"),
        Event::PeerLost { error, .. } => format!("lost {:?}", error.kind()),
        Event::Overdue { .. } => "overdue".into(),
        Event::Ring { .. } => "ring".into(),
        other => panic!("{other:?}"),
    };
    events(queue).into_iter().map(describe).collect()
}

pub(crate) const NOTHING: [&str; 0] = [];
