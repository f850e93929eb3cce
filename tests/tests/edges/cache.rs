//! The cache's look-ups without its lock, its fences, and what it keeps.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use rdmem::internal::{Host, Watcher};
use rdmem::mock::{METADATA, MockDevice, MockSource};
use rdmem::{
    Access, Arena, Budget, Buf, Cache, CacheBuilder, CacheReader, Device, DeviceHandle, ErrorKind,
    Registration, Result, Rights, Span,
};
use rdmem_tests::{Pair, Transport, assert_error};

use crate::clock::Common;
use crate::sources::{Spy, spy};

const PAGE: usize = 4096;

#[derive(Default)]
struct Kernel {
    can_fence: bool,
    fences: usize,
    lost: Vec<Range<usize>>,
    /// For each call of `watch`: whether its allocations would stay out of a global heap.
    nested: Vec<bool>,
}

/// A host for a cache that one thread uses.
struct OneThread(&'static Common<Kernel>);

// SAFETY: no other thread has anything to fence.
unsafe impl Host for OneThread {
    fn forks(&self) -> &'static AtomicUsize {
        static NONE: AtomicUsize = AtomicUsize::new(0);
        &NONE
    }

    fn fence_all_threads(&self) -> bool {
        let mut kernel = self.0.get();
        kernel.fences += 1;
        kernel.can_fence
    }

    fn watcher(&self) -> Option<Result<&'static dyn Watcher>> {
        Some(Ok(self.0))
    }
}

// SAFETY: no test really takes pages away.
unsafe impl Watcher for Common<Kernel> {
    fn watch(&self, _: Range<usize>) -> Result<()> {
        let is_nested = rdmem::METADATA.set_nested(true);
        rdmem::METADATA.set_nested(is_nested);
        self.get().nested.push(is_nested);
        Ok(())
    }

    fn settled(&self) -> Option<usize> {
        Some(self.get().lost.len())
    }

    fn event(&self, number: usize) -> Range<usize> {
        self.get().lost[number].clone()
    }
}

fn machine(can_fence: bool) -> (&'static Spy, &'static Common<Kernel>) {
    let (meta, kernel) = (spy(), &*Box::leak(Box::<Common<Kernel>>::default()));
    kernel.get().can_fence = can_fence;
    meta.get().host = Some(Box::leak(Box::new(OneThread(kernel))));
    (meta, kernel)
}

fn builder(meta: &'static Spy) -> CacheBuilder {
    Cache::builder(meta).max_entries(64).max_readers(4).bufs_per_reader(16)
}

fn handle(device: impl Device + 'static) -> DeviceHandle {
    DeviceHandle::new(METADATA, device).unwrap()
}

/// Memory that is aligned to its size and never freed.
fn memory(bytes: usize) -> usize {
    let start = vec![0_u8; 2 * bytes].leak().as_mut_ptr().expose_provenance();
    start.next_multiple_of(bytes)
}

fn look_up(reader: &mut CacheReader, start: usize, bytes: usize, access: Access) -> Buf {
    // SAFETY: the memory outlives the buffer, and the tests touch none of it.
    unsafe { reader.lookup(std::ptr::with_exposed_provenance(start), bytes, access) }.unwrap()
}

/// Runs something in its next registration, during which the cache is locked.
#[derive(Clone, Default)]
struct Slow(Common<Option<Box<dyn FnOnce() + Send>>>);

// SAFETY: it never touches memory.
unsafe impl Device for Slow {
    unsafe fn register(&self, _: &Span) -> Result<Registration> {
        self.0.get().take().into_iter().for_each(|meanwhile| meanwhile());
        Ok(Registration::default())
    }

    unsafe fn deregister(&self, _: Registration) -> Result<()> {
        Ok(())
    }
}

#[test]
fn hits_in_small_and_large_entries_do_not_wait_for_another_readers_miss() {
    let start = memory(16 << 20);
    // Two entries whose addresses share a hint are both found, so these are, wherever they lie.
    let pages = Vec::from_iter((0..32).map(|page| (start + page * PAGE, PAGE, 0)));
    let sets = [pages, vec![(start, 1 << 20, 100 << 10)], vec![(start, 8 << 20, 3 << 20)]];
    for (can_fence, is_watched) in [(false, false), (true, false), (true, true)] {
        for entries in sets.clone() {
            let (device, builder) = (Slow::default(), builder(machine(can_fence).0));
            let builder = if is_watched { builder.watched() } else { builder };
            let cache = builder.device(&handle(device.clone())).build().unwrap();
            let [mut reader, mut other] = [(); 2].map(|()| cache.reader().unwrap());
            for &(start, bytes, _) in &entries {
                look_up(&mut reader, start, bytes, Access::WRITE);
            }
            let hits = 2 * entries.len() as u64;
            *device.0.get() = Some(Box::new(move || {
                for (start, _, offset) in entries.iter().chain(&entries) {
                    look_up(&mut other, start + offset, 8, Access::READ);
                }
            }));
            look_up(&mut reader, start + (12 << 20), 8, Access::READ);
            assert_eq!(cache.stats().hits, hits);
        }
    }
}

#[test]
fn readers_are_fenced_once_before_any_number_of_entries_end() {
    let ((meta, kernel), device, start) = (machine(true), MockDevice::new(), memory(4 * PAGE));
    let cache = builder(meta).device(&handle(device.clone())).build().unwrap();
    let mut reader = cache.reader().unwrap();
    (0..4).for_each(|page| drop(look_up(&mut reader, start + page * PAGE, 1, Access::READ)));
    let fences = || std::mem::take(&mut kernel.get().fences);
    fences();
    for (expected, left) in [(1, 2), (0, 2)] {
        cache.invalidate(std::ptr::without_provenance(start), 2 * PAGE);
        assert_eq!((fences(), device.registrations()), (expected, left));
    }
    assert_eq!(cache.trim(), 2 * PAGE);
    assert_eq!((fences(), cache.stats().evictions), (1, 2));
}

/// That heap could need the budget's bytes that the cache holds, and the cache is locked.
#[test]
fn what_the_watcher_allocates_stays_out_of_a_global_heap() {
    let (meta, kernel) = machine(true);
    let cache = builder(meta).watched().build().unwrap();
    look_up(&mut cache.reader().unwrap(), memory(PAGE), 1, Access::READ);
    assert_eq!(kernel.get().nested, [true]);
    assert!(!rdmem::METADATA.set_nested(false));
}

#[test]
fn a_watched_cache_takes_in_every_event_before_a_hit() {
    let ((meta, kernel), start) = (machine(true), memory(4 * PAGE));
    let cache = builder(meta).watched().build().unwrap();
    let mut reader = cache.reader().unwrap();
    let mut misses_after_a_pass = || {
        (0..8).for_each(|at| drop(look_up(&mut reader, start + at / 2 * PAGE, 1, Access::READ)));
        cache.stats().misses
    };
    assert_eq!(misses_after_a_pass(), 4);
    kernel.get().lost.extend([3, 1].map(|page| start + page * PAGE..start + (page + 1) * PAGE));
    assert_eq!(misses_after_a_pass(), 6);
    kernel.get().lost.push(0..usize::MAX);
    assert_eq!(misses_after_a_pass(), 10);
}

#[test]
fn each_entry_has_its_own_key_on_each_device() {
    let (devices, start) = ([(); 3].map(|()| MockDevice::new()), memory(8 * PAGE));
    let handles = devices.clone().map(handle);
    // Another cache puts one device's keys ahead of the others'.
    let other = builder(spy()).device(&handles[1]).build().unwrap();
    look_up(&mut other.reader().unwrap(), start + 7 * PAGE, 1, Access::READ);
    let cache = handles.iter().fold(builder(spy()).max_entries(5), CacheBuilder::device);
    let mut reader = cache.build().unwrap().reader().unwrap();
    let bufs =
        [0, 1, 2, 3, 4].map(|page| look_up(&mut reader, start + page * PAGE, 8, Access::READ));
    for (buf, index) in bufs.iter().flat_map(|buf| [0, 1, 2].map(|index| (buf, index))) {
        let key = buf.registration(&handles[index]).unwrap().local_key;
        assert!(devices[index].covers(key, buf.as_ptr(), 8));
    }
}

#[test]
fn a_ninth_device_or_a_sixteenth_arena_is_refused() {
    let arena = || Arena::builder(METADATA, MockSource::new()).max_bytes(PAGE).build().unwrap();
    let build = |devices, arenas| {
        let builder =
            (0..devices).fold(builder(spy()), |it, _| it.device(&handle(Slow::default())));
        (0..arenas).fold(builder, |it, _| it.arena(&arena())).build()
    };
    assert!(build(8, 0).is_ok() && build(0, 15).is_ok());
    assert_error(build(9, 0), ErrorKind::InvalidInput, &["8 devices"]);
    assert_error(build(0, 16), ErrorKind::InvalidInput, &["15 arenas"]);
}

#[test]
fn a_range_over_two_registrations_of_an_arena_gets_one_of_its_own() {
    let (device, meta) = (MockDevice::new(), spy());
    let handle = handle(device.clone());
    let arena = Arena::builder(METADATA, MockSource::new()).max_bytes(2 * PAGE).region_bytes(PAGE);
    let arena = arena.device(&handle).build().unwrap();
    let pool = arena.pool(PAGE).build().unwrap();
    let blocks = [(); 2].map(|()| pool.alloc().unwrap());
    let cache = builder(meta).device(&handle).arena(&arena).build().unwrap();
    let start = blocks[0].as_ptr().expose_provenance();
    for (bytes, entries) in [(PAGE, 0), (PAGE + 1, 1)] {
        let buf = look_up(&mut cache.reader().unwrap(), start, bytes, Access::READ);
        assert!(device.covers(buf.registration(&handle).unwrap().local_key, buf.as_ptr(), bytes));
        assert_eq!(cache.stats().entries, entries);
    }
}

#[test]
fn bookkeeping_goes_with_the_last_of_the_cache_and_its_buffers() {
    for count in [0, 1, 3] {
        let (meta, start) = (spy(), memory(PAGE));
        let mut reader = builder(meta).build().unwrap().reader().unwrap();
        let bufs = Vec::from_iter((0..count).map(|_| look_up(&mut reader, start, 1, Access::READ)));
        drop(reader);
        for buf in bufs {
            assert!(!meta.get().reservations.is_empty());
            drop(buf);
        }
        assert!(meta.get().reservations.is_empty());
    }
}

#[test]
fn a_batch_with_a_read_only_piece_takes_no_get_and_a_leaked_piece_is_counted() {
    let (cache, mut pair) = (builder(spy()).build().unwrap(), Pair::new(Transport::Mock));
    let (_window, remote) = pair.window(PAGE, Rights::READ | Rights::WRITE);
    let mut batch = pair.sender.batch(1, 1).unwrap();
    let buf = batch.add(look_up(&mut cache.reader().unwrap(), memory(PAGE), 100, Access::READ));
    batch.push(buf.unwrap(), .., 0).unwrap();
    let refused = pair.sender.get(batch, remote.at(0)).submit().unwrap_err();
    assert_eq!(refused.error.kind(), ErrorKind::Denied);
    assert_eq!(format!("{refused:?}"), format!("Denied: {refused}"));
    pair.controls[0].set(|faults| faults.withhold = true);
    pair.sender.put(refused.value, remote.at(0)).submit().unwrap();
    assert_error(pair.sender.close(Duration::ZERO), ErrorKind::Leaked, &["with 100 bytes"]);
    assert_eq!(cache.stats().leaked_bytes, 100);
}

#[test]
fn a_miss_has_its_lock_again_after_it_has_made_a_pool_give_its_budget_up() {
    let (budget, device) = (Budget::new(METADATA, PAGE).unwrap(), Slow::default());
    let arena = Arena::builder(METADATA, MockSource::new()).max_bytes(PAGE).budget(&budget);
    let pool = arena.build().unwrap().pool(PAGE).build().unwrap();
    drop(pool.alloc().unwrap());
    let cache = builder(spy()).budget(&budget).device(&handle(device.clone())).build().unwrap();
    let mut reader = cache.reader().unwrap();
    // Our metadata source panics when it is asked to wait for a lock.
    let finds_it_locked =
        move || assert!(catch_unwind(AssertUnwindSafe(|| cache.stats())).is_err());
    *device.0.get() = Some(Box::new(finds_it_locked));
    look_up(&mut reader, memory(PAGE), 1, Access::READ);
    assert!(device.0.get().is_none());
}

#[test]
fn the_last_of_15_arenas_is_not_taken_for_the_first_entry() {
    let device = MockDevice::new();
    let handle = handle(device.clone());
    let arena = |()| Arena::builder(METADATA, MockSource::new()).max_bytes(PAGE).device(&handle);
    let arenas = [(); 15].map(arena).map(|it| it.build().unwrap());
    let cache = arenas.iter().fold(builder(spy()).device(&handle), CacheBuilder::arena);
    let mut reader = cache.build().unwrap().reader().unwrap();
    let block = arenas[14].pool(PAGE).build().unwrap().alloc().unwrap();
    let starts = [memory(PAGE), block.as_ptr().expose_provenance()];
    for buf in starts.map(|start| look_up(&mut reader, start, 8, Access::READ)) {
        assert!(device.covers(buf.registration(&handle).unwrap().local_key, buf.as_ptr(), 8));
    }
}
