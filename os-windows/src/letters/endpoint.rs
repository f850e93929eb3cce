//! The letterboxes of one connection.
//!
//! Each side posts the numbers of its handles in a letterbox of its own, and the other duplicates
//! them. Nobody puts a handle into another process, so none leaks when either dies, and neither
//! ever waits for the other to run.
//!
//! Invariant: a handle that is posted and not taken stays open until `is_closed` is set.
#![expect(unsafe_code)]

use std::collections::VecDeque;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use rdmem_core::driver::{PeerSlot, Section};
use rdmem_core::internal::error;
use rdmem_core::shm::{Mapping, News};
use rdmem_core::{Error, Result};
use rdmem_os_common::Bell;
use rdmem_os_common::errors::short_address;
use windows_sys::Win32::Foundation::HANDLE;

use super::process::{self, unreachable};
use crate::event::Event;
use crate::os::{OrError, PAGE_BYTES, THIS_PROCESS, duplicate, random};
use crate::section::View;
use crate::watch::Watch;

/// Follows the secret in an address. To Linux it is the name of a socket that nobody listens on.
const TAG: [u8; 4] = *b"\0win";
/// More than a queue has arenas.
const LETTERS: usize = 128;

/// Only its owner writes to it. A peer's is not trusted: its values are only compared, or given to
/// the system as handles.
#[repr(C)]
struct Letterbox {
    secret: [AtomicU64; 2],
    /// The secret of the endpoint that the owner has connected to, once `is_connected` is set.
    addressee: [AtomicU64; 2],
    /// The handle of an event that is set after either of the next two.
    settled: AtomicU64,
    is_connected: AtomicU32,
    is_closed: AtomicU32,
    /// The letters that the owner has posted here, and those of its peer's that it has taken.
    posted: AtomicU32,
    taken: AtomicU32,
    /// A label and a handle.
    letters: [[AtomicU64; 2]; LETTERS],
}

/// A view whose first page is committed.
struct Mapped(View);

impl std::ops::Deref for Mapped {
    type Target = Letterbox;

    fn deref(&self) -> &Letterbox {
        const { assert!(size_of::<Letterbox>() <= PAGE_BYTES) };
        // SAFETY: a view has a whole page, and any bytes are a letterbox. It can be written.
        unsafe { self.0.memory().cast().as_ref() }
    }
}

/// Relaxed, here and in `store`: a secret is stored before its address exists, and an addressee
/// before `is_connected`.
fn load(words: &[AtomicU64; 2]) -> u128 {
    u128::from(words[0].load(Ordering::Relaxed)) << 64
        | u128::from(words[1].load(Ordering::Relaxed))
}

fn store(words: &[AtomicU64; 2], secret: u128) {
    words[0].store((secret >> 64) as u64, Ordering::Relaxed);
    words[1].store(secret as u64, Ordering::Relaxed);
}

pub(super) struct Endpoint {
    pub(super) slot: PeerSlot,
    secret: u128,
    ours: Mapped,
    /// What our address names.
    section: OwnedHandle,
    /// Wakes those who have connected to us and are not our peer, whose bells we do not have.
    settled: Event,
    /// The handles that are posted and not known to be taken, oldest first.
    kept: VecDeque<OwnedHandle>,
    /// From `connect` until the peer has gone.
    pub(super) peer: Option<Peer>,
}

pub(super) struct Peer {
    theirs: Mapped,
    pub(super) bell: Event,
    /// Has the peer's process, and rings our bell when that ends.
    pub(super) process: Watch,
    /// Rings our bell when it connects or closes. It is kept until it has connected to us.
    settling: Option<Watch>,
    pub(super) has_ended: bool,
    is_broken: bool,
}

pub(super) fn cannot_pass() -> Error {
    error!(System, "cannot duplicate the handle of shared memory: {os}; close some handles")
}

impl Endpoint {
    /// `docs/formats.md` has the layout of the address.
    pub(super) fn listen(slot: PeerSlot, bell: &Event, address: &mut Section<'_>) -> Result<Self> {
        let ((section, view), secret) = (View::create(size_of::<Letterbox>())?, random());
        let (ours, settled) = (Mapped(view), Event::new()?);
        // Relaxed: as for the secret.
        ours.settled.store(settled.raw() as u64, Ordering::Relaxed);
        let this = Self { slot, secret, ours, section, settled, kept: VecDeque::new(), peer: None };
        store(&this.ours.secret, secret);
        address.write(&secret.to_le_bytes())?;
        address.write(&TAG)?;
        address.write(&process::birth(THIS_PROCESS).to_le_bytes())?;
        // A handle has 32 bits that matter.
        let numbers = [std::process::id(), this.section.as_raw_handle() as u32, bell.raw() as u32];
        address.write(numbers.map(u32::to_le_bytes).as_flattened())?;
        Ok(this)
    }

    /// After a failure the endpoint is as it was.
    pub(super) fn connect(
        &mut self,
        address: &[u8],
        bell: &Arc<Event>,
        other_users: bool,
    ) -> Result<()> {
        let malformed = short_address();
        let (&secret, rest) = address.split_first_chunk().ok_or(malformed)?;
        let rest = rest.strip_prefix(&TAG).ok_or(unreachable())?;
        let (&born, rest) = rest.split_first_chunk().ok_or(malformed)?;
        let numbers: &[[u8; 4]; 3] = rest.as_chunks().0.first_chunk().ok_or(malformed)?;
        let (secret, [id, section, their_bell]) =
            (u128::from_le_bytes(secret), numbers.map(u32::from_le_bytes));

        let process = process::open(id, u64::from_le_bytes(born), other_users)?;
        // If the endpoint has closed, these numbers may name anything. Its letterbox then tells.
        let take = |number: u32| duplicate(process.as_raw_handle(), number as usize as HANDLE);
        let view = take(section).and_then(|it| View::new(&it, true)).map_err(|_| unreachable())?;
        view.back(0, size_of::<Letterbox>())?;
        let their_bell = take(their_bell).map_err(|_| unreachable())?;
        let theirs = Mapped(view);
        // Relaxed: it was stored before the address existed.
        let settled =
            take(theirs.settled.load(Ordering::Relaxed) as u32).map_err(|_| unreachable())?;
        let (process, settling) =
            (Watch::relay(process, bell)?, Some(Watch::relay(settled, bell)?));
        let bell = Event(their_bell);
        let peer = Peer { theirs, bell, process, settling, has_ended: false, is_broken: false };
        if load(&peer.theirs.secret) != secret || peer.is_ours(self.secret) == Some(false) {
            return Err(unreachable());
        }
        store(&self.ours.addressee, secret);
        // Release pairs with the Acquire in `Peer::is_ours`.
        self.ours.is_connected.store(1, Ordering::Release);
        self.settled.ring();
        let peer = self.peer.insert(peer);
        peer.settling.iter().chain([&peer.process]).for_each(Watch::start);
        Ok(())
    }

    /// False means that the letterbox is full.
    pub(super) fn send(&mut self, label: u64, object: &OwnedHandle) -> Result<bool> {
        self.let_go_of_taken();
        // `news` has told that the peer has gone.
        let Some(peer) = &self.peer else { return Ok(true) };
        if self.kept.len() == LETTERS {
            return Ok(false);
        }
        let kept = duplicate(THIS_PROCESS, object.as_raw_handle()).or_error(cannot_pass())?;
        // Relaxed: only we write the count, and the Release below carries the letter.
        let posted = self.ours.posted.load(Ordering::Relaxed);
        let [its_label, its_handle] = &self.ours.letters[posted as usize % LETTERS];
        its_label.store(label, Ordering::Relaxed);
        its_handle.store(kept.as_raw_handle() as u64, Ordering::Relaxed);
        self.kept.push_back(kept);
        // Release pairs with the Acquire in `news`.
        self.ours.posted.store(posted.wrapping_add(1), Ordering::Release);
        peer.bell.ring();
        Ok(true)
    }

    fn let_go_of_taken(&mut self) {
        let Some(peer) = self.peer.as_ref().filter(|it| it.is_ours(self.secret) == Some(true))
        else {
            return;
        };
        // Acquire pairs with the Release in `news`: the peer has its own handles now.
        let taken = peer.theirs.taken.load(Ordering::Acquire);
        let untaken = self.ours.posted.load(Ordering::Relaxed).wrapping_sub(taken);
        self.kept.drain(..self.kept.len().saturating_sub(untaken as usize));
    }

    pub(super) fn news(&mut self) -> Option<News<OwnedHandle>> {
        self.let_go_of_taken();
        let peer = self.peer.as_mut()?;
        // Relaxed: only we write it.
        let taken = self.ours.taken.load(Ordering::Relaxed);
        let is_readable = !peer.is_broken && peer.is_ours(self.secret) == Some(true);
        peer.settling.take_if(|_| is_readable);
        // Acquire pairs with the Release in `send`, which carries the letter.
        let letter =
            (is_readable && peer.theirs.posted.load(Ordering::Acquire) != taken).then(|| {
                let letter = &peer.theirs.letters[taken as usize % LETTERS];
                let [label, handle] = letter.each_ref().map(|word| word.load(Ordering::Relaxed));
                (label, duplicate(peer.process.handle(), handle as HANDLE))
            });
        // Asked after duplicating, this proves by the invariant that the number meant that object.
        if peer.has_ended || peer.is_ours(self.secret) == Some(false) {
            (self.peer, self.kept) = Default::default();
            return Some(News::Gone);
        }
        let (label, object) = letter?;
        // Release pairs with the Acquire in `let_go_of_taken`.
        self.ours.taken.store(taken.wrapping_add(1), Ordering::Release);
        // A process that is ending loses its handles before it is signalled.
        peer.is_broken = object.is_err();
        let object = object.or_error(error!(
            PeerLost,
            "cannot take the peer's memory: {os}; if it has not died, close some handles, then \
             disconnect it and connect again"
        ));
        Some(object.map_or_else(News::Broken, |object| News::Object(label, object)))
    }
}

impl Peer {
    /// Whether it is open and connected to the endpoint with this secret. `None`: it yet may be.
    fn is_ours(&self, secret: u128) -> Option<bool> {
        // SeqCst pairs with the store in `Endpoint::drop`.
        if self.theirs.is_closed.load(Ordering::SeqCst) != 0 {
            return Some(false);
        }
        // Acquire pairs with the Release in `Endpoint::connect`.
        let is_connected = self.theirs.is_connected.load(Ordering::Acquire) != 0;
        is_connected.then(|| load(&self.theirs.addressee) == secret)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // SeqCst pairs with the load in `Peer::is_ours`, and comes before any handle is closed.
        self.ours.is_closed.store(1, Ordering::SeqCst);
        self.settled.ring();
        self.peer.as_ref().inspect(|peer| peer.bell.ring());
    }
}
