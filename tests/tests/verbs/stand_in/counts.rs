use rdmem_linux::mock::connect;
use rdmem_linux::{Event, Transports};
use rdmem_tests::{LIMIT, contents, done, filled, flush, pattern, until};

use super::{state, with_devices};
use crate::Side;

/// What `work` adds: doorbells, requests, and those signalled and inline; registrations.
fn cost(work: impl FnOnce()) -> [i64; 5] {
    let read =
        || state(|it| [it.doorbells, it.requests, it.signalled, it.inlined, it.registrations]);
    // A link's probe would be counted too, and comes at each whole second of this clock.
    let millisecond =
        || rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).tv_nsec / 1_000_000;
    until(|| (100..200).contains(&millisecond()).then_some(()));
    let before = read();
    work();
    std::array::from_fn(|index| read()[index] - before[index])
}

/// As `cost`, after any probe that was due.
fn quiet_cost(side: &mut Side, work: impl FnOnce(&mut Side)) -> [i64; 5] {
    cost(|| (0..2).for_each(|_| assert!(side.queue.poll().is_none())));
    cost(|| work(side))
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn a_batch_of_64_rings_one_doorbell_and_a_warm_pool_registers_nothing() {
    with_devices("roce0", || {
        let [mut side, mut other] = ["verbs"; 2].map(Side::new);
        let (_, _window, remote) = side.reach(&mut other, 1 << 20);
        drop([(); 64].map(|()| side.pool.alloc().unwrap()));
        let [doorbells, requests, signalled, rest @ ..] = quiet_cost(&mut side, |side| {
            let mut batch = side.queue.batch(64, 64).unwrap();
            for piece in 0..64 {
                let buf = batch.add(filled(&side.pool, piece)).unwrap();
                batch.push(buf, 0..4096, piece * 8192).unwrap();
            }
            side.queue.put(batch, remote.at(0)).submit().unwrap();
            assert_eq!(done(&mut side.queue).result().unwrap(), 64 * 4096);
        });
        assert_eq!((doorbells, requests, signalled <= 2, rest), (1, 64, true, [0; 2]));
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn small_puts_go_inline_one_in_64_is_signalled_and_they_need_no_polling() {
    with_devices("roce0", || {
        let [mut side, mut other] = ["verbs"; 2].map(Side::new);
        let (_, window, remote) = side.reach(&mut other, 6400);
        let counts = quiet_cost(&mut side, |side| {
            (0..6400).for_each(|at| side.queue.put_small(&[at as u8], remote.at(at)).unwrap());
        });
        assert_eq!((counts, side.queue.pending()), ([6400, 6400, 100, 6400, 0], 0));
        assert!(contents(&window).into_iter().eq((0..6400).map(|at| at as u8)));
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn a_notification_shares_its_requests_doorbell_but_waits_for_a_get() {
    with_devices("roce0", || {
        let [mut side, mut other] = ["verbs"; 2].map(Side::new);
        let (_, _window, remote) = side.reach(&mut other, 4096);
        side.pool.alloc().unwrap();
        for is_get in [false, true] {
            let counts = quiet_cost(&mut side, |Side { queue, pool, .. }| {
                let (buf, to) = (pool.alloc().unwrap(), remote.at(0));
                if is_get { queue.get(buf, to) } else { queue.put(buf, to) }
                    .notify(1)
                    .submit()
                    .unwrap();
                done(queue).result().unwrap();
            });
            assert_eq!(counts, if is_get { [2, 2, 2, 1, 0] } else { [1, 2, 1, 1, 0] });
        }
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn a_long_request_is_cut_to_the_message_size_and_spread_over_the_rails() {
    with_devices("cramped0,roce0", || {
        let [mut side, mut other] = ["verbs:roce0,verbs:cramped0"; 2].map(Side::new);
        let (_, window, remote) = side.reach(&mut other, 1 << 20);
        let buf = filled(&side.arena.pool(1 << 20).build().unwrap(), 1);
        let [doorbells, requests, ..] = quiet_cost(&mut side, |side| {
            side.queue.put(buf, remote.at(0)).submit().unwrap();
            done(&mut side.queue).result().unwrap();
        });
        assert!((doorbells, requests) == (2, 16) && contents(&window) == pattern(1, 1 << 20));
    });
}

/// The stand-in aborts if a send queue or a completion queue overruns, or a receive is missing.
#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn many_peers_fill_every_queue_to_its_brim_without_an_overrun() {
    with_devices("roce0", || {
        let net = Transports::open("verbs").unwrap();
        let (mut hub, mut other) = (Side::over(&net), Side::over(&net));
        hub.queue = net.queue().depth(10_000).build().unwrap();
        let window = other.expose(4096);
        let peers = [(); 7].map(|()| connect(&mut hub.queue, &mut other.queue).unwrap().0);
        for peer in peers {
            flush(&mut hub.queue, peer);
        }
        for peer in peers {
            let remote = hub.queue.import(peer, window.token()).unwrap();
            for value in 0..1000 {
                hub.queue.put_small(&[1], remote.at(0)).ok();
                hub.queue.notify(peer, value).submit().ok();
            }
        }
        let mut next = [0; 7];
        while hub.queue.pending() > 0 {
            hub.queue
                .poll()
                .inspect(|it| assert!(matches!(it, Event::Done(done) if done.result().is_ok())));
            while let Some(Event::Notified { peer, value, .. }) = other.queue.poll() {
                assert_eq!(std::mem::replace(&mut next[peer.index()], value + 1), value);
            }
        }
        assert_eq!(next[..5], [1000; 5]);
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn a_ring_has_many_messages_in_flight() {
    with_devices("roce0", || {
        let [mut side, mut other] = ["verbs"; 2].map(Side::new);
        let (peer, back) = connect(&mut side.queue, &mut other.queue).unwrap();
        flush(&mut side.queue, peer);
        let [mut ours, mut theirs] =
            [&mut side, &mut other].map(|it| it.queue.ring(filled(&it.pool, 1), 64).unwrap());
        ours.connect(&mut side.queue, peer, theirs.token()).unwrap();
        theirs.connect(&mut other.queue, back, ours.token()).unwrap();
        state(|it| it.is_holding = 1);
        (0..30).for_each(|mark| ours.try_send(&mut side.queue, &[mark]).unwrap());
        state(|it| it.is_holding = 0);
        for mark in 0..30 {
            let mut message = [0];
            theirs.recv(&mut other.queue, &mut message, LIMIT).unwrap();
            assert_eq!(message, [mark]);
        }
    });
}
