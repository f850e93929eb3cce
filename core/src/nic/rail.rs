//! Counts the places of one connection's send queue, and remembers whose orders are in it.
//!
//! Orders are numbered from 1, wrapping round. A place is free only once a completion of its own
//! or of a later order has been polled.
//!
//! Invariant: every `SIGNAL_EVERY`th order is signalled, so a queue with no room has a completion
//! to come. The last of each chain is too, so every piece has one.

use super::adapter::{Place, SEND_DEPTH};
use crate::driver::{PeerSlot, PieceId};
use crate::time::Nanos;

const SIGNAL_EVERY: u32 = SEND_DEPTH as u32 / 4;
/// Long orders are signalled more often, so that a slow link can be told from a stalled one.
const SIGNAL_BYTES: usize = 1 << 20;

/// What a completion's id stands for, besides its peer and its number.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sort {
    Order { rail: usize },
    Receive,
    GreetingSent,
    GreetingHeard,
    HangUp,
}

impl Sort {
    /// The number, then 4 bits for the sort, then the peer.
    #[inline]
    pub(super) fn id(self, peer: PeerSlot, number: u32) -> u64 {
        let sort = match self {
            Self::Order { rail } => rail as u64,
            Self::Receive => 8,
            Self::GreetingSent => 9,
            Self::GreetingHeard => 10,
            Self::HangUp => 11,
        };
        u64::from(peer.0) << 36 | sort << 32 | u64::from(number)
    }

    #[inline]
    pub(super) fn of(id: u64) -> (Self, PeerSlot, u32) {
        let sort = match id >> 32 & 15 {
            8 => Self::Receive,
            9 => Self::GreetingSent,
            10 => Self::GreetingHeard,
            11 => Self::HangUp,
            rail => Self::Order { rail: rail as usize },
        };
        (sort, PeerSlot((id >> 36) as u32), id as u32)
    }
}

/// What to do when an order has succeeded.
#[derive(Clone, Copy)]
pub(super) enum Sequel {
    Finish(PieceId, u32),
    /// The tail of the get is in the order's word, unless the word still has its mark.
    Diverted(PieceId),
    /// The old value is in the order's word.
    Fetched(PieceId),
    CheckByteOrder,
}

#[derive(Default)]
pub(super) struct Rail {
    /// The numbers of the last order that was chained, and of the last known to be over.
    pub(super) posted: u32,
    pub(super) completed: u32,
    /// Whether the adapter's chain has orders of ours.
    pub(super) chained: bool,
    /// Whether a write has been posted since the last read that flushes them.
    pub(super) unflushed: bool,
    /// On a rail after the first: whether all that is out is a pulse, for which no piece waits.
    pub(super) has_only_pulse: bool,
    unsignalled_bytes: usize,
    /// The first word of the peer's control page.
    pub(super) probe: Place,
    /// Since when `completed` has had this value while something signalled was out.
    pub(super) waiting: Option<(Nanos, u32)>,
    sequels: heapless::Deque<(u32, Sequel), SEND_DEPTH>,
}

impl Rail {
    #[inline]
    pub(super) fn has_room(&self, places: u32) -> bool {
        self.posted.wrapping_sub(self.completed) <= SEND_DEPTH as u32 - places
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.posted == self.completed
    }

    /// Whether this order is in the send queue.
    #[inline]
    pub(super) fn is_out(&self, number: u32) -> bool {
        self.posted.wrapping_sub(number) < self.posted.wrapping_sub(self.completed)
    }

    /// Takes a place, for which there is room. Returns its number, and whether to signal it.
    #[inline]
    pub(super) fn take_place(&mut self) -> (u32, bool) {
        self.posted = self.posted.wrapping_add(1);
        (self.posted, self.posted.is_multiple_of(SIGNAL_EVERY))
    }

    /// Whether an order of this length should be signalled for that reason.
    #[inline]
    pub(super) fn is_long(&mut self, bytes: usize) -> bool {
        self.unsignalled_bytes += bytes;
        let is_long = self.unsignalled_bytes >= SIGNAL_BYTES;
        self.unsignalled_bytes *= usize::from(!is_long);
        is_long
    }

    /// Gives the last order a sequel.
    #[inline]
    pub(super) fn follow(&mut self, sequel: Sequel) {
        let pushed = self.sequels.push_back((self.posted, sequel));
        debug_assert!(pushed.is_ok(), "each has a place of its own");
    }

    /// The next sequel of an order that is over.
    #[inline]
    pub(super) fn next_sequel(&mut self) -> Option<(u32, Sequel)> {
        self.sequels.front().filter(|(number, _)| !self.is_out(*number))?;
        self.sequels.pop_front()
    }

    pub(super) fn has_sequels(&self) -> bool {
        !self.sequels.is_empty()
    }
}
