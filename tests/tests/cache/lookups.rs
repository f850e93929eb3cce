use std::ptr;

use rdmem::ErrorKind::*;
use rdmem::mock::MockDevice;
use rdmem::{Access, Arena, Budget, Cache, DeviceHandle, METADATA, Pages};
use rdmem_tests::assert_error;

use crate::{Own, Rig, page};

#[test]
fn any_sub_range_of_an_entry_hits_and_anything_wider_misses() {
    let (own, mut rig) = (Own::new(3000), Rig::new(|it| it));
    own.pages(&mut rig.reader, 1, 2998).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let offset = rng.usize(page()..2999 * page());
        let bytes = rng.usize(1..=2999 * page() - offset);
        let buf = own.try_look_up(&mut rig.reader, offset, bytes, Access::READ).unwrap();
        assert_eq!((buf.as_ptr(), buf.len()), (own.start.wrapping_add(offset), bytes));
        assert!(rig.is_registered(&buf));
    }
    assert_eq!(rig.hits_and_misses(), (1000, 1));
    for offset in [page() - 1, 2999 * page() - 1] {
        let buf = own.try_look_up(&mut rig.reader, offset, 2, Access::READ).unwrap();
        assert!(rig.is_registered(&buf));
    }
    assert_eq!(rig.hits_and_misses(), (1000, 3));
    assert_eq!(rig.cache.stats().registered_bytes, 3002 * page());
}

#[test]
fn an_entry_serves_only_the_access_that_it_has() {
    let (own, mut rig) = (Own::new(1), Rig::new(|it| it));
    let (read, write) = (Access::READ, Access::WRITE);
    let steps = [(read, 1), (write, 2), (read, 2), (Access::PEER_READ, 3), (Access::PEER_WRITE, 4)];
    for (access, misses) in steps.into_iter().chain([(Access::all(), 5), (Access::PEER_ATOMIC, 5)])
    {
        let mut buf = own.try_look_up(&mut rig.reader, 0, 8, access).unwrap();
        assert_eq!(buf.bytes_mut().is_ok(), access.contains(write));
        assert_eq!(rig.cache.stats().misses, misses, "{access:?}");
    }
}

#[test]
fn what_is_no_range_is_refused() {
    let (own, mut rig) = (Own::new(1), Rig::new(|it| it));
    own.pages(&mut rig.reader, 0, 1).unwrap();
    let top = ptr::without_provenance_mut(usize::MAX - 3);
    for (start, bytes) in [(own.start, 0), (own.start, usize::MAX), (ptr::null_mut(), 8), (top, 8)]
    {
        // SAFETY: none gives a buffer.
        let refused = unsafe { rig.reader.lookup(start, bytes, Access::READ) };
        assert_error(refused, InvalidInput, &["pointer"]);
    }
}

#[test]
fn invalidating_or_trimming_released_memory_returns_every_count_at_once() {
    let ends: [fn(&Cache, &Own); 2] =
        [|cache, own| cache.invalidate(own.start, own.bytes), |cache, _| _ = cache.trim()];
    for end in ends {
        let budget = Budget::new(METADATA, 1 << 30).unwrap();
        let (own, mut rig) = (Own::new(8), Rig::new(|it| it.budget(&budget)));
        (0..7).for_each(|first| drop(own.pages(&mut rig.reader, first, 2).unwrap()));
        assert_eq!((rig.device.registrations(), budget.pinned_bytes()), (7, 14 * page()));
        end(&rig.cache, &own);
        assert_eq!((rig.device.registrations(), budget.pinned_bytes()), (0, 0));
    }
}

#[test]
fn invalidating_spares_neighbours_and_ends_an_entry_in_use_with_its_last_buffer() {
    let (own, mut rig) = (Own::new(3), Rig::new(|it| it));
    (0..3).for_each(|first| drop(own.pages(&mut rig.reader, first, 1).unwrap()));
    let mut held = Vec::from(
        [0, 8].map(|at| own.try_look_up(&mut rig.reader, page() + at, 8, Access::READ).unwrap()),
    );
    rig.cache.invalidate(own.start, 0);
    rig.cache.invalidate(own.start.wrapping_add(2 * page() - 1), 1);
    (0..3)
        .for_each(|first| drop(own.try_look_up(&mut rig.reader, first * page(), 1, Access::READ)));
    assert_eq!((rig.hits_and_misses(), rig.cache.stats().invalidations), ((4, 4), 1));
    while let Some(buf) = held.pop() {
        assert!(rig.is_registered(&buf) && rig.device.registrations() == 4);
        std::thread::spawn(|| drop(buf)).join().unwrap();
    }
    assert_eq!(rig.device.registrations(), 3);
}

#[test]
fn an_uncached_registration_ends_with_its_buffer_and_serves_no_other() {
    let (own, mut rig) = (Own::new(1), Rig::new(|it| it));
    // SAFETY: the page outlives the buffer.
    let buf = unsafe { rig.reader.register_uncached(own.start, 8, Access::READ) }.unwrap();
    own.try_look_up(&mut rig.reader, 0, 8, Access::READ).unwrap();
    rig.cache.trim();
    assert!(rig.is_registered(&buf));
    assert_eq!((rig.hits_and_misses(), rig.cache.stats().uncached), ((0, 2), 1));
    drop(buf);
    assert_eq!(rig.device.registrations(), 0);
}

#[test]
fn an_arenas_memory_needs_no_entry() {
    let device = MockDevice::new();
    let handle = DeviceHandle::new(METADATA, device.clone()).unwrap();
    let arena = || Arena::builder(METADATA, Pages::private());
    let builder = || Cache::builder(METADATA).device(&handle);
    assert_error(builder().arena(&arena().build().unwrap()).build(), InvalidInput, &["devices"]);
    let arena = arena().device(&handle).build().unwrap();
    let (heap, cache) = (arena.heap().unwrap(), builder().arena(&arena).build().unwrap());
    let raw = heap.alloc_raw_zeroed(5 << 20, 1).unwrap().as_ptr().wrapping_add(100);
    // SAFETY: the allocation outlives the buffer.
    let buf = unsafe { cache.reader().unwrap().lookup(raw, 4 << 20, Access::WRITE) }.unwrap();
    assert!(device.covers(buf.registration(&handle).unwrap().local_key, raw, 4 << 20));
    assert_eq!((device.registrations_made(), cache.stats().entries, cache.stats().hits), (1, 0, 1));
}

#[test]
fn buffers_outlive_their_reader_and_their_cache() {
    let (own, Rig { cache, mut reader, device, .. }) = (Own::new(3), Rig::new(|it| it));
    let mut bufs = Vec::from_iter((0..3).map(|first| own.pages(&mut reader, first, 1).unwrap()));
    bufs.pop();
    drop((cache, reader));
    for left in [2, 1, 0] {
        assert_eq!(device.registrations(), left);
        bufs.pop();
    }
}

#[test]
fn a_held_registration_never_ends_while_other_threads_evict_invalidate_and_trim() {
    let (own, rig) = (Own::new(64), Rig::new(|it| it.max_entries(24)));
    let Rig { cache, device, handle, .. } = &rig;
    let work = |seed| {
        let (mut reader, mut rng) = (cache.reader().unwrap(), fastrand::Rng::with_seed(seed));
        let mut held = [None, None, None];
        for _ in 0..10_000 {
            let offset = rng.usize(..30 * page());
            match rng.u32(..200) {
                0 => _ = cache.trim(),
                1..10 => cache.invalidate(own.start.wrapping_add(offset), page()),
                _ => {}
            }
            let buf = own.try_look_up(&mut reader, offset, 100, Access::READ).unwrap();
            if let Some(old) = held[rng.usize(..3)].replace(buf) {
                let key = old.registration(handle).unwrap().local_key;
                assert!(device.covers(key, old.as_ptr(), old.len()));
            }
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || work(seed))));
    let stats = cache.stats();
    assert!(stats.hits + stats.misses == 40_000 && stats.hits.min(stats.evictions) > 1000);
    cache.trim();
    assert_eq!(device.registrations(), 0);
}
