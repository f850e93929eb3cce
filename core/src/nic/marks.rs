//! Tells whether an atomic or a read that a device calls successful has delivered its bytes.
//!
//! When packets are lost, Soft-RoCE can complete either without the answer, or without its end. So
//! the last bytes of the destination first get a mark, which the answer overwrites.
#![expect(unsafe_code)]

use crate::driver::Piece;
use crate::racy;

/// It differs with the order, so that no value in a window is always mistaken for it.
pub(super) fn mark_for(number: u32) -> [u8; 8] {
    (u64::from(number) + 1).wrapping_mul(0xd6e1_93a7_5b2c_48f5).to_le_bytes()
}

/// Where a get's mark goes, and how long it is, unless the CPU cannot address that.
///
/// # Safety
///
/// The piece is unfinished.
unsafe fn tail_of(piece: &Piece) -> Option<(*mut u8, usize)> {
    // SAFETY: the caller's duty.
    let (start, bytes) = (unsafe { piece.local_for_cpu() }.ok()?, piece.bytes().min(8));
    Some((start.wrapping_add(piece.bytes() - bytes), bytes))
}

/// Marks the destination of the get that will be order `number`. Returns whether it could.
///
/// # Safety
///
/// The piece is an unfinished get.
pub(super) unsafe fn mark(piece: &Piece, number: u32) -> bool {
    // SAFETY: the tail lies in the piece, whose driver may write to it.
    unsafe { tail_of(piece).map(|(to, bytes)| racy::copy(mark_for(number).as_ptr(), to, bytes)) }
        .is_some()
}

/// Whether the mark of order `number` is still there.
///
/// # Safety
///
/// The piece is unfinished.
pub(super) unsafe fn is_marked(piece: &Piece, number: u32) -> bool {
    let mut found = mark_for(number);
    // SAFETY: the tail lies in the piece, and is no longer than `found`.
    unsafe { tail_of(piece).map(|(from, bytes)| racy::copy(from, found.as_mut_ptr(), bytes)) }
        .is_some_and(|()| found == mark_for(number))
}
