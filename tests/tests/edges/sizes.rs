//! The functions that size static storage, beside what is really taken.

use std::alloc::Layout;

use rdmem::mock::{METADATA, MockDevice, MockDriver, MockNet, MockSource, MockWaiter};
use rdmem::{Arena, DeviceHandle, Heap, Magazine, Pool, Queue, Rights, Source, StaticSource};
use rdmem_tests::static_slice;

use crate::sources::{Spy, spy};

/// The most that a static source, with its units of 32 bytes, could use up for what `make` keeps.
fn cost<T>(meta: &Spy, make: impl FnOnce() -> T) -> (usize, T) {
    let cost = |it: &Layout| it.size().next_multiple_of(32) + it.align().saturating_sub(32);
    let total = || meta.get().reservations.values().map(cost).sum::<usize>();
    let (before, made) = (total(), make());
    (total() - before, made)
}

#[test]
fn an_arena_and_a_heap_take_just_their_stated_metadata() {
    for (regions, region_bytes, devices) in [(1, 4096, 0), (70, 16384, 3), (600, 4096, 2)] {
        let meta = spy();
        let device = |_| DeviceHandle::new(METADATA, MockDevice::new()).unwrap();
        let builder = Arena::builder(meta, MockSource::new()).region_bytes(region_bytes);
        let builder = (0..devices).map(device).fold(builder, |it, device| it.device(&device));
        let (taken, arena) = cost(meta, || builder.max_bytes(regions * region_bytes).build());
        assert_eq!(taken, Arena::metadata_bytes::<MockSource>(regions, devices));
        let (taken, _) = cost(meta, || arena.as_ref().unwrap().heap().unwrap());
        assert_eq!(taken, Heap::metadata_bytes(regions, region_bytes));
    }
}

#[test]
fn a_pool_takes_its_stated_metadata_at_most_and_not_under_a_quarter() {
    // Slabs of 33 blocks take 64 bits each, which is nearly the worst case.
    for (block_bytes, regions) in [(4096_usize, 1), (4096, 3000), (124, 900), (8, 300)] {
        let (meta, blocks) = (spy(), 4096 / block_bytes * regions);
        let arena = Arena::builder(meta, MockSource::new()).region_bytes(4096);
        let arena = arena.max_bytes(regions * 4096).build().unwrap();
        let (taken, pool) = cost(meta, || arena.pool(block_bytes).align(4).build().unwrap());
        let stated = Pool::metadata_bytes(blocks, regions);
        assert!(taken <= stated && stated <= 4 * taken, "{taken} of {stated}");
        assert!(pool.stats().metadata_bytes.abs_diff(taken) < 64);
        let (taken, _) = cost(meta, || pool.magazine(blocks.min(9)).unwrap());
        assert_eq!(taken, Magazine::metadata_bytes(blocks.min(9)));
    }
}

#[test]
fn a_queue_takes_its_stated_metadata_but_for_a_few_bytes() {
    let arena = Arena::builder(METADATA, MockSource::new()).max_bytes(4096).build().unwrap();
    let pool = arena.pool(64).build().unwrap();
    for [depth, pieces, peers, windows, remotes] in [[1; 5], [40, 7, 11, 3, 5], [9, 6, 50, 20, 2]] {
        let meta = spy();
        let (taken, _) = cost(meta, || {
            let builder = Queue::builder(meta, MockWaiter::new()).driver(MockNet::new().driver());
            let builder = builder.depth(depth).pieces_in_flight(pieces).max_peers(peers);
            let builder = builder.max_files(1).max_windows(windows).max_remotes(remotes);
            let mut queue = builder.build().unwrap();
            let expose = |_| queue.expose(pool.alloc().unwrap(), Rights::READ).unwrap();
            (Vec::from_iter((0..windows).map(expose)), queue)
        });
        let size = Queue::metadata_bytes::<MockWaiter, MockDriver>;
        let stated = size(depth, pieces, peers + 1, windows, remotes);
        assert!((taken..=taken + 32).contains(&stated), "{taken} of {stated}");
    }
}

#[test]
fn a_slice_of_the_stated_length_is_enough_wherever_it_starts_and_wastes_little() {
    for (bytes, align) in [(1, 1), (33, 2), (8159, 1), (8161, 32), (100, 256), (4_000_001, 8)] {
        let length = StaticSource::slice_bytes(bytes, align);
        assert!(length < bytes + bytes / 250 + align + 200, "{length}");
        for skip in (0..40).step_by(if bytes > 10_000 { 39 } else { 1 }) {
            let source = StaticSource::new(&mut static_slice(skip + length)[skip..]).unwrap();
            assert_eq!(source.page_bytes(), 32);
            source.reserve(Layout::from_size_align(bytes, align).unwrap()).unwrap();
        }
    }
}

#[test]
fn a_closed_queue_keeps_bookkeeping_only_for_a_small_put_that_is_still_out() {
    for withhold in [false, true] {
        let (meta, driver) = (spy(), MockNet::new().driver());
        driver.control().set(|faults| faults.withhold = withhold);
        let mut queue = Queue::builder(meta, MockWaiter::new()).driver(driver).build().unwrap();
        let (peer, address) = queue.endpoint().unwrap();
        queue.connect(peer, &address).unwrap();
        let arena = Arena::builder(METADATA, MockSource::new()).max_bytes(4096).build().unwrap();
        let buf = arena.pool(64).build().unwrap().alloc().unwrap();
        let window = queue.expose(buf, Rights::WRITE).unwrap();
        let remote = queue.import(peer, window.token()).unwrap();
        queue.put_small(&[1], remote.at(0)).unwrap();
        drop((queue, window));
        let has_room_for_puts = meta.get().reservations.values().any(|it| it.size() == 128 * 64);
        assert_eq!(has_room_for_puts, withhold);
    }
}
