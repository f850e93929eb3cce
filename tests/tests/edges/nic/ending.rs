use std::time::Duration;

use rdmem::nic::{Completion, RECEIVE_DEPTH};

use super::adapter::{FLUSHED, REFUSED};
use super::{Bench, GOODBYE, HELLO, NOTIFY, messages};
use crate::clock::NOTHING;

#[test]
fn a_disconnect_halts_once_its_goodbye_is_acknowledged_and_destroys_once_all_is_flushed() {
    let (mut bench, ..) = Bench::open(1, 8);
    bench.news();
    let registrations = bench.devices[0].registrations();
    bench.queue.disconnect(bench.peer).unwrap();
    bench.receive(HELLO, 0);
    bench.news();
    let posted = bench.posted();
    assert_eq!(messages(&posted), [[GOODBYE, 0]]);
    assert!(!bench.wire.get().is_halted);
    bench.complete(&posted);
    assert!(bench.wire.get().is_halted);
    bench.wire.get().flush_receives(RECEIVE_DEPTH - 1);
    bench.news();
    assert!(!bench.wire.get().is_destroyed);
    bench.wire.get().flush_receives(1);
    bench.news();
    assert!(bench.wire.get().is_destroyed);
    // The endpoint's last completions may still be waiting, so it stays for one more poll.
    assert_eq!(bench.devices[0].registrations(), registrations);
    bench.news();
    assert_eq!(bench.devices[0].registrations(), registrations - 1);
}

#[test]
fn what_is_out_when_the_peer_says_goodbye_can_still_succeed() {
    let (mut bench, _window, remote) = Bench::open(2, 32 << 10);
    (0..2).for_each(|_| bench.put(remote, 32 << 10));
    let posted = bench.posted();
    bench.receive(GOODBYE, 0);
    assert_eq!(bench.complete(&posted[..1]), ["done 32768"]);
    bench.put(remote, 100);
    bench.queue.put_small(&[1], remote.at(0)).unwrap();
    assert!(bench.posted().is_empty() && !bench.wire.get().is_halted);
    assert_eq!(bench.complete(&posted[1..]), ["done 32768"]);
    assert!(bench.wire.get().is_halted);
    bench.wire.get().flush_receives(RECEIVE_DEPTH);
    assert_eq!(bench.news(), ["failed PeerLost", "lost PeerLost"]);
}

#[test]
fn a_silent_device_is_halted_and_then_destroyed_before_a_buffer_comes_back() {
    let (mut bench, _window, remote) = Bench::open(1, 100);
    bench.get(remote, 100);
    bench.receive(GOODBYE, 0);
    for (time, state) in [(0, [false; 2]), (245, [false; 2]), (250, [true, false])] {
        assert_eq!(bench.news_at(time), NOTHING);
        let wire = bench.wire.get();
        assert_eq!([wire.is_halted, wire.is_destroyed], state);
    }
    bench.wire.get().flush_receives(RECEIVE_DEPTH);
    assert_eq!(bench.news_at(495), NOTHING);
    assert_eq!(bench.news_at(500), ["failed PeerLost", "lost PeerLost"]);
    assert!(bench.wire.get().is_destroyed);
}

#[test]
fn a_device_that_keeps_its_endpoint_keeps_the_buffer_whatever_it_says_later() {
    let (mut bench, _window, remote) = Bench::open(1, 100);
    bench.get(remote, 100);
    bench.wire.get().refuses = true;
    let slot = bench.wire.get().slot;
    bench.wire.get().completions.push_back(Completion::hang_up(slot, REFUSED));
    assert_eq!(bench.news(), NOTHING);
    assert_eq!(bench.news_at(250), ["lost Denied"]);
    assert_eq!(bench.finish(), NOTHING);
    assert_eq!(bench.queue.close(Duration::ZERO).unwrap_err().kind(), rdmem::ErrorKind::Leaked);
}

#[test]
fn only_an_order_that_fails_for_its_own_cause_proves_the_earlier_ones_done() {
    let cases = [
        (REFUSED, ["done 100", "failed Denied"], ["failed Denied", "lost Denied"]),
        (FLUSHED, ["failed PeerLost"; 2], ["failed PeerLost", "lost PeerLost"]),
    ];
    for (status, first, later) in cases {
        let (mut bench, _window, remote) = Bench::open(1, 100);
        (0..3).for_each(|_| bench.put(remote, 100));
        let posted = bench.posted();
        bench.wire.get().complete(posted[1].order.id, status);
        assert_eq!(bench.news(), first);
        bench.wire.get().flush_receives(RECEIVE_DEPTH);
        assert_eq!(bench.news(), NOTHING);
        bench.wire.get().complete(posted[2].order.id, FLUSHED);
        assert_eq!(bench.news(), later);
    }
}

#[test]
fn the_cause_is_taken_from_behind_the_flushed_receives() {
    let (mut bench, _window, remote) = Bench::open(1, 8);
    bench.queue.put_small(&[1], remote.at(0)).unwrap();
    let id = bench.posted()[0].order.id;
    bench.wire.get().flush_receives(RECEIVE_DEPTH);
    bench.wire.get().complete(id, REFUSED);
    assert_eq!(bench.news(), ["lost Denied"]);
}

#[test]
fn a_message_behind_a_failure_is_delivered_and_gets_no_new_receive() {
    let (mut bench, ..) = Bench::open(1, 8);
    let slot = bench.wire.get().slot;
    bench.wire.get().completions.push_back(Completion::hang_up(slot, REFUSED));
    bench.receive(NOTIFY, 7);
    bench.wire.get().flush_receives(RECEIVE_DEPTH - 1);
    assert_eq!(bench.news(), ["notified 7", "lost Denied"]);
    assert!(bench.wire.get().receives.is_empty());
}

#[test]
fn a_completion_queue_that_fails_ends_its_links() {
    let (mut bench, ..) = Bench::open(1, 8);
    bench.wire.get().is_broken = true;
    assert_eq!(bench.news(), NOTHING);
    assert_eq!(bench.news_at(250), ["lost Device"]);
}

#[test]
fn a_queue_that_has_no_time_to_say_goodbye_still_ends_its_endpoints() {
    let mut bench = Bench::new(2, |_| ());
    bench.connect();
    bench.queue.close(Duration::ZERO).unwrap();
    assert!(bench.wire.get().is_destroyed);
    assert!(bench.devices.iter().all(|device| device.registrations() == 0));
}

#[test]
fn an_endpoint_that_the_device_kept_is_tried_again_after_a_pause() {
    let (mut bench, _window, remote) = Bench::open(1, 100);
    bench.get(remote, 100);
    bench.wire.get().refuses = true;
    bench.wire.get().is_broken = true;
    bench.news();
    assert_eq!(bench.news_at(250), ["lost Device"]);
    bench.wire.get().refuses = false;
    assert_eq!(bench.news_at(495), NOTHING);
    assert_eq!(bench.news_at(500), ["failed Device"]);
}
