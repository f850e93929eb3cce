//! Tells whether an atomic or a read that a device calls successful has delivered its bytes.
//!
//! When packets are lost, Soft-RoCE can complete either without the answer, or without its last
//! packets. So the end of the destination first gets a mark, which the last packet overwrites.
#![expect(unsafe_code)]

use crate::driver::Piece;
use crate::racy;

/// Every packet but the last has a multiple of this.
const LEAST_MTU: usize = 256;

/// It differs with the order, so that no value in a window is always mistaken for it.
pub(super) fn mark_for(number: u32) -> [u8; 8] {
    (u64::from(number) + 1).wrapping_mul(0xd6e1_93a7_5b2c_48f5).to_le_bytes()
}

/// Up to 8 bytes at the end of a get that surely lie in its last packet.
pub(super) struct Tail {
    start: *mut u8,
    bytes: usize,
}

impl Tail {
    /// `None` if the CPU cannot address it.
    ///
    /// # Safety
    ///
    /// The piece is a get, and stays unfinished while the result is used. No device is filling it.
    pub(super) unsafe fn of(piece: &Piece) -> Option<Self> {
        let bytes = (piece.bytes().checked_sub(1)? % LEAST_MTU + 1).min(8);
        // SAFETY: the caller's duty.
        let start = unsafe { piece.local_for_cpu() }.ok()?.wrapping_add(piece.bytes() - bytes);
        Some(Self { start, bytes })
    }

    /// Writes the mark of order `number`, and returns what was there.
    pub(super) fn mark(&self, number: u32) -> [u8; 8] {
        let covered = self.read_over([0; 8]);
        self.write(mark_for(number));
        covered
    }

    /// If that mark is still there, puts back what it covered and returns true.
    pub(super) fn unmark(&self, number: u32, covered: [u8; 8]) -> bool {
        let is_marked = self.read_over(mark_for(number)) == mark_for(number);
        is_marked.then(|| self.write(covered)).is_some()
    }

    fn read_over(&self, mut word: [u8; 8]) -> [u8; 8] {
        // SAFETY: the tail lies in an unfinished piece, and is no longer than `word`.
        unsafe { racy::copy(self.start, word.as_mut_ptr(), self.bytes) };
        word
    }

    fn write(&self, word: [u8; 8]) {
        // SAFETY: as in `read_over`, and a driver may write to a get.
        unsafe { racy::copy(word.as_ptr(), self.start, self.bytes) };
    }
}
