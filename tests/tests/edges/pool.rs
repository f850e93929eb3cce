//! Which blocks a pool knows, and how many a magazine moves.

use std::ptr::NonNull;

use rdmem::mock::{METADATA, MockDevice, MockSource};
use rdmem::{Arena, ArenaBuilder, Budget, DeviceHandle, ErrorKind};
use rdmem_tests::{Pair, Transport, assert_error, blocks_out};

fn builder() -> ArenaBuilder<MockSource> {
    Arena::builder(METADATA, MockSource::new()).max_bytes(64 << 10).region_bytes(4096)
}

#[test]
fn a_pool_takes_back_just_its_own_lent_blocks_in_every_slab() {
    let arena = builder().build().unwrap();
    let pools = [(); 2].map(|()| arena.pool(960).build().unwrap());
    let [mut ours, theirs] =
        pools.each_ref().map(|it| Vec::from([(); 12].map(|()| it.alloc().unwrap())));
    let is_taken_back = |start: *mut u8| {
        // SAFETY: a block that is accepted is forgotten at once, so it keeps its one owner.
        unsafe { pools[0].from_raw(NonNull::new(start).unwrap()) }.map(|it| it.into_raw()).is_ok()
    };
    assert!(!theirs.iter().any(|buf| is_taken_back(buf.as_ptr())));
    // A fifth block would start here, if the slab had room for it.
    assert!(!is_taken_back(ours[3].as_ptr().wrapping_add(960)));
    while let Some(buf) = ours.pop() {
        let start = buf.as_ptr();
        assert!(is_taken_back(start));
        drop(buf);
        assert!(!is_taken_back(start));
    }
}

#[test]
fn a_trim_returns_the_bytes_of_the_slabs_that_it_has_freed() {
    let pool = builder().build().unwrap().pool(8192).build().unwrap();
    let mut bufs = Vec::from([(); 4].map(|()| pool.alloc().unwrap()));
    bufs.truncate(1);
    assert_eq!((pool.trim(), pool.stats().committed_bytes), (3 * 8192, 8192));
}

#[test]
fn a_magazine_moves_half_its_capacity_at_a_time() {
    let pool = builder().build().unwrap().pool(64).first_blocks(256).build().unwrap();
    let mut magazine = pool.magazine(200).unwrap();
    drop(magazine.alloc());
    assert_eq!(blocks_out(&pool), 99);
    (0..102).for_each(|_| magazine.free(pool.alloc().unwrap()).unwrap());
    assert_eq!(blocks_out(&pool), 101);
}

#[test]
fn only_a_shortage_makes_an_arena_give_idle_memory_up() {
    let (device, budget) = (MockDevice::new().max_keys(3), Budget::new(METADATA, 1 << 20).unwrap());
    let handle = DeviceHandle::new(METADATA, device.clone()).unwrap();
    let arena = || builder().budget(&budget).device(&handle).build().unwrap();
    let [idle, busy] = [(); 2].map(|()| arena().pool(4096).build().unwrap());
    drop([(); 2].map(|()| idle.alloc().unwrap()));
    device.refuse_after(0);
    assert_error(busy.alloc(), ErrorKind::Device, &[]);
    assert_eq!(idle.stats().blocks, 2);
    let _bufs = [(); 3].map(|()| busy.alloc().unwrap());
    assert_error(busy.alloc(), ErrorKind::Exhausted, &["3 keys"]);
    assert_eq!(idle.stats().blocks, 0);
}

#[test]
fn a_batch_joins_neighbouring_pieces_of_one_buffer_and_not_of_two() {
    let pair = Pair::new(Transport::Mock);
    let mut batch = pair.sender.batch(2, 4).unwrap();
    let bufs = [(); 2].map(|()| pair.pool.alloc().unwrap());
    assert_eq!(bufs[0].as_ptr().wrapping_add(4096), bufs[1].as_ptr());
    let [first, second] = bufs.map(|buf| batch.add(buf).unwrap());
    batch.push(first, ..100, 0).and_then(|()| batch.push(first, 100.., 100)).unwrap();
    assert_eq!(batch.pieces(), 1);
    batch.push(second, .., 4096).unwrap();
    assert_eq!(batch.pieces(), 2);
}
