use std::mem::take;

use rdmem::{ErrorKind, Rights};
use rdmem_tests::assert_error;

use super::Stage;
use crate::clock::{ms, news};

/// The sleeps, in microseconds, of a wait of 70 ms in which nothing happens.
fn sleeps(stage: &mut Stage) -> Vec<u128> {
    assert_error(stage.queue.wait(ms(70)), ErrorKind::TimedOut, &["70 ms"]);
    take(&mut stage.clock.get().sleeps).iter().map(|sleep| sleep.as_micros()).collect()
}

const ONE: [u128; 1] = [70_000];
const GROWING: [u128; 12] = [50, 100, 200, 400, 800, 1600, 3200, 6400, 12800, 20000, 20000, 4450];

#[test]
fn a_peer_that_is_still_inside_is_looked_at_after_growing_pauses_from_each_new_revoke_on() {
    let (mut stage, window, remote) = Stage::with_window();
    assert_eq!(sleeps(&mut stage), ONE);
    stage.scripts[0].get().holds_on = true;
    drop(window);
    assert_eq!(sleeps(&mut stage), GROWING);
    stage.scripts[0].get().holds_on = false;
    assert_eq!(sleeps(&mut stage), ONE);
    stage.scripts[0].get().holds_on = true;
    stage.queue.disconnect(remote.peer()).unwrap();
    assert_eq!(sleeps(&mut stage), GROWING);
    stage.scripts[0].get().holds_on = false;
}

#[test]
fn a_closing_file_is_looked_at_only_once_its_requests_have_finished() {
    let mut stage = Stage::new(true);
    let file = stage.open().unwrap();
    stage.queue.read(stage.pool.alloc().unwrap(), file.at(0)).range(..8).submit().unwrap();
    stage.queue.close_file(file).unwrap();
    stage.scripts[0].get().holds_on = true;
    assert_eq!(sleeps(&mut stage), ONE);
    let [piece] = stage.pieces();
    stage.finish(piece, 8);
    assert_eq!(sleeps(&mut stage), GROWING);
    stage.scripts[0].get().holds_on = false;
}

#[test]
fn a_queue_is_not_armed_while_an_earlier_event_is_waiting() {
    let (mut stage, _window, remote) = Stage::with_window();
    stage.queue.put(stage.pool.alloc().unwrap(), remote.at(0)).range(..0).submit().unwrap();
    assert!(!stage.queue.arm().unwrap());
    assert_eq!(news(&mut stage.queue), ["done 0"]);
    assert!(stage.queue.arm().unwrap());
    drop(stage.queue.expose(stage.pool.alloc().unwrap(), Rights::READ));
    assert!(!stage.queue.arm().unwrap());
}
