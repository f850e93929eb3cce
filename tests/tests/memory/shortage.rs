//! A device that is short of lockable memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use rdmem::{
    Access, Arena, Budget, Cache, Device, DeviceHandle, Error, ErrorKind, LocalKey, METADATA,
    Pages, Registration, RemoteKey, Result, Span,
};

use crate::REGION;

/// Pins up to `most` bytes. With `meets`, a deregistration waits until two calls have been refused.
#[derive(Default)]
struct Limits {
    most: AtomicUsize,
    pinned: AtomicUsize,
    refusals: AtomicUsize,
    meets: AtomicBool,
}

struct Nic(Arc<Limits>);

// SAFETY: it never touches memory.
unsafe impl Device for Nic {
    unsafe fn register(&self, span: &Span) -> Result<Registration> {
        let add = |it: usize| Some(it + span.bytes).filter(|&sum| sum <= self.0.most.load(SeqCst));
        if self.0.pinned.fetch_update(SeqCst, SeqCst, add).is_err() {
            self.0.refusals.fetch_add(1, SeqCst);
            return Err(Error::new(ErrorKind::OutOfMemory, "the device can pin no more"));
        }
        Ok(Registration::new(LocalKey(1), RemoteKey(1), span.bytes))
    }

    unsafe fn deregister(&self, registration: Registration) -> Result<()> {
        while self.0.meets.load(SeqCst) && self.0.refusals.load(SeqCst) < 2 {
            thread::yield_now();
        }
        self.0.pinned.fetch_sub(registration.handle, SeqCst);
        Ok(())
    }
}

fn nic(most: usize) -> (Arc<Limits>, DeviceHandle) {
    let limits = Arc::new(Limits { most: most.into(), ..Limits::default() });
    (limits.clone(), DeviceHandle::new(METADATA, Nic(limits)).unwrap())
}

#[test]
fn two_pools_that_find_the_device_full_both_grow_once_either_has_made_room() {
    let (limits, device) = nic(8 * REGION);
    let arena = Arena::builder(METADATA, Pages::private()).region_bytes(REGION).device(&device);
    let arena = arena.build().unwrap();
    let pools = [(); 3].map(|()| arena.pool(REGION).first_blocks(0).build().unwrap());
    drop([(); 8].map(|()| pools[0].alloc().unwrap()));
    limits.meets.store(true, SeqCst);
    let results = thread::scope(|scope| {
        [&pools[1], &pools[2]].map(|it| scope.spawn(|| it.alloc())).map(|it| it.join().unwrap())
    });
    let pinned = limits.pinned.load(SeqCst) / REGION;
    assert!(results.iter().all(Result::is_ok), "{results:?}, with {pinned} of 8 regions pinned");
}

#[test]
fn a_heap_evicts_nothing_for_room_to_spare() {
    let (limits, device) = nic(usize::MAX / 2);
    let budget = Budget::new(METADATA, usize::MAX).unwrap();
    let arena = Arena::builder(METADATA, Pages::private()).region_bytes(REGION).device(&device);
    let heap = arena.budget(&budget).build().unwrap().heap().unwrap();
    let _large = heap.alloc(64 * REGION, 8).unwrap();
    let memory = vec![0u8; 64 * 8192];
    let cache = Cache::builder(METADATA).device(&device).budget(&budget).build().unwrap();
    let mut reader = cache.reader().unwrap();
    for part in memory.chunks(8192) {
        // SAFETY: the memory outlives the cache.
        drop(unsafe { reader.lookup(part.as_ptr(), 1, Access::READ) }.unwrap());
    }
    limits.most.store(limits.pinned.load(SeqCst) + 2 * REGION, SeqCst);
    let _small = heap.alloc(REGION, 8).unwrap();
    assert_eq!(cache.stats().evictions, 0, "the device had room for the allocation");
}

#[test]
fn a_pool_evicts_twice_as_much_each_time_until_the_device_has_room() {
    let ((limits, device), page) = (nic(usize::MAX / 2), METADATA.page_bytes());
    let budget = Budget::new(METADATA, usize::MAX).unwrap();
    let arena = Arena::builder(METADATA, Pages::private()).region_bytes(REGION).device(&device);
    let pool = arena.budget(&budget).build().unwrap().pool(REGION).build().unwrap();
    let memory = vec![0u8; 16 * REGION];
    let cache = Cache::builder(METADATA).device(&device).budget(&budget).build().unwrap();
    let mut reader = cache.reader().unwrap();
    for part in memory.chunks(page) {
        // SAFETY: the memory outlives the cache.
        drop(unsafe { reader.lookup(part.as_ptr(), 1, Access::READ) }.unwrap());
    }
    limits.most.store(13 * REGION, SeqCst);
    let _block = pool.alloc().unwrap();
    let left = cache.stats().registered_bytes;
    assert_eq!((left, limits.refusals.load(SeqCst)), ((16 - 1 - 2 - 4) * REGION, 3));
}
