//! Every request to a peer, over each driver of the core.

use std::time::Duration;

use rdmem::mock::MockNet;
use rdmem::nic::NicDriver;
use rdmem::shm::ShmDriver;
use rdmem::{Arena, Buf, DeviceHandle, ErrorKind, Queue, QueueBuilder, Remote, Result, Rights};
use rdmem_tests::rig::Clock;
use rdmem_tests::rig::adapter::Loopback;
use rdmem_tests::rig::driver::Faulty;
use rdmem_tests::rig::source::{METADATA, Memory};
use rdmem_tests::rig::system::Letters;
use rdmem_tests::{contents, pattern};

use crate::ends::{BLOCK, Ends, refusal, tight};
use crate::sweep::{ARENA_CALLS, Run, spared, sweep};

pub(crate) type Action = fn(&mut Ends, Remote) -> Result<()>;

/// A block with bytes that no earlier attempt had.
fn payload(ends: &Ends) -> Result<(Buf, Vec<u8>)> {
    let (mut buf, bytes) = (ends.pool.alloc()?, pattern(ends.attempts.into(), BLOCK));
    buf.bytes_mut()?.copy_from_slice(&bytes);
    Ok((buf, bytes))
}

fn flush(ends: &mut Ends, remote: Remote) -> Result<()> {
    let submitted = ends.queues[0].flush(remote.peer()).submit();
    ends.finish(0, submitted)?.result().map(drop)
}

fn landed(ends: &Ends) -> Vec<u8> {
    contents(ends.window.as_ref().unwrap())
}

pub(crate) fn put(ends: &mut Ends, remote: Remote) -> Result<()> {
    let ((buf, bytes), value) = (payload(ends)?, ends.attempts);
    let submitted = ends.queues[0].put(buf, remote.at(0)).notify(value).submit();
    let mut done = ends.finish(0, submitted)?;
    assert!(done.take_buf().unwrap().bytes()? == bytes);
    assert_eq!(done.result()?, BLOCK as u64);
    ends.expect_notification(value)?;
    assert!(landed(ends) == bytes);
    Ok(())
}

fn get(ends: &mut Ends, remote: Remote) -> Result<()> {
    let submitted = ends.queues[0].get(ends.pool.alloc()?, remote.at(0)).submit();
    let mut done = ends.finish(0, submitted)?;
    let buf = done.take_buf().unwrap();
    done.result().map(|_| assert!(buf.bytes().unwrap() == landed(ends)))
}

fn put_shared(ends: &mut Ends, remote: Remote) -> Result<()> {
    let (buf, bytes) = payload(ends)?;
    let submitted = ends.queues[0].put(buf.share()?, remote.at(0)).submit();
    let mut done = ends.finish(0, submitted)?;
    assert!(done.take_shared().unwrap().try_into_buf().is_ok());
    done.result().and_then(|_| flush(ends, remote)).map(|()| assert!(landed(ends) == bytes))
}

fn put_batch(ends: &mut Ends, remote: Remote) -> Result<()> {
    let (mut batch, (buf, bytes)) = (ends.queues[0].batch(1, 2)?, payload(ends)?);
    let buf = batch.add(buf).unwrap();
    batch.push(buf, 100.., 0).and_then(|()| batch.push(buf, ..100, BLOCK as u64 - 100)).unwrap();
    let submitted = ends.queues[0].put(batch, remote.at(0)).submit();
    let mut done = ends.finish(0, submitted)?;
    assert_eq!(done.take_batch().unwrap().pieces(), 2);
    done.result().and_then(|_| flush(ends, remote))?;
    assert!(landed(ends) == [&bytes[100..], &bytes[..100]].concat());
    Ok(())
}

fn put_small(ends: &mut Ends, remote: Remote) -> Result<()> {
    let bytes = pattern(ends.attempts.into(), 48);
    ends.queues[0].put_small(&bytes[..8], remote.at(0))?;
    ends.queues[0].put_small(&bytes[8..], remote.at(8))?;
    flush(ends, remote).map(|()| assert!(landed(ends)[..48] == bytes))
}

fn atomics(ends: &mut Ends, remote: Remote) -> Result<()> {
    ends.window.as_ref().unwrap().write_at(8, &5u64.to_ne_bytes())?;
    let submitted = ends.queues[0].fetch_add(remote.at(8), 2).submit();
    assert_eq!(ends.finish(0, submitted)?.fetched()?, 5);
    let submitted = ends.queues[0].compare_swap(remote.at(8), 7, 9).submit();
    assert_eq!(ends.finish(0, submitted)?.fetched()?, 7);
    assert_eq!(landed(ends)[8..16], 9u64.to_ne_bytes());
    Ok(())
}

fn notify(ends: &mut Ends, remote: Remote) -> Result<()> {
    let submitted = ends.queues[0].notify(remote.peer(), ends.attempts).submit();
    ends.finish(0, submitted)?.result()?;
    ends.expect_notification(ends.attempts)
}

fn cancel_and_expire(ends: &mut Ends, remote: Remote) -> Result<()> {
    for stopped in [ErrorKind::Cancelled, ErrorKind::DeadlinePassed] {
        let limit = if stopped == ErrorKind::Cancelled { Duration::MAX } else { Duration::ZERO };
        let ticket =
            ends.queues[0].put(ends.pool.alloc()?, remote.at(0)).deadline(limit).submit()?;
        (stopped == ErrorKind::Cancelled).then(|| ends.queues[0].cancel(ticket));
        let mut done = ends.finish(0, Result::<_>::Ok(ticket))?;
        assert!(done.take_buf().is_some());
        done.result().or_else(|error| if error.kind() == stopped { Ok(0) } else { Err(error) })?;
    }
    Ok(())
}

fn arm(ends: &mut Ends, remote: Remote) -> Result<()> {
    let submitted = ends.queues[0].flush(remote.peer()).deadline(Duration::from_secs(60)).submit();
    ends.finish(0, submitted)?.result()?;
    ends.queues[0].arm().map(drop)
}

pub(crate) fn revoke(ends: &mut Ends, _: Remote) -> Result<()> {
    let bytes = landed(ends);
    ends.forget_remote();
    let submitted = ends.queues[1].revoke(ends.window.take().unwrap()).submit();
    let mut done = ends.finish(1, submitted)?;
    assert!(done.result().is_ok() && done.take_buf().unwrap().bytes()? == bytes);
    Ok(())
}

fn disconnect(ends: &mut Ends, _: Remote) -> Result<()> {
    ends.part();
    Ok(())
}

fn ring(ends: &mut Ends, _: Remote) -> Result<()> {
    let ([to_target, to_sender], [sender, target]) = (ends.peers(), &mut ends.queues);
    let mut ours = sender.ring(ends.pool.alloc()?, 1024).map_err(refusal)?;
    let mut theirs = target.ring(ends.pool.alloc()?, 1024).map_err(refusal)?;
    ours.connect(sender, to_target, theirs.token())?;
    theirs.connect(target, to_sender, ours.token())?;
    // There is one slot, so the second message needs credit.
    for message in [pattern(1, 1000), pattern(2, 10)] {
        let mut into = [0; 1024];
        ours.try_send(&mut ends.queues[0], &message)?;
        ends.nudge();
        let bytes = theirs.recv(&mut ends.queues[1], &mut into, Duration::from_millis(1))?;
        assert!(into[..bytes] == message);
        ends.nudge();
    }
    Ok(())
}

/// Leaves one buffer in two requests, and a window in a third, for `close` to find.
pub(crate) fn leave_unfinished(ends: &mut Ends, remote: Remote) -> Result<()> {
    let shared = ends.pool.alloc()?.share()?;
    let window = ends.queues[0].expose(ends.pool.alloc()?, Rights::READ).map_err(refusal)?;
    for _ in 0..2 {
        let submitted = ends.queues[0].put(shared.clone(), remote.at(0)).range(..8).submit();
        ends.track(0, submitted)?;
    }
    let submitted = ends.queues[0].put(&window, remote.at(0)).range(..8).submit();
    ends.track(0, submitted).map(drop)
}

/// Builds two queues, does each action, checks that no place is lost, and closes them at work.
pub(crate) fn exercise(
    run: &mut Run,
    arena: &Arena,
    builder: impl Fn() -> Result<QueueBuilder>,
    patience: usize,
    actions: &[Action],
) -> Result<()> {
    let pool = run.step(|| arena.pool(BLOCK).max_blocks(12).build())?;
    let mut queue = || run.step(|| tight(builder()?).build());
    let mut ends = Ends::new([queue()?, queue()?], pool, patience);
    let outcome = actions.iter().try_for_each(|action| ends.act(run, action));
    let outcome = outcome.and_then(|()| {
        spared(|| ends.assert_vacant());
        ends.act(run, leave_unfinished)
    });
    ends.close(run, arena);
    outcome
}

const ACTIONS: [Action; 13] = [
    put,
    get,
    put_shared,
    put_batch,
    put_small,
    atomics,
    notify,
    cancel_and_expire,
    arm,
    ring,
    revoke,
    disconnect,
    put,
];

fn over(calls: &str, add: impl Fn(QueueBuilder, &[DeviceHandle]) -> Result<QueueBuilder>) {
    sweep(&[ARENA_CALLS, "sleep, arm, alarm", calls], |run| {
        let devices = run.devices()?;
        let arena = run.arena(Memory::shared, &devices)?;
        exercise(run, &arena, || add(Queue::builder(METADATA, Clock), &devices), 15, &ACTIONS)
    });
}

#[test]
fn two_drivers_of_the_users_lose_nothing_to_any_failed_call() {
    let net = MockNet::new();
    let driver =
        |id| Faulty::new(net.driver().with_info(|it| (it.id, it.max_piece_bytes) = (id, 1500)));
    let calls = "attach, open, connect, close, expose, revoke, import, piece, keep, poll";
    over(calls, |builder, _| Ok(builder.driver(driver(1024)).driver(driver(1025))));
}

#[test]
fn the_shared_memory_driver_loses_nothing_to_any_failed_call() {
    let calls = "watch, create, adopt, map, back, listen, connect, send, find room, receive";
    over(calls, |builder, _| Ok(builder.driver(ShmDriver::new(METADATA, Letters::default())?)));
}

#[test]
fn the_nic_driver_loses_nothing_to_any_failed_call() {
    let calls = "watch, attach, open, connect, await greeting, greet, receive, post, order, poll, \
                 destroy, arm adapter";
    over(calls, |builder, devices| {
        Ok(builder.driver(NicDriver::new(METADATA, Loopback::new(devices))?))
    });
}
