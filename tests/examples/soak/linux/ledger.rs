//! Has an entry for each request from its acceptance to its one completion, and judges errors.

use std::collections::BTreeMap;
use std::time::Duration;

use rdmem_linux::{Buf, Done, Error, ErrorKind, Result, Ticket};

use super::area::{AreaHandle, Place};
use super::copies::Transfer;
use super::link::Session;
use super::stock::Receipt;
use super::tally::Tally;
use super::worker::Worker;

/// What a request is for, and what is needed to check it.
pub(super) enum Work {
    Transfer(Transfer),
    /// It frees these slots.
    Flush(AreaHandle, Vec<usize>),
    Sync,
    Letter(Option<Receipt>),
    /// What our field of the word held before, if that is known.
    FetchAdd(Option<u16>),
    CompareSwap(u64),
    /// The flag says that a peer may have changed the bytes between the guards.
    Revoke(Receipt, bool),
}

/// What to give a request before it is submitted.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) tag: u64,
    pub(super) deadline: Option<Duration>,
    pub(super) session: Option<Session>,
}

impl Terms {
    pub(super) fn on<'q, L>(
        &self,
        request: rdmem_linux::Request<'q, L>,
    ) -> rdmem_linux::Request<'q, L> {
        match self.deadline {
            Some(deadline) => request.tag(self.tag).deadline(deadline),
            None => request.tag(self.tag),
        }
    }
}

/// A refusal, and the buffers that it handed back.
pub(super) type Refusal = (Error, Vec<Buf>);

struct Entry {
    work: Work,
    terms: Terms,
    ticket: Ticket,
    is_cancelled: bool,
    is_overdue: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: BTreeMap<u64, Entry>,
    last_tag: u64,
}

impl Ledger {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn count(&self, session: Option<Session>) -> usize {
        self.entries.values().filter(|entry| entry.terms.session == session).count()
    }
}

impl Worker {
    pub(super) fn terms(&mut self, session: Option<Session>) -> Terms {
        self.ledger.last_tag += 1;
        Terms { tag: self.ledger.last_tag, deadline: None, session }
    }

    /// As `terms`, and now and then with a deadline that may well pass.
    pub(super) fn hasty_terms(&mut self, session: Option<Session>) -> Terms {
        let deadline = Duration::from_nanos(1 << self.rng.u32(..24));
        Terms { deadline: (self.rng.u8(..10) == 0).then_some(deadline), ..self.terms(session) }
    }

    pub(super) fn enter(&mut self, terms: Terms, work: Work, submitted: Result<Ticket, Refusal>) {
        match submitted {
            Ok(ticket) => {
                let entry = Entry { work, terms, ticket, is_cancelled: false, is_overdue: false };
                self.ledger.entries.insert(terms.tag, entry);
                self.desk.count(Tally::Requests);
            }
            Err((error, bufs)) => {
                self.excuse(error, terms.session, is_to_lease(&work));
                self.finish(work, terms.session, None, bufs);
            }
        }
    }

    /// Cancels the newest request, or else any, if the models can bear its failure.
    pub(super) fn cancel(&mut self, newest: bool) {
        let skip = if newest { 0 } else { self.rng.usize(..=self.ledger.len()) };
        if let Some(entry) = self.ledger.entries.values_mut().nth_back(skip)
            && matches!(entry.work, Work::Transfer(_) | Work::Flush(..))
        {
            entry.is_cancelled |= self.queue.cancel(entry.ticket);
        }
    }

    pub(super) fn on_overdue(&mut self, ticket: Ticket, tag: u64) {
        let entry = self.ledger.entries.get_mut(&tag).expect("a finished request is overdue");
        assert!(entry.ticket == ticket && entry.terms.deadline.is_some() && !entry.is_overdue);
        entry.is_overdue = true;
        self.desk.count(Tally::Overdue);
    }

    pub(super) fn on_done(&mut self, done: &mut Done) {
        let Some(entry) = self.ledger.entries.remove(&done.tag()) else {
            panic!("a second completion, or one of no request: {done:?}");
        };
        assert_eq!(entry.ticket, done.ticket());
        let is_atomic = matches!(entry.work, Work::FetchAdd(_) | Work::CompareSwap(_));
        let result = if is_atomic { done.fetched() } else { done.result() };
        let is_linked =
            self.links.iter().flatten().any(|it| Some(it.session) == entry.terms.session);
        match result.map_err(|error| (error.kind(), error)) {
            Ok(_) => {}
            Err((ErrorKind::Cancelled, _)) if entry.is_cancelled => {
                self.desk.count(Tally::Cancelled)
            }
            Err((ErrorKind::DeadlinePassed, _)) if entry.terms.deadline.is_some() => {
                self.desk.count(Tally::DeadlinePassed);
            }
            // The models go on, since it has acted.
            Err((ErrorKind::Device, _)) if is_atomic && self.member.settings.is_verbs => {
                self.desk.count(Tally::UnansweredAtomics);
            }
            // We have disconnected.
            Err((ErrorKind::Cancelled, _)) if entry.terms.session.is_some() && !is_linked => {}
            Err((_, error)) => self.excuse(error, entry.terms.session, is_to_lease(&entry.work)),
        }
        let mut bufs = Vec::from_iter(done.take_buf());
        bufs.extend(done.take_shared().map(|shared| shared.try_into_buf().unwrap()));
        bufs.extend(done.take_batch().into_iter().flat_map(super::copies::unpack));
        self.finish(entry.work, entry.terms.session, result.ok(), bufs);
    }

    /// Fails unless the error has a cause that the run has given it.
    #[track_caller]
    pub(super) fn excuse(&self, error: Error, session: Option<Session>, is_to_lease: bool) {
        let may_be_over =
            session.is_some_and(|it| self.member.settings.is_verbs || self.is_over(it));
        self.desk.count(match error.kind() {
            ErrorKind::PeerLost if may_be_over => Tally::MetPeerLost,
            ErrorKind::Revoked if may_be_over || is_to_lease => Tally::MetRevoked,
            _ => panic!("an error with no cause, in {session:?}: {error:?}"),
        });
    }

    /// `value` is the bytes moved or the word fetched, or `None` after an error.
    fn finish(
        &mut self,
        work: Work,
        session: Option<Session>,
        value: Option<u64>,
        mut bufs: Vec<Buf>,
    ) {
        match work {
            Work::Transfer(transfer) => return self.finish_transfer(transfer, value, bufs),
            Work::Flush(area, slots) => self.finish_flush(&area, &slots, value.is_some()),
            Work::Sync => self.desk.count(Tally::Syncs),
            Work::Letter(None) => {}
            Work::Letter(Some(receipt)) => self.stock.take_back(bufs.remove(0), receipt, false),
            Work::FetchAdd(field) => self.finish_fetch_add(session, field, value),
            Work::CompareSwap(expected) => self.finish_compare_swap(expected, value),
            Work::Revoke(receipt, is_open) => self.finish_revoke(bufs.remove(0), receipt, is_open),
        }
        assert!(bufs.is_empty(), "a request has come back with a buffer that it never had");
    }
}

fn is_to_lease(work: &Work) -> bool {
    matches!(work, Work::Transfer(it) if matches!(it.area.borrow().place, Place::Lease(_)))
}
