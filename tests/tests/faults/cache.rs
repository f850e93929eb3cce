//! The registration cache.

use rdmem::{Access, CacheReader, Result};
use rdmem_tests::rig::ledger::{self, Block};
use rdmem_tests::rig::source::{Memory, PAGE};

use crate::memory::assert_registered;
use crate::sweep::{ARENA_CALLS, REGION, Run, sweep};

/// Its entries run out, or else its budget, which it shares with a pool, does.
fn lookups(run: &mut Run, limit_bytes: usize) -> Result<()> {
    let block = Block::new(40 * PAGE, PAGE);
    let page = |number: usize| block.memory().cast::<u8>().as_ptr().wrapping_add(number * PAGE);
    let (devices, _) = (run.devices()?, run.limit(limit_bytes)?);
    let arena = run.arena(|| Memory::Private, &devices)?;
    let cache = run.cache(&arena, &devices)?;
    let pool = run.step(|| arena.pool(REGION).build())?;
    let (mut reader, mut other) = (run.step(|| cache.reader())?, run.step(|| cache.reader())?);
    let look_up = |run: &mut Run, reader: &mut CacheReader, start: *mut u8, pages: usize| {
        // SAFETY: the memory outlives the buffer, and nothing touches it.
        let buf = run.step(|| unsafe { reader.lookup(start, pages * PAGE, Access::WRITE) });
        buf.inspect(|buf| assert_registered(buf, &devices))
    };

    let block_of_pool = run.step(|| pool.alloc())?;
    drop((look_up(run, &mut reader, block_of_pool.as_ptr(), 1)?, block_of_pool));
    let held = look_up(run, &mut reader, page(0), 1)?;
    for (first, pages) in [(1, 1), (2, 2), (1, 1), (4, 4), (8, 3), (12, 1)] {
        look_up(run, &mut other, page(first), pages)?;
    }
    drop(run.step(|| pool.alloc())?);
    // SAFETY: as above.
    let uncached =
        run.step(|| unsafe { reader.register_uncached(page(20), PAGE, Access::READ) })?;
    cache.invalidate(page(0), PAGE);
    cache.trim();
    assert_eq!(cache.stats().entries, 2);
    [&held, &uncached].into_iter().for_each(|buf| assert_registered(buf, &devices));
    drop((held, uncached));

    let stats = cache.stats();
    assert_eq!((stats.entries, stats.registered_bytes), (0, 0));
    // An entry counts once, however many devices keep it; but two entries can have one range.
    let mut kept: Vec<_> =
        ledger::with(|it| it.registrations.values().map(|it| it.range()).collect());
    kept.retain(|range| (page(0).addr()..page(40).addr()).contains(&range.start));
    let most_bytes = kept.iter().map(|range| range.len()).sum();
    kept.dedup();
    let least_bytes = kept.iter().map(|range| range.len()).sum();
    assert!((least_bytes..=most_bytes).contains(&stats.leaked_bytes), "{stats:?}");

    look_up(run, &mut reader, page(30), 1)?;
    let last = look_up(run, &mut other, page(31), 1)?;
    drop((cache, reader, other));
    assert_registered(&last, &devices);
    Ok(())
}

#[test]
fn a_cache_that_evicts_for_entries_loses_nothing_to_any_failed_call() {
    sweep(&[ARENA_CALLS], |run| lookups(run, usize::MAX));
}

#[test]
fn a_cache_that_evicts_for_its_budget_loses_nothing_to_any_failed_call() {
    sweep(&[ARENA_CALLS], |run| lookups(run, 2 * (REGION + 2 * PAGE)));
}
