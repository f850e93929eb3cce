//! Finds a peer's window in the memory that the peer has sent, and moves pieces to and from it.
//!
//! Invariant: a `Reach` with a segment lies within that writable mapping, and is as long as the
//! token claimed. The queue keeps every piece within that claim. One with no segment has an
//! address in the peer, which only the system follows.
#![expect(unsafe_code)]

use core::num::NonZero;
use core::ptr::{self, NonNull};

use super::layout::Place;
use super::link::{Link, MailboxMapping};
use super::segments::UNMAPPED;
use super::{Mapping, System};
use crate::direct::Direct;
use crate::driver::{Claim, Op, Piece};
use crate::meta::Shared;
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::{Error, Result, ensure, error, racy};

pub(super) struct Imported<M> {
    pub(super) claim: Claim,
    /// The window's slot in its owner's queue.
    pub(super) listing: usize,
    pub(super) reach: Option<Reach<M>>,
}

pub(super) struct Reach<M> {
    pub(super) direct: Direct,
    outbox: Shared<MailboxMapping<M>>,
    pub(super) segment: Option<Shared<M>>,
    _listings: Shared<M>,
}

fn revoked() -> Error {
    error!(Revoked, "the window has been revoked, or never existed; ask its owner for a new token")
}

/// The error for a peer that is known to have ended.
pub fn peer_gone() -> Error {
    error!(PeerLost, "the peer has died or disconnected; disconnect it, and connect to a new one")
}

impl<M: Mapping> Imported<M> {
    /// The way into the window, or `None` while its memory has not come.
    #[inline(always)]
    pub(super) fn resolve<S: System<Mapping = M>>(
        &mut self,
        link: &Link<S>,
    ) -> Result<Option<&mut Reach<M>>> {
        if self.reach.is_none() {
            self.reach = self.find(link)?;
        }
        Ok(self.reach.as_mut())
    }

    #[cold]
    fn find<S: System<Mapping = M>>(&self, link: &Link<S>) -> Result<Option<Reach<M>>> {
        let (Some(outbox), Some(listings)) = (&link.outbox, &link.listings) else {
            return Ok(None);
        };
        let Claim { key, bytes, rights, .. } = self.claim;
        let listing = link.listing(self.listing).ok_or(revoked())?;
        let place = listing.read(key as usize).ok_or(revoked())?;
        ensure!(
            place.bytes as u64 == bytes && place.rights == rights,
            Malformed,
            "the token claims other rights or another length than the window has ({} bytes, not {}); \
             carry it unchanged",
            place.bytes,
            bytes
        );
        let (segment, start) = match link.segment(place.segment) {
            Some(segment) => (Some(segment.clone()), start_in(&**segment, &place)?),
            None if place.segment == UNMAPPED => {
                (None, NonNull::without_provenance(NonZero::new(place.offset).ok_or(revoked())?))
            }
            None => return Ok(None),
        };
        // SAFETY: the `Reach` keeps the gate and the door mapped until the driver's `release`,
        // after which no copy of the `Direct` is used.
        let direct = unsafe { Direct::new(start, key as usize, &listing.gate, &outbox.door.0) };
        Ok(Some(Reach { direct, outbox: outbox.clone(), segment, _listings: listings.clone() }))
    }
}

fn start_in(segment: &impl Mapping, place: &Place) -> Result<NonNull<u8>> {
    let memory = segment.memory();
    ensure!(
        place.offset.checked_add(place.bytes).is_some_and(|end| end <= memory.len()),
        PeerLost,
        "the peer lists a window of {} bytes at {} in memory of {}; disconnect it",
        place.bytes,
        place.offset,
        memory.len()
    );
    segment.back(place.offset, place.bytes)?;
    // SAFETY: the offset lies within the mapping.
    Ok(unsafe { memory.cast().add(place.offset) })
}

impl<M: Mapping> Reach<M> {
    /// Does a put, a get, an atomic or a signal's store. Returns what an atomic found.
    ///
    /// # Safety
    ///
    /// The piece names this window, and has not been finished.
    #[inline]
    pub(super) unsafe fn perform(
        &mut self,
        piece: &Piece,
        system: &mut impl System,
    ) -> Result<Option<u64>> {
        // SAFETY: the caller's duty.
        let local = unsafe { piece.local_for_cpu() }?;
        let is_mapped = self.segment.is_some();
        let access = |start: *mut u8| {
            let at = start.wrapping_add(piece.offset() as usize);
            if !is_mapped {
                ensure!(
                    matches!(piece.op(), Op::Put | Op::Get),
                    Unsupported,
                    "a ring cannot lie in memory that peers cannot map; take its buffer from \
                     `Transports::arena`"
                );
                let local = ptr::slice_from_raw_parts_mut(local, piece.bytes());
                // SAFETY: the piece's request owns the local range, and the window is open.
                let copied =
                    unsafe { system.copy(piece.peer(), local, at.addr(), piece.op() == Op::Put) };
                return copied.map(|()| None);
            }
            let align = match piece.op() {
                Op::FetchAdd(_) | Op::CompareSwap { .. } => 8,
                Op::Signal(_) => 4,
                Op::Put | Op::Get | Op::Flush | Op::Notify(_) => 1,
                Op::Read | Op::Write | Op::Sync | Op::SyncData => return Err(Op::NOT_FOR_PEERS),
            };
            ensure!(
                at.addr() & (align - 1) == 0,
                InvalidInput,
                "the peer's window is not aligned to {} bytes; raise its pool's `align`",
                align
            );
            // SAFETY: the module's invariant puts the remote range in a live mapping, it is
            // aligned, and the piece's request owns the local range. The atomics are SeqCst, and
            // pair with whatever the users of the word do.
            Ok(unsafe {
                match piece.op() {
                    Op::Put => {
                        racy::copy_each([(local.cast_const(), at, piece.bytes())], piece.is_bulk)
                    }
                    Op::Get => {
                        racy::copy_each([(at.cast_const(), local, piece.bytes())], piece.is_bulk)
                    }
                    Op::Read | Op::Write | Op::Sync | Op::SyncData => {
                        return Err(Op::NOT_FOR_PEERS);
                    }
                    Op::Signal(value) => racy::set_flag(at, value),
                    Op::FetchAdd(addend) => {
                        return Ok(Some(
                            AtomicU64::from_ptr(at.cast()).fetch_add(addend, Ordering::SeqCst),
                        ));
                    }
                    Op::CompareSwap { expected, new } => {
                        let word = AtomicU64::from_ptr(at.cast());
                        let old = word.compare_exchange(
                            expected,
                            new,
                            Ordering::SeqCst,
                            Ordering::SeqCst,
                        );
                        return Ok(Some(old.unwrap_or_else(|other| other)));
                    }
                    Op::Flush | Op::Notify(_) => {}
                };
                None
            })
        };
        let shut = || Err(if self.outbox.door.0.is_closed() { peer_gone() } else { revoked() });
        self.direct.visit(access).unwrap_or_else(shut)
    }
}
