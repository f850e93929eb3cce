//! Does the pieces for a peer, each at once, and tells the peer of those that concern it.
#![expect(unsafe_code)]

use super::layout::{Mailbox, Sent};
use super::{ShmDriver, System, peer_gone};
use crate::driver::{Op, PeerSlot, Piece, Work};
use crate::sync::atomic::{Ordering, fence};
use crate::{ErrorKind, Result};

/// What became of a piece.
enum Fate {
    Done,
    Fetched(u64),
    Later,
}

impl<S: System> ShmDriver<S> {
    #[inline]
    pub(super) fn perform_all(&mut self, work: &mut Work<'_>) {
        self.read_news_if_due(true);
        let mut has_looked = false;
        while let Some(piece) = work.next() {
            // SAFETY: the piece has just been taken.
            match unsafe { self.perform(&piece) } {
                Ok(Fate::Done) => work.reports().finish(piece.id(), Ok(piece.bytes())),
                Ok(Fate::Fetched(value)) => work.reports().fetched(piece.id(), value),
                Ok(Fate::Later) => {
                    work.reports().put_back(piece.id());
                    let is_blocked = self.link(piece.peer().index()).is_some_and(|it| it.blocked);
                    if is_blocked || core::mem::replace(&mut has_looked, true) {
                        return;
                    }
                    self.read_news();
                }
                Err(error) => {
                    if error.kind() == ErrorKind::PeerLost {
                        self.fail(piece.peer(), error);
                    }
                    work.reports().finish(piece.id(), Err(error));
                }
            }
        }
    }

    /// # Safety
    ///
    /// The piece has not been finished.
    #[inline]
    unsafe fn perform(&mut self, piece: &Piece) -> Result<Fate> {
        if piece.op() == Op::Flush {
            // Pairs with the peer's own flush, or with its Acquire of a later store: our copies
            // have left this processor.
            fence(Ordering::SeqCst);
            // A flush on a connected link ends here, so no sleep follows that needs the wake-up.
            let link = self.link(piece.peer().index());
            self.armed &= link.is_none_or(|link| link.outbox.is_none());
            self.read_news_if_due(false);
        }
        let Some(Some(link)) = self.links.get_mut(piece.peer().index()) else {
            return Err(peer_gone());
        };
        if let Some(error) = link.failure {
            return Err(error);
        }
        if !matches!(piece.op(), Op::Flush | Op::Notify(_)) {
            let Some(Some(remote)) = self.remotes.get_mut(piece.remote().index()) else {
                return Err(peer_gone());
            };
            let Some(reach) = remote.resolve(link)? else { return Ok(Fate::Later) };
            // SAFETY: it is the window that the piece names; the rest is the caller's duty.
            if let Some(value) = unsafe { reach.perform(piece, &mut self.system) }? {
                return Ok(Fate::Fetched(value));
            }
        }
        let Some(outbox) = &link.outbox else { return Ok(Fate::Later) };
        match piece.op() {
            Op::Put | Op::Get | Op::FetchAdd(_) | Op::CompareSwap { .. } => return Ok(Fate::Done),
            Op::Flush | Op::Notify(_) if outbox.door.0.is_closed() => return Err(peer_gone()),
            Op::Flush => return Ok(Fate::Done),
            Op::Read | Op::Write | Op::Sync | Op::SyncData => return Err(Op::NOT_FOR_PEERS),
            Op::Signal(_) => outbox.signal(&mut link.sent),
            Op::Notify(value) => {
                link.blocked = !outbox.notify(&mut link.sent, value);
                if link.blocked {
                    return Ok(Fate::Later);
                }
            }
        }
        if outbox.target_asleep.0.needs_waking() {
            self.system.wake(piece.peer());
        }
        Ok(Fate::Done)
    }

    #[inline(always)]
    pub(super) fn outbox(&mut self, peer: PeerSlot) -> Option<(&Mailbox, &mut Sent)> {
        let link = self.links.get_mut(peer.index())?.as_mut()?;
        Some((link.outbox.as_ref()?, &mut link.sent))
    }

    /// Stores news in a peer's mailbox, and wakes it if it is asleep.
    #[inline(always)]
    pub(super) fn tell(&mut self, peer: PeerSlot, store: impl FnOnce(&Mailbox, &mut Sent)) {
        let Some((outbox, sent)) = self.outbox(peer) else { return };
        store(outbox, sent);
        if outbox.target_asleep.0.needs_waking() {
            self.system.wake(peer);
        }
    }
}
