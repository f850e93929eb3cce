//! Says at compile time how much bookkeeping a queue needs.

use super::records::{Flight, Import, Job, Lane, Note};
use super::{Exposed, Queue, SmallPut, notes};
use crate::StaticSource;
use crate::meta::{Shared, Slots};
use crate::window::{Dropped, Frame};

impl Queue {
    /// The most that a queue with the waiter `W` and the one driver `D` takes from a
    /// [`StaticSource`], with all its windows exposed. The arguments are the builder's settings;
    /// `peers_and_files` is the sum of `max_peers` and `max_files`. Batches come on top.
    pub const fn metadata_bytes<W, D>(
        depth: usize,
        pieces_in_flight: usize,
        peers_and_files: usize,
        windows: usize,
        remotes: usize,
    ) -> usize {
        let busy_lanes = if peers_and_files < depth { peers_and_files } else { depth };
        let notes = notes::max_notes(depth, peers_and_files);
        Shared::<W>::METADATA_BYTES
            + Shared::<D>::METADATA_BYTES
            + Shared::<Dropped>::METADATA_BYTES
            + Shared::<Frame>::METADATA_BYTES * windows
            + Slots::<Exposed>::metadata_bytes(windows)
            + Slots::<Import>::metadata_bytes(remotes)
            + Slots::<Lane>::metadata_bytes(peers_and_files)
            + Slots::<Job>::metadata_bytes(depth)
            + Slots::<Flight>::metadata_bytes(depth + pieces_in_flight * busy_lanes)
            + StaticSource::cost_of::<Note>(notes)
            + StaticSource::cost_of::<SmallPut>(depth)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::vec::Vec;

    use super::*;
    use crate::mock::{METADATA, MockDriver, MockNet, MockSource, MockWaiter};
    use crate::{Arena, Result, Rights};

    #[test]
    fn a_queue_fits_in_its_metadata_bytes_and_not_in_much_less() {
        let arena = Arena::builder(METADATA, MockSource::new()).build().unwrap();
        let (pool, mut rng) = (arena.pool(64).build().unwrap(), fastrand::Rng::with_seed(1));
        for _ in 0..100 {
            let [depth, pieces, peers, files, windows, remotes] =
                [(); 6].map(|()| rng.usize(1..20));
            let build = |bytes| -> Result<Vec<_>> {
                let slice = std::vec![0; StaticSource::slice_bytes(bytes, 1)].leak();
                let mut queue = Queue::builder(StaticSource::new(slice)?, MockWaiter::new())
                    .driver(MockNet::new().driver())
                    .depth(depth)
                    .pieces_in_flight(pieces)
                    .max_peers(peers)
                    .max_files(files)
                    .max_windows(windows)
                    .max_remotes(remotes)
                    .build()?;
                (0..windows).map(|_| Ok(queue.expose(pool.alloc()?, Rights::READ)?)).collect()
            };
            let size = Queue::metadata_bytes::<MockWaiter, MockDriver>;
            let bytes = size(depth, pieces, peers + files, windows, remotes);
            build(bytes).unwrap();
            assert!(build(bytes * 4 / 5).is_err());
        }
    }
}
