use std::mem::take;

use rdmem::nic::Verb::{Read, Write};
use rdmem::nic::{GREETING_DEPTH, RECEIVE_DEPTH};

use super::adapter::REFUSED;
use super::{Bench, HELLO, messages, shapes};
use crate::clock::{NOTHING, ms};

#[test]
fn greetings_come_ever_more_slowly_until_the_limit() {
    let mut bench = Bench::new(1, |_| ());
    assert_eq!(bench.nap(), None);
    bench.connect();
    assert_eq!(bench.wire.get().receives.len(), RECEIVE_DEPTH);
    assert_eq!(bench.nap(), Some(ms(10)));
    let mut times = Vec::new();
    for time in (0..3280).step_by(5) {
        assert_eq!(bench.news_at(time), NOTHING);
        let mut wire = bench.wire.get();
        for id in take(&mut wire.greetings) {
            wire.complete(id, 0);
            times.push(time);
        }
        assert!(!wire.is_halted);
    }
    assert_eq!(times, [0, 0, 0, 10, 20, 40, 80, 160, 320, 640, 1280, 2280]);
    bench.news_at(3280);
    assert!(bench.wire.get().is_halted);
    assert_eq!(bench.news_at(3530), ["lost PeerLost"]);
}

#[test]
fn no_more_greetings_are_out_than_their_queue_holds() {
    let mut bench = Bench::new(1, |_| ());
    bench.connect();
    (1..100).for_each(|step| assert_eq!(bench.news_at(10 * step), NOTHING));
    assert_eq!(bench.wire.get().greetings.len(), GREETING_DEPTH);
}

#[test]
fn work_waits_for_the_peers_greeting_or_message_which_may_come_before_connect() {
    let ways: [fn(&mut Bench); 3] = [
        |bench| {
            bench.hear_greeting();
            assert_eq!(bench.news(), NOTHING);
            bench.connect();
        },
        |bench| (bench.connect(), bench.hear_greeting()).1,
        |bench| (bench.connect(), bench.receive(HELLO, 0)).1,
    ];
    for way in ways {
        let mut bench = Bench::new(1, |_| ());
        way(&mut bench);
        let (_window, remote) = bench.window(100);
        bench.put(remote, 100);
        assert!(bench.posted().is_empty());
        assert_eq!(bench.news(), NOTHING);
        let posted = bench.posted();
        assert_eq!(messages(&posted), [[HELLO, 0]]);
        assert_eq!(shapes(&posted[1..]), [(0, Write, 100)]);
    }
}

#[test]
fn a_failed_greeting_ends_a_link_only_until_it_is_open() {
    for (is_open, is_ours) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut bench = Bench::new(1, |_| ());
        bench.connect();
        is_open.then(|| (bench.receive(HELLO, 0), bench.news()));
        let mut wire = bench.wire.get();
        let id = if is_ours { wire.greetings[0] } else { wire.awaited_greeting };
        wire.complete(id, REFUSED);
        drop(wire);
        assert_eq!(bench.news(), NOTHING);
        assert_eq!(bench.news_at(250), ["lost Denied"][usize::from(is_open)..]);
    }
}

#[test]
fn each_rail_is_probed_at_whole_seconds_and_lost_when_it_has_stalled_for_the_limit() {
    let (mut bench, ..) = Bench::open(2, 8);
    assert_eq!((bench.news_at(999).len(), bench.posted().len()), (0, 0));
    bench.news_at(1300);
    let probes = bench.posted();
    assert_eq!((shapes(&probes), bench.nap()), (vec![(0, Read, 8), (1, Read, 8)], Some(ms(700))));
    bench.complete(&probes);
    bench.news_at(2000);
    let probes = bench.posted();
    bench.complete(&probes[..1]);
    for time in [3000, 4000] {
        bench.news_at(time);
        let probes = bench.posted();
        assert_eq!(shapes(&probes), [(0, Read, 8)]);
        bench.complete(&probes);
    }
    assert!(!bench.wire.get().is_halted);
    bench.news_at(5000);
    assert!(bench.wire.get().is_halted);
    assert_eq!(bench.news_at(5250), ["lost PeerLost"]);
}

#[test]
fn a_queue_that_cannot_arm_its_nic_naps_briefly() {
    let (mut bench, _window, _) = Bench::open(1, 8);
    bench.news_at(100);
    assert_eq!(bench.nap(), Some(ms(900)));
    assert!(bench.wire.get().is_armed);
    bench.news();
    assert!(!bench.wire.get().is_armed);
    bench.wire.get().refuses = true;
    assert_eq!(bench.nap(), Some(ms(5)));
}

#[test]
fn a_forked_child_leaves_the_nic_alone() {
    let (mut bench, _window, remote) = Bench::open(1, 100);
    bench.nap();
    bench.wire.get().is_inherited = true;
    bench.receive(super::NOTIFY, 1);
    bench.put(remote, 100);
    assert_eq!(bench.news_at(1000), NOTHING);
    bench.queue.disconnect(bench.peer).unwrap();
    assert_eq!(bench.news(), ["failed Cancelled"]);
    let wire = bench.wire.get();
    assert!(wire.posted.is_empty() && wire.completions.len() == 1);
    assert!(wire.is_armed && !wire.is_halted && !wire.is_destroyed);
}
