//! Eager messages between two queues, written by put and paced by credits.
//!
//! A ring's window has `2 * slots + 1` slots of equal size:
//!
//! ```text
//! | credit word | slots that the peer fills | slots in which we stage our own messages |
//! ```
//!
//! A slot holds a 32-bit sequence number, a 32-bit length and the message. The sequence number is
//! signalled after the rest has been put. The credit word counts the messages that the peer has
//! finished reading, and is signalled too.
//!
//! Invariant: the sender writes message `n` only once the credit word has passed `n - slots`.

use core::time::Duration;

use crate::time::{Nanos, SECOND, nanos};
use crate::wire::Parsed;
use crate::{
    Buf, ErrorKind, Peer, Queue, Refused, Remote, Result, Rights, Target, Token, Window, ensure,
    error,
};

/// The section of a token that gives a ring's shape.
pub(crate) const RING_SECTION: u16 = 0;

const LENGTH_AT: usize = 4;
const HEADER_BYTES: usize = 8;
const MAX_SLOTS: usize = 1 << 30;

/// A reader that drops its ring tells nobody, so a blocked sender knocks this often.
const KNOCK_EVERY: Nanos = if cfg!(loom) { Nanos::MAX / 2 } else { SECOND };

/// One end of a two-way channel of short messages, which arrive once and in order.
///
/// Both sides make a ring of the same shape with [`Queue::ring`], swap tokens and
/// [`connect`](Self::connect). Every call takes the queue that made the ring.
pub struct Ring {
    window: Window,
    /// The peer's ring, or why there is none.
    other_end: Result<Remote>,
    slots: usize,
    slot_bytes: usize,
    sent: Cursor,
    received: Cursor,
    /// How many of our messages the peer is known to have read.
    credit: u32,
    /// How many of its messages we have told the peer of.
    credit_given: u32,
}

/// A count of messages, which wraps round, and the slot for the next.
#[derive(Clone, Copy, Default)]
struct Cursor {
    count: u32,
    slot: usize,
}

impl Cursor {
    fn next(self, slots: usize) -> Self {
        let slot = if self.slot + 1 == slots { 0 } else { self.slot + 1 };
        Self { count: self.count.wrapping_add(1), slot }
    }
}

impl Queue {
    /// Makes one end of a ring in `buf`, with as many slots as fit; see [`Ring::buf_bytes`].
    ///
    /// `slot_bytes` is a power of two from 16 to 1 GiB, and `buf` must be aligned to it. A refusal
    /// is as for [`expose`](Self::expose).
    pub fn ring(&mut self, buf: Buf, slot_bytes: usize) -> Result<Ring, Refused<Option<Buf>>> {
        let mut buf = buf;
        let slots = match clear_slots(&mut buf, slot_bytes) {
            Ok(slots) => slots,
            Err(error) => return Err(Refused { error, value: Some(buf) }),
        };
        let window = self.expose_as(buf, Rights::WRITE, Some(&shape(slots, slot_bytes)))?;
        let (sent, received) = Default::default();
        let other_end = Err(error!(
            InvalidInput,
            "this ring is not connected; call its `connect` with the other end's token"
        ));
        Ok(Ring {
            window,
            other_end,
            slots,
            slot_bytes,
            sent,
            received,
            credit: 0,
            credit_given: 0,
        })
    }
}

fn shape(slots: usize, slot_bytes: usize) -> [u8; 8] {
    (slots as u64 | (slot_bytes as u64) << 32).to_le_bytes()
}

/// Checks a ring's buffer, zeroes the words that the peer will signal, and counts the slots.
fn clear_slots(buf: &mut Buf, slot_bytes: usize) -> Result<usize> {
    ensure!(
        slot_bytes.is_power_of_two() && (16..=1 << 30).contains(&slot_bytes),
        InvalidInput,
        "a ring's slot cannot have {} bytes; use a power of two from 16 to 1 GiB",
        slot_bytes
    );
    ensure!(
        buf.as_ptr().addr().is_multiple_of(slot_bytes),
        InvalidInput,
        "the ring's buffer is not aligned to its slots; give its pool `align({})`",
        slot_bytes
    );
    let slots = ((buf.len() / slot_bytes).saturating_sub(1) / 2).min(MAX_SLOTS);
    ensure!(
        slots > 0,
        InvalidInput,
        "a buffer of {} bytes is too short for a ring; give it at least {}",
        buf.len(),
        Ring::buf_bytes(1, slot_bytes)
    );
    for slot in buf.bytes_mut()?.chunks_exact_mut(slot_bytes).take(slots + 1) {
        slot[..HEADER_BYTES].fill(0);
    }
    Ok(slots)
}

impl Ring {
    /// The length of a buffer for a ring in which `slots` messages can be unread each way.
    pub const fn buf_bytes(slots: usize, slot_bytes: usize) -> usize {
        slots.saturating_mul(2).saturating_add(1).saturating_mul(slot_bytes)
    }

    /// The longest message: a slot, less 8 bytes.
    pub fn max_message_bytes(&self) -> usize {
        self.slot_bytes - HEADER_BYTES
    }

    /// The bytes to carry to the other end, and to no one else.
    pub fn token(&self) -> &Token {
        self.window.token()
    }

    /// Joins this end to the one with that token, in `peer`. It never blocks.
    pub fn connect(&mut self, queue: &mut Queue, peer: Peer, token: &[u8]) -> Result<()> {
        queue.check_owns(&self.window)?;
        ensure!(
            self.other_end.is_err(),
            InvalidInput,
            "this ring is connected already; make another"
        );
        ensure!(
            Parsed::token(token)?.section(RING_SECTION)
                == Some(&shape(self.slots, self.slot_bytes)),
            InvalidInput,
            "the token is not that of a ring with {} slots of {} bytes; make both ends alike",
            self.slots,
            self.slot_bytes
        );
        self.other_end = queue.import(peer, token);
        match self.other_end {
            Ok(other_end) => queue.tie(&self.window, other_end),
            // A quick peer may have sent its messages and left. They can still be read.
            Err(error)
                if matches!(error.kind(), ErrorKind::PeerLost | ErrorKind::Revoked)
                    && self.has_message()? => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Sends a message, or fails with `Full` if the ring or the queue has no room now.
    ///
    /// The slice is free again on return. If sending fails later, the next send says so.
    pub fn try_send(&mut self, queue: &mut Queue, message: &[u8]) -> Result<()> {
        ensure!(
            self.offer(queue, message, Queue::progress_without_signals)?,
            Full,
            "all {} slots of the ring are unread; wait for the reader, or give the ring more",
            self.slots
        );
        Ok(())
    }

    /// Sends a message, and sleeps for up to `limit` until the reader has made room.
    ///
    /// A slow or stopped reader gives `TimedOut`, a dead one `PeerLost`, and one that has ended
    /// its ring `Revoked`; nothing is sent then. The queue keeps its other events, and the error
    /// is `Full` if uncollected completions take all its places.
    pub fn send(&mut self, queue: &mut Queue, message: &[u8], limit: Duration) -> Result<()> {
        let mut left = nanos(limit);
        loop {
            let spell = left.min(KNOCK_EVERY);
            let offer =
                |queue: &mut Queue| Ok(self.offer(queue, message, Queue::progress)?.then_some(()));
            match queue.wait_for_room(Duration::from_nanos(spell), offer) {
                Err(error) if error.kind() == ErrorKind::TimedOut => left -= spell,
                other => return other,
            }
            let credit_word = self.other_end?.at(0);
            if queue.is_idle(credit_word) {
                // Repeating the credit changes nothing. A full queue only puts the knock off.
                self.give_credit(queue, credit_word, self.credit_given).ok();
            }
            queue.check_ring_can_send(credit_word)?;
            ensure!(
                left > 0,
                TimedOut,
                "the ring's reader made no room within {} ms, and is not known to be dead; \
                 wait again or for longer",
                limit.as_millis().min(u64::MAX.into())
            );
        }
    }

    /// Copies the next message into `into` and returns its length, or `None` if there is none.
    ///
    /// A message that `into` cannot hold stays in the ring. Messages that arrived before the
    /// peer was lost are all delivered before the error. It fails with `Full` if it has to return
    /// credit and the queue has no place for that.
    pub fn try_recv(&mut self, queue: &mut Queue, into: &mut [u8]) -> Result<Option<usize>> {
        self.take(queue, into, Queue::progress_without_signals)
    }

    /// Copies the next message out, if there is one now or after `progress`.
    #[inline(always)]
    fn take(
        &mut self,
        queue: &mut Queue,
        into: &mut [u8],
        progress: fn(&mut Queue),
    ) -> Result<Option<usize>> {
        queue.check_owns(&self.window)?;
        if !self.has_message()? {
            progress(queue);
            if !self.has_message()? {
                return queue.check_ring_can_send(self.other_end?.at(0)).map(|()| None);
            }
        }
        let (at, next) = (self.offset_of(self.received), self.received.next(self.slots));
        let mut length = [0; 4];
        self.window.read_at(at + LENGTH_AT, &mut length)?;
        let length = u32::from_le_bytes(length) as usize;
        ensure!(
            length <= self.max_message_bytes(),
            PeerLost,
            "the peer wrote a length of {} into a slot of {} bytes; disconnect it",
            length,
            self.slot_bytes
        );
        ensure!(
            length <= into.len(),
            OutOfBounds,
            "a message of {} bytes does not fit in {}; pass a slice of `max_message_bytes`",
            length,
            into.len()
        );
        self.window.read_at(at + HEADER_BYTES, &mut into[..length])?;

        // Half a ring at a time: a blocked sender has a whole ring unread, so it will get some.
        let owed = next.count.wrapping_sub(self.credit_given) as usize;
        if owed >= self.slots.div_ceil(2)
            && let Ok(other_end) = self.other_end
            && queue.check_ring_can_send(other_end.at(0)).is_ok()
        {
            self.give_credit(queue, other_end.at(0), next.count)?;
            self.credit_given = next.count;
        }
        self.received = next;
        Ok(Some(length))
    }

    /// As [`try_recv`](Self::try_recv), but sleeps for up to `limit`, then fails with `TimedOut`.
    /// It gives `Full` only if uncollected completions take all the queue's places.
    pub fn recv(&mut self, queue: &mut Queue, into: &mut [u8], limit: Duration) -> Result<usize> {
        queue.wait_for_room(limit, |queue| self.take(queue, into, Queue::progress))
    }

    /// Ends the ring. Revoke the window to get the buffer back, or drop it.
    pub fn into_window(self) -> Window {
        self.window
    }

    #[inline(never)]
    fn give_credit(&self, queue: &mut Queue, credit_word: Target, count: u32) -> Result<()> {
        queue.put_and_signal([&[], &[]], (&self.window, 0), credit_word, count)
    }

    /// Where the cursor's slot lies in the receiver's window.
    fn offset_of(&self, cursor: Cursor) -> usize {
        (1 + cursor.slot) * self.slot_bytes
    }

    #[inline(always)]
    fn has_message(&self) -> Result<bool> {
        Ok(self.window.read_flag(self.offset_of(self.received))?
            == self.received.count.wrapping_add(1))
    }

    /// Sends a message if there is credit for it, now or after `progress`.
    #[inline(always)]
    fn offer(
        &mut self,
        queue: &mut Queue,
        message: &[u8],
        progress: fn(&mut Queue),
    ) -> Result<bool> {
        queue.check_owns(&self.window)?;
        let other_end = self.other_end?;
        ensure!(
            message.len() <= self.max_message_bytes(),
            InvalidInput,
            "a message of {} bytes is longer than the ring's {}; use larger slots, or a put",
            message.len(),
            self.max_message_bytes()
        );
        let has_room = self.has_credit()? || {
            progress(queue);
            self.has_credit()?
        };
        queue.check_ring_can_send(other_end.at(0))?;
        if has_room {
            let (at, next) = (self.offset_of(self.sent), self.sent.next(self.slots));
            let parts = [&(message.len() as u32).to_le_bytes(), message];
            let staging = (&self.window, at + self.slots * self.slot_bytes + LENGTH_AT);
            queue.put_and_signal(parts, staging, other_end.at(at as u64), next.count)?;
            queue.check_ring_can_send(other_end.at(0))?;
            self.sent = next;
        }
        Ok(has_room)
    }

    #[inline(always)]
    fn has_credit(&mut self) -> Result<bool> {
        let unread = |credit: u32| self.sent.count.wrapping_sub(credit) as usize;
        if unread(self.credit) >= self.slots {
            self.credit = self.window.read_flag(0)?;
        }
        Ok(unread(self.credit) < self.slots)
    }
}

impl Queue {
    /// As `wait_for`, and also waits out a queue that is full of requests that need no collecting.
    fn wait_for_room<T>(
        &mut self,
        limit: Duration,
        mut ready: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        self.wait_for(limit, |queue| match ready(queue) {
            Err(error) if error.kind() == ErrorKind::Full && !queue.is_full_of_completions() => {
                queue.progress();
                Ok(None)
            }
            other => other,
        })
    }
}

debug_fields!(Ring: |this| { slots: this.slots, slot_bytes: this.slot_bytes });
