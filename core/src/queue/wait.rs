//! Sleeps until there is news, here or in the user's own event loop.
//!
//! No wake-up is lost because the order is: arm the drivers, make progress once more, and sleep
//! only if that found nothing. What happens after the arming makes a wait handle ready.

use core::time::Duration;

use super::descriptor::State;
use super::records::Job;
use super::{Done, Event, Queue};
use crate::driver::WaitHandle;
use crate::meta::Id;
use crate::time::{MILLISECOND, Nanos, nanos};
use crate::{Result, ensure};

/// A peer that leaves a window tells nobody, so a revoke looks again after growing pauses.
const FIRST_RETRY: Nanos = 50_000;
const LAST_RETRY: Nanos = 20 * MILLISECOND;

impl Queue {
    /// Returns the next event, and sleeps for up to `limit` until there is one.
    ///
    /// After the limit the error is `TimedOut`, and requests go on.
    #[inline(always)]
    pub fn wait(&mut self, limit: Duration) -> Result<Event> {
        self.progress_if_due();
        loop {
            // The one place that makes the event lets the compiler keep it in registers.
            if let Some(event) = self.engine.next_event() {
                return Ok(event);
            }
            self.wait_for_event(limit)?;
        }
    }

    #[inline(never)]
    fn wait_for_event(&mut self, limit: Duration) -> Result<()> {
        self.wait_for(limit, |queue| {
            Ok((queue.progress(), queue.engine.has_events()).1.then_some(()))
        })
    }

    /// What your own event loop can watch, after [`arm`](Self::arm): a descriptor that becomes
    /// readable on Linux, and an event that is set on Windows. It is open for as long as the queue is.
    pub fn wait_handle(&self) -> Option<WaitHandle> {
        self.waiter.wait_handle()
    }

    /// Call this before each sleep on the [`wait_handle`](Self::wait_handle), after any other use
    /// of the queue. If it returns false, there is work to do: call `poll` instead of sleeping.
    /// If true, the handle will become ready for any event, deadlines included.
    pub fn arm(&mut self) -> Result<bool> {
        let nap = self.arm_drivers();
        if self.engine.notes.len() > 0 || nap == Some(0) {
            return Ok(false);
        }
        self.waiter.arm()?;
        if let Some(nap) = nap {
            self.alarm_set = true;
            self.waiter.set_alarm(Some(Duration::from_nanos(nap)))?;
        }
        Ok(true)
    }

    #[inline]
    pub(super) fn now(&self) -> Nanos {
        nanos(self.waiter.now())
    }

    /// Sleeps until a request of `Audience::Caller` is done. Other events stay in the queue.
    pub(super) fn see_through(&mut self, id: Id<Job>) -> Done {
        let is_done = |queue: &Self| queue.engine.jobs[id].descriptor.state() == State::Done;
        while !is_done(self) {
            // If sleeping fails we go on polling, since the request still has the caller's memory.
            self.wait_for(Duration::MAX, |queue| {
                Ok((queue.progress(), is_done(queue)).1.then_some(()))
            })
            .ok();
        }
        self.engine.take_done(id)
    }

    /// Sleeps until `ready`, which must make progress and look afterwards, gives something.
    pub(crate) fn wait_for<T>(
        &mut self,
        limit: Duration,
        mut ready: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let (mut end, mut expired) = (None, false);
        loop {
            self.engine.moved = false;
            if let Some(value) = ready(self)? {
                return Ok(value);
            }
            ensure!(
                !expired,
                TimedOut,
                "nothing happened within {} ms, and no peer concerned is known to be dead; \
                 wait again or for longer",
                limit.as_millis().min(u64::MAX.into())
            );
            let now = self.now();
            let left = end.get_or_insert(now.saturating_add(nanos(limit))).saturating_sub(now);
            expired = left == 0;
            if !self.engine.moved {
                let nap = self.arm_drivers().map_or(left, |nap| nap.min(left));
                if nap > 0 {
                    self.waiter.sleep(Duration::from_nanos(nap))?;
                }
            }
        }
    }

    /// Returns the longest that the queue may sleep, or `None` for no limit.
    fn arm_drivers(&mut self) -> Option<Nanos> {
        self.disarm();
        let nap = self
            .transports
            .iter_mut()
            .filter(|it| it.is_polled)
            .filter_map(|it| it.driver.arm().map(nanos))
            .min();
        self.engine.moved = false;
        self.progress();
        self.armed = true;
        if self.engine.moved {
            return Some(0);
        }
        let deadline = self.engine.next_deadline.map(|at| at.saturating_sub(self.now()));
        let retry = self.is_retrying().then(|| {
            self.retry = (2 * self.retry).clamp(FIRST_RETRY, LAST_RETRY);
            self.retry
        });
        [nap, deadline, retry].into_iter().flatten().min()
    }

    /// Whether a window or an endpoint is waiting for a peer to leave.
    fn is_retrying(&self) -> bool {
        let lanes = &self.engine.lanes;
        let mut busy = core::iter::successors(self.engine.busy.first, |&id| lanes.after(id));
        self.revoking.first.is_some()
            || busy
                .any(|id| lanes[id].closing && (lanes[id].file.is_none() || lanes[id].holds == 0))
    }

    pub(super) fn restart_retries(&mut self) {
        self.retry = 0;
    }

    #[inline(always)]
    pub(super) fn disarm(&mut self) {
        if self.armed {
            core::hint::cold_path();
            self.armed = false;
            self.transports.iter_mut().filter(|it| it.is_polled).for_each(|it| it.driver.disarm());
            // If this fails, the alarm only causes an early wake-up, and we try again then.
            self.alarm_set = self.alarm_set && self.waiter.set_alarm(None).is_err();
        }
    }
}
