//! Gives a queue's events to C, and with each completion what the request had borrowed.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;
use std::time::Instant;

use rdmem::{Done, Event};
use rdmem_event_kind::*;

use crate::args::{limit, out};
use crate::growable::Theirs;
use crate::launch::Held;
use crate::queue::State;
use crate::rdmem_status::RDMEM_OK;
use crate::status::{Failure, Result, call};
use crate::{rdmem_peer, rdmem_queue, rdmem_status};

/// A time limit that never passes.
pub const RDMEM_FOREVER: u64 = u64::MAX;

/// What an event tells. Ignore a kind that you do not know: later versions may add some.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum rdmem_event_kind {
    /// rdmem_poll has found nothing.
    RDMEM_EVENT_NONE = 0,
    /// A request has completed, and what it had borrowed is yours again.
    RDMEM_EVENT_DONE = 1,
    /// A request's deadline has passed, but it still has its memory. RDMEM_EVENT_DONE follows.
    RDMEM_EVENT_OVERDUE = 2,
    /// A peer's notification. What it put before it, successfully, is visible.
    RDMEM_EVENT_NOTIFIED = 3,
    /// A ring with this peer may have a message, or new room.
    RDMEM_EVENT_RING = 4,
    /// A peer has died or left. Destroy it to free its place.
    RDMEM_EVENT_PEER_LOST = 5,
    /// Never given. It keeps the type 32 bits wide.
    RDMEM_EVENT_LIMIT_ = 0x7FFF_FFFF,
}

/// News from a queue. Set `size`, once; rdmem fills the rest in.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rdmem_event {
    /// The sizeof of this struct.
    pub size: usize,
    /// What has happened.
    pub kind: rdmem_event_kind,
    /// A request's first error, or why a peer was lost. rdmem_last_error then has the words.
    pub status: rdmem_status,
    /// The request's tag, or else the peer's.
    pub tag: u64,
    /// The request's ticket, or 0.
    pub ticket: u64,
    /// The peer, unless the event is about a request.
    pub peer: rdmem_peer,
    /// The block that a completion gives back, if any.
    pub block: *mut c_void,
    /// The bytes known to have moved, even after an error.
    pub bytes: u64,
    /// What an atomic's word held before, or a notification's 32 bits.
    pub value: u64,
    /// The pieces of a read or a write that were tried and failed.
    pub failed_pieces: u64,
    /// Where in the file the first of them failed.
    pub error_offset: u64,
    /// The lowest offset at which a read met the end of its file, or else UINT64_MAX.
    pub end_of_file: u64,
}

/// An event, with the words for its status.
pub(crate) struct News {
    pub(crate) event: rdmem_event,
    pub(crate) failure: Option<Failure>,
}

impl News {
    #[inline(always)]
    fn new(kind: rdmem_event_kind, tag: u64, failure: Option<Failure>) -> Self {
        let event = rdmem_event {
            size: 0,
            kind,
            status: failure.map_or(RDMEM_OK, |failure| failure.status),
            tag,
            ticket: 0,
            peer: rdmem_peer::default(),
            block: ptr::null_mut(),
            bytes: 0,
            value: 0,
            failed_pieces: 0,
            error_offset: 0,
            end_of_file: u64::MAX,
        };
        Self { event, failure }
    }

    #[inline(always)]
    pub(crate) fn completion(done: &mut Done, ticket: u64, tag: u64, held: Held) -> Self {
        let mut news = Self::new(RDMEM_EVENT_DONE, tag, done.result().err().map(Failure::from));
        match held {
            Held::Nothing => news.event.value = done.fetched().unwrap_or_default(),
            Held::Block(loan) => news.event.block = loan.end(done.take_buf()),
            Held::Window(_) => {}
            Held::Batch(batch) => batch.put_back(done.take_batch()),
        }
        let event = &mut news.event;
        (event.ticket, event.bytes) = (ticket, done.bytes());
        event.failed_pieces = done.failed_pieces() as u64;
        event.error_offset = done.error_offset().unwrap_or_default();
        event.end_of_file = done.end_of_file().unwrap_or(u64::MAX);
        news
    }

    pub(crate) fn is_completion(&self) -> bool {
        self.event.kind == RDMEM_EVENT_DONE
    }
}

impl State {
    /// `None` for the news of a peer that C has destroyed.
    #[inline(always)]
    pub(crate) fn translate(&mut self, mut event: Event) -> Option<News> {
        let (kind, peer, value, failure) = match event {
            Event::Done(ref mut done) => {
                let (ticket, flight) = (done.tag(), self.flights.remove(done.tag())?);
                return Some(News::completion(done, ticket, flight.tag, flight.held));
            }
            Event::Overdue { tag: ticket, .. } => {
                let mut news = News::new(RDMEM_EVENT_OVERDUE, self.flights.get(ticket)?.tag, None);
                news.event.ticket = ticket;
                return Some(news);
            }
            Event::Notified { peer, value, .. } => (RDMEM_EVENT_NOTIFIED, peer, value, None),
            Event::Ring { peer, .. } => (RDMEM_EVENT_RING, peer, 0, None),
            Event::PeerLost { peer, error, .. } => {
                (RDMEM_EVENT_PEER_LOST, peer, 0, Some(error.into()))
            }
            _ => return None,
        };
        let endpoint = self.peers.get(peer.index())?.filter(|endpoint| endpoint.peer == peer)?;
        let mut news = News::new(kind, endpoint.tag, failure);
        (news.event.peer, news.event.value) = (endpoint.handle, value.into());
        Some(news)
    }

    /// Gives C the next event, and tells whether there was one.
    #[inline(always)]
    fn deliver_next(&mut self, to: &Destination) -> bool {
        if let Some(news) = self.backlog.pop_front() {
            to.write(&news);
            return true;
        }
        while let Some(event) = self.queue.poll() {
            if let Some(news) = self.translate(event) {
                to.write(&news);
                return true;
            }
        }
        false
    }
}

/// C's struct for an event, checked before an event is taken so that none is lost.
pub(crate) struct Destination(Theirs<rdmem_event>);

impl Destination {
    /// # Safety
    ///
    /// The pointer is null, or leads to a `size_t` that is the length of what it starts. That stays
    /// writable while the result lives.
    #[inline]
    pub(crate) unsafe fn new(event: *mut rdmem_event) -> Result<Self> {
        // SAFETY: the caller's duty.
        unsafe { Theirs::new("event", event) }.map(Self)
    }

    #[inline(always)]
    pub(crate) fn write(&self, news: &News) {
        // SAFETY: `new` was promised that it is writable.
        unsafe { self.0.write(&news.event) };
        news.failure.map(Failure::report);
    }
}

/// Moves work along and gives the next event, or RDMEM_EVENT_NONE. It never sleeps.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_poll(queue: rdmem_queue, event: *mut rdmem_event) -> rdmem_status {
    call(|| {
        // SAFETY: the header's rules.
        let to = unsafe { Destination::new(event) }?;
        if !queue.get("queue")?.state.enter()?.deliver_next(&to) {
            to.write(&News::new(RDMEM_EVENT_NONE, 0, None));
        }
        Ok(())
    })
}

/// Gives the next event, and sleeps for up to `limit_ns` until there is one.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_wait(
    queue: rdmem_queue,
    limit_ns: u64,
    event: *mut rdmem_event,
) -> rdmem_status {
    call(|| {
        // SAFETY: the header's rules.
        let (state, to) =
            (&mut *queue.get("queue")?.state.enter()?, unsafe { Destination::new(event) }?);
        if state.deliver_next(&to) {
            return Ok(());
        }
        let (start, mut left) = (Instant::now(), limit(limit_ns));
        loop {
            let event = state.queue.wait(left)?;
            if let Some(news) = state.translate(event) {
                to.write(&news);
                return Ok(());
            }
            left = limit(limit_ns).saturating_sub(start.elapsed());
        }
    })
}

/// Call this before each sleep on RDMEM_WAIT_HANDLE, after any other use of the queue. If
/// `*may_sleep` is false, poll instead. If true, the handle will become ready for any event.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_arm(
    queue: rdmem_queue,
    may_sleep: Option<&mut MaybeUninit<bool>>,
) -> rdmem_status {
    call(|| {
        let (state, may_sleep) =
            (&mut *queue.get("queue")?.state.enter()?, out("may_sleep", may_sleep)?);
        may_sleep.write(state.backlog.is_empty() && state.queue.arm()?);
        Ok(())
    })
}
