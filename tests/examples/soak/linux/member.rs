//! One process: the memory that its workers share, and its part in a rest.

use std::path::PathBuf;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rdmem_linux::{Arena, Budget, Cache, Heap, METADATA, Pool, Transports};
use rdmem_tests::blocks_out;
use rustix::process::{PTracer, Signal, getppid, set_parent_process_death_signal, set_ptracer};

use super::board::Board;
use super::settings::{ELDER, Settings};
use super::stock::Mapping;
use super::worker::Worker;

/// The variable that gives a member its number, its seed and the folder of the run.
pub(super) const ROLE: &str = "RDMEM_SOAK_ROLE";

pub(super) struct Member {
    pub(super) number: usize,
    pub(super) settings: Settings,
    pub(super) board: &'static Board,
    pub(super) folder: PathBuf,
    pub(super) net: Transports,
    budget: Budget,
    pub(super) arena: Arena,
    /// By rising size of block.
    pub(super) pools: [Pool; 2],
    pub(super) heap: Heap,
    /// For what stays exposed during a rest.
    pub(super) lasting: Pool,
    pub(super) cache: Cache,
    pub(super) is_watched: bool,
    /// Idle memory that the cache may have entries for.
    pub(super) mappings: Mutex<Vec<Mapping>>,
}

pub(super) fn run(settings: Settings, role: &str) {
    let [number, seed, folder] = role.splitn(3, ' ').collect::<Vec<_>>().try_into().unwrap();
    let member =
        &*Box::leak(Box::new(Member::new(settings, number.parse().unwrap(), folder.into())));
    let mut rng = Rng::with_seed(seed.parse().unwrap());
    for thread in 0..settings.threads {
        let (name, rng) = (format!("worker {number}.{thread}"), rng.fork());
        let work = move || Worker::new(member, thread, rng).run();
        std::thread::Builder::new().name(name).spawn(work).unwrap();
    }
    let Board { rest, desks, emptied, .. } = member.board;
    loop {
        sleep(Duration::from_millis(20));
        let (rest, desks) = (rest.get(), &desks[member.number][..settings.threads]);
        if rest > emptied[member.number].get() && desks.iter().all(|it| it.rested.get() == rest) {
            member.give_everything_back();
            emptied[member.number].set(rest);
        }
    }
}

impl Member {
    fn new(settings: Settings, number: usize, folder: PathBuf) -> Self {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        // Lets the other members reach windows in our own memory. Only a kernel with Yama knows it.
        set_ptracer(PTracer::ProcessID(getppid().unwrap())).ok();
        let (board, report) = (Board::open(&folder), std::panic::take_hook());
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            board.failed.set(1);
            std::process::exit(1);
        }));

        let net = Transports::open(&settings.transport(number)).unwrap();
        let budget = Budget::new(METADATA, 256 << 20).unwrap();
        // Small regions and few entries, so that growth, trimming and eviction never cease.
        let arena = net.arena().region_bytes(256 << 10).budget(&budget).build().unwrap();
        let pool = |bytes| arena.pool(bytes).build().unwrap();
        let (cache, is_watched) =
            (net.cache().budget(&budget).max_entries(48), number.is_multiple_of(2));
        Self {
            pools: [pool(1024), pool(16 << 10)],
            heap: arena.heap().unwrap(),
            lasting: arena.pool(64).first_blocks(settings.threads).build().unwrap(),
            cache: if is_watched { cache.watched() } else { cache }.build().unwrap(),
            mappings: Mutex::default(),
            number,
            settings,
            board,
            folder,
            net,
            budget,
            arena,
            is_watched,
        }
    }

    /// Whether this member is to commit that fault.
    pub(super) fn plants(&self, name: &str) -> bool {
        self.number == ELDER && self.settings.plant == Some(name)
    }

    fn give_everything_back(&self) {
        self.mappings.lock().unwrap().drain(..).for_each(|mapping| mapping.unmap(self));
        // The window of a dropped ring is freed by a later poll.
        let start = Instant::now();
        while let out @ 1.. =
            self.heap.stats().bufs + self.pools.iter().map(blocks_out).sum::<usize>()
        {
            assert!(start.elapsed() < self.settings.patience, "{out} buffers were never freed");
            sleep(Duration::from_millis(10));
        }
        self.arena.trim();
        let (arena, cache) = (self.arena.stats(), self.cache.stats());
        assert_eq!(
            (arena.leaked_bytes, arena.committed_bytes),
            (0, arena.region_bytes),
            "{arena:?}"
        );
        assert_eq!((cache.leaked_bytes, cache.entries, cache.unwatchable), (0, 0, 0), "{cache:?}");
        // Once for the NIC, and once for fixed buffers.
        assert!(self.budget.pinned_bytes() <= 2 * arena.region_bytes, "{:?}", self.budget);
        self.leak_as_planted();
        #[cfg(target_env = "gnu")]
        super::usage::trim_malloc();
    }

    fn leak_as_planted(&self) {
        if self.plants("block") {
            std::mem::forget(self.pools[0].alloc());
        } else if self.plants("memory") {
            std::hint::black_box(vec![1_u8; 4 << 20].leak());
        } else if self.plants("mapping") {
            (0..32).for_each(|_| _ = Board::open(&self.folder));
        } else if self.plants("descriptor") {
            std::mem::forget(std::fs::File::open(&self.folder));
        }
    }
}
