//! The cache: no registration ends under a buffer, and none outlasts its last one once retired.

use core::ptr;
use core::sync::atomic::AtomicUsize;

use super::atomic::{Ordering, barrier};
use super::memory::{METADATA, Quarantine};
use super::watcher::Monitor;
use super::{model, shadow, spawn};
use crate::mock::MockDevice;
use crate::{
    Access, Buf, Cache, CacheBuilder, CacheReader, Device, DeviceHandle, Host, LocalKey, Metadata,
    Registration, Result, Span, Watcher,
};

pub(super) const PAGE: *const u8 = ptr::without_provenance(4096);

/// With this, readers fence only the compiler.
pub(super) static WITH_HOST: Metadata = &Quarantine(Some(&Process));

struct Process;

// SAFETY: `barrier` pairs with every compiler fence.
unsafe impl Host for Process {
    fn forks(&self) -> &'static AtomicUsize {
        static FORKS: AtomicUsize = AtomicUsize::new(0);
        &FORKS
    }

    fn fence_all_threads(&self) -> bool {
        barrier(Ordering::SeqCst);
        true
    }

    fn watcher(&self) -> Option<Result<&'static dyn Watcher>> {
        Some(Ok(&Monitor))
    }
}

/// Where loom is told of a registration: making and ending it are writes, and using it is a read.
fn shadow_of(key: LocalKey) -> *const u8 {
    ptr::without_provenance(4 * key.0 as usize)
}

struct Shadowed(MockDevice);

// SAFETY: it passes each call on.
unsafe impl Device for Shadowed {
    unsafe fn register(&self, span: &Span) -> Result<Registration> {
        // SAFETY: our caller has the same duties.
        unsafe { self.0.register(span) }.inspect(|it| shadow::write(shadow_of(it.local_key)))
    }

    unsafe fn deregister(&self, registration: Registration) -> Result<()> {
        shadow::write(shadow_of(registration.local_key));
        // SAFETY: our caller has the same duties.
        unsafe { self.0.deregister(registration) }
    }
}

#[derive(Clone)]
pub(super) struct Nic {
    device: MockDevice,
    handle: DeviceHandle,
}

impl Nic {
    pub(super) fn new() -> Self {
        (1..=3).for_each(|key| shadow::track(shadow_of(LocalKey(key)), 4));
        let device = MockDevice::new();
        Self { handle: DeviceHandle::new(METADATA, Shadowed(device.clone())).unwrap(), device }
    }

    pub(super) fn cache(&self, meta: Metadata) -> CacheBuilder {
        Cache::builder(meta).device(&self.handle).max_entries(2).max_readers(2).bufs_per_reader(1)
    }

    /// Uses a buffer's registration, which must be live.
    fn send(&self, buf: &Buf) -> LocalKey {
        let key = buf.registration(&self.handle).unwrap().local_key;
        shadow::read(shadow_of(key));
        assert!(self.device.covers(key, PAGE, 8));
        key
    }

    pub(super) fn transfer(&self, reader: &mut CacheReader) -> LocalKey {
        self.send(&look_up(reader))
    }
}

fn look_up(reader: &mut CacheReader) -> Buf {
    // SAFETY: nothing touches the memory.
    unsafe { reader.lookup(PAGE, 8, Access::READ) }.unwrap()
}

fn hit_and_retire(meta: Metadata, retire: fn(&Cache)) {
    model(2, move || {
        let nic = Nic::new();
        let cache = nic.cache(meta).build().unwrap();
        let (mut reader, theirs) = (cache.reader().unwrap(), nic.clone());
        nic.transfer(&mut reader);
        let thread = spawn(move || (theirs.transfer(&mut reader), reader, theirs));
        retire(&cache);
        thread.join().unwrap();
        let stats = cache.stats();
        let cached = stats.misses - stats.invalidations - stats.evictions;
        assert_eq!(nic.device.registrations() as u64, cached);
    });
}

const RETIREMENTS: [fn(&Cache); 2] = [|cache| cache.invalidate(PAGE, 1), |cache| _ = cache.trim()];

#[test]
fn a_fenced_hit_that_races_with_retiring_keeps_its_registration_and_leaves_none_behind() {
    RETIREMENTS.into_iter().for_each(|retire| hit_and_retire(METADATA, retire));
}

#[test]
fn an_unfenced_hit_that_races_with_retiring_keeps_its_registration_and_leaves_none_behind() {
    RETIREMENTS.into_iter().for_each(|retire| hit_and_retire(WITH_HOST, retire));
}

#[test]
fn a_hit_on_a_new_entry_follows_its_registration() {
    for meta in [METADATA, WITH_HOST] {
        model(2, move || {
            let nic = Nic::new();
            let cache = nic.cache(meta).build().unwrap();
            let [mut reader, mut other] = [(); 2].map(|()| cache.reader().unwrap());
            let theirs = nic.clone();
            let thread = spawn(move || (theirs.transfer(&mut other), other, theirs));
            assert_eq!(nic.transfer(&mut reader), thread.join().unwrap().0);
        });
    }
}

#[test]
fn a_drop_that_races_with_closing_ends_the_registration() {
    for meta in [METADATA, WITH_HOST] {
        model(2, move || {
            let nic = Nic::new();
            let mut reader = nic.cache(meta).build().unwrap().reader().unwrap();
            let (buf, theirs) = (look_up(&mut reader), nic.clone());
            let thread = spawn(move || (theirs.send(&buf), theirs));
            drop(reader);
            thread.join().unwrap();
            assert_eq!(nic.device.registrations(), 0);
        });
    }
}
