//! Turns pieces into orders, and posts them.
//!
//! The first rail keeps the order that the queue relies on, since a connection does its orders in
//! turn. A piece that is no put or get waits until the other rails are flushed and idle, and they
//! get nothing more until it has completed. It also waits for earlier gets, here and not by the
//! device's fence: Soft-RoCE stalls for good when it has to send a fenced order again.
#![expect(unsafe_code)]

use super::adapter::{Adapter, Order, Place, Verb};
use super::control::Spot;
use super::link::{CREDITS, Link, Phase};
use super::marks::mark_for;
use super::rail::{Sequel, Sort};
use super::{Places, STRIPE_FROM_BYTES};
use crate::driver::{Op, Piece};
use crate::{Queue, Result, ensure, error};

/// The places that pieces leave for credit, probes and a goodbye.
const RESERVED: u32 = 4;
/// The most that a piece takes: a small put, word by word, on a device with too little inline room.
const PLACES_PER_PIECE: u32 = Queue::MAX_SMALL_PUT_BYTES as u32 / 8;

/// What one side sends the other: a kind and a value, each of 4 little-endian bytes.
#[derive(Clone, Copy)]
pub(super) enum Message {
    Hello,
    Notify(u32),
    Signal,
    Credit(u32),
    Goodbye,
}

impl Message {
    fn to_bytes(self) -> [u8; 8] {
        let (kind, value) = match self {
            Self::Hello => (0, 0),
            Self::Notify(value) => (1, value),
            Self::Signal => (2, 0),
            Self::Credit(count) => (3, count),
            Self::Goodbye => (4, 0),
        };
        (kind | u64::from(value) << 32).to_le_bytes()
    }

    /// A kind of a later version counts as `Hello`, which does nothing.
    pub(super) fn from_bytes(bytes: [u8; 8]) -> Self {
        let word = u64::from_le_bytes(bytes);
        match (word as u32, (word >> 32) as u32) {
            (1, value) => Self::Notify(value),
            (2, _) => Self::Signal,
            (3, count) => Self::Credit(count),
            (4, _) => Self::Goodbye,
            _ => Self::Hello,
        }
    }
}

impl Order {
    #[inline]
    fn new(verb: Verb, local: Place, bytes: usize, remote: Place) -> Self {
        let bytes = bytes as u32;
        Self { id: 0, verb, local, bytes, remote, inline: false, signal: false }
    }
}

impl<A: Adapter> Link<A> {
    /// Posts a small put at once, if it can go inline and there is room. If the device refuses it,
    /// the ordinary way finds the cause.
    #[inline(always)]
    pub(super) fn post_small(&mut self, bytes: &[u8], to: Place) -> bool {
        let rail = &mut self.rails[0];
        if bytes.len().wrapping_sub(1) >= self.inline_bytes || !rail.has_room(RESERVED + 1) {
            return false;
        }
        let (number, signal) = rail.take_place();
        let id = Sort::Order { rail: 0 }.id(self.peer, number);
        // SAFETY: only an open link has inline room.
        let is_posted = unsafe { A::post_inline(&mut self.endpoint, id, bytes, to, signal) };
        if !is_posted {
            core::hint::cold_path();
            rail.posted = rail.posted.wrapping_sub(1);
        }
        is_posted
    }

    /// Chains a piece's orders, or returns false if it has to wait.
    ///
    /// # Safety
    ///
    /// The piece is unfinished, and is from now on finished only by its sequel or `abandon_pieces`.
    #[inline]
    pub(super) unsafe fn chain_piece(
        &mut self,
        adapter: &mut A,
        piece: &Piece,
        window: Option<&Places>,
    ) -> Result<bool> {
        let remote = |rail: usize| {
            let start = window.and_then(|places| places.get(rail)).copied().unwrap_or_default();
            Place { address: start.address.wrapping_add(piece.offset()), ..start }
        };
        let is_data = matches!(piece.op(), Op::Put | Op::Get);
        let is_long = piece.bytes() >= STRIPE_FROM_BYTES;
        let rail = if is_long { self.next_stripe } else { 0 };
        let needs_credit = matches!(piece.op(), Op::Notify(_) | Op::Signal(_));
        if !self.rails[rail].has_room(RESERVED + PLACES_PER_PIECE)
            || (rail > 0 && self.rails[0].is_out(self.last_barrier))
            || (needs_credit && self.credit == 0)
            || !(is_data || (self.settle_stripes(adapter) && !self.rails[0].is_out(self.last_get)))
        {
            return Ok(false);
        }
        self.credit -= usize::from(needs_credit);
        let mut sequel = Sequel::Finish(piece.id(), piece.bytes() as u32);
        let mut atomic = |link: &mut Self, verb| {
            ensure!(
                link.atomics,
                Unsupported,
                "the peer's NIC has no atomics; use puts and notifications"
            );
            sequel = Sequel::Fetched(piece.id());
            let word = mark_for(link.rails[0].posted.wrapping_add(1));
            link.chain_word(adapter, verb, &word, remote(0));
            Ok(())
        };
        match piece.op() {
            Op::Put | Op::Get => {
                // SAFETY: the caller's duty.
                sequel = unsafe { self.chain_data(adapter, piece, rail, remote(rail)) }?;
            }
            Op::Read | Op::Write | Op::Sync | Op::SyncData => return Err(Op::NOT_FOR_PEERS),
            Op::FetchAdd(addend) => atomic(self, Verb::FetchAdd(addend))?,
            Op::CompareSwap { expected, new } => atomic(self, Verb::CompareSwap(expected, new))?,
            // A read is answered only when the writes before it have reached memory.
            Op::Flush => self.chain(adapter, 0, self.probe(0)),
            Op::Notify(value) => self.chain_message(adapter, Message::Notify(value)),
            Op::Signal(value) => {
                self.chain_word(adapter, Verb::Write, &value.to_le_bytes(), remote(0));
                self.chain_message(adapter, Message::Signal);
            }
        }
        self.rails[rail].follow(sequel);
        if !is_data {
            self.last_barrier = self.rails[0].posted;
        }
        if is_long {
            self.next_stripe = if rail + 1 < self.rails.len() { rail + 1 } else { 0 };
        }
        Ok(true)
    }

    /// # Safety
    ///
    /// As for `chain_piece`.
    #[inline]
    unsafe fn chain_data(
        &mut self,
        adapter: &mut A,
        piece: &Piece,
        rail: usize,
        remote: Place,
    ) -> Result<Sequel> {
        let (is_put, bytes) = (piece.op() == Op::Put, piece.bytes());
        let address = piece.local().expose_provenance().get() as u64;
        let verb = if is_put { Verb::Write } else { Verb::Read };
        let mut order = Order::new(verb, Place { address, key: 0 }, bytes, remote);
        let mut sequel = Sequel::Finish(piece.id(), bytes as u32);
        // SAFETY: the piece is unfinished. One with no home is a small put, in the queue's memory.
        unsafe {
            if is_put && bytes <= self.inline_bytes && piece.local_for_cpu().is_ok() {
                order.inline = true;
            } else if piece.part.home.is_none() {
                let words = core::slice::from_raw_parts(piece.local().as_ptr(), bytes).chunks(8);
                for (word, at) in words.zip((0..).step_by(8)) {
                    let to = Place { address: remote.address.wrapping_add(at), ..remote };
                    self.chain_word(adapter, Verb::Write, word, to);
                }
                return Ok(sequel);
            } else {
                let unregistered = error!(
                    Unsupported,
                    "the local buffer is not registered with the NIC; take it from an arena or a \
                     cache of the same `Transports`"
                );
                let registration =
                    adapter.devices().get(rail).and_then(|it| piece.registration(it));
                order.local.key = registration.ok_or(unregistered)?.local_key.0;
                if !is_put && self.marks_reads && piece.local_for_cpu().is_ok() {
                    (order, sequel) = (self.divert_tail(rail, order), Sequel::Diverted(piece.id()));
                }
            }
        }
        self.chain(adapter, rail, order);
        self.rails[rail].unflushed |= is_put;
        if !is_put && rail == 0 {
            self.last_get = self.rails[0].posted;
        }
        Ok(sequel)
    }

    /// Flushes the rails after the first, and tells whether they are done.
    #[inline]
    fn settle_stripes(&mut self, adapter: &mut A) -> bool {
        (1..self.rails.len()).fold(true, |settled, rail| {
            if self.rails[rail].unflushed {
                self.chain_probe(adapter, rail);
            }
            settled && (self.rails[rail].is_idle() || self.rails[rail].has_only_pulse)
        })
    }

    fn probe(&self, rail: usize) -> Order {
        Order::new(Verb::Read, self.control.place(rail, Spot::SINK), 8, self.rails[rail].probe)
    }

    /// Chains a read of the peer's control page, if that leaves room for messages.
    pub(super) fn chain_probe(&mut self, adapter: &mut A, rail: usize) {
        if self.rails[rail].has_room(RESERVED) {
            self.chain(adapter, rail, self.probe(rail));
            self.rails[rail].unflushed = false;
        }
    }

    pub(super) fn chain_byte_order_check(&mut self, adapter: &mut A) {
        self.chain_word(adapter, Verb::CompareSwap(0, 0), &[0; 8], self.rails[0].probe);
        self.rails[0].follow(Sequel::CheckByteOrder);
    }

    pub(super) fn chain_message(&mut self, adapter: &mut A, message: Message) {
        self.chain_word(adapter, Verb::Send, &message.to_bytes(), Place::default());
    }

    /// Returns credit half at a time, so that two receives are enough for those messages.
    pub(super) fn give_credit(&mut self, adapter: &mut A) {
        if self.owed >= CREDITS / 2 && self.phase == Phase::Open && self.rails[0].has_room(2) {
            let owed = core::mem::take(&mut self.owed);
            self.chain_message(adapter, Message::Credit(owed as u32));
            self.post(adapter);
        }
    }

    /// Tells the peer that we are leaving, behind all that is posted. One place is always left.
    pub(super) fn say_goodbye(&mut self, adapter: &mut A) {
        self.chain_message(adapter, Message::Goodbye);
        self.last_barrier = self.rails[0].posted;
        self.post(adapter);
    }

    /// Chains an order on the first rail whose local side, of up to 8 bytes, is its own word.
    #[inline]
    fn chain_word(&mut self, adapter: &mut A, verb: Verb, word: &[u8], to: Place) {
        let spot = Spot::word(0, self.rails[0].posted.wrapping_add(1));
        self.control.write(spot, word);
        let inline = matches!(verb, Verb::Write | Verb::Send) && word.len() <= self.inline_bytes;
        let order = Order::new(verb, self.control.place(0, spot), word.len(), to);
        self.chain(adapter, 0, Order { inline, ..order });
    }

    /// The rail has room.
    #[inline]
    fn chain(&mut self, adapter: &mut A, index: usize, order: Order) {
        let rail = &mut self.rails[index];
        let (number, signal) = rail.take_place();
        let signal = signal | rail.is_long(order.bytes as usize);
        (rail.chained, rail.has_only_pulse) = (true, false);
        let id = Sort::Order { rail: index }.id(self.peer, number);
        adapter.chain(index, Order { id, signal, ..order });
    }

    /// Posts every chain, which leaves the adapter's empty for the next link.
    #[inline]
    pub(super) fn post(&mut self, adapter: &mut A) {
        let mut posted = Ok(());
        for index in 0..self.rails.len() {
            if core::mem::take(&mut self.rails[index].chained) {
                // SAFETY: an order names a piece that waits for its sequel, or the control page, in
                // which it has a word of its own and which outlasts the endpoint.
                posted = posted.and(unsafe { adapter.post(&self.endpoint, index) });
            }
        }
        posted.unwrap_or_else(|error| self.fail(adapter, error));
    }
}
