//! One connection of the shared-memory driver: what we have sent the peer, and mapped of it.
#![expect(unsafe_code)]

use super::layout::{Listing, Mailbox, Seen, Sent, view};
use super::segments::{MAX_SEGMENTS, Segments};
use super::{Mapping, System};
use crate::driver::{PeerSlot, Reports};
use crate::meta::Shared;
use crate::{Error, Metadata, Result, ensure, error};

/// The labels of what is sent first. Those of segments are `MAX_SEGMENTS` and up.
const MAILBOX: u64 = 0;
const LISTINGS: u64 = 1;

/// A mapping that is long enough for a mailbox, and writable.
pub(super) struct MailboxMapping<M>(M);

impl<M: Mapping> MailboxMapping<M> {
    fn new(mapping: M) -> Result<Self> {
        ensure!(
            !view::<Mailbox>(&mapping).is_empty(),
            PeerLost,
            "the peer sent control memory of only {} bytes; run the same rdmem on both sides",
            mapping.memory().len()
        );
        Ok(Self(mapping))
    }
}

impl<M: Mapping> core::ops::Deref for MailboxMapping<M> {
    type Target = Mailbox;

    #[inline]
    fn deref(&self) -> &Mailbox {
        // SAFETY: `new` checked the length; the rest is as in `view`.
        unsafe { self.0.memory().cast().as_ref() }
    }
}

pub(super) struct Link<S: System> {
    pub(super) peer: PeerSlot,
    /// Ours, which the peer writes to.
    pub(super) inbox: MailboxMapping<S::Mapping>,
    seen: Seen,
    /// The peer's, once it has come.
    pub(super) outbox: Option<Shared<MailboxMapping<S::Mapping>>>,
    pub(super) sent: Sent,
    pub(super) listings: Option<Shared<S::Mapping>>,
    segments: [Option<(u64, Shared<S::Mapping>)>; MAX_SEGMENTS],

    /// Our inbox, until it has been sent.
    unsent_inbox: Option<S::Object>,
    listings_sent: bool,
    /// One bit for each of our segments that the peer has been sent.
    pub(super) segments_sent: u64,

    /// Whether a notification is waiting for room.
    pub(super) blocked: bool,
    pub(super) failure: Option<Error>,
    reported: bool,
    /// The driver's count of shuttings when the inbox's door was closed.
    pub(super) shut_at: Option<u64>,
    /// Whether the peer is proved never to touch our memory again.
    pub(super) left: bool,
}

impl<S: System> Link<S> {
    pub(super) fn new(system: &mut S, peer: PeerSlot) -> Result<Self> {
        let (object, mapping) = system.create(size_of::<Mailbox>(), true)?;
        let inbox = MailboxMapping::new(mapping)?;
        #[cfg(loom)]
        // SAFETY: it is long enough, aligned and writable, and no one else has it yet.
        unsafe {
            inbox.0.memory().cast().write(Mailbox::new(false))
        };
        // The rest stays zero. Writing a whole mailbox would put our stack in its padding.
        inbox.door.0.set_has_barrier(system.has_barrier());
        Ok(Self {
            peer,
            inbox,
            seen: Seen::default(),
            outbox: None,
            sent: Sent::default(),
            listings: None,
            segments: [const { None }; _],
            unsent_inbox: Some(object),
            listings_sent: false,
            segments_sent: 0,
            blocked: false,
            failure: None,
            reported: false,
            shut_at: None,
            left: false,
        })
    }

    /// Sends whatever of ours the peer lacks. Returns false if some has to wait.
    pub(super) fn announce(
        &mut self,
        system: &mut S,
        listings: &S::Object,
        segments: &Segments<S::Object>,
    ) -> Result<bool> {
        if let Some(inbox) = &self.unsent_inbox {
            if !system.send(self.peer, MAILBOX, inbox)? {
                return Ok(false);
            }
            self.unsent_inbox = None;
        }
        self.listings_sent = self.listings_sent || system.send(self.peer, LISTINGS, listings)?;
        let unsent = !self.segments_sent;
        for (bit, label, object) in segments.in_use().filter(|(bit, ..)| unsent & bit != 0) {
            if !system.send(self.peer, label, object)? {
                return Ok(false);
            }
            self.segments_sent |= bit;
        }
        Ok(self.listings_sent)
    }

    /// Maps what the peer has sent.
    pub(super) fn receive(
        &mut self,
        system: &mut S,
        meta: Metadata,
        label: u64,
        object: &S::Object,
    ) -> Result<()> {
        let mapping = system.map(object, label != LISTINGS)?;
        if label < MAX_SEGMENTS as u64 {
            mapping.back(0, mapping.memory().len())?;
        }
        match label {
            MAILBOX if self.outbox.is_none() => {
                self.outbox = Some(Shared::new(meta, MailboxMapping::new(mapping)?)?)
            }
            LISTINGS if self.listings.is_none() => {
                self.listings = Some(Shared::new(meta, mapping)?)
            }
            _ if label >= MAX_SEGMENTS as u64 => {
                self.segments[label as usize % MAX_SEGMENTS] =
                    Some((label, Shared::new(meta, mapping)?));
            }
            _ => {
                return Err(error!(
                    PeerLost,
                    "the peer sent memory with the unexpected label {}; run the same rdmem on both sides",
                    label
                ));
            }
        }
        Ok(())
    }

    pub(super) fn listing(&self, slot: usize) -> Option<&Listing> {
        view(&**self.listings.as_ref()?).get(slot)
    }

    pub(super) fn segment(&self, label: u64) -> Option<&Shared<S::Mapping>> {
        let (held, mapping) = self.segments[label as usize % MAX_SEGMENTS].as_ref()?;
        (*held == label).then_some(mapping)
    }

    #[inline(always)]
    pub(super) fn has_news(&self, wants_signals: bool) -> bool {
        (wants_signals && self.inbox.has_signals(&self.seen))
            || self.inbox.peek(&self.seen).is_some()
            || self.failure.is_some()
    }

    /// Passes on the peer's signals and notifications, and after them its loss. Returns false if
    /// the queue had no room for them all.
    #[inline(never)]
    pub(super) fn deliver(&mut self, system: &mut S, reports: &mut Reports<'_>) -> bool {
        if self.reported {
            return true;
        }
        if self.inbox.take_signals(&mut self.seen) {
            reports.signalled(self.peer);
        }
        let mut all = true;
        while let Some(value) = self.inbox.peek(&self.seen) {
            all = reports.notified(self.peer, value);
            if !all {
                break;
            }
            if self.inbox.consume(&mut self.seen) {
                system.wake(self.peer);
            }
        }
        if let Some(error) = self.failure {
            self.reported = all;
            reports.lost(self.peer, error);
        }
        all
    }

    /// Stops using the link, and shuts the peer out. `shuttings` orders that against barriers.
    pub(super) fn fail(&mut self, error: Error, shuttings: &mut u64) {
        if self.failure.is_some() {
            return;
        }
        self.failure = Some(error);
        // This also stops the queue's own small puts, before the peer can take us for gone.
        if let Some(outbox) = &self.outbox {
            outbox.door.0.close();
        }
        self.inbox.door.0.close();
        *shuttings += 1;
        self.shut_at = Some(*shuttings);
    }

    /// Passes on nothing more.
    pub(super) fn silence(&mut self) {
        self.reported = true;
    }
}
