//! The faults of a mock driver, and the handle through which a test sets them.
#![deny(unsafe_code)]

use alloc::sync::Arc;

use spin::mutex::SpinMutex;

/// How a [`MockDriver`](super::MockDriver) misbehaves. By default it does not, and does each
/// piece at the next poll.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Faults {
    /// Decides everything below that is left to chance. Another release may decide otherwise.
    pub seed: u64,
    /// Refuse to open, connect, expose and import.
    pub refuse_calls: bool,
    /// The chance that a piece is put back unstarted.
    pub refuse_percent: u8,
    /// The chance that a piece fails.
    pub fail_percent: u8,
    /// Fail the piece with this number, counting from 0, even while others are withheld.
    pub fail_piece: Option<u64>,
    /// The chance that a put or a get moves only some of its bytes.
    pub shorten_percent: u8,
    /// Each piece waits for up to so many polls, which reorders them.
    pub max_delay_polls: u32,
    /// Do the pieces that are due in one poll last first.
    #[doc(hidden)]
    pub reverse: bool,
    /// Do no piece, and finish no revoke, until this is cleared.
    pub withhold: bool,
    /// Act as a process that has died: peers get `PeerLost`. This cannot be undone.
    pub dead: bool,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) faults: Faults,
    pub(super) pieces_started: u64,
    pub(super) pieces_out: usize,
    pub(super) most_pieces_out: usize,
    draws: u64,
}

impl State {
    /// A number below `bound`, from the seed and the number of draws so far.
    pub(super) fn below(&mut self, bound: u64) -> u64 {
        self.draws += 1;
        let scramble = |x: u64, _| (x ^ x >> 29).wrapping_mul(0xd134_2543_de82_ef95);
        let random = (0..3).fold(self.faults.seed.rotate_left(32) ^ self.draws, scramble);
        ((u128::from(random) * u128::from(bound)) >> 64) as u64
    }

    pub(super) fn chance(&mut self, percent: fn(&Faults) -> u8) -> bool {
        self.below(100) < percent(&self.faults).into()
    }
}

/// Steers a mock driver, from any thread, after a queue has taken it.
#[derive(Clone, Debug, Default)]
pub struct MockControl(pub(super) Arc<SpinMutex<State>>);

impl MockControl {
    /// Changes the faults.
    pub fn set(&self, change: impl FnOnce(&mut Faults)) {
        change(&mut self.0.lock().faults);
    }

    /// The pieces that the driver has started, in all.
    pub fn pieces_started(&self) -> u64 {
        self.0.lock().pieces_started
    }

    /// The pieces that it has now.
    pub fn pieces_out(&self) -> usize {
        self.0.lock().pieces_out
    }

    /// The most that it has had at once.
    #[doc(hidden)]
    pub fn most_pieces_out(&self) -> usize {
        self.0.lock().most_pieces_out
    }
}
