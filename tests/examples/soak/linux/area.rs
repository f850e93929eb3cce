//! A model of a peer's window or of a file, which only one worker writes to.
//!
//! Between its guards it is cut into slots. A slot has one request at a time, and a flush follows
//! each put to it, so the model knows every byte that a get must find.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;
use rdmem_linux::{OpenFile, Remote};

use super::stock::{GUARD_BYTES, assert_same};

pub(super) const SLOTS: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Place {
    Window(Remote),
    /// A window that its owner may revoke at any time. Puts repeat what it holds, so that the
    /// owner can check all of it.
    Lease(Remote),
    File(OpenFile),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Idle,
    Busy,
    Unflushed,
}

pub(super) struct Area {
    pub(super) place: Place,
    pub(super) bytes: Vec<u8>,
    pub(super) states: [State; SLOTS],
    /// For a slot whose last put failed, what it held before. Each byte may be old or new.
    torn: [Option<Vec<u8>>; SLOTS],
}

/// Each unfinished request to an area has a handle.
pub(super) type AreaHandle = Rc<RefCell<Area>>;

impl Area {
    pub(super) fn bytes_for(slot_bytes: usize) -> usize {
        SLOTS * slot_bytes + 2 * GUARD_BYTES
    }

    pub(super) fn holding(place: Place, bytes: Vec<u8>) -> AreaHandle {
        let (states, torn) = ([State::Idle; SLOTS], Default::default());
        Rc::new(RefCell::new(Self { place, bytes, states, torn }))
    }

    pub(super) fn range(&self, slot: usize) -> Range<usize> {
        let slot_bytes = (self.bytes.len() - 2 * GUARD_BYTES) / SLOTS;
        GUARD_BYTES + slot * slot_bytes..GUARD_BYTES + (slot + 1) * slot_bytes
    }

    /// Makes an idle slot busy.
    pub(super) fn claim(&mut self, rng: &mut Rng) -> Option<usize> {
        let first = rng.usize(..SLOTS);
        let slot = (first..SLOTS).chain(0..first).find(|&it| self.states[it] == State::Idle)?;
        self.states[slot] = State::Busy;
        Some(slot)
    }

    /// Such a slot must be got whole before anything else is put to it.
    pub(super) fn is_torn(&self, slot: usize) -> bool {
        self.torn[slot].is_some()
    }

    /// Call it before the bytes of the failed put are entered.
    pub(super) fn tear(&mut self, slot: usize) {
        self.torn[slot] = Some(self.bytes[self.range(slot)].to_vec());
    }

    /// Checks what a get has found at `at`. If it failed, `untouched` is what its buffer held before.
    pub(super) fn check(&mut self, slot: usize, at: usize, found: &[u8], untouched: Option<&[u8]>) {
        let mut expected = self.bytes[at..][..found.len()].to_vec();
        let old = self.torn[slot].as_ref().map(|old| &old[at - self.range(slot).start..]);
        for also_right in [old, untouched].into_iter().flatten() {
            for ((expected, found), other) in expected.iter_mut().zip(found).zip(also_right) {
                if found == other {
                    *expected = *found;
                }
            }
        }
        let what = if matches!(self.place, Place::File(_)) { "a read" } else { "a get" };
        assert_same(what, found, &expected);
        if untouched.is_none() && self.torn[slot].take().is_some() {
            self.bytes[at..][..found.len()].copy_from_slice(found);
        }
    }
}
