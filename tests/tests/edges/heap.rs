//! How a heap grows, reuses its slabs, and counts.

use rdmem::mock::{METADATA, MockSource};
use rdmem::{Arena, ArenaBuilder, Budget, Heap};

const PAGE: usize = 4096;

/// Its memory is never touched, so it costs nothing.
fn builder(regions: usize, region_bytes: usize) -> ArenaBuilder<MockSource> {
    let builder = Arena::builder(METADATA, MockSource::device_only());
    builder.max_bytes(regions * region_bytes).region_bytes(region_bytes)
}

fn heap(regions: usize, region_bytes: usize) -> Heap {
    builder(regions, region_bytes).build().unwrap().heap().unwrap()
}

#[test]
fn a_heap_grows_by_an_eighth_within_its_budget_and_by_64_mib_at_most() {
    let cases =
        [(PAGE, 80, 200, 10), (PAGE, 80, 84, 4), (PAGE, 7, 200, 1), (1 << 20, 600, 700, 64)];
    for (region_bytes, before, allowed, step) in cases {
        let budget = Budget::new(METADATA, allowed * region_bytes).unwrap();
        let heap = builder(700, region_bytes).budget(&budget).build().unwrap().heap().unwrap();
        let _bufs = [before * region_bytes, PAGE].map(|bytes| heap.alloc(bytes, 8).unwrap());
        assert_eq!(heap.stats().committed_bytes, (before + step) * region_bytes);
    }
}

#[test]
fn a_long_block_displaces_only_as_many_idle_chunks_as_it_needs() {
    let heap = heap(64, PAGE);
    drop([(); 7].map(|()| heap.alloc(PAGE, 8).unwrap()));
    let _buf = heap.alloc(3 * PAGE, 8).unwrap();
    assert_eq!(heap.stats().committed_bytes, 7 * PAGE);
}

#[test]
fn both_sorts_of_allocation_are_counted_and_trimmed() {
    let heap = heap(64, 4 * PAGE);
    let bufs = [1, 192, 192, 5000].map(|bytes| heap.alloc(bytes, 1).unwrap());
    let raw = heap.alloc_raw(9 * PAGE, 1).unwrap();
    assert_eq!(heap.stats().allocated_bytes, 64 + 2 * 192 + 11 * PAGE);
    let committed = heap.stats().committed_bytes;
    drop(bufs);
    // SAFETY: nothing uses it.
    unsafe { heap.free_raw(raw) }.unwrap();
    assert_eq!((heap.trim(), heap.stats().committed_bytes), (committed, 0));
}

#[test]
fn a_block_grows_in_place_to_its_last_usable_byte() {
    let heap = heap(4, 4 * PAGE);
    let mut buf = heap.alloc(130, 1).unwrap();
    let start = buf.as_ptr();
    heap.realloc(&mut buf, heap.usable_bytes(start).unwrap()).unwrap();
    assert_eq!((buf.as_ptr(), buf.len()), (start, 192));
}

#[test]
fn every_free_block_of_a_slab_is_used_before_a_new_slab() {
    let (heap, mut rng) = (heap(6, PAGE), fastrand::Rng::with_seed(1));
    let mut bufs = Vec::new();
    for _ in 0..50 {
        bufs.resize_with(6 * 64, || heap.alloc(64, 1).unwrap());
        assert!(heap.alloc(64, 1).is_err());
        rng.shuffle(&mut bufs);
        let (emptied, kept) = (rng.u8(..), rng.usize(..bufs.len()));
        bufs.truncate(kept);
        bufs.retain(|buf| emptied >> (buf.as_ptr().addr() / PAGE % 8) & 1 == 0);
    }
}

#[test]
fn one_empty_slab_is_kept_and_the_next_goes_back() {
    let heap = heap(1, 8 * PAGE);
    let bufs = Vec::from_iter((0..3 * 64).map(|_| heap.alloc(64, 1).unwrap()));
    let first = bufs[0].as_ptr();
    drop(bufs);
    assert_eq!(heap.alloc(PAGE, 1).unwrap().as_ptr(), first.wrapping_add(PAGE));
}

#[test]
fn a_full_arena_trims_its_own_pools_and_not_those_of_another_on_its_budget() {
    let budget = Budget::new(METADATA, usize::MAX).unwrap();
    let arenas = [(); 2].map(|()| builder(2, PAGE).budget(&budget).build().unwrap());
    let pools = arenas.each_ref().map(|arena| arena.pool(PAGE).build().unwrap());
    pools.iter().for_each(|pool| drop(pool.alloc().unwrap()));
    let _buf = arenas[0].heap().unwrap().alloc(2 * PAGE, 1).unwrap();
    assert_eq!(pools.each_ref().map(|pool| pool.stats().blocks), [0, 1]);
    assert_eq!([arenas[1].trim(), arenas[1].trim()], [PAGE, 0]);
}
