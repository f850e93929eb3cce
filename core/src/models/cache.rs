//! The cache: no registration ends under a buffer, and none outlasts its last one once retired.

use core::ptr;

use super::{model, spawn};
use crate::mock::{METADATA, MockDevice};
use crate::{Access, Buf, Cache, CacheReader, DeviceHandle};

const PAGE: *const u8 = ptr::without_provenance(4096);

fn look_up(reader: &mut CacheReader) -> Buf {
    // SAFETY: nothing touches the memory.
    unsafe { reader.lookup(PAGE, 8, Access::READ) }.unwrap()
}

/// A cache that has an entry for `PAGE`.
fn primed() -> (Cache, CacheReader, MockDevice, DeviceHandle) {
    let device = MockDevice::new();
    let handle = DeviceHandle::new(METADATA, device.clone()).unwrap();
    let builder = Cache::builder(METADATA).device(&handle);
    let cache = builder.max_entries(2).max_readers(1).bufs_per_reader(1).build().unwrap();
    let mut reader = cache.reader().unwrap();
    look_up(&mut reader);
    (cache, reader, device, handle)
}

#[test]
fn a_hit_that_races_with_retiring_keeps_its_registration_and_leaves_none_behind() {
    let ends: [fn(&Cache); 2] = [|cache| cache.invalidate(PAGE, 1), Cache::trim];
    for end in ends {
        model(3, move || {
            let (cache, mut reader, device, handle) = primed();
            let seen = device.clone();
            let thread = spawn(move || {
                let buf = look_up(&mut reader);
                loom::thread::yield_now();
                assert!(seen.covers(buf.registration(&handle).unwrap().local_key, PAGE, 8));
            });
            end(&cache);
            thread.join().unwrap();
            let stats = cache.stats();
            assert_eq!(
                device.registrations() as u64,
                stats.misses - stats.invalidations - stats.evictions
            );
        });
    }
}

#[test]
fn a_drop_that_races_with_closing_ends_the_registration() {
    model(3, || {
        let (cache, mut reader, device, _) = primed();
        let buf = look_up(&mut reader);
        let thread = spawn(move || drop(buf));
        drop((reader, cache));
        thread.join().unwrap();
        assert_eq!(device.registrations(), 0);
    });
}
