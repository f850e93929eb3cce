//! A whole program, the test harness included, on a heap whose device allocates as it registers.

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rdmem::mock::MockDevice;
use rdmem::{
    Access, Arena, Budget, Cache, Device, DeviceHandle, GlobalHeap, METADATA, Pages, Registration,
    Result, Span,
};
use rdmem_tests::process::alone;

const BUDGET_BYTES: usize = 512 << 20;

static DEVICE: LazyLock<MockDevice> = LazyLock::new(MockDevice::new);
static BUDGET: LazyLock<Budget> = LazyLock::new(|| Budget::new(METADATA, BUDGET_BYTES).unwrap());

#[global_allocator]
static GLOBAL: GlobalHeap = GlobalHeap::new(|| {
    let arena = Arena::builder(METADATA, Pages::private()).placement("prefer-hbm".parse()?);
    let arena = arena.device(&DeviceHandle::new(METADATA, DEVICE.clone())?).budget(&BUDGET);
    arena.max_bytes(4 << 30).region_bytes(64 << 10).build()?.heap()
});

#[test]
fn threads_grow_and_trim_the_global_heap() {
    let heap = GLOBAL.heap().unwrap();
    let work = |seed: usize| {
        let map = BTreeMap::from_iter((0..3000).map(|key| (key, vec![seed; key])));
        let text: String = (0..100_000).map(|number| (number % 10).to_string()).collect();
        assert!(heap.owns(text.as_ptr()) && text.ends_with("789") && text.len() == 100_000);
        assert!(map.into_iter().all(|(key, value)| value == vec![seed; key]));
        heap.trim();
    };
    std::thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || work(seed))));
    assert!(DEVICE.registrations_made() > DEVICE.registrations());
}

#[test]
fn more_than_the_arena_holds_is_a_failed_allocation() {
    assert!(Vec::<u8>::new().try_reserve(5 << 30).is_err());
}

/// Each of its calls allocates what the global heap would have to ask the budget's holders for.
struct Greedy;

static SERVED: AtomicUsize = AtomicUsize::new(0);

impl Greedy {
    fn allocate() {
        let is_served = black_box(&mut Vec::<u8>::new()).try_reserve_exact(BUDGET_BYTES).is_ok();
        // Relaxed, with no partner: one thread counts, and then reads.
        SERVED.fetch_add(is_served.into(), Ordering::Relaxed);
    }
}

// SAFETY: it never touches the memory.
unsafe impl Device for Greedy {
    unsafe fn register(&self, _: &Span) -> Result<Registration> {
        Self::allocate();
        Ok(Registration::default())
    }

    unsafe fn deregister(&self, _: Registration) -> Result<()> {
        Self::allocate();
        Ok(())
    }
}

/// Runs `work` in a process of its own, since a deadlock here would stop every allocation.
fn assert_ends(work: impl FnOnce(&DeviceHandle)) {
    alone(|| {
        std::thread::spawn(|| {
            std::thread::sleep(rdmem_tests::LIMIT);
            std::process::abort()
        });
        work(&DeviceHandle::new(METADATA, Greedy).unwrap());
        assert_eq!(SERVED.load(Ordering::Relaxed), 2);
    });
}

#[test]
fn a_device_may_allocate_while_the_global_heaps_budget_trims_another_arena() {
    assert_ends(|device| {
        let arena = Arena::builder(METADATA, Pages::private()).device(device).budget(&BUDGET);
        let arena = arena.build().unwrap();
        let pool = arena.pool(4096).build().unwrap();
        drop(pool.alloc().unwrap());
        arena.trim();
        assert_eq!(arena.stats().committed_bytes, 0);
    });
}

#[test]
fn a_device_may_allocate_while_a_cache_on_the_global_heaps_budget_registers_and_evicts() {
    assert_ends(|device| {
        let cache = Cache::builder(METADATA).device(device).budget(&BUDGET).build().unwrap();
        let (mut reader, mut bytes) = (cache.reader().unwrap(), [0; 8]);
        // SAFETY: the bytes outlive the cache's entry, and nothing uses them meanwhile.
        drop(unsafe { reader.lookup(bytes.as_mut_ptr(), bytes.len(), Access::WRITE) }.unwrap());
        cache.trim();
        assert_eq!(cache.stats().entries, 0);
    });
}
