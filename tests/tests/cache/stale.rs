//! A device that remembers what a page held when it was registered stands for one that pins it.

use std::collections::HashSet;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use rdmem::{
    Access, Cache, CacheBuilder, CacheReader, Device, DeviceHandle, LocalKey, METADATA,
    Registration, RemoteKey, Result, Span,
};
use rustix::mm::{Advice, MapFlags, MremapFlags, madvise, mremap};

use crate::{Own, Rig, page, watching_alone};

/// Its handle for a range is the first word there.
struct Remembering;

// SAFETY: it touches memory only while it registers it.
unsafe impl Device for Remembering {
    unsafe fn register(&self, span: &Span) -> Result<Registration> {
        // SAFETY: the span is mapped, and starts a page.
        Ok(Registration::new(LocalKey(0), RemoteKey(0), unsafe { span.start.cast().read() }))
    }

    unsafe fn deregister(&self, _: Registration) -> Result<()> {
        Ok(())
    }
}

struct Checker {
    cache: Cache,
    device: DeviceHandle,
    stamps: AtomicUsize,
}

impl Checker {
    fn new(settings: fn(CacheBuilder) -> CacheBuilder) -> Self {
        let device = DeviceHandle::new(METADATA, Remembering).unwrap();
        let cache = settings(Cache::builder(METADATA).device(&device)).build().unwrap();
        Self { cache, device, stamps: AtomicUsize::new(1) }
    }

    /// Stamps a new page of ours, and tells whether two look-ups both give a registration of it.
    fn is_fresh(&self, reader: &mut CacheReader, page: *mut u8) -> bool {
        let stamp = self.stamps.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the page is the caller's, and a stale registration is never used.
        unsafe {
            page.cast::<usize>().write(stamp);
            let mut look_up = || reader.lookup(page, 8, Access::WRITE).unwrap();
            (0..2).all(|_| look_up().registration(&self.device).unwrap().handle == stamp)
        }
    }
}

fn map_again(own: Own) -> Own {
    let (start, bytes) = (own.start, own.bytes);
    drop(own);
    Own::map(start, bytes, MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE)
}

#[test]
fn memory_that_is_mapped_again_is_registered_again_if_watched_or_invalidated() {
    watching_alone(|| {
        let (explicit, watched) = (Checker::new(|it| it), Checker::new(CacheBuilder::watched));
        let mut own = Own::new(1);
        for checker in [&watched, &explicit] {
            let mut reader = checker.cache.reader().unwrap();
            for _ in 0..10_000 {
                explicit.cache.invalidate(own.start, own.bytes);
                own = map_again(own);
                assert!(checker.is_fresh(&mut reader, own.start));
            }
            let stats = checker.cache.stats();
            assert!(stats.entries == 1 && stats.hits > 5000, "{stats:?}");
        }
        own = map_again(own);
        let mut reader = explicit.cache.reader().unwrap();
        assert!(!explicit.is_fresh(&mut reader, own.start), "a stale entry would go unnoticed");
    });
}

#[test]
fn a_cache_that_slept_through_more_events_than_the_log_holds_is_not_stale() {
    watching_alone(|| {
        let [sleeper, busy] = [(); 2].map(|()| Checker::new(CacheBuilder::watched));
        let [mut asleep, mut awake] = [&sleeper, &busy].map(|it| it.cache.reader().unwrap());
        let (first, mut other) = (Own::new(1), Own::new(1));
        assert!(sleeper.is_fresh(&mut asleep, first.start));
        let first = map_again(first);
        for _ in 0..5000 {
            assert!(busy.is_fresh(&mut awake, other.start));
            other = map_again(other);
        }
        assert!(sleeper.is_fresh(&mut asleep, first.start));
    });
}

#[test]
fn an_unmap_ends_the_watched_entries_that_it_touches_and_no_others() {
    watching_alone(|| {
        let (own, mut rig) = (Own::new(3), Rig::new(CacheBuilder::watched));
        (0..3).for_each(|first| drop(own.pages(&mut rig.reader, first, 1).unwrap()));
        drop(Own { start: own.start.wrapping_add(page()), bytes: page() });
        // The watcher may still be logging the event.
        while rig.cache.stats().invalidations == 0 {}
        assert_eq!(rig.device.registrations(), 2);
        own.pages(&mut rig.reader, 2, 1).unwrap();
        assert_eq!(rig.hits_and_misses(), (1, 3));
    });
}

/// Gives `own` new pages in one of the ways that a program can, and returns where they are.
fn replace_pages(own: &mut Own, way: u32) -> *mut u8 {
    let (start, bytes) = (own.start.cast(), own.bytes);
    // SAFETY: the pages are ours, and nothing refers to them.
    unsafe {
        match way {
            0 => std::mem::forget(Own::map(own.start, bytes, MapFlags::PRIVATE | MapFlags::FIXED)),
            1 => madvise(start, bytes, Advice::LinuxDontNeed).unwrap(),
            2 => {
                let other = Own::new(2);
                let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
                assert_eq!(
                    libc::mremap(start, bytes, bytes, flags, other.start),
                    other.start.cast()
                );
                ptr::write(own, other);
            }
            3 => {
                mremap(start, bytes, page(), MremapFlags::empty()).unwrap();
                own.bytes = page();
                *own = Own::new(2);
            }
            _ => {
                ptr::drop_in_place(own);
                ptr::write(own, Own::new(2));
            }
        }
    }
    own.start.wrapping_add(page())
}

/// Threads take over the addresses that each other's calls are still giving up.
fn race(trials: usize) {
    const THREADS: usize = 4;
    const BLOCK: usize = 64 << 10;
    let checker = &Checker::new(CacheBuilder::watched);
    // SAFETY: it takes no pointer. From now on, `free` gives each such block to the kernel.
    #[cfg(target_env = "gnu")]
    assert_eq!(unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 4096) }, 1);
    let work = |seed| {
        let (mut reader, mut rng) =
            (checker.cache.reader().unwrap(), fastrand::Rng::with_seed(seed));
        let (mut own, mut addresses, mut stale) = (Own::new(2), HashSet::new(), 0);
        for _ in 0..trials / THREADS {
            let way = rng.u32(..8);
            let mut block = Vec::<u8>::with_capacity(if way == 7 { 4 * BLOCK } else { 0 });
            let at = match block.spare_capacity_mut() {
                [] => replace_pages(&mut own, way),
                room => room[room.as_ptr().align_offset(BLOCK)].as_mut_ptr(),
            };
            stale += usize::from(!checker.is_fresh(&mut reader, at));
            addresses.insert(at.addr());
        }
        (stale, addresses)
    };
    let outcomes = std::thread::scope(|scope| {
        [0, 1, 2, 3].map(|seed| scope.spawn(move || work(seed))).map(|it| it.join().unwrap())
    });
    let stats = checker.cache.stats();
    println!("{stats:?}");
    assert_eq!(outcomes.each_ref().map(|(stale, _)| *stale), [0; THREADS]);
    assert!(!outcomes[0].1.is_disjoint(&outcomes[1].1), "no address changed hands");
    assert!(stats.hits as usize > trials / 10 && stats.unwatchable as usize <= trials / 100);
}

#[test]
fn racing_threads_get_no_stale_hit() {
    watching_alone(|| race(20_000));
}

#[test]
#[ignore = "is long; `tests/run stress` runs it"]
fn a_million_racing_trials_give_no_stale_hit() {
    race(1_000_000);
}
