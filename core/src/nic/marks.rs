//! Tells whether an atomic or a read that a device calls successful has delivered its bytes.
//!
//! When packets are lost, Soft-RoCE can complete either without the answer, or without its last
//! packets. So the answer, or the tail of the read, goes to the order's own word, which first gets a
//! mark. The user's memory never holds one, so it does not matter what else reads or fills it.
#![expect(unsafe_code)]

use super::adapter::{Adapter, Order, SEND_DEPTH, Verb};
use super::control::Spot;
use super::link::Link;
use crate::driver::{PieceId, Reports};
use crate::{error, racy};

/// Every packet but the last has a multiple of this.
const LEAST_MTU: usize = 256;

/// In a row, on one link. One lost packet can spoil a whole send queue of them.
const MAX_SHORT_READS: usize = 4 * SEND_DEPTH;

/// It differs with the order, so that no value in a window is always mistaken for it.
pub(super) fn mark_for(number: u32) -> [u8; 8] {
    (u64::from(number) + 1).wrapping_mul(0xd6e1_93a7_5b2c_48f5).to_le_bytes()
}

/// How many of a read's last bytes, from 1 to 8, surely lie in its last packet.
fn tail_bytes(bytes: usize) -> usize {
    (bytes.saturating_sub(1) % LEAST_MTU + 1).min(8)
}

impl<A: Adapter> Link<A> {
    /// Marks the word of the rail's next order, and makes this read end there.
    #[cold]
    pub(super) fn divert_tail(&self, rail: usize, read: Order) -> Order {
        let number = self.rails[rail].posted.wrapping_add(1);
        let spot = Spot::word(rail, number);
        self.control.write(spot, &mark_for(number));
        let (word, bytes) = (self.control.place(rail, spot), tail_bytes(read.bytes as usize));
        match bytes == read.bytes as usize {
            true => Order { local: word, ..read },
            false => Order { verb: Verb::SplitRead(word, bytes as u8), ..read },
        }
    }

    /// Ends a get whose diverted order has succeeded. One that lacks its tail is done again, and
    /// whatever must follow it is still waiting, behind it.
    #[cold]
    pub(super) fn collect_tail(
        &mut self,
        (rail, number): (usize, u32),
        id: PieceId,
        reports: &mut Reports<'_>,
    ) {
        let Some(piece) = reports.0.piece_out(id) else { return };
        let (word, bytes) =
            (self.control.read(Spot::word(rail, number)), tail_bytes(piece.bytes()));
        let is_short = word.iter().zip(mark_for(number)).take(bytes).all(|(is, was)| *is == was);
        self.short_reads = if is_short { self.short_reads.saturating_add(1) } else { 0 };
        if self.short_reads > MAX_SHORT_READS {
            let lost = error!(
                Device,
                "{} reads in a row have come without their last bytes; check the network for \
                 lost packets, and do the get again",
                self.short_reads
            );
            return reports.finish(id, Err(lost));
        } else if is_short {
            return reports.put_back(id);
        }
        // SAFETY: the piece is unfinished until the last line. It is a get, so it is ours to fill,
        // and is no shorter than its tail, which is no longer than `word`.
        let filled = unsafe {
            let fill =
                |to: *mut u8| racy::copy(word.as_ptr(), to.add(piece.bytes() - bytes), bytes);
            piece.local_for_cpu().map(fill)
        };
        reports.finish(id, filled.map(|()| piece.bytes()));
    }
}
