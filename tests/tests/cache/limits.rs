use rdmem::ErrorKind::*;
use rdmem::mock::{self, MockDevice, MockSource};
use rdmem::{Arena, Budget, Cache, CacheBuilder, DeviceHandle, METADATA};
use rdmem_tests::assert_error;

use crate::{Own, Rig, page};

#[test]
fn each_limit_evicts_idle_entries_and_refuses_when_all_are_in_use() {
    let budget = Budget::new(METADATA, 4 * page()).unwrap();
    let rigs = [
        (Rig::new(|it| it.max_entries(4)), Exhausted, "max_entries"),
        (Rig::new(|it| it.max_bytes(4 * page())), Exhausted, "max_bytes"),
        (Rig::new(|it| it.budget(&budget)), OverBudget, "budget"),
        (Rig::on(MockDevice::new().max_keys(4), |it| it), Exhausted, "keys"),
    ];
    for (mut rig, kind, remedy) in rigs {
        let own = Own::new(20);
        let mut held = Vec::from_iter((0..4).map(|at| own.pages(&mut rig.reader, at, 1).unwrap()));
        assert_error(own.pages(&mut rig.reader, 4, 1), kind, &[remedy]);
        held.pop();
        (4..20).for_each(|first| drop(own.pages(&mut rig.reader, first, 1).unwrap()));
        assert!(held.iter().all(|buf| rig.is_registered(buf)));
        assert_eq!((rig.device.registrations(), rig.cache.stats().evictions), (4, 16));
    }
    assert_eq!(budget.pinned_bytes(), 0);
}

#[test]
fn an_entry_that_keeps_being_hit_outlasts_those_that_are_not() {
    let (own, mut rig) = (Own::new(200), Rig::new(|it| it.max_entries(8)));
    for first in (1..200).flat_map(|cold| [0, cold]) {
        own.pages(&mut rig.reader, first, 1).unwrap();
    }
    assert_eq!(rig.hits_and_misses(), (198, 200));
}

#[test]
fn a_range_that_can_never_fit_is_refused_and_evicts_nothing() {
    let budget = Budget::new(METADATA, 4 * page()).unwrap();
    let rigs = [
        (Rig::new(|it| it.max_bytes(4 * page())), Exhausted),
        (Rig::new(|it| it.budget(&budget)), OverBudget),
        (Rig::on(MockDevice::new().max_bytes(4 * page()), |it| it), Unsupported),
    ];
    for (mut rig, kind) in rigs {
        let own = Own::new(5);
        own.pages(&mut rig.reader, 0, 1).unwrap();
        let sizes = [4, 5].map(|pages| (pages * page()).to_string());
        assert_error(own.pages(&mut rig.reader, 0, 5), kind, &[&sizes[0], &sizes[1]]);
        assert_eq!(rig.device.registrations(), 1);
    }
}

#[test]
fn a_pool_and_two_caches_take_their_shared_budget_from_each_other() {
    let (own, budget) = (Own::new(4), Budget::new(METADATA, 4 * page()).unwrap());
    let arena = Arena::builder(METADATA, MockSource::new()).budget(&budget).max_bytes(4 * page());
    let pool = arena.region_bytes(4 * page()).build().unwrap().pool(64).build().unwrap();
    let [mut first, mut second] = [(); 2].map(|()| Rig::new(|it| it.budget(&budget)));
    (0..4).for_each(|at| drop(own.pages(&mut first.reader, at, 1).unwrap()));
    own.pages(&mut second.reader, 0, 1).unwrap();
    assert_eq!(first.device.registrations(), 3);
    let block = pool.alloc().unwrap();
    assert_error(own.pages(&mut first.reader, 0, 1), OverBudget, &[]);
    drop(block);
    own.pages(&mut first.reader, 0, 1).unwrap();
    assert_eq!((pool.stats().blocks, budget.pinned_bytes()), (0, page()));
}

#[test]
fn a_refusal_by_the_second_device_undoes_the_first() {
    let (second, budget) = (MockDevice::new(), Budget::new(METADATA, 1 << 20).unwrap());
    let handle = DeviceHandle::new(METADATA, second.clone()).unwrap();
    let (own, mut rig) = (Own::new(1), Rig::new(|it| it.device(&handle).budget(&budget)));
    second.refuse_after(0);
    assert_error(own.pages(&mut rig.reader, 0, 1), Device, &["refused"]);
    assert_eq!((rig.device.registrations(), budget.pinned_bytes()), (0, 0));
    let buf = own.pages(&mut rig.reader, 0, 1).unwrap();
    assert!(second.covers(buf.registration(&handle).unwrap().local_key, own.start, page()));
    assert_eq!(budget.pinned_bytes(), 2 * page());
}

#[test]
fn what_a_device_will_not_deregister_is_counted_and_never_served() {
    let budget = Budget::new(METADATA, 1 << 20).unwrap();
    let (own, mut rig) = (Own::new(1), Rig::new(|it| it.budget(&budget)));
    own.pages(&mut rig.reader, 0, 1).unwrap();
    rig.device.fail_deregistrations(true);
    rig.cache.trim();
    assert_eq!((rig.cache.stats().leaked_bytes, budget.pinned_bytes()), (page(), page()));
    own.pages(&mut rig.reader, 0, 1).unwrap();
    assert_eq!(rig.hits_and_misses(), (0, 2));
}

#[test]
fn readers_and_their_buffers_are_limited_and_their_places_are_used_again() {
    let (own, mut rig) = (Own::new(30), Rig::new(|it| it.max_readers(2).bufs_per_reader(20)));
    let mut held = Vec::from_iter((0..20).map(|at| own.pages(&mut rig.reader, at, 1).unwrap()));
    for place in [3, 18, 0] {
        assert_error(own.pages(&mut rig.reader, 29, 1), Exhausted, &["20", "bufs_per_reader"]);
        let first = (held.remove(place).as_ptr().addr() - own.start.addr()) / page();
        held.push(own.pages(&mut rig.reader, first, 1).unwrap());
    }
    let second = rig.cache.reader().unwrap();
    assert_error(rig.cache.reader(), Exhausted, &["max_readers"]);
    drop(second);
    rig.cache.reader().unwrap();
}

#[test]
fn impossible_settings_are_refused() {
    let settings: [fn(CacheBuilder) -> CacheBuilder; 5] = [
        |it| it.max_entries(0),
        |it| it.max_entries(usize::MAX),
        |it| it.max_readers(0),
        |it| it.bufs_per_reader(usize::MAX),
        |it| it.max_bytes(1),
    ];
    for setting in settings {
        assert_error(setting(Cache::builder(METADATA)).build(), InvalidInput, &[]);
    }
    assert_error(Cache::builder(mock::METADATA).watched().build(), Unsupported, &["explicit"]);
}

#[test]
fn a_pool_and_two_caches_on_one_budget_take_a_devices_keys_from_each_other() {
    let (own, budget) = (Own::new(4), Budget::new(METADATA, usize::MAX).unwrap());
    let device = MockDevice::new().max_keys(4);
    let [mut first, mut second] =
        [(); 2].map(|()| Rig::on(device.clone(), |it| it.budget(&budget)));
    let arena = Arena::builder(METADATA, MockSource::new()).budget(&budget).device(&first.handle);
    let pool = arena.region_bytes(page()).build().unwrap().pool(page()).build().unwrap();
    (0..4).for_each(|at| drop(own.pages(&mut first.reader, at, 1).unwrap()));
    let held = own.pages(&mut second.reader, 0, 1).unwrap();
    assert_eq!(first.cache.stats().entries, 3);
    let blocks = [(); 3].map(|()| pool.alloc().unwrap());
    assert_error(pool.alloc(), Exhausted, &["keys"]);
    assert_error(own.pages(&mut first.reader, 0, 1), Exhausted, &["keys"]);
    drop(blocks);
    own.pages(&mut first.reader, 0, 1).unwrap();
    assert!(second.is_registered(&held));
    assert_eq!((pool.stats().blocks, budget.pinned_bytes()), (0, 2 * page()));
    assert_eq!((first.cache.trim(), second.cache.trim()), (page(), 0));
}
