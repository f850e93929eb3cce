//! Turns a link's completions into reports: finished pieces, notifications and its loss.

use super::adapter::{Adapter, Completion};
use super::control::{ORDER_MARK, Spot};
use super::link::{CREDITS, Link, Phase};
use super::marks::mark_for;
use super::rail::{Sequel, Sort};
use super::sending::Message;
use crate::driver::Reports;
use crate::{Error, Result, ensure, error};

/// The cause when no completion gives a better one.
const FLUSHED: Error = Error::new(
    crate::ErrorKind::PeerLost,
    "the connection has failed, as it does when this side refuses a key that the peer used; \
     disconnect the peer, and connect again",
);

impl<A: Adapter> Link<A> {
    /// Takes one completion. Of a failed one, only the id and the status mean anything.
    #[inline]
    pub(super) fn complete(
        &mut self,
        adapter: &mut A,
        done: Completion,
        reports: &mut Reports<'_>,
    ) {
        let ((sort, _, number), succeeded) = (Sort::of(done.id), done.status == 0);
        let is_greeting = matches!(self.phase, Phase::Opened | Phase::Greeting { .. });
        match sort {
            _ if matches!(self.phase, Phase::Ended { .. }) => {}
            Sort::GreetingSent | Sort::GreetingHeard if !is_greeting => {}
            Sort::GreetingSent if succeeded => {
                self.greetings_out = self.greetings_out.saturating_sub(1)
            }
            Sort::GreetingHeard if succeeded => self.heard = true,
            Sort::Order { rail } if succeeded => self.retire(adapter, rail, number, None, reports),
            Sort::Receive if succeeded => {
                self.receives_out = self.receives_out.saturating_sub(1);
                let taken = self.take_message(adapter, number, done.bytes, reports);
                taken.unwrap_or_else(|error| self.fail(adapter, error));
            }
            Sort::GreetingSent
            | Sort::GreetingHeard
            | Sort::Order { .. }
            | Sort::Receive
            | Sort::HangUp => {
                self.complete_failed(adapter, done, reports);
            }
        }
    }

    #[cold]
    fn complete_failed(&mut self, adapter: &mut A, done: Completion, reports: &mut Reports<'_>) {
        let ((sort, _, number), cause) = (Sort::of(done.id), A::failure(done.status));
        match cause {
            Some(cause) => self.fail(adapter, cause),
            // Flushed receives can come before the order that has the cause.
            None => self.halt(adapter),
        }
        match sort {
            Sort::Receive => self.receives_out = self.receives_out.saturating_sub(1),
            Sort::Order { rail } => {
                // An order fails for a cause of its own only when those before it have succeeded.
                if cause.is_some() {
                    self.retire(adapter, rail, number.wrapping_sub(1), None, reports);
                }
                let cause = *self.failure.get_or_insert(FLUSHED);
                self.retire(adapter, rail, number, Some(cause), reports);
            }
            Sort::GreetingSent | Sort::GreetingHeard | Sort::HangUp => {}
        }
    }

    /// Frees a rail's places up to order `number`, and finishes their pieces.
    #[inline]
    fn retire(
        &mut self,
        adapter: &mut A,
        rail: usize,
        number: u32,
        failure: Option<Error>,
        reports: &mut Reports<'_>,
    ) {
        let Some(record) = self.rails.get_mut(rail).filter(|it| it.is_out(number)) else { return };
        record.completed = number;
        while let Some((number, sequel)) = self.rails[rail].next_sequel() {
            let word = || u64::from_ne_bytes(self.control.read(Spot::word(0, number)));
            match (sequel, failure) {
                (Sequel::Finish(piece, bytes), None) => reports.finish(piece, Ok(bytes as usize)),
                (Sequel::Diverted(piece), None) => {
                    self.collect_tail((rail, number), piece, reports)
                }
                (Sequel::Fetched(piece), None) if word().to_ne_bytes() == mark_for(number) => {
                    let lost = error!(
                        Device,
                        "the atomic has acted, but the NIC has lost its old value, as Soft-RoCE can \
                         when packets are lost; flush between a put and an atomic"
                    );
                    reports.finish(piece, Err(lost));
                }
                (Sequel::Fetched(piece), None) => {
                    reports.fetched(
                        piece,
                        if self.swaps_bytes { word().swap_bytes() } else { word() },
                    );
                }
                (Sequel::CheckByteOrder, None) => {
                    self.swaps_bytes = word() == ORDER_MARK.swap_bytes()
                }
                (
                    Sequel::Finish(piece, _) | Sequel::Diverted(piece) | Sequel::Fetched(piece),
                    Some(error),
                ) => {
                    reports.finish(piece, Err(error));
                }
                (Sequel::CheckByteOrder, Some(_)) => {}
            }
        }
        self.forget_finished_marks();
        self.give_credit(adapter);
    }

    /// Keeps the marks near `completed`, so that the numbers' wrapping round cannot revive them.
    #[inline]
    fn forget_finished_marks(&mut self) {
        let first = &self.rails[0];
        for mark in [&mut self.last_get, &mut self.last_barrier] {
            *mark = if first.is_out(*mark) { *mark } else { first.completed };
        }
    }

    /// Fails the pieces that have had no completion, once the endpoint is destroyed.
    pub(super) fn abandon_pieces(&mut self, adapter: &mut A, reports: &mut Reports<'_>) {
        let cause = *self.failure.get_or_insert(FLUSHED);
        if matches!(self.phase, Phase::Ended { is_destroyed: true, .. }) {
            for rail in 0..self.rails.len() {
                self.retire(adapter, rail, self.rails[rail].posted, Some(cause), reports);
            }
        }
    }

    fn take_message(
        &mut self,
        adapter: &mut A,
        number: u32,
        bytes: u32,
        reports: &mut Reports<'_>,
    ) -> Result<()> {
        let message = Message::from_bytes(self.control.read(Spot::received(number)));
        self.heard = true;
        let is_allowed = match message {
            _ if bytes != 8 => false,
            Message::Hello => true,
            Message::Notify(value) => self.backlog.push_back(value).is_ok(),
            Message::Signal => {
                reports.signalled(self.peer);
                self.owed += 1;
                true
            }
            Message::Credit(count) => {
                self.credit = self.credit.saturating_add(count as usize);
                self.credit <= CREDITS
            }
            Message::Goodbye => {
                let cause = error!(
                    PeerLost,
                    "the peer has disconnected; disconnect it, and connect to a new one"
                );
                self.end(adapter, cause);
                true
            }
        };
        ensure!(
            is_allowed,
            PeerLost,
            "the peer broke the protocol of the NIC driver; disconnect it"
        );
        if self.phase != Phase::Draining {
            self.receive(adapter, number)?;
        }
        self.deliver(adapter, reports);
        Ok(())
    }

    /// Gives the queue the notifications that it has room for, and then the link's loss.
    pub(super) fn deliver(&mut self, adapter: &mut A, reports: &mut Reports<'_>) {
        while self.backlog.front().is_some_and(|&value| reports.notified(self.peer, value)) {
            self.backlog.pop_front();
            self.owed += 1;
        }
        self.give_credit(adapter);
        if let (Phase::Ended { .. }, Some(cause)) = (self.phase, self.failure) {
            reports.lost(self.peer, cause);
        }
    }
}
