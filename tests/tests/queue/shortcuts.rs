//! The faster ways that requests take over shared memory: each must act as the ordinary one does.

use rdmem::{Batch, Buf, ErrorKind::*, Event, Remote, Rights};
use rdmem_tests::{
    LIMIT, Pair, Transport, assert_error, contents, done, filled, flush, pattern, until,
};

/// More than the length from which a request is copied past the caches.
const BULK_BYTES: usize = 9 << 20;
/// More than the puts after which a window is written with no fence.
const WEARING_PUTS: usize = 70_000;

fn connected(pieces_in_flight: usize) -> Pair {
    let mut pair = Pair::with(Transport::Shm, |queue| queue.pieces_in_flight(pieces_in_flight));
    flush(&mut pair.sender, pair.to_target);
    pair
}

fn bulk_buf(pair: &Pair, seed: u64) -> Buf {
    filled(&pair.arena.pool(BULK_BYTES).build().unwrap(), seed)
}

/// Gives the even bytes of a window of 200 the first hundred of `pattern(1, ..)`.
fn hundred_pieces(pair: &mut Pair) -> Batch {
    let mut batch = pair.sender.batch(1, 100).unwrap();
    let name = batch.add(filled(&pair.pool, 1)).unwrap();
    (0..100).for_each(|at| batch.push(name, at..=at, 2 * at as u64).unwrap());
    batch
}

fn after_pieces(count: u64) -> Vec<u8> {
    let bytes = pattern(1, 4096).into_iter().take(count as usize);
    bytes.flat_map(|byte| [byte, 0]).chain(std::iter::repeat(0)).take(200).collect()
}

fn wear_in(pair: &mut Pair, remote: Remote) {
    (0..WEARING_PUTS).for_each(|_| pair.sender.put_small(&[0], remote.at(0)).unwrap());
}

#[test]
fn a_bulk_transfer_moves_just_its_range_at_odd_offsets() {
    let mut pair = connected(128);
    let (window, remote) = pair.window(BULK_BYTES, Rights::READ | Rights::WRITE);
    let (sent, bytes) = (pattern(1, BULK_BYTES), BULK_BYTES - 1001);
    let buf = bulk_buf(&pair, 1);
    pair.sender.put(buf, remote.at(77)).range(3..3 + bytes).submit().unwrap();
    assert_eq!(done(&mut pair.sender).result().unwrap(), bytes as u64);
    let mut expected = vec![0; BULK_BYTES];
    expected[77..][..bytes].copy_from_slice(&sent[3..][..bytes]);
    assert!(contents(&window) == expected);

    let (buf, mut expected) = (bulk_buf(&pair, 2), pattern(2, BULK_BYTES));
    pair.sender.get(buf, remote.at(77)).range(29..29 + bytes).submit().unwrap();
    expected[29..][..bytes].copy_from_slice(&sent[3..][..bytes]);
    assert!(done(&mut pair.sender).take_buf().unwrap().bytes().unwrap() == expected);
}

#[test]
fn a_bulk_batch_of_short_and_long_pieces_has_arrived_by_its_notification() {
    let mut pair = connected(5);
    let (window, remote) = pair.window(BULK_BYTES, Rights::WRITE);
    let (sent, mut expected) = (pattern(1, BULK_BYTES), vec![0; BULK_BYTES]);
    let mut batch = pair.sender.batch(1, 64).unwrap();
    let (name, mut at) = (batch.add(bulk_buf(&pair, 1)).unwrap(), 0);
    for bytes in [1, 4095, 4096, 4097, 70_001, (2 << 20) + 5, 63, 16_384].repeat(4) {
        batch.push(name, at..at + bytes, at as u64).unwrap();
        expected[9 + at..][..bytes].copy_from_slice(&sent[at..][..bytes]);
        at += bytes + 1;
    }
    let total = batch.total_bytes();
    pair.sender.put(batch, remote.at(9)).notify(7).submit().unwrap();
    let mut put = None;
    let event = until(|| {
        put = put.take().or_else(|| pair.sender.poll());
        pair.target.poll()
    });
    assert!(matches!(event, Event::Notified { value: 7, .. }) && contents(&window) == expected);
    assert!(matches!(put, Some(Event::Done(done)) if done.result().unwrap() == total));
}

#[test]
fn a_batch_that_is_cancelled_midway_counts_what_it_has_moved() {
    let mut pair = connected(4);
    let ((window, remote), batch) = (pair.window(200, Rights::WRITE), hundred_pieces(&mut pair));
    let ticket = pair.sender.put(batch, remote.at(0)).submit().unwrap();
    assert!(pair.sender.cancel(ticket));
    let put = done(&mut pair.sender);
    assert_error(put.result(), Cancelled, &[]);
    assert_eq!((put.bytes(), contents(&window)), (4, after_pieces(4)));
}

#[test]
fn a_batch_of_long_parts_moves_only_its_pieces_in_flight_within_submit() {
    let mut pair = connected(2);
    let (_window, remote) = pair.window(BULK_BYTES, Rights::WRITE);
    let mut batch = pair.sender.batch(1, 3).unwrap();
    let name = batch.add(bulk_buf(&pair, 1)).unwrap();
    (0..3).for_each(|at| batch.push(name, ..3 << 20, at * (3 << 20)).unwrap());
    let ticket = pair.sender.put(batch, remote.at(0)).submit().unwrap();
    assert!(pair.sender.cancel(ticket));
    assert_eq!(done(&mut pair.sender).bytes(), 2 << 20);
}

#[test]
fn a_batch_stops_at_a_revoke_and_goes_on_after_a_release() {
    let mut pair = connected(4);
    let ((window, remote), batch) = (pair.window(200, Rights::WRITE), hundred_pieces(&mut pair));
    pair.sender.put(batch, remote.at(0)).submit().unwrap();
    pair.target.revoke(window).submit().unwrap();
    let (revoked, mut put) = (done(&mut pair.target).take_buf().unwrap(), done(&mut pair.sender));
    assert_error(put.result(), Revoked, &[]);
    assert_eq!((put.bytes(), revoked.bytes().unwrap()), (4, &*after_pieces(4)));

    let (window, remote) = pair.window(200, Rights::WRITE);
    pair.sender.put(put.take_batch().unwrap(), remote.at(0)).submit().unwrap();
    pair.sender.release(remote).unwrap();
    assert_eq!(done(&mut pair.sender).result().unwrap(), 100);
    assert_eq!(contents(&window), after_pieces(100));
}

#[test]
fn no_put_overtakes_a_batch_that_is_under_way() {
    let mut pair = connected(4);
    let ((window, remote), batch) = (pair.window(200, Rights::WRITE), hundred_pieces(&mut pair));
    wear_in(&mut pair, remote);
    let zeros = pair.arena.pool(1).build().unwrap().alloc().unwrap();
    pair.sender.put(batch, remote.at(0)).submit().unwrap();
    pair.sender.put_small(&[0; 2], remote.at(198)).unwrap();
    pair.sender.put(zeros, remote.at(196)).notify(1).submit().unwrap();
    assert!(pair.target.poll().is_none());
    (0..2).for_each(|_| _ = done(&mut pair.sender).result().unwrap());
    assert!(matches!(pair.target.wait(LIMIT).unwrap(), Event::Notified { value: 1, .. }));
    assert_eq!(contents(&window), after_pieces(98));
}

#[test]
fn a_small_put_with_no_fence_keeps_to_its_window_and_its_rights() {
    let mut pair = connected(128);
    let (window, remote) = pair.window(16, Rights::WRITE);
    wear_in(&mut pair, remote);
    pair.sender.put_small(&[1; 8], remote.at(8)).unwrap();
    for offset in [9, 16, u64::MAX - 7, u64::MAX] {
        assert_error(pair.sender.put_small(&[2; 8], remote.at(offset)), OutOfBounds, &[]);
    }
    pair.sender.release(remote).unwrap();
    let (read_only, in_its_place) = pair.window(16, Rights::READ);
    assert_error(pair.sender.put_small(&[3], remote.at(0)), WrongOwner, &[]);
    assert_error(pair.sender.put_small(&[3], in_its_place.at(0)), Denied, &[]);
    assert_eq!(contents(&window), [[0; 8], [1; 8]].concat());
    assert_eq!(contents(&read_only), [0; 16]);
}

#[test]
fn a_put_that_ended_within_submit_cannot_be_cancelled_and_completes_once() {
    let mut pair = connected(1);
    let (_window, remote) = pair.window(4096, Rights::WRITE);
    let ticket = pair.sender.put(filled(&pair.pool, 1), remote.at(0)).submit().unwrap();
    assert!(!pair.sender.cancel(ticket));
    assert_eq!(done(&mut pair.sender).result().unwrap(), 4096);
    assert!(pair.sender.poll().is_none());
}

#[test]
fn a_put_that_is_run_leaves_no_event() {
    let mut pair = connected(4);
    let ((window, remote), batch) = (pair.window(200, Rights::WRITE), hundred_pieces(&mut pair));
    assert_eq!(pair.sender.put(batch, remote.at(0)).run().unwrap().result().unwrap(), 100);
    assert!(pair.sender.poll().is_none());
    assert_eq!(contents(&window), after_pieces(100));
}
