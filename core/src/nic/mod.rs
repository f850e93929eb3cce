//! The driver for RDMA NICs, over the reliable connections that an OS crate supplies.
//!
//! Puts, gets and atomics are the NIC's own, and need no help from the target. Notifications and
//! signals are 8-byte messages, paced by credits so that none ever finds no receive. A window is a
//! registration of exactly its bytes.

mod adapter;
mod completing;
mod control;
mod link;
mod marks;
mod rail;
mod sending;

use core::ptr::NonNull;
use core::time::Duration;

pub use adapter::*;

use crate::driver::{
    Capacity, Claim, Driver, DriverInfo, Exposure, PeerSlot, Poster, RemoteSlot, Reports, Section,
    WaitHandle, WindowSlot, Work,
};
use crate::meta::Table;
use crate::registry::max_registration_bytes;
use crate::time::{MILLISECOND, Nanos, nanos};
use crate::{DeviceHandle, Metadata, Registration, Result, ensure, error};
use link::{Link, Phase};
use rail::Sort;

/// Pieces this long take turns on the rails.
const STRIPE_FROM_BYTES: usize = 32 << 10;
/// With several rails, pieces are no longer than this, so that a request is spread over them all.
const STRIPE_BYTES: usize = 256 << 10;

/// The completions taken at a time, and the times in one `poll`.
const POLL_BATCH: usize = 32;
const POLL_BATCHES: usize = 32;
/// The links' timers are looked at no more often than this.
const TICK: Nanos = 5 * MILLISECOND;

/// Where some memory starts, for each rail.
type Places = heapless::Vec<Place, MAX_RAILS>;
type Registrations = heapless::Vec<Registration, MAX_RAILS>;

/// The driver. An OS crate gives it an [`Adapter`] and adds it to a queue.
pub struct NicDriver<A: Adapter> {
    links: Table<Option<Link<A>>>,
    remotes: Table<Imported>,
    windows: Table<Registrations>,
    adapter: A,
    meta: Metadata,
    /// When a link next has something to do.
    due: Nanos,
    /// Whether a link is keeping notifications.
    has_backlog: bool,
    /// Counts the polls that left no completion behind.
    round: u64,
    batch: [Completion; POLL_BATCH],
}

#[derive(Default)]
struct Imported {
    peer: PeerSlot,
    places: Places,
}

/// Writes an address, and its remote key on each rail.
fn write_places(section: &mut Section<'_>, address: u64, keys: &[Registration]) -> Result<()> {
    section.write(&address.to_le_bytes())?;
    keys.iter().try_for_each(|it| section.write(&it.remote_key.0.to_le_bytes()))
}

/// Reads what `write_places` wrote for so many rails, and returns the rest too.
fn read_places(bytes: &[u8], rails: usize) -> Option<(Places, &[u8])> {
    let (address, rest) = bytes.split_first_chunk().filter(|_| (1..=MAX_RAILS).contains(&rails))?;
    let (keys, rest) = rest.split_at_checked(4 * rails)?;
    let address = u64::from_le_bytes(*address);
    let place = |key: &[u8; 4]| Place { address, key: u32::from_le_bytes(*key) };
    let mut places = Places::new();
    keys.as_chunks().0.iter().try_for_each(|key| places.push(place(key))).ok()?;
    Some((places, rest))
}

/// Ends registrations from the last on, until a device refuses. Returns whether none is left.
///
/// # Safety
///
/// Each is of the device in the same place, and no order of ours names it.
#[expect(unsafe_code)]
unsafe fn deregister(registrations: &mut Registrations, devices: &[DeviceHandle]) -> bool {
    while let Some((&last, device)) = registrations.iter().zip(devices).next_back()
        // SAFETY: the caller's duty.
        && unsafe { device.0.deregister(last) }.is_ok()
    {
        registrations.pop();
    }
    registrations.is_empty()
}

/// The address under which peers know a window. Devices use keys again, so a stale token could
/// otherwise open a later window over the same memory. The low bits stay, for huge pages.
fn address_of(window: &Exposure<'_>, traits: Traits) -> u64 {
    let kept: u64 = if traits.renames_memory { (1 << 30) - 1 } else { u64::MAX };
    window.key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 2 & !kept
        | window.start().addr().get() as u64 & kept
}

impl<A: Adapter> NicDriver<A> {
    /// Makes the driver.
    pub fn new(meta: Metadata, adapter: A) -> Result<Self> {
        Ok(Self {
            links: Table::empty(meta),
            remotes: Table::empty(meta),
            windows: Table::empty(meta),
            adapter,
            meta,
            due: Nanos::MAX,
            has_backlog: false,
            round: 0,
            batch: Default::default(),
        })
    }

    /// Hands the waiting completions to their links. Returns whether it has left none.
    #[inline]
    fn take_completions(&mut self, reports: &mut Reports<'_>) -> Result<bool> {
        for _ in 0..POLL_BATCHES {
            let count = self.adapter.poll(&mut self.batch)?;
            for &done in self.batch.iter().take(count) {
                let Some(Some(link)) = self.links.get_mut(Sort::of(done.id).1.index()) else {
                    continue;
                };
                link.complete(&mut self.adapter, done, reports);
                if link.phase != Phase::Open {
                    // This round may end without another look at the adapter.
                    link.react(&mut self.adapter, self.round + 1, reports);
                    self.due = self.due.min(link.due);
                }
                self.has_backlog |= !link.backlog.is_empty();
            }
            if count < POLL_BATCH {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[cold]
    fn advance_links(&mut self, reports: &mut Reports<'_>) {
        let mut due = Nanos::MAX;
        for link in self.links.iter_mut().flatten() {
            link.advance(&mut self.adapter, self.round, reports);
            due = due.min(link.due);
        }
        self.due = due.max(nanos(self.adapter.now()).saturating_add(TICK));
    }

    #[cold]
    fn deliver_backlogs(&mut self, reports: &mut Reports<'_>) {
        // Starting somewhere else each time keeps one peer's notifications from starving another's.
        let first = self.round as usize % self.links.len().max(1);
        let (early, late) = self.links.split_at_mut_checked(first).unwrap_or_default();
        self.has_backlog = false;
        for link in late.iter_mut().chain(early).flatten().filter(|it| !it.backlog.is_empty()) {
            link.deliver(&mut self.adapter, reports);
            self.has_backlog |= !link.backlog.is_empty();
            self.due = self.due.min(link.due);
        }
    }

    /// Frees a link whose endpoint is destroyed.
    #[expect(unsafe_code)]
    fn free(&mut self, peer: usize) {
        if let Some(link) = self.links.get_mut(peer).and_then(Option::take) {
            // SAFETY: nothing is posted on a destroyed endpoint.
            unsafe { link.control.release(self.adapter.devices()) };
        }
    }
}

#[expect(unsafe_code)]
// SAFETY:
// - Orders name only their pieces' ranges, and the links' invariant keeps those unfinished.
// - A window has registrations of its own, which `revoke` ends. No other has remote rights but the
//   control pages, and the peer's device checks each key, range and right.
unsafe impl<A: Adapter> Driver for NicDriver<A> {
    fn info(&self) -> DriverInfo {
        let Traits { name, id, max_message_bytes, atomics, atomics_mix, .. } =
            self.adapter.traits();
        let info = DriverInfo::new(name, id);
        let most =
            if self.adapter.devices().len() > 1 { STRIPE_BYTES } else { info.max_piece_bytes };
        DriverInfo {
            priority: 50,
            max_piece_bytes: most.min(max_message_bytes),
            atomics,
            atomics_mix,
            keeps_order: true,
            ..info
        }
    }

    fn attach(&mut self, capacity: &Capacity) -> Result<()> {
        self.links = Table::with_capacity(self.meta, capacity.peers)?;
        self.windows = Table::with_capacity(self.meta, capacity.windows)?;
        self.remotes = Table::with_capacity(self.meta, capacity.remotes)?;
        self.adapter.attach(capacity.peers)
    }

    fn open(&mut self, peer: PeerSlot, address: &mut Section<'_>) -> Result<()> {
        let place = self.links.grow_to(peer.index())?;
        *place = Some(Link::open(self.meta, &mut self.adapter, peer, address)?);
        Ok(())
    }

    fn connect(&mut self, peer: PeerSlot, address: &[u8]) -> Result<()> {
        let Some(Some(link)) = self.links.get_mut(peer.index()) else { return Ok(()) };
        link.connect(&mut self.adapter, address)?;
        self.due = self.due.min(link.due);
        Ok(())
    }

    fn close(&mut self, peer: PeerSlot) -> bool {
        let Some(Some(link)) =
            self.links.get_mut(peer.index()).filter(|_| !self.adapter.is_inherited())
        else {
            return true;
        };
        match link.phase {
            Phase::Opened => link.destroy(&mut self.adapter, self.round),
            Phase::Open => link.say_goodbye(&mut self.adapter),
            // Its last completions must have gone, or they would pass for the next link's.
            Phase::Ended { is_destroyed: true, at_round } if at_round < self.round => {
                self.free(peer.index());
                return true;
            }
            Phase::Greeting { .. } | Phase::Ending | Phase::Draining | Phase::Ended { .. } => {}
        }
        link.end(&mut self.adapter, crate::driver::disconnected());
        link.backlog.clear();
        self.due = self.due.min(link.due);
        false
    }

    fn expose(&mut self, window: &Exposure<'_>, token: &mut Section<'_>) -> Result<()> {
        let (span, address) = (window.span(), address_of(window, self.adapter.traits()));
        let most = max_registration_bytes(self.adapter.devices());
        ensure!(
            span.bytes <= most,
            InvalidInput,
            "a window of {} bytes needs one registration, and the NIC registers {} at most; \
             expose it in parts",
            span.bytes,
            most
        );
        let registrations = self.windows.grow_to(window.slot.index())?;
        registrations.clear();
        let registered = (0..self.adapter.devices().len()).try_for_each(|rail| {
            // SAFETY: the queue keeps the buffer until `revoke` has returned true.
            unsafe { self.adapter.register(rail, &span, address) }
                .map(|it| _ = registrations.push(it))
        });
        let written = registered.and_then(|()| write_places(token, address, registrations));
        // SAFETY: they are the rails' in order, and no order names them.
        let is_settled =
            written.is_ok() || unsafe { deregister(registrations, self.adapter.devices()) };
        ensure!(
            is_settled,
            Leaked,
            "a window could not be exposed, and a NIC has not let go of it; check the NICs"
        );
        written
    }

    fn revoke(&mut self, window: WindowSlot) -> bool {
        let registrations = self.windows.get_mut(window.index());
        // SAFETY: they are the rails' in order, and our own orders use the arena's or the cache's.
        registrations.is_some_and(|it| unsafe { deregister(it, self.adapter.devices()) })
    }

    fn import(&mut self, claim: &Claim, token: &[u8]) -> Result<()> {
        let link = self.links.get(claim.peer.index()).and_then(Option::as_ref);
        let rails = link.map_or(0, |link| link.rails.len());
        let (places, _) = read_places(token, rails).ok_or(error!(
            Malformed,
            "the token's part for the NIC is too short; carry the token unchanged"
        ))?;
        *self.remotes.grow_to(claim.slot.index())? = Imported { peer: claim.peer, places };
        Ok(())
    }

    fn release(&mut self, _: RemoteSlot) {}

    fn start(&mut self, work: &mut Work<'_>) {
        let Some(Some(link)) = self.links.get_mut(work.peer().index()) else { return };
        if link.phase != Phase::Open || self.adapter.is_inherited() {
            return;
        }
        while let Some(piece) = work.next() {
            let window = self.remotes.get(piece.remote().index()).map(|it| &it.places);
            // SAFETY: the piece has just been taken, and we report it only if it was not chained.
            match unsafe { link.chain_piece(&mut self.adapter, &piece, window) } {
                Ok(true) => {}
                Ok(false) => {
                    work.reports().put_back(piece.id());
                    break;
                }
                Err(error) => work.reports().finish(piece.id(), Err(error)),
            }
        }
        link.post(&mut self.adapter);
        self.due = self.due.min(link.due);
    }

    fn poster(&mut self, remote: RemoteSlot) -> Option<Poster> {
        /// # Safety
        ///
        /// `link` is the place of a connected link, in a driver that is alive and not in use.
        unsafe fn post<A: Adapter>(
            link: NonNull<()>,
            address: u64,
            key: u32,
            bytes: &[u8],
        ) -> bool {
            // SAFETY: the caller's duty.
            unsafe {
                let link = link.cast::<Option<Link<A>>>().as_mut().as_mut().unwrap_unchecked();
                link.post_small(bytes, Place { address, key })
            }
        }

        // A window has a place for each rail of its link, which only `close` takes away.
        let Imported { peer, places } = self.remotes.get(remote.index())?;
        let (&Place { address, key }, link) = (places.first()?, self.links.place_of(peer.index())?);
        Some(Poster { post: post::<A>, context: link.cast(), address, key })
    }

    fn poll(&mut self, reports: &mut Reports<'_>) {
        if self.adapter.is_inherited() {
            return;
        }
        if self.has_backlog {
            self.deliver_backlogs(reports);
        }
        match self.take_completions(reports) {
            Ok(true) => {}
            // Timers wait, since what they are waiting for may be among the rest.
            Ok(false) => return reports.expect_more(),
            Err(error) => {
                self.links.iter_mut().flatten().for_each(|it| it.fail(&mut self.adapter, error));
                self.due = 0;
            }
        }
        self.round += 1;
        if self.due != Nanos::MAX && nanos(self.adapter.now()) >= self.due {
            self.advance_links(reports);
        }
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        self.adapter.wait_handle()
    }

    fn arm(&mut self) -> Option<Duration> {
        if self.adapter.is_inherited() || !self.adapter.arm() {
            return Some(Duration::from_nanos(TICK));
        }
        let nap = self.due.saturating_sub(nanos(self.adapter.now()));
        (self.due != Nanos::MAX).then_some(Duration::from_nanos(nap.max(MILLISECOND)))
    }

    fn disarm(&mut self) {
        if !self.adapter.is_inherited() {
            self.adapter.disarm();
        }
    }
}

impl<A: Adapter> Drop for NicDriver<A> {
    fn drop(&mut self) {
        for peer in 0..self.links.len() {
            if let Some(Some(link)) = self.links.get_mut(peer)
                && self.adapter.destroy(&mut link.endpoint)
            {
                self.free(peer);
            }
        }
    }
}

impl<A: Adapter> core::fmt::Debug for NicDriver<A> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("NicDriver").finish_non_exhaustive()
    }
}
