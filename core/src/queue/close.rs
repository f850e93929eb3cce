//! Ends a queue. What cannot be proved free of devices and peers is leaked, never reused.

use core::mem::{replace, take};
use core::time::Duration;

use super::Queue;
use super::descriptor::State;
use crate::local::Held;
use crate::meta::Table;
use crate::{Result, ensure, error};

/// How long dropping a queue waits.
const DROP_LIMIT: Duration = Duration::from_secs(1);

impl Queue {
    /// Disconnects every peer, revokes every window, cancels file requests, and waits up to
    /// `limit` for devices and peers to let go. Dropping the queue does the same for one second.
    ///
    /// Buffers of unfinished requests are freed, and a [`Window`](crate::Window) that you still
    /// hold stays readable. Memory that is still in use at the limit is leaked and counted in
    /// its arena's statistics, and the error is `Leaked`.
    pub fn close(mut self, limit: Duration) -> Result<()> {
        self.shut_down(limit)
    }

    fn shut_down(&mut self, limit: Duration) -> Result<()> {
        if replace(&mut self.closed, true) {
            return Ok(());
        }
        for id in self.engine.jobs.ids() {
            if self.engine.jobs[id].lane.is_some_and(|lane| self.engine.lanes[lane].file.is_some())
            {
                self.engine.stop(id, error!(Cancelled, "the queue was closed"));
            }
        }
        for id in self.engine.lanes.ids() {
            let lane = &mut self.engine.lanes[id];
            if lane.is_open_endpoint() {
                self.close_lane(id);
            } else if lane.file.is_some() && !replace(&mut lane.closing, true) {
                self.engine.list(id);
            }
        }
        for id in self.windows.ids() {
            if self.windows[id].frame.is_some() {
                self.begin_revoke(id, None);
            }
        }
        // Whatever the wait says, the count below is what matters.
        let drained = self.wait_for(limit, |queue| {
            while queue.poll().is_some() {}
            let used = queue.pending() + queue.windows.used() + queue.engine.lanes.used();
            Ok((used == 0).then_some(()))
        });
        drained.ok();

        let (mut count, mut bytes) = (0, 0);
        for id in self.engine.jobs.ids() {
            let job = &mut self.engine.jobs[id];
            let held = take(&mut *job.held);
            if job.descriptor.state() != State::Done && job.lane.is_some() {
                (count, bytes) = (count + 1, bytes + held.leak());
            }
        }
        if count == 0 {
            // No piece is out, so no driver reads them.
            *self.small_puts = Table::empty(self.meta);
        }
        for id in self.windows.ids() {
            let exposed = &mut self.windows[id];
            if let Some(frame) = exposed.frame.take().filter(|_| exposed.drivers != 0) {
                (count, bytes) = (count + 1, bytes + Held::Window(frame).leak());
            }
        }
        ensure!(
            count == 0,
            Leaked,
            "{} requests and windows, with {} bytes, were still in use by a device or a stopped \
             peer, and have been leaked; allow more time, or end the peer first",
            count,
            bytes
        );
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // A leak is counted in its arena, which is all that a drop can do with it.
        self.shut_down(DROP_LIMIT).ok();
    }
}
