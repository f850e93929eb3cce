use std::collections::BTreeSet;

use rdmem::nic::{RECEIVE_DEPTH, SEND_DEPTH};

use super::{Bench, CREDIT, GOODBYE, NOTIFY, SIGNAL, messages};
use crate::clock::NOTHING;

#[test]
fn credit_goes_back_when_half_is_used_by_notifications_or_signals() {
    let (mut bench, ..) = Bench::open(1, 8);
    for kind in [NOTIFY, SIGNAL] {
        (0..63).for_each(|value| bench.receive(kind, value));
        assert_eq!(bench.news().len(), if kind == NOTIFY { 63 } else { 1 });
        assert!(bench.posted().is_empty());
        bench.receive(kind, 63);
        bench.news();
        assert_eq!(messages(&bench.posted()), [[CREDIT, 64]]);
    }
}

#[test]
fn notifications_that_the_queue_had_no_room_for_come_without_further_completions() {
    let (mut bench, ..) = Bench::open(1, 8);
    (0..128).for_each(|value| bench.receive(NOTIFY, value));
    assert_eq!(bench.news(), Vec::from_iter((0..128).map(|value| format!("notified {value}"))));
}

#[test]
fn a_notification_waits_for_credit_and_a_flush_needs_none() {
    let (mut bench, ..) = Bench::open(1, 8);
    (0..128).for_each(|value| bench.notify(value));
    bench.queue.flush(bench.peer).submit().unwrap();
    (128..131).for_each(|value| bench.notify(value));
    assert_eq!(bench.finish().len(), 129);
    assert!(bench.posted().is_empty());
    bench.receive(CREDIT, 2);
    bench.news();
    assert_eq!(messages(&bench.posted()), [[NOTIFY, 128], [NOTIFY, 129]]);
}

#[test]
fn a_peer_that_breaks_the_protocol_is_lost_and_one_of_a_later_version_is_not() {
    let cases = [([NOTIFY, 1], 7, true), ([CREDIT, 1], 8, true), ([CREDIT, 0], 8, false)];
    for (message, bytes, is_lost) in cases.into_iter().chain([([99, 1], 8, false)]) {
        let (mut bench, ..) = Bench::open(1, 8);
        bench.wire.get().receive(message, bytes);
        assert_eq!(bench.news(), NOTHING);
        assert_eq!(bench.news_at(250), ["lost PeerLost"][..usize::from(is_lost)]);
    }
}

#[test]
fn a_send_queue_full_of_small_puts_has_room_for_a_probe_two_credits_and_a_goodbye() {
    let (mut bench, _window, remote) = Bench::open(1, 8);
    (0..300).for_each(|_| bench.queue.put_small(&[1], remote.at(0)).unwrap());
    assert_eq!(bench.posted().len(), SEND_DEPTH - 4);
    bench.news_at(1000);
    for _ in 0..3 {
        (0..64).for_each(|value| bench.receive(NOTIFY, value));
        bench.news();
    }
    bench.queue.disconnect(bench.peer).unwrap();
    let posted = bench.posted();
    assert_eq!(posted.len(), 4);
    assert_eq!(messages(&posted), [[CREDIT, 64], [CREDIT, 64], [GOODBYE, 0]]);
}

#[test]
fn a_queue_does_not_sleep_while_completions_are_left() {
    let (mut bench, _window, remote) = Bench::open(1, 8);
    bench.queue.put_small(&[1], remote.at(0)).unwrap();
    let id = bench.posted()[0].order.id;
    (0..2000).for_each(|_| bench.wire.get().complete(id, 0));
    assert!(!bench.queue.arm().unwrap() && bench.queue.arm().unwrap());
    assert!(bench.wire.get().completions.is_empty());
}

#[test]
fn messages_in_and_out_keep_to_their_own_words_of_one_page() {
    let (mut bench, ..) = Bench::open(1, 8);
    let (mut inward, mut outward) = (BTreeSet::new(), BTreeSet::new());
    for value in 0..2 * SEND_DEPTH as u32 {
        inward.extend(bench.wire.get().receives.iter().map(|(_, into)| into.address));
        // Before a stray receive is filled.
        assert_eq!(inward.len(), RECEIVE_DEPTH);
        bench.notify(value);
        bench.receive(CREDIT, 1);
        let posted = bench.posted();
        outward.extend(posted.iter().map(|it| it.order.local.address));
        assert_eq!(bench.complete(&posted), ["done 0"]);
    }
    assert_eq!(outward.len(), SEND_DEPTH);
    assert!(inward.is_disjoint(&outward));
    assert_eq!(BTreeSet::from_iter(inward.union(&outward).map(|address| address / 4096)).len(), 1);
}
