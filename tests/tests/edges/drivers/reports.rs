use std::time::Duration;

use rdmem::mock::{METADATA, MockSource};
use rdmem::{Arena, ErrorKind, Rights};
use rdmem_tests::assert_error;

use super::Stage;
use crate::clock::{NOTHING, events, ms, news};

#[test]
fn a_report_of_a_piece_that_is_no_longer_out_is_ignored() {
    let (mut stage, _window, remote) = Stage::with_window();
    let mut earlier = Vec::new();
    for _ in 0..3 {
        stage.queue.put(stage.pool.alloc().unwrap(), remote.at(0)).range(..8).submit().unwrap();
        for (bytes, outcome) in [(3, &NOTHING[..]), (5, &["done 8"])] {
            let [piece] = stage.pieces();
            earlier.iter().for_each(|&old| assert_eq!(stage.finish(old, bytes), NOTHING));
            let twice = move |it: &mut rdmem::driver::Reports<'_>| {
                (0..2).for_each(|_| it.finish(piece.id(), Ok(bytes)));
            };
            assert_eq!(stage.report(twice), outcome);
            earlier.push(piece);
        }
    }
}

#[test]
fn an_impossible_count_fails_a_put() {
    let (mut stage, _window, remote) = Stage::with_window();
    for bytes in [0, 9] {
        stage.queue.put(stage.pool.alloc().unwrap(), remote.at(0)).range(..8).submit().unwrap();
        let [piece] = stage.pieces();
        assert_eq!(stage.finish(piece, bytes), ["failed Device"]);
    }
}

#[test]
fn a_small_put_names_its_own_window_which_the_driver_keeps_until_it_has_finished() {
    let (mut stage, _window, first) = Stage::with_window();
    let window = stage.queue.expose(stage.pool.alloc().unwrap(), Rights::WRITE).unwrap();
    let remote = stage.queue.import(first.peer(), window.token()).unwrap();
    stage.queue.put_small(&[1], remote.at(0)).unwrap();
    stage.queue.release(remote).unwrap();
    let [piece] = stage.pieces();
    assert_eq!((piece.remote().index(), stage.scripts[0].get().imports), (1, 2));
    stage.finish(piece, 1);
    assert_eq!(stage.scripts[0].get().imports, 1);
}

#[test]
fn the_queue_holds_64_notifications_and_leaves_the_rest_with_the_driver() {
    let (mut stage, _window, remote) = Stage::with_window();
    stage.queue.flush(remote.peer()).submit().unwrap();
    let [piece] = stage.pieces();
    stage.finish(piece, 0);
    let told = stage.report(move |reports| {
        assert_eq!((0..70).take_while(|&value| reports.notified(piece.peer(), value)).count(), 64);
    });
    assert_eq!(told.len(), 64);
}

#[test]
fn every_request_of_a_full_queue_can_be_overdue_and_done_before_anything_is_collected() {
    let (mut stage, _window, remote) = Stage::with_window();
    for _ in 0..100 {
        let request = stage.queue.put(stage.pool.alloc().unwrap(), remote.at(0));
        request.range(..8).deadline(ms(1)).submit().unwrap();
    }
    let pieces = stage.pieces::<100>();
    stage.clock.get().now = ms(1);
    assert!(!stage.queue.arm().unwrap());
    stage.scripts[0].get().reports.push(Box::new(move |reports| {
        pieces.iter().for_each(|piece| reports.finish(piece.id(), Ok(8)));
    }));
    assert!(!stage.queue.arm().unwrap());
    assert_eq!(news(&mut stage.queue), [["overdue"; 100], ["done 8"; 100]].concat());
    assert!(events(&mut stage.queue).is_empty() && stage.queue.pending() == 0);
}

#[test]
fn a_piece_that_was_put_back_and_cancelled_holds_no_flush_up() {
    let (mut stage, _window, remote) = Stage::with_window();
    let ticket = stage.queue.put(stage.pool.alloc().unwrap(), remote.at(0)).range(..8).submit();
    let [piece] = stage.pieces();
    stage.scripts[0].get().is_busy = true;
    stage.report(move |reports| reports.put_back(piece.id()));
    assert!(stage.queue.cancel(ticket.unwrap()));
    stage.scripts[0].get().is_busy = false;
    stage.queue.flush(remote.peer()).submit().unwrap();
    let [flush] = stage.pieces();
    assert_eq!(stage.finish(flush, 0), ["failed Cancelled", "done 0"]);
}

#[test]
fn a_window_that_takes_the_slot_of_a_revoked_one_stays_open() {
    let (mut stage, window, _) = Stage::with_window();
    let arena = Arena::builder(METADATA, MockSource::device_only()).max_bytes(4096).build();
    let pool = arena.unwrap().pool(64).build().unwrap();
    stage.queue.revoke(window).submit().unwrap();
    let _windows = [(); 2].map(|()| {
        let window = stage.queue.expose(pool.alloc().unwrap(), Rights::READ).unwrap();
        news(&mut stage.queue);
        window
    });
    assert_eq!(stage.scripts[0].get().exposed, [(0, true), (0, false), (1, false)]);
}

#[test]
fn memory_that_several_requests_leak_is_counted_once() {
    let (mut stage, window, remote) = Stage::with_window();
    let shared = stage.pool.alloc().unwrap().share().unwrap();
    for _ in 0..2 {
        stage.queue.put(shared.clone(), remote.at(0)).range(..8).submit().unwrap();
        stage.queue.put(&window, remote.at(0)).range(..8).submit().unwrap();
    }
    assert_error(stage.queue.close(Duration::ZERO), ErrorKind::Leaked, &["with 512 bytes"]);
}
