//! Arenas, budgets, pools, magazines and heaps.

use std::slice;

use rdmem::{Buf, DeviceHandle, Result};
use rdmem_tests::rig::ledger;
use rdmem_tests::rig::source::Memory;
use rdmem_tests::{blocks_out, pattern};

use crate::sweep::{ARENA_CALLS, REGION, Run, sweep};

/// Asserts that each device has a live registration of all of the buffer.
#[track_caller]
pub(crate) fn assert_registered(buf: &Buf, devices: &[DeviceHandle]) {
    for device in devices {
        let key = buf.registration(device).unwrap().local_key.0;
        let registered = ledger::with(|ledger| ledger.registrations[&key].clone());
        let (range, start) = (registered.range(), buf.as_ptr().addr());
        assert!(!registered.is_stuck && range.start <= start && start + buf.len() <= range.end);
    }
}

fn fill(bufs: &mut [Buf]) {
    for (seed, buf) in (0..).zip(bufs) {
        let bytes = pattern(seed, buf.len());
        buf.bytes_mut().unwrap().copy_from_slice(&bytes);
    }
}

#[track_caller]
fn assert_intact(bufs: &[Buf], devices: &[DeviceHandle]) {
    for (seed, buf) in (0..).zip(bufs) {
        assert!(buf.bytes().unwrap() == pattern(seed, buf.len()));
        assert_registered(buf, devices);
    }
}

fn pools(run: &mut Run, memory: Memory) -> Result<()> {
    let devices = run.devices()?;
    let arena = run.arena(|| memory, &devices)?;
    let settings = arena.pool(REGION / 2).first_blocks(3).increment_blocks(4).max_blocks(11);
    let pool = run.step(|| settings.clone().build())?;
    let large = run.step(|| arena.pool(2 * REGION + 1).max_blocks(2).build())?;
    let mut magazine = run.step(|| pool.magazine(4))?;
    let mut bufs = vec![run.step(|| large.alloc())?];
    for _ in 0..5 {
        bufs.push(run.step(|| pool.alloc())?);
    }
    for _ in 0..6 {
        bufs.push(run.step(|| magazine.alloc())?);
    }
    assert_eq!((blocks_out(&pool), blocks_out(&large)), (11, 1));
    fill(&mut bufs);

    let mut last = bufs.pop();
    let shared = run
        .step(|| last.take().unwrap().share().map_err(|it| (last.replace(it.value), it.error).1))?;
    bufs.push(shared.try_into_buf().unwrap());
    assert_intact(&bufs, &devices);

    bufs.drain(4..).for_each(|buf| magazine.free(buf).unwrap());
    magazine.drain();
    assert!(pool.trim() > 0);
    drop(run.step(|| large.alloc())?);
    arena.trim();
    assert_eq!((blocks_out(&pool), large.stats().blocks), (3, 1));
    drop((run.step(|| magazine.alloc())?, magazine, pool, large));
    assert_intact(&bufs, &devices);
    Ok(())
}

#[test]
fn pools_in_one_range_lose_nothing_to_any_failed_call() {
    sweep(&[ARENA_CALLS], |run| pools(run, Memory::Private));
}

#[test]
fn pools_in_chunks_lose_nothing_to_any_failed_call() {
    sweep(&[ARENA_CALLS], |run| pools(run, Memory::Chunks));
}

#[test]
fn a_budget_that_has_to_trim_keeps_its_count_through_any_failed_call() {
    sweep(&[ARENA_CALLS], |run| {
        let (devices, budget) = (run.devices()?, run.limit(2 * 3 * REGION)?);
        let first = run.arena(|| Memory::Private, &devices)?;
        let second = run.arena(|| Memory::Chunks, &devices)?;
        let heap = run.step(|| first.heap())?;
        let pool = run.step(|| second.pool(2 * REGION).build())?;
        for _ in 0..2 {
            assert_registered(&run.step(|| heap.alloc(2 * REGION, 64))?, &devices);
            assert_registered(&run.step(|| pool.alloc())?, &devices);
            assert_eq!(heap.stats().committed_bytes, 0);
            assert!(budget.pinned_bytes() <= budget.limit_bytes());
        }
        Ok(())
    });
}

#[test]
fn a_heaps_buffers_keep_their_bytes_through_any_failed_call() {
    sweep(&[ARENA_CALLS, "zero, copy"], |run| {
        let devices = run.devices()?;
        let arena = run.arena(|| Memory::Private, &devices)?;
        let heap = run.step(|| arena.heap())?;
        let mut bufs = Vec::new();
        for (bytes, align) in [(1, 1), (100, 64), (5000, 4096), (REGION + 1, 2 * REGION)] {
            bufs.push(run.step(|| heap.alloc(bytes, align))?);
            bufs.push(run.retry(|| heap.alloc_zeroed(bytes, align))?);
            assert!(bufs.last().unwrap().bytes().unwrap().iter().all(|&byte| byte == 0));
        }
        fill(&mut bufs);
        for (place, bytes) in [(0, 3000), (4, 3 * REGION), (6, 10), (2, 101)] {
            let kept = bytes.min(bufs[place].len());
            run.retry(|| {
                heap.realloc(&mut bufs[place], bytes)
                    .inspect_err(|_| assert_intact(&bufs, &devices))
            })?;
            assert!(
                bufs[place].bytes().unwrap()[..kept] == pattern(place as u64, 3 * REGION)[..kept]
            );
            assert_eq!((bufs[place].len(), heap.stats().bufs), (bytes, 8));
            fill(&mut bufs);
        }
        bufs.truncate(3);
        heap.trim();
        drop((run.step(|| heap.alloc(2 * REGION, 8))?, heap));
        assert_intact(&bufs, &devices);
        Ok(())
    });
}

#[test]
fn a_heaps_raw_allocations_keep_their_bytes_through_any_failed_call() {
    sweep(&[ARENA_CALLS, "zero, copy"], |run| {
        let devices = run.devices()?;
        let arena = run.arena(|| Memory::Private, &devices)?;
        let heap = run.step(|| arena.heap())?;
        let other = run.step(|| heap.alloc_raw(REGION, 8))?;
        let mut start = run.retry(|| heap.alloc_raw_zeroed(64, 64))?;
        // SAFETY: both allocations are ours, and `start` always has 64 initialised bytes.
        unsafe {
            start.write_bytes(7, 64);
            for bytes in [2000, 3 * REGION, 64] {
                start = run.retry(|| heap.realloc_raw(start, bytes))?;
                assert_eq!(slice::from_raw_parts(start.as_ptr(), 64), [7; 64]);
                assert_eq!(heap.stats().raw_allocations, 2);
            }
            heap.free_raw(other).unwrap();
        }
        let mut left = Vec::new();
        heap.close(|start, _| left.push(start)).unwrap();
        assert_eq!(left, [start]);
        Ok(())
    });
}
