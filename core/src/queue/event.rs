//! What a queue tells its user.

use core::mem::take;

use super::Peer;
use crate::local::Held;
use crate::{Batch, Buf, Error, Result, SharedBuf};

/// News from [`Queue::poll`](crate::Queue::poll) or [`Queue::wait`](crate::Queue::wait).
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A request has completed. Each that was accepted does so exactly once.
    Done(Done),
    /// A request's deadline has passed while a device or a peer still has its memory. Its
    /// [`Done`] follows when they have finished.
    #[non_exhaustive]
    Overdue {
        /// What `submit` returned.
        ticket: Ticket,
        /// The request's tag.
        tag: u64,
    },
    /// A peer's notification. What it put before it, successfully, is now visible.
    #[non_exhaustive]
    Notified {
        /// The sender.
        peer: Peer,
        /// The sender's 32 bits.
        value: u32,
    },
    /// One or more of the [`Ring`](crate::Ring)s with this peer may have a message or new room.
    #[non_exhaustive]
    Ring {
        /// The other end.
        peer: Peer,
    },
    /// A peer has died or left. [`Queue::disconnect`](crate::Queue::disconnect) frees its place.
    #[non_exhaustive]
    PeerLost {
        /// Which one.
        peer: Peer,
        /// What happened.
        error: Error,
    },
}

/// Names a request, for [`Queue::cancel`](crate::Queue::cancel) and in events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub(super) index: u32,
    pub(super) stamp: u64,
}

/// A completed request. It owns the request's buffer or batch, and frees it if it is dropped.
pub struct Done {
    pub(super) ticket: Ticket,
    pub(super) tag: u64,
    pub(super) bytes: u64,
    pub(super) value: u64,
    pub(super) error: Option<Error>,
    pub(super) held: Held,
    pub(super) failed_pieces: u32,
    pub(super) error_offset: u64,
    pub(super) end_of_file: Option<u64>,
}

/// Takes one kind of thing out of `held`, and leaves any other.
macro_rules! take_held {
    ($held:expr, $kind:path) => {
        match matches!($held, $kind(_)).then(|| take(&mut $held)) {
            Some($kind(wanted)) => Some(wanted),
            _ => None,
        }
    };
}

impl Done {
    /// The bytes moved, or the first error.
    #[inline]
    pub fn result(&self) -> Result<u64> {
        if let Some(error) = &self.error {
            core::hint::cold_path();
            return Err(*error);
        }
        Ok(self.bytes)
    }

    /// For a fetch-add or a compare-and-swap, what the word held before, or the error.
    #[inline]
    pub fn fetched(&self) -> Result<u64> {
        self.result().map(|_| self.value)
    }

    /// The bytes known to have moved, even after an error. They need not be the first ones, and
    /// a piece that failed may have moved more.
    #[inline]
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// For a read or a write, how many of its pieces were tried and did not succeed in full. Those
    /// that an error kept from starting are not counted.
    pub fn failed_pieces(&self) -> usize {
        self.failed_pieces as usize
    }

    /// For a read or a write, the offset in the file at which the first of them failed.
    pub fn error_offset(&self) -> Option<u64> {
        (self.failed_pieces > 0).then_some(self.error_offset)
    }

    /// For a read that met the end of its file, the lowest offset at which it found nothing.
    pub fn end_of_file(&self) -> Option<u64> {
        self.end_of_file
    }

    /// The request's tag, which is 0 if it was given none.
    #[inline]
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// What `submit` returned.
    #[inline]
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// The buffer that was put, filled or revoked.
    #[inline(always)]
    pub fn take_buf(&mut self) -> Option<Buf> {
        take_held!(self.held, Held::Buf)
    }

    /// The shared buffer that was put.
    pub fn take_shared(&mut self) -> Option<SharedBuf> {
        take_held!(self.held, Held::Shared)
    }

    /// The batch that was put or filled, with its pieces, ready to be used again.
    pub fn take_batch(&mut self) -> Option<Batch> {
        take_held!(self.held, Held::Batch)
    }
}

debug_fields!(Done: |this| { tag: this.tag, result: this.result() });
