use rdmem::mock::{MockDevice, MockSource};
use rdmem::{Budget, ErrorKind::*, METADATA};
use rdmem_tests::assert_error;

use crate::{REGION, handle, small_arena};

#[test]
fn an_exhausted_budget_names_the_numbers_and_recovers() {
    let budget = Budget::new(METADATA, 2 * REGION).unwrap();
    let pool = small_arena(&MockSource::new())
        .budget(&budget)
        .build()
        .unwrap()
        .pool(REGION)
        .build()
        .unwrap();
    let (first, _second) = (pool.alloc().unwrap(), pool.alloc().unwrap());
    assert_error(pool.alloc(), OverBudget, &["65536 more", "131072 of the 131072", "raise"]);
    drop(first);
    assert!(pool.alloc().is_ok());
}

#[test]
fn a_budget_trims_the_pools_of_other_arenas_before_it_refuses() {
    let budget = Budget::new(METADATA, 4 * REGION).unwrap();
    let pool = |first| {
        let arena = small_arena(&MockSource::new()).budget(&budget).build().unwrap();
        arena.pool(REGION).first_blocks(first).build().unwrap()
    };
    let (idle, gone, hungry) = (pool(1), pool(0), pool(0));
    drop(gone);
    drop([(); 4].map(|()| idle.alloc().unwrap()));
    let taken: Vec<_> = std::iter::from_fn(|| hungry.alloc().ok()).collect();
    assert_eq!((taken.len(), idle.stats().blocks), (3, 1));
}

#[test]
fn trimming_returns_registrations_and_pinned_bytes_to_their_starting_values() {
    let (budget, devices) =
        (Budget::new(METADATA, usize::MAX).unwrap(), [MockDevice::new(), MockDevice::new()]);
    let arena = small_arena(&MockSource::new()).budget(&budget);
    let arena = arena.device(&handle(&devices[0])).device(&handle(&devices[1])).build().unwrap();
    let pool = arena.pool(4096).build().unwrap();
    let bufs: Vec<_> = (0..40).map(|_| pool.alloc().unwrap()).collect();
    assert_eq!((budget.pinned_bytes(), devices[1].registrations()), (2 * 3 * REGION, 3));
    drop(bufs);
    assert_eq!(pool.trim(), 3 * REGION);
    assert_eq!(
        (budget.pinned_bytes(), devices.each_ref().map(MockDevice::registrations)),
        (0, [0, 0])
    );
}

#[test]
fn threads_that_compete_for_a_budget_never_exceed_it_and_never_deadlock() {
    let budget = Budget::new(METADATA, 6 * REGION).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let arena = small_arena(&MockSource::new()).budget(&budget).build().unwrap();
                for _ in 0..50 {
                    let pool = arena.pool(REGION).build().unwrap();
                    for _ in 0..10 {
                        let _held = [pool.alloc(), pool.alloc(), pool.alloc()];
                        assert!(budget.pinned_bytes() <= budget.limit_bytes());
                    }
                }
            });
        }
    });
    assert_eq!(budget.pinned_bytes(), 0);
}

#[test]
fn trimming_an_arena_counts_what_its_own_pools_and_heaps_gave_back() {
    let budget = Budget::new(METADATA, usize::MAX).unwrap();
    let [arena, other] =
        [(); 2].map(|()| small_arena(&MockSource::new()).budget(&budget).build().unwrap());
    let (pools, heap) = ([&arena, &other].map(|it| it.pool(64).build().unwrap()), arena.heap());
    pools.iter().for_each(|pool| drop(pool.alloc().unwrap()));
    heap.as_ref().unwrap().alloc(2 * REGION, 8).unwrap();
    assert_eq!((arena.trim(), arena.trim(), budget.pinned_bytes()), (3 * REGION, 0, REGION));
}
