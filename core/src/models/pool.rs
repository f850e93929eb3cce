//! The pool: one owner for each block, no block lost, and one teardown after the last use.

use super::memory::{METADATA, Pages};
use super::{model, shadow, spawn};
use crate::mock::MockSource;
use crate::{Arena, Buf, Pool};

/// A pool with two blocks to a region and to a word.
fn pool(source: &MockSource, first: usize, max: usize) -> Pool {
    let arena = Arena::builder(METADATA, Pages::new(source)).max_bytes(4 * 4096).region_bytes(4096);
    arena.build().unwrap().pool(2048).first_blocks(first).max_blocks(max).build().unwrap()
}

fn tracked(buf: Buf) -> Buf {
    shadow::track(buf.as_ptr(), 4);
    buf
}

fn write(buf: &Buf) {
    shadow::write(buf.as_ptr());
}

#[test]
fn a_block_passes_from_owner_to_owner_with_its_writes() {
    // With one block out, a free finds another in its word; with two, it finds none.
    for kept in [0, 1] {
        model(3, move || {
            let pool = pool(&MockSource::new(), 2, 2);
            let mut bufs =
                std::vec![tracked(pool.alloc().unwrap()), tracked(pool.alloc().unwrap())];
            bufs.truncate(kept);
            let cycle = |pool: &Pool| pool.try_alloc().map(|buf| write(&buf)).is_ok();
            let other = pool.clone();
            let thread = spawn(move || cycle(&other));
            assert!(cycle(&pool) | thread.join().unwrap());
            assert_eq!(pool.stats().free_blocks, 2 - kept);
        });
    }
}

#[test]
fn a_block_that_was_freed_before_the_call_is_never_missed() {
    model(3, || {
        let pool = pool(&MockSource::new(), 6, 6);
        let mut bufs = [(); 6].map(|()| pool.alloc().ok());
        let (theirs, other) = (bufs[4].take(), pool.clone());
        let thread = spawn(move || (other.try_alloc().ok(), drop(theirs)).0);
        drop([bufs[5].take(), bufs[0].take()]);
        let ours = pool.alloc().unwrap();
        let taken = thread.join().unwrap();
        assert!(taken.as_ref().is_none_or(|taken| taken.as_ptr() != ours.as_ptr()));
        assert_eq!(pool.stats().free_blocks, if taken.is_some() { 1 } else { 2 });
    });
}

#[test]
fn magazines_trade_blocks_through_the_pool() {
    model(3, || {
        let pool = pool(&MockSource::new(), 4, 4);
        drop([(); 4].map(|()| tracked(pool.alloc().unwrap())));
        let cycle = |pool: Pool| {
            let mut magazine = pool.magazine(4).unwrap();
            let buf = magazine.alloc().unwrap();
            write(&buf);
            magazine.free(buf).unwrap();
        };
        let other = pool.clone();
        let thread = spawn(move || cycle(other));
        cycle(pool.clone());
        thread.join().unwrap();
        assert_eq!(pool.stats().free_blocks, 4);
    });
}

#[test]
fn growth_and_trimming_never_take_a_block_that_is_in_use_or_fail_an_allocation() {
    model(3, || {
        let source = MockSource::new();
        let pool = pool(&source, 0, 2);
        let other = pool.clone();
        let thread = spawn(move || (drop(other.alloc().unwrap()), other.trim()));
        let buf = pool.alloc().unwrap();
        thread.join().unwrap();
        assert_eq!((source.commits(), pool.stats().blocks, pool.stats().free_blocks), (1, 2, 1));
        drop(buf);
    });
}

#[test]
fn trimming_follows_the_writes_to_the_blocks_that_it_takes() {
    model(3, || {
        let pool = pool(&MockSource::new(), 0, 2);
        let buf = tracked(pool.alloc().unwrap());
        let thread = spawn(move || (pool.trim(), pool));
        write(&buf);
        drop(buf);
        let (trimmed, pool) = thread.join().unwrap();
        assert_eq!(trimmed + pool.trim(), 4096);
    });
}

#[test]
fn whoever_comes_last_destroys_the_pool_once() {
    model(3, || {
        let source = MockSource::new();
        let pool = pool(&source, 0, 4);
        let bufs = [(); 2].map(|()| pool.alloc().unwrap());
        let threads = bufs.map(|buf| {
            let source = source.clone();
            spawn(move || assert_eq!((source.commits(), drop(buf)).0, 1))
        });
        drop(pool);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!((source.commits(), source.reservations()), (0, 0));
    });
}
