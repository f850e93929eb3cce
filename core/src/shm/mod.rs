//! The shared-memory driver, over the system calls that an OS crate supplies.
//!
//! When two queues connect, each sends the other a mailbox, its table of windows and every arena
//! that has a window; later arenas are sent when they get one. From then on a sender copies
//! straight into the target's memory, with no system call and no help from the target.

mod layout;
mod link;
mod remote;
mod revoke;
mod segments;
mod sending;
mod system;

use core::task::Poll;
use core::time::Duration;

pub use remote::peer_gone;
pub use system::{Mapping, News, System};

use crate::buf::Origin;
use crate::direct::Direct;
use crate::driver::{
    Capacity, Claim, Driver, DriverInfo, Exposure, PeerSlot, RemoteSlot, Reports, Section,
    WaitHandle, WindowSlot, Work,
};
use crate::meta::Table;
use crate::time::{MILLISECOND, Nanos};
use crate::{Error, Metadata, Result, Rights, Sharing, ensure, error};
use layout::{Listing, Mailbox, Place, Sleeper, view};
use link::Link;
use remote::Imported;
use revoke::Exposed;
use segments::{Segments, UNMAPPED};

/// How stale our knowledge of peers' deaths may get while the queue is in use.
const NEWS_EVERY: Nanos = 10 * MILLISECOND;
/// The same for a flush. It is shorter than the system takes to end a process and tell anyone.
const FLUSH_NEWS_EVERY: Nanos = 20_000;
/// Bounds the time that a peer which floods us can take from one call.
const NEWS_AT_ONCE: usize = 1024;

/// The driver. An OS crate gives it a [`System`] and adds it to a queue.
pub struct ShmDriver<S: System> {
    system: S,
    meta: Metadata,
    /// Our table of windows, once we have joined a queue.
    listings: Option<(S::Object, S::Mapping)>,
    links: Table<Option<Link<S>>>,
    windows: Table<Exposed>,
    remotes: Table<Option<Imported<S::Mapping>>>,
    segments: Segments<S::Object>,
    /// Whether some peer's socket had no room for what we have to send it.
    unannounced: bool,
    /// Counts the gates and doors that we have shut, and the count at the last barrier.
    shuttings: u64,
    barrier_at: u64,
    barrier_wanted: bool,
    /// When to read the news next: for a flush by the fine clock, and otherwise by the coarse one.
    news_due_ns: [u64; 2],
    /// While this is set, we leave the news alone, lest we swallow the wake-up that ends a sleep.
    armed: bool,
    /// The link that `poll` starts with, so that no peer's notifications starve another's.
    first_link: usize,
}

impl<S: System> ShmDriver<S> {
    /// Makes the driver.
    pub fn new(meta: Metadata, system: S) -> Result<Self> {
        Ok(Self {
            system,
            meta,
            listings: None,
            links: Table::empty(meta),
            windows: Table::empty(meta),
            remotes: Table::empty(meta),
            segments: Segments::new(),
            unannounced: false,
            shuttings: 0,
            barrier_at: 0,
            barrier_wanted: false,
            news_due_ns: [0; 2],
            armed: false,
            first_link: 0,
        })
    }

    fn listing(&self, slot: WindowSlot) -> Option<&Listing> {
        view(&self.listings.as_ref()?.1).get(slot.index())
    }

    #[inline]
    fn link(&self, index: usize) -> Option<&Link<S>> {
        self.links.get(index)?.as_ref()
    }

    fn fail(&mut self, peer: PeerSlot, error: Error) {
        if let Some(Some(link)) = self.links.get_mut(peer.index()) {
            link.fail(error, &mut self.shuttings);
        }
    }

    /// Sends each peer whatever of ours it lacks.
    fn announce(&mut self, links: core::ops::Range<usize>) {
        let Some((listings, _)) = &self.listings else { return };
        let links = self.links.get_mut(links).unwrap_or_default();
        for link in links.iter_mut().flatten().filter(|link| link.failure.is_none()) {
            match link.announce(&mut self.system, listings, &self.segments) {
                Ok(all_sent) => self.unannounced |= !all_sent,
                Err(error) => link.fail(error, &mut self.shuttings),
            }
        }
    }

    /// Counts a window in an arena, whose buffer the caller holds. Returns the arena's label.
    #[expect(unsafe_code)]
    fn enter(&mut self, sharing: Sharing) -> Result<u64> {
        // SAFETY: the buffer keeps its arena and source alive.
        let (label, is_new) =
            self.segments.enter(sharing.id, || unsafe { self.system.adopt(sharing) })?;
        for link in self.links.iter_mut().flatten().filter(|_| is_new) {
            link.segments_sent &= !segments::bit_of(label);
        }
        Ok(label)
    }

    #[inline(always)]
    fn read_news_if_due(&mut self, coarse: bool) {
        if self.system.now_ns(coarse) >= self.news_due_ns[usize::from(coarse)] {
            self.read_news();
        }
    }

    /// Takes in the memory that peers have sent, and learns who has died.
    #[cold]
    fn read_news(&mut self) {
        if self.armed {
            return;
        }
        for _ in 0..NEWS_AT_ONCE {
            let Some((peer, news)) = self.system.news() else { break };
            let Some(Some(link)) = self.links.get_mut(peer.index()) else { continue };
            let outcome = match news {
                News::Object(label, object) if link.failure.is_none() => {
                    link.receive(&mut self.system, self.meta, label, &object)
                }
                News::Object(..) | News::Nothing => Ok(()),
                News::Broken(error) => Err(error),
                News::Gone => {
                    link.left = true;
                    Err(peer_gone())
                }
            };
            outcome.unwrap_or_else(|error| link.fail(error, &mut self.shuttings));
        }
        if core::mem::take(&mut self.unannounced) {
            self.announce(0..self.links.len());
        }
        let due = |coarse, every: Nanos| self.system.now_ns(coarse).saturating_add(every);
        self.news_due_ns = [due(false, FLUSH_NEWS_EVERY), due(true, NEWS_EVERY)];
    }

    fn set_asleep(&self, asleep: bool) {
        for link in self.links.iter().flatten() {
            link.inbox.target_asleep.0.set(asleep);
            if let Some(outbox) = link.outbox.as_ref().filter(|_| link.blocked) {
                outbox.sender_asleep.0.set(asleep);
            }
        }
    }
}

#[expect(unsafe_code)]
// SAFETY:
// - Pieces are copied inside `start`, within their ranges, before they are finished.
// - Peers reach a window only through `Direct::visit`, after checking the token against our own
//   listing, and `revoke` and `close` return true only when `has_left` has proved each one out.
unsafe impl<S: System> Driver for ShmDriver<S> {
    fn info(&self) -> DriverInfo {
        DriverInfo { priority: 100, atomics: true, ..DriverInfo::new("shm", 1) }
    }

    fn attach(&mut self, capacity: &Capacity) -> Result<()> {
        self.links = Table::with_capacity(self.meta, capacity.peers)?;
        self.windows = Table::with_capacity(self.meta, capacity.windows)?;
        self.remotes = Table::with_capacity(self.meta, capacity.remotes)?;
        let listings = self.system.create(capacity.windows * size_of::<Listing>(), false)?;
        #[cfg(loom)]
        crate::models::shadow::construct::<Listing>(listings.1.memory());
        self.listings = Some(listings);
        Ok(())
    }

    fn open(&mut self, peer: PeerSlot, address: &mut Section<'_>) -> Result<()> {
        self.links.grow_to(peer.index())?;
        self.system.listen(peer, address)
    }

    fn connect(&mut self, peer: PeerSlot, address: &[u8]) -> Result<()> {
        let link = Link::new(&mut self.system, peer)?;
        self.system.connect(peer, address)?;
        *self.links.grow_to(peer.index())? = Some(link);
        self.announce(peer.index()..peer.index() + 1);
        Ok(())
    }

    fn close(&mut self, peer: PeerSlot) -> bool {
        if let Some(Some(link)) = self.links.get_mut(peer.index())
            && !self.system.is_inherited()
        {
            link.fail(peer_gone(), &mut self.shuttings);
            link.silence();
            let shut_at = link.shut_at.unwrap_or(self.shuttings);
            if !self.has_left(peer.index(), None, shut_at) {
                return false;
            }
        }
        self.links.get_mut(peer.index()).and_then(Option::take);
        self.system.close(peer);
        true
    }

    fn expose(&mut self, window: &Exposure<'_>, token: &mut Section<'_>) -> Result<()> {
        let sharing = window.buf.origin().arena().and_then(|arena| arena.sharing(window.start()));
        let is_users = matches!(window.buf.origin(), Origin::Cache(_));
        ensure!(
            window.cpu_can_access() && (sharing.is_some() || is_users),
            Unsupported,
            "other processes cannot map this buffer; take it from an arena over shared pages, \
             such as `Transports::arena` makes"
        );
        ensure!(
            sharing.is_some() || !window.rights.contains(Rights::ATOMIC),
            Unsupported,
            "shared memory has no atomics on memory that peers cannot map; leave that right out, \
             or take the buffer from `Transports::arena`"
        );
        token.write(&window.slot.0.to_le_bytes())?;
        let (segment, offset) = match sharing {
            Some((sharing, offset)) => (self.enter(sharing)?, offset),
            None => (UNMAPPED, window.start().expose_provenance().get()),
        };
        let key = window.key as usize;
        *self.windows.grow_to(window.slot.index())? =
            Exposed { key, segment, ..Exposed::default() };
        let place = Place { segment, offset, bytes: window.buf.len(), rights: window.rights };
        self.listing(window.slot).inspect(|listing| listing.open(key, &place));
        self.announce(0..self.links.len());
        Ok(())
    }

    fn revoke(&mut self, window: WindowSlot) -> bool {
        self.system.is_inherited() || self.advance_revoke(window).is_some()
    }

    fn import(&mut self, claim: &Claim, token: &[u8]) -> Result<()> {
        let listing = token.first_chunk().ok_or(error!(
            Malformed,
            "the token's part for shared memory is too short; carry the token unchanged"
        ))?;
        let listing = u32::from_le_bytes(*listing) as usize;
        let mut remote = Imported { claim: *claim, listing, reach: None };
        // What the token refers to was sent before the token existed, so one look usually finds it.
        for has_looked in [false, true] {
            let link = self.link(claim.peer.index()).ok_or_else(peer_gone)?;
            link.failure.map_or(Ok(()), Err)?;
            if remote.resolve(link)?.is_some() || has_looked {
                break;
            }
            self.read_news();
        }
        *self.remotes.grow_to(claim.slot.index())? = Some(remote);
        Ok(())
    }

    fn release(&mut self, remote: RemoteSlot) {
        self.remotes.get_mut(remote.index()).and_then(Option::take);
    }

    fn start(&mut self, work: &mut Work<'_>) {
        self.perform_all(work);
    }

    fn poll(&mut self, reports: &mut Reports<'_>) {
        self.read_news_if_due(true);
        if self.barrier_wanted {
            self.pay_for_barrier();
        }
        let first = if self.first_link < self.links.len() { self.first_link } else { 0 };
        let (earlier, later) = self.links.split_at_mut(first);
        let wants_signals = reports.0.wants_signals;
        for links in [later, earlier] {
            for link in links.iter_mut().flatten().filter(|link| link.has_news(wants_signals)) {
                if !link.deliver(&mut self.system, reports) {
                    self.first_link = first + 1;
                }
            }
        }
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        self.system.wait_handle()
    }

    fn arm(&mut self) -> Option<Duration> {
        self.armed = true;
        self.set_asleep(true);
        Sleeper::fence_before_sleep();
        self.unannounced.then_some(Duration::from_nanos(NEWS_EVERY))
    }

    fn disarm(&mut self) {
        self.armed = false;
        if !self.system.is_inherited() {
            self.set_asleep(false);
            self.read_news();
        }
    }

    fn direct(&mut self, remote: RemoteSlot) -> Poll<Option<Direct>> {
        let Some(Some(Imported { reach: Some(reach), listing, .. })) =
            self.remotes.get(remote.index())
        else {
            return Poll::Pending;
        };
        Poll::Ready(reach.segment.as_ref().map(|_| reach.direct.tireless(*listing)))
    }

    fn look_for_deaths(&mut self) {
        self.read_news_if_due(true);
    }

    fn signalled(&mut self, peer: PeerSlot) {
        self.tell(peer, Mailbox::signal);
    }

    fn can_notify(&mut self, peer: PeerSlot) -> bool {
        self.outbox(peer).is_some_and(|(outbox, sent)| outbox.has_room(sent))
    }

    fn notify(&mut self, peer: PeerSlot, value: u32) {
        self.tell(peer, |outbox, sent| _ = outbox.notify(sent, value));
    }

    fn retire(&mut self, direct: Direct) {
        if !self.system.is_inherited() {
            direct.retire();
        }
    }
}

impl<S: System> core::fmt::Debug for ShmDriver<S> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("ShmDriver").finish_non_exhaustive()
    }
}
