//! Sizes a queue and gives it its drivers.

use core::mem::ManuallyDrop;

use super::{Engine, MAX_DRIVERS, Queue, Transport};
use crate::driver::{Capacity, Driver, Waiter};
use crate::meta::{List, Owned, Shared, Slots, Table};
use crate::ring::RING_SECTION;
use crate::window::Dropped;
use crate::{Error, Metadata, Result, ensure, error};

/// The largest value of each setting.
const MAX_SETTING: usize = 1 << 20;
/// What the systems' vectored calls take.
const MAX_SEGMENTS: usize = 1024;

/// The settings of a [`Queue`]. Each size can be from 1 to 1,048,576.
#[must_use]
pub struct QueueBuilder {
    /// The first failure so far, if there was one, for `build` to return.
    parts: Result<Parts>,
    depth: usize,
    window: usize,
    peers: usize,
    files: usize,
    segments: usize,
    windows: usize,
    remotes: usize,
    seed: Option<u128>,
}

struct Parts {
    meta: Metadata,
    waiter: Owned<dyn Waiter>,
    transports: heapless::Vec<Transport, MAX_DRIVERS>,
}

impl Queue {
    /// Starts a queue that keeps its records in `metadata`. It needs at least one driver.
    pub fn builder(metadata: Metadata, waiter: impl Waiter + 'static) -> QueueBuilder {
        let waiter = Owned::<dyn Waiter>::erasing(metadata, waiter);
        let transports = heapless::Vec::new();
        QueueBuilder::new(waiter.map(|waiter| Parts { meta: metadata, waiter, transports }))
    }
}

impl QueueBuilder {
    fn new(parts: Result<Parts>) -> Self {
        Self {
            parts,
            depth: 128,
            window: 128,
            peers: 64,
            files: 64,
            segments: MAX_SEGMENTS,
            windows: 1024,
            remotes: 4096,
            seed: None,
        }
    }

    /// A builder whose `build` returns `error`.
    #[doc(hidden)]
    pub fn failing(error: Error) -> Self {
        Self::new(Err(error))
    }

    /// The requests that can be unfinished or uncollected at once. The default is 128.
    pub fn depth(mut self, requests: usize) -> Self {
        self.depth = requests;
        self
    }

    /// The pieces in flight to one peer, past which a request may start only its first; and
    /// the most in flight to one file. The default is 128.
    pub fn pieces_in_flight(mut self, pieces: usize) -> Self {
        self.window = pieces;
        self
    }

    /// The endpoints that can exist at once. The default is 64.
    pub fn max_peers(mut self, peers: usize) -> Self {
        self.peers = peers;
        self
    }

    /// The files that can be open at once. The default is 64.
    pub fn max_files(mut self, files: usize) -> Self {
        self.files = files;
        self
    }

    /// The most pieces of a batch that are merged into one read or write, where they touch in the
    /// file: up to 1,024, which is the default.
    pub fn max_segments(mut self, segments: usize) -> Self {
        self.segments = segments;
        self
    }

    /// The windows and rings that can be exposed at once. The default is 1,024.
    pub fn max_windows(mut self, windows: usize) -> Self {
        self.windows = windows;
        self
    }

    /// The peers' windows and rings that can be imported at once. The default is 4,096.
    pub fn max_remotes(mut self, remotes: usize) -> Self {
        self.remotes = remotes;
        self
    }

    /// A random number that tells this queue's keys and handles from those of any other. The OS
    /// crates set it. The default is an address, which differs only within one process.
    pub fn seed(mut self, seed: u128) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Adds a transport. A queue takes up to 8, each with its own id.
    pub fn driver(mut self, driver: impl Driver + 'static) -> Self {
        self.parts = self.parts.and_then(|mut parts| {
            let info = driver.info();
            let taken = parts.transports.iter().any(|known| known.info.id == info.id);
            ensure!(
                !taken && info.id != RING_SECTION && info.max_piece_bytes > 0,
                InvalidInput,
                "a driver has id {} and pieces of {} bytes; give it an id of its own, and a size",
                info.id,
                info.max_piece_bytes
            );
            let driver = Owned::<dyn Driver>::erasing(parts.meta, driver)?;
            // Ties go by id, so that both ends of a connection try drivers in the same order.
            let rank = |transport: &Transport| (transport.info.priority, transport.info.id);
            let transport = Transport { driver, info, peers: 0, is_polled: !info.for_files };
            let place = parts.transports.partition_point(|known| rank(known) > rank(&transport));
            parts.transports.insert(place, transport).map_err(|_| {
                error!(InvalidInput, "a queue takes {} drivers at most; use another", MAX_DRIVERS)
            })?;
            Ok(parts)
        });
        self
    }

    /// Makes the queue. Its requests to peers allocate nothing after this.
    pub fn build(self) -> Result<Queue> {
        let Self { depth, window, peers, files, segments, windows, remotes, .. } = self;
        let Parts { meta, mut waiter, mut transports } = self.parts?;
        ensure!(!transports.is_empty(), InvalidInput, "the queue has no driver; add one");
        for size in [depth, window, peers, files, windows, remotes] {
            ensure!(
                (1..=MAX_SETTING).contains(&size),
                InvalidInput,
                "a queue's depth or other size is {}; keep each from 1 to {}",
                size,
                MAX_SETTING
            );
        }
        ensure!(
            (1..=MAX_SEGMENTS).contains(&segments),
            InvalidInput,
            "`max_segments` is {}; keep it from 1 to {}",
            segments,
            MAX_SEGMENTS
        );
        // One for each request, and a window for each busy peer or file, so that none can starve another.
        let pieces = depth as u64 + window as u64 * (peers + files).min(depth) as u64;
        ensure!(
            pieces <= 1 << 26,
            InvalidInput,
            "the queue would need records for {} pieces, more than {}; lower `pieces_in_flight`",
            pieces,
            1 << 26
        );
        let capacity = Capacity {
            peers,
            files,
            windows,
            remotes,
            pieces: pieces as usize,
            pieces_per_file: window,
            segments,
        };
        for Transport { driver, is_polled, .. } in &mut transports {
            driver.attach(&capacity)?;
            is_polled
                .then(|| driver.wait_handle())
                .flatten()
                .map_or(Ok(()), |handle| waiter.watch(handle))?;
        }
        let dropped = Shared::new(meta, Dropped::default())?;
        // Any odd factor spreads neighbouring seeds far apart, and keeps them distinct.
        let seed = self.seed.unwrap_or(dropped.identity() as u128);
        let spread = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        Ok(Queue {
            engine: Engine::new(meta, &capacity, depth, window)?,
            windows: Slots::new(meta, windows)?,
            small_puts: ManuallyDrop::new(Table::with_capacity(meta, depth)?),
            revoking: List::default(),
            atomic_windows: 0,
            dropped,
            transports,
            waiter,
            meta,
            name: spread as u64,
            // Never zero, and centuries from wrapping round. Addresses show only the other half.
            last_stamp: (spread >> 65) as u64,
            polls_without_progress: 0,
            retry: 0,
            armed: false,
            alarm_set: false,
            closed: false,
        })
    }
}

debug_fields!(QueueBuilder: |this| { depth: this.depth, max_peers: this.peers });
