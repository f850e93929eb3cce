//! The life of the connections to one peer.
//!
//! ```text
//! Opened → Greeting → Open → Ending → Draining → Ended
//! ```
//!
//! A reliable connection fails if it sends to one that is not ready, so each side greets the other
//! by datagram once its own is. A failure goes straight to `Draining`.
//!
//! Invariant: a piece is finished only when a completion covers it, or `destroy` has succeeded.
#![expect(unsafe_code)]

use super::adapter::{Adapter, GREETING_DEPTH, RECEIVE_DEPTH};
use super::control::{Control, Spot};
use super::rail::{Rail, Sort};
use super::sending::Message;
use crate::driver::{PeerSlot, Reports, Section};
use crate::meta::Numbered;
use crate::time::{MILLISECOND, Nanos, SECOND, nanos};
use crate::{Error, Metadata, Result, error};

/// The notifications and signals that a peer may send before we say that we have taken some.
pub(super) const CREDITS: usize = 128;

/// The first pause between greetings. It doubles, up to `PULSE`.
const FIRST_PAUSE: Nanos = 10 * MILLISECOND;
/// How often a quiet link makes sure that its peer is there.
const PULSE: Nanos = SECOND;
/// How long `Ending` waits for acknowledgements, and `Draining` for flushed work.
const GRACE: Nanos = 250 * MILLISECOND;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// `connect` has not been called.
    Opened,
    /// We are ready, and the peer is not known to be.
    Greeting {
        since: Nanos,
    },
    Open,
    /// One side has said goodbye, and what is posted may still succeed.
    Ending,
    /// The connections have been halted.
    Draining,
    /// The connections are gone, unless the device would not let go of them.
    Ended {
        is_destroyed: bool,
        at_round: u64,
    },
}

pub(super) struct Link<A: Adapter> {
    /// The longest put that can go inline: zero unless the link is `Open`.
    pub(super) inline_bytes: usize,
    pub(super) peer: PeerSlot,
    pub(super) endpoint: A::Endpoint,
    /// Those that both sides have, once connected. All but long puts and gets use the first.
    pub(super) rails: Numbered<Rail>,
    pub(super) phase: Phase,
    /// When `advance` has something to do for that reason alone.
    pub(super) due: Nanos,
    pub(super) failure: Option<Error>,
    pub(super) control: Control,
    granted_inline_bytes: usize,
    pub(super) heard: bool,
    pub(super) greetings_out: usize,
    pub(super) receives_out: usize,
    /// Whether both sides have atomics, and whether the device answers them in swapped bytes.
    pub(super) atomics: bool,
    pub(super) swaps_bytes: bool,
    /// Whether reads can be cut short, and how many have been since the last whole one.
    pub(super) marks_reads: bool,
    pub(super) short_reads: usize,
    /// On the first rail: the last get, and the last order of a piece that is no put or get.
    pub(super) last_get: u32,
    pub(super) last_barrier: u32,
    pub(super) next_stripe: usize,
    /// What we may still send, and what we have taken and not told the peer of.
    pub(super) credit: usize,
    pub(super) owed: usize,
    /// Notifications that the queue has had no room for.
    pub(super) backlog: heapless::Deque<u32, CREDITS>,
}

impl<A: Adapter> Link<A> {
    /// Makes the endpoint, and writes its address; `docs/formats.md` has the layout.
    pub(super) fn open(
        meta: Metadata,
        adapter: &mut A,
        peer: PeerSlot,
        address: &mut Section<'_>,
    ) -> Result<Self> {
        let rails = Numbered::with_capacity(meta, adapter.devices().len())?;
        let control = Control::new(meta, adapter)?;
        let mut open = || {
            address.write(&[rails.capacity() as u8, adapter.traits().atomics.into()])?;
            super::write_places(address, control.address(), &control.registrations)?;
            let (endpoint, inline_bytes) = adapter.open(peer, address)?;
            let into = control.place(0, Spot::GREETING);
            // SAFETY: the page is released only once the endpoint has been destroyed, or if this
            // has posted nothing.
            unsafe { adapter.await_greeting(&endpoint, Sort::GreetingHeard.id(peer, 0), into) }?;
            Ok((endpoint, inline_bytes))
        };
        let (endpoint, granted_inline_bytes) = match open() {
            Ok(opened) => opened,
            Err(error) => {
                // SAFETY: nothing has been posted.
                unsafe { control.release(adapter.devices()) };
                return Err(error);
            }
        };
        Ok(Self {
            inline_bytes: 0,
            peer,
            endpoint,
            rails,
            phase: Phase::Opened,
            due: Nanos::MAX,
            failure: None,
            control,
            granted_inline_bytes,
            heard: false,
            greetings_out: 0,
            receives_out: 0,
            atomics: false,
            swaps_bytes: false,
            marks_reads: adapter.cuts_reads_short(),
            short_reads: 0,
            last_get: 0,
            last_barrier: 0,
            next_stripe: 0,
            credit: CREDITS,
            owed: 0,
            backlog: heapless::Deque::new(),
        })
    }

    pub(super) fn connect(&mut self, adapter: &mut A, address: &[u8]) -> Result<()> {
        self.failure.map_or(Ok(()), Err)?;
        let malformed =
            error!(Malformed, "the address's part for the NIC is damaged; carry it unchanged");
        let (&[their_rails, flags], rest) = address.split_first_chunk().ok_or(malformed)?;
        let (probes, rest) = super::read_places(rest, their_rails.into()).ok_or(malformed)?;
        let rails = probes.len().min(self.rails.capacity());
        adapter.connect(&mut self.endpoint, rails, rest)?;
        self.atomics = flags & 1 != 0 && adapter.traits().atomics;
        for (rail, probe) in probes.into_iter().take(rails).enumerate() {
            self.rails.grow_to(rail).probe = probe;
        }
        self.phase = Phase::Greeting { since: nanos(adapter.now()) };
        // Several, since a peer that has connected first must learn of it without our polling.
        let greeted = (0..RECEIVE_DEPTH as u32)
            .try_for_each(|number| self.receive(adapter, number))
            .and_then(|()| (1..GREETING_DEPTH).try_for_each(|_| self.greet(adapter)));
        self.due = nanos(adapter.now()).saturating_add(if self.heard { 0 } else { FIRST_PAUSE });
        greeted.unwrap_or_else(|error| self.fail(adapter, error));
        Ok(())
    }

    pub(super) fn receive(&mut self, adapter: &mut A, number: u32) -> Result<()> {
        let (id, into) =
            (Sort::Receive.id(self.peer, number), self.control.place(0, Spot::received(number)));
        // SAFETY: the page is released only once the endpoint has been destroyed.
        unsafe { adapter.receive(&self.endpoint, id, into) }.map(|()| self.receives_out += 1)
    }

    fn greet(&mut self, adapter: &mut A) -> Result<()> {
        if self.greetings_out == GREETING_DEPTH {
            return Ok(());
        }
        self.greetings_out += 1;
        let (id, from) = (Sort::GreetingSent.id(self.peer, 0), self.control.place(0, Spot::SINK));
        // SAFETY: as in `receive`.
        unsafe { adapter.greet(&self.endpoint, id, from) }
    }

    /// As `advance`, while other completions may be waiting. It concludes nothing from silence: they
    /// may hold the peer's greeting, its notifications, or the cause of a failure.
    pub(super) fn react(&mut self, adapter: &mut A, round: u64, reports: &mut Reports<'_>) {
        let can_advance = match self.phase {
            Phase::Greeting { .. } => self.heard,
            Phase::Ending => true,
            Phase::Draining if self.is_drained() => {
                self.due = 0;
                self.failure.is_some()
            }
            Phase::Opened | Phase::Open | Phase::Draining | Phase::Ended { .. } => false,
        };
        if can_advance {
            self.advance(adapter, round, reports);
        }
    }

    /// Does what the phase is waiting to do. If that ends the link, its last completions have gone
    /// once the driver's count of rounds has passed `round`.
    pub(super) fn advance(&mut self, adapter: &mut A, round: u64, reports: &mut Reports<'_>) {
        let now = nanos(adapter.now());
        let is_due = now >= self.due;
        match self.phase {
            Phase::Greeting { .. } if self.heard => self.establish(adapter, now),
            Phase::Greeting { since } if is_due => {
                let (waited, limit) =
                    (now.saturating_sub(since), nanos(adapter.traits().connect_limit));
                self.due = now.saturating_add(waited.clamp(FIRST_PAUSE, PULSE));
                let silent = error!(
                    PeerLost,
                    "the peer did not answer within {} ms of `connect`; see that it calls `connect` \
                     too, that both use the same transport, and that their ports reach each other",
                    limit / MILLISECOND
                );
                let greeted = if waited < limit { self.greet(adapter) } else { Err(silent) };
                greeted.unwrap_or_else(|error| self.fail(adapter, error));
            }
            Phase::Open if is_due => self.take_pulse(adapter, now),
            Phase::Ending if is_due || self.is_acknowledged() => self.halt(adapter),
            Phase::Draining if is_due || self.is_drained() => self.finish(adapter, round, reports),
            Phase::Ended { is_destroyed: false, .. } if is_due => {
                self.finish(adapter, round, reports);
            }
            Phase::Opened
            | Phase::Greeting { .. }
            | Phase::Open
            | Phase::Ending
            | Phase::Draining
            | Phase::Ended { .. } => {}
        }
    }

    fn finish(&mut self, adapter: &mut A, round: u64, reports: &mut Reports<'_>) {
        self.destroy(adapter, round);
        self.abandon_pieces(adapter, reports);
        self.deliver(adapter, reports);
    }

    fn establish(&mut self, adapter: &mut A, now: Nanos) {
        adapter.end_greetings(&mut self.endpoint);
        (self.phase, self.due) = (Phase::Open, next_pulse(now));
        self.inline_bytes = self.granted_inline_bytes;
        // Our greetings may all have been lost.
        self.chain_message(adapter, Message::Hello);
        if self.atomics {
            self.chain_byte_order_check(adapter);
        }
        self.post(adapter);
    }

    /// Probes each rail that has completed something since its last probe, and fails a stalled one.
    /// A device does not always fail an order when its port goes down.
    fn take_pulse(&mut self, adapter: &mut A, now: Nanos) {
        self.due = next_pulse(now);
        let limit = nanos(adapter.traits().stall_limit);
        for index in 0..self.rails.len() {
            let rail = &mut self.rails[index];
            match rail.waiting.filter(|&(_, completed)| completed == rail.completed) {
                Some((since, _)) if now.saturating_sub(since) >= limit => {
                    self.post(adapter);
                    let stalled = error!(
                        PeerLost,
                        "the NIC has completed nothing for {} ms; check both ports and the network, \
                         then disconnect the peer and connect again",
                        limit / MILLISECOND
                    );
                    return self.fail(adapter, stalled);
                }
                Some(_) => {}
                None => {
                    rail.waiting = Some((now, rail.completed));
                    let was_settled = rail.is_idle() && !rail.unflushed;
                    self.chain_probe(adapter, index);
                    self.rails[index].has_only_pulse = was_settled;
                }
            }
        }
        self.post(adapter);
    }

    fn is_acknowledged(&self) -> bool {
        // Small puts at the end of the first rail have no completion to wait for.
        !self.rails[0].is_out(self.last_barrier) && !self.rails.iter().any(Rail::has_sequels)
    }

    fn is_drained(&self) -> bool {
        self.receives_out == 0 && !self.rails.iter().any(Rail::has_sequels)
    }

    /// Starts no more work, and gives what is posted a moment to finish.
    pub(super) fn end(&mut self, adapter: &mut A, cause: Error) {
        match self.phase {
            Phase::Greeting { .. } => self.fail(adapter, cause),
            Phase::Open => {
                (self.failure, self.inline_bytes) = (Some(cause), 0);
                (self.phase, self.due) =
                    (Phase::Ending, nanos(adapter.now()).saturating_add(GRACE));
            }
            Phase::Opened | Phase::Ending | Phase::Draining | Phase::Ended { .. } => {}
        }
    }

    /// Fails the link. It keeps its first cause.
    #[cold]
    pub(super) fn fail(&mut self, adapter: &mut A, cause: Error) {
        self.failure.get_or_insert(cause);
        self.halt(adapter);
    }

    pub(super) fn halt(&mut self, adapter: &mut A) {
        match self.phase {
            Phase::Greeting { .. } | Phase::Open | Phase::Ending => {
                adapter.halt(&self.endpoint);
                (self.phase, self.due) =
                    (Phase::Draining, nanos(adapter.now()).saturating_add(GRACE));
                self.inline_bytes = 0;
            }
            Phase::Opened | Phase::Draining | Phase::Ended { .. } => {}
        }
    }

    pub(super) fn destroy(&mut self, adapter: &mut A, round: u64) {
        let is_destroyed = adapter.destroy(&mut self.endpoint);
        self.phase = Phase::Ended { is_destroyed, at_round: round };
        self.due =
            if is_destroyed { Nanos::MAX } else { nanos(adapter.now()).saturating_add(GRACE) };
    }
}

/// All links pulse together, so that a queue with many peers wakes no more often.
fn next_pulse(now: Nanos) -> Nanos {
    (now - now % PULSE).saturating_add(PULSE)
}
