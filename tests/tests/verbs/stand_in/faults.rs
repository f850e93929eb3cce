use std::thread::sleep;
use std::time::Duration;

use rdmem_linux::mock::connect;
use rdmem_linux::{ErrorKind::*, Event, Queue, Result, Rights, Transports};
use rdmem_tests::{LIMIT, assert_error, blocks_out, contents, done, filled, flush, pattern};

use super::{state, with_devices};
use crate::Side;

fn outcome(queue: &mut Queue) -> Result<u64> {
    loop {
        if let Event::Done(done) = queue.wait(LIMIT).unwrap() {
            return done.result();
        }
    }
}

/// Sets two queues up and moves a batch and a small put. Every request must complete.
fn whole_life() -> Result<()> {
    let net = Transports::open("verbs:roce0,verbs:roce1")?;
    let arena = net.arena().build()?;
    let pool = arena.pool(4096).build()?;
    let (mut queue, mut target) = (net.queue().build()?, net.queue().build()?);
    let (peer, _) = connect(&mut queue, &mut target)?;
    let window = target.expose(pool.alloc()?, Rights::WRITE)?;
    let (remote, mut batch) = (queue.import(peer, window.token())?, queue.batch(1, 8)?);
    let buf = batch.add(filled(&pool, 1))?;
    (0..8).try_for_each(|piece| batch.push(buf, 0..100, piece * 200))?;
    queue.put(batch, remote.at(0)).notify(1).deadline(Duration::from_millis(300)).submit()?;
    outcome(&mut queue)?;
    queue.put_small(&[9], remote.at(100))?;
    queue.flush(peer).submit()?;
    outcome(&mut queue)?;
    assert_eq!((contents(&window)[100], &contents(&window)[1400..1500]), (9, &pattern(1, 100)[..]));
    queue.close(LIMIT)?;
    assert_eq!(blocks_out(&pool), 1);
    Ok(())
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn whichever_call_of_the_library_fails_there_is_an_error_or_success_and_nothing_is_left() {
    with_devices("roce0,roce1", || {
        let mut failures = 0;
        for call in 1.. {
            state(|it| it.calls_until_failure = call);
            let outcome = whole_life();
            assert_eq!(state(|it| it.objects), 0, "call {call}");
            outcome
                .inspect_err(|error| assert!(!error.to_string().contains('{')))
                .unwrap_or_else(|_| failures += 1);
            if state(|it| it.calls_until_failure) > 0 {
                return assert!(outcome.is_ok() && failures > 50);
            }
        }
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn a_nic_that_completes_nothing_gives_a_deadline_notice_and_at_the_stall_limit_the_buffer() {
    with_devices("roce0", || {
        let [mut side, mut other] = ["verbs:stall=1s"; 2].map(Side::new);
        let (_, _window, remote) = side.reach(&mut other, 4096);
        state(|it| it.is_holding = 1);
        let request = side.queue.get(side.pool.alloc().unwrap(), remote.at(0));
        request.deadline(Duration::from_millis(10)).submit().unwrap();
        assert!(matches!(side.queue.wait(LIMIT).unwrap(), Event::Overdue { .. }));
        assert_eq!(blocks_out(&side.pool), 1);
        assert!(done(&mut side.queue).take_buf().is_some());
        let Event::PeerLost { error, .. } = side.queue.wait(LIMIT).unwrap() else { panic!() };
        assert_error(Err::<(), _>(error), PeerLost, &["1000 ms", "ports"]);
        state(|it| it.is_holding = 0);
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn a_notification_that_waits_for_credit_can_be_given_up() {
    with_devices("roce0", || {
        let [mut side, mut other] = ["verbs"; 2].map(Side::new);
        let (peer, ..) = side.reach(&mut other, 8);
        for value in 0..=128 {
            side.queue.notify(peer, value).deadline(Duration::from_millis(200)).submit().unwrap();
            let kind = done(&mut side.queue).result().err().map(|error| error.kind());
            assert_eq!(kind, (value == 128).then_some(DeadlinePassed));
        }
        assert_eq!(std::iter::from_fn(|| other.queue.poll()).count(), 128);
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn a_target_that_first_polls_after_the_connect_limit_keeps_its_peer() {
    with_devices("roce0", || {
        let [mut target, mut side] = ["verbs:connect=50ms"; 2].map(Side::new);
        let [(back, theirs), (peer, ours)] =
            [&mut target, &mut side].map(|it| it.queue.endpoint().unwrap());
        target.queue.connect(back, &ours).unwrap();
        side.queue.connect(peer, &theirs).unwrap();
        side.queue.notify(peer, 7).submit().unwrap();
        outcome(&mut side.queue).unwrap();
        sleep(Duration::from_millis(100));
        assert!(matches!(target.queue.wait(LIMIT).unwrap(), Event::Notified { value: 7, .. }));
        flush(&mut target.queue, back);
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn notifications_that_arrived_before_a_failure_are_delivered_however_late_the_next_poll() {
    with_devices("roce0", || {
        let [mut side, mut other] = ["verbs"; 2].map(Side::new);
        let (peer, back) = connect(&mut side.queue, &mut other.queue).unwrap();
        flush(&mut other.queue, back);
        flush(&mut side.queue, peer);
        for value in 0..10 {
            other.queue.notify(back, value).submit().unwrap();
            outcome(&mut other.queue).unwrap();
        }
        state(|it| it.calls_until_failure = 1);
        side.queue.flush(peer).submit().unwrap();
        sleep(Duration::from_millis(300));
        let mut values = Vec::new();
        loop {
            match side.queue.wait(LIMIT).unwrap() {
                Event::Notified { value, .. } => values.push(value),
                Event::PeerLost { .. } => break,
                _ => {}
            }
        }
        assert_eq!(values, Vec::from_iter(0..10));
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn a_small_put_with_a_refused_key_gives_that_cause_though_flushed_receives_come_first() {
    with_devices("roce0", || {
        let [mut side, mut other] = ["verbs"; 2].map(Side::new);
        let (_, window, remote) = side.reach(&mut other, 8);
        other.queue.revoke(window).submit().unwrap();
        outcome(&mut other.queue).unwrap();
        side.queue.put_small(&[1], remote.at(0)).unwrap();
        let Event::PeerLost { error, .. } = side.queue.wait(LIMIT).unwrap() else { panic!() };
        assert_error(Err::<(), _>(error), Revoked, &["refused a key"]);
    });
}
