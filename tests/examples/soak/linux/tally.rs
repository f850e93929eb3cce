//! The things that a run counts.

macro_rules! tallies {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(super) enum Tally { $($name),* }

        impl Tally {
            pub(super) const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

tallies! {
    // Each request that was accepted, and each byte that was compared.
    Requests, CheckedBytes,
    // Operations that succeeded.
    Puts, SharedPuts, BatchPuts, Gets, BatchGets, SmallPuts, Flushes, FetchAdds, CompareSwaps,
    Notifications, Messages, Writes, BatchWrites, Reads, BatchReads, Syncs, Reopenings, Revokes,
    Connections,
    // Where buffers came from, and what happened to that memory.
    PoolBufs, MagazineBufs, HeapBufs, Reallocations, CacheBufs, Unmappings, Trims,
    // Requests that did not go smoothly.
    Cancelled, DeadlinePassed, Overdue, MetRevoked, MetPeerLost,
    // Faults.
    HangUps, LossesReported, Stops, Kills, KillsWhileStopped,
    // Connections that neither side ended: over a NIC, by a revoked key or by lost packets.
    Breaks,
    // Atomics whose old value Soft-RoCE has lost.
    UnansweredAtomics,
}

impl Tally {
    /// Whether a run in which this never happens has failed.
    pub(super) fn is_required(self) -> bool {
        !matches!(self, Self::Breaks | Self::UnansweredAtomics)
    }
}
