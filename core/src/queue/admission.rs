//! Lets a request that has passed its checks into the queue.

use core::mem::ManuallyDrop;
use core::time::Duration;

use super::Queue;
use super::descriptor::Descriptor;
use super::records::{Audience, Import, Job, Lane, Plan};
use crate::local::Held;
use crate::meta::Id;
use crate::time::nanos;
use crate::{Error, Result, error};

/// A request that has passed its checks.
#[derive(Default)]
pub(super) struct Checked {
    pub(super) plan: Plan,
    pub(super) lane: Option<Id<Lane>>,
    pub(super) import: Option<Id<Import>>,
    pub(super) audience: Audience,
    pub(super) tag: u64,
    pub(super) deadline: Option<Duration>,
}

impl Queue {
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.pending() == self.engine.jobs.capacity()
    }

    #[cold]
    pub(super) fn full(&self) -> Error {
        error!(
            Full,
            "all {} places of the queue are taken; collect events with `poll`, or raise `depth`",
            self.engine.jobs.capacity()
        )
    }

    /// Makes a request's record, which `begin` must be given next. The user's waiter is called
    /// first, so that no record is lost if it panics.
    #[inline]
    pub(super) fn accept(&mut self, checked: Checked) -> Result<Id<Job>> {
        let Checked { plan, lane, import, audience, tag, deadline } = checked;
        if self.is_full() {
            return Err(self.full());
        }
        self.disarm();
        // Starting this request starts those before it, which may have run out of time.
        if lane.is_some_and(|lane| self.engine.lanes[lane].has_work()) {
            self.expire_overdue();
        }
        let deadline = deadline.map(|after| self.now().saturating_add(nanos(after)));
        let id = self.engine.jobs.take().ok_or_else(|| self.full())?;
        deadline.inspect(|&deadline| self.engine.watch_deadline(deadline));
        let (descriptor, held, stamp) =
            (Descriptor::queued(), ManuallyDrop::new(Held::Nothing), self.next_stamp());
        self.engine.jobs[id] =
            Job { descriptor, plan, held, stamp, tag, deadline, value: 0, audience, lane, import };
        Ok(id)
    }

    /// Gives a request that has just been accepted its memory, and starts it.
    #[inline]
    pub(super) fn begin(&mut self, id: Id<Job>, held: Held) {
        let job = &mut self.engine.jobs[id];
        job.held = ManuallyDrop::new(held);
        if let Some(lane) = job.lane {
            self.engine.enqueue(id, lane);
            self.start(lane);
            if self.engine.lanes[lane].has_work() {
                self.engine.list(lane);
            }
        }
    }
}
