//! Two queues with few places, which connect again whenever a fault has parted them.

use std::collections::HashSet;
use std::time::Duration;

use rdmem::{
    Arena, Buf, Done, Error, ErrorKind, Event, Peer, Pool, Queue, QueueBuilder, Refused, Remote,
    Result, Rights, Ticket, Window,
};
use rdmem_tests::blocks_out;
use rdmem_tests::rig::{adapter, ledger, plan};

use crate::sweep::{Run, spared, stuck_bytes};

pub(crate) const BLOCK: usize = 4096;
const DEPTH: usize = 3;
const WINDOWS: usize = 3;

/// Any limit that is not zero lets the rig's clock tick.
const NAP: Duration = Duration::from_micros(1);

pub(crate) fn tight(builder: QueueBuilder) -> QueueBuilder {
    let builder = builder.depth(DEPTH).pieces_in_flight(2).max_peers(1).max_files(1);
    builder.max_windows(WINDOWS).max_remotes(2)
}

pub(crate) struct Ends {
    /// The sender, and the target.
    pub(crate) queues: [Queue; 2],
    pub(crate) pool: Pool,
    /// The target's.
    pub(crate) window: Option<Window>,
    /// What the target has been told.
    pub(crate) notifications: Vec<u32>,
    pub(crate) attempts: u32,
    peers: [Option<Peer>; 2],
    remote: Option<Remote>,
    /// The requests of each queue that have not completed.
    out: [HashSet<Ticket>; 2],
    /// The naps after which all that can happen has happened.
    patience: usize,
}

/// Passes the error on, and insists that the buffer came with it unless a driver could not let go.
pub(crate) fn refusal(refused: Refused<Option<Buf>>) -> Error {
    let is_kept = plan::failed().iter().any(|name| ["revoke", "deregister"].contains(name));
    assert!(refused.value.is_some() || is_kept, "{refused}");
    refused.error
}

impl Ends {
    pub(crate) fn new(queues: [Queue; 2], pool: Pool, patience: usize) -> Self {
        let (window, notifications, attempts, peers, remote, out) = Default::default();
        Self { queues, pool, window, notifications, attempts, peers, remote, out, patience }
    }

    /// Tries an action on a connection to the window until it succeeds.
    #[track_caller]
    pub(crate) fn act(
        &mut self,
        run: &mut Run,
        action: impl Fn(&mut Self, Remote) -> Result<()>,
    ) -> Result<()> {
        run.retry(|| {
            self.attempts += 1;
            self.reach().and_then(|remote| action(self, remote)).inspect_err(|_| self.mend())
        })
    }

    pub(crate) fn peers(&self) -> [Peer; 2] {
        self.peers.map(Option::unwrap)
    }

    fn reach(&mut self) -> Result<Remote> {
        if self.window.is_none() {
            let exposed = self.queues[1].expose(self.pool.alloc()?, Rights::all());
            self.window = Some(exposed.map_err(refusal)?);
        }
        if self.peers[0].is_none() {
            let mut addresses = Vec::new();
            for (queue, peer) in self.queues.iter_mut().zip(&mut self.peers) {
                let (made, address) = queue.endpoint()?;
                (*peer, _) = (Some(made), addresses.push(address));
            }
            let [first, second] = self.peers();
            self.queues[0].connect(first, &addresses[1])?;
            self.queues[1].connect(second, &addresses[0])?;
        }
        let (peer, token) = (self.peers()[0], self.window.as_ref().unwrap().token());
        let remote = self.remote.map_or_else(|| self.queues[0].import(peer, token), Ok)?;
        Ok(*self.remote.insert(remote))
    }

    /// Keeps a connection that both sides still believe in. If the fault has passed, nothing that
    /// it did may show after this.
    fn mend(&mut self) {
        spared(|| {
            self.settle();
            let lives = |side: usize| {
                self.peers[side].is_some_and(|it| self.queues[side].transport(it).is_ok())
            };
            if !(lives(0) && lives(1)) {
                return self.part();
            }
            // It reports the errors of small puts.
            let flushed = self.queues[0].flush(self.peers[0].unwrap()).submit();
            self.finish(0, flushed).ok();
        });
    }

    pub(crate) fn part(&mut self) {
        self.remote = None;
        for (queue, peer) in self.queues.iter_mut().zip(&mut self.peers) {
            peer.take().inspect(|&peer| queue.disconnect(peer).unwrap());
        }
        self.settle();
    }

    pub(crate) fn forget_remote(&mut self) {
        self.remote.take().inspect(|&remote| self.queues[0].release(remote).unwrap());
    }

    fn next(&mut self, side: usize) -> Option<Done> {
        loop {
            match self.queues[side].wait(NAP) {
                Ok(Event::Done(done)) => {
                    assert!(self.out[side].remove(&done.ticket()), "a request completed twice");
                    return Some(done);
                }
                Ok(Event::Notified { value, .. }) => self.notifications.push(value),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::TimedOut || plan::is_planned(error) => {
                    return None;
                }
                Err(error) => panic!("{error}"),
            }
        }
    }

    /// Lets both queues get on with their work, without sleeping.
    pub(crate) fn nudge(&mut self) {
        for side in [0, 1, 0, 1] {
            let done = |event: &Event| matches!(event, Event::Done(_));
            assert!(!self.queues[side].poll().as_ref().is_some_and(done));
        }
    }

    fn settle(&mut self) {
        for side in [0, 1].repeat(self.patience) {
            while self.next(side).is_some() {}
        }
    }

    /// Records a request that the test will not wait for.
    pub(crate) fn track(
        &mut self,
        side: usize,
        submitted: Result<Ticket, impl Into<Error>>,
    ) -> Result<Ticket> {
        submitted.inspect(|&ticket| assert!(self.out[side].insert(ticket))).map_err(Into::into)
    }

    /// Waits for a request that has just been submitted, or passes its refusal on.
    pub(crate) fn finish(
        &mut self,
        side: usize,
        submitted: Result<Ticket, impl Into<Error>>,
    ) -> Result<Done> {
        let ticket = self.track(side, submitted)?;
        for _ in 0..self.patience {
            while let Some(done) = self.next(side) {
                if done.ticket() == ticket {
                    return Ok(done);
                }
            }
            while self.next(1 - side).is_some() {}
        }
        Err(Error::new(ErrorKind::TimedOut, "the request has not completed"))
    }

    pub(crate) fn expect_notification(&mut self, value: u32) -> Result<()> {
        for _ in 0..self.patience {
            self.next(1);
            if self.notifications.contains(&value) {
                return Ok(());
            }
        }
        Err(Error::new(ErrorKind::TimedOut, "the notification has not come"))
    }

    /// Asserts that every place in both queues can be had, and that every block is free.
    pub(crate) fn assert_vacant(&mut self) {
        self.window = None;
        self.part();
        assert_eq!(
            (self.queues.each_ref().map(Queue::pending), &self.out),
            ([0; 2], &Default::default())
        );
        assert_eq!(blocks_out(&self.pool), 0);
        for side in [1, 0] {
            let mut expose =
                |_| self.queues[side].expose(self.pool.alloc().unwrap(), Rights::READ).unwrap();
            drop([(); WINDOWS].map(&mut expose));
            self.queues[side].poll();
        }
        let remote = self.reach().unwrap();
        let second = self.queues[0].import(remote.peer(), self.window.as_ref().unwrap().token());
        self.queues[0].release(second.unwrap()).unwrap();
        for _ in 0..DEPTH {
            let submitted = self.queues[0].put(self.pool.alloc().unwrap(), remote.at(0)).submit();
            self.track(0, submitted).unwrap();
        }
        self.settle();
        assert_eq!(self.queues[0].pending(), 0);
    }

    /// Closes the sender and drops the target, whatever is under way.
    pub(crate) fn close(self, run: &mut Run, arena: &Arena) {
        let Self { queues: [sender, target], pool, window, .. } = self;
        let closed = sender.close(Duration::from_secs(1));
        let leaked_by_sender = arena.stats().leaked_bytes - stuck_bytes(true);
        assert!(
            closed.is_err_and(|it| it.kind() == ErrorKind::Leaked)
                || (closed.is_ok() && leaked_by_sender == 0)
        );
        drop((target, window));
        audit_pool(run, &pool, closed);
    }
}

/// A block may be out only if a driver would not let go, and must be if a peer can still reach it.
pub(crate) fn audit_pool(run: &mut Run, pool: &Pool, closed: Result<()>) {
    run.leaked_buffer_bytes = blocks_out(pool) * BLOCK;
    let has_endpoints =
        !ledger::sums().tallies.is_empty() || adapter::with(|it| it.has_endpoints());
    run.is_driver_stuck = closed.is_err() || blocks_out(pool) > 0 || has_endpoints;
    let clinging = ["close", "revoke", "poll", "destroy", "deregister", "sleep"];
    let clings = plan::get().is_some_and(|it| it.spread != plan::Spread::Once)
        && plan::failed().iter().any(|name| clinging.contains(name));
    assert!(clings || !run.is_driver_stuck, "{closed:?}, {:?}", ledger::sums());
    for buf in Vec::from_iter(std::iter::from_fn(|| pool.try_alloc().ok())) {
        let start = buf.as_ptr().addr();
        assert!(
            !ledger::with(|it| it.is_open(&(start..start + BLOCK))),
            "a free block is open to peers"
        );
    }
}
