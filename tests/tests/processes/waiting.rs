use std::time::Duration;

use rdmem::{ErrorKind::*, Event, Queue};
use rdmem_tests::process::{Other, assert_idle};
use rdmem_tests::{LIMIT, assert_error, done};

use crate::{meet, passive_target, set_up};

#[test]
fn an_idle_wait_is_one_sleep() {
    let mut other = Other::start(passive_target);
    let (mut queue, pool) = set_up();
    let _met = meet(&mut other, &mut queue, &pool);
    assert_idle(1..10, || {
        assert_error(queue.wait(Duration::from_millis(500)), TimedOut, &["500 ms"]);
    });
}

/// Each sleep that an event loop of the user's could make: in epoll, by level and by edge.
#[cfg(target_os = "linux")]
fn sleep(queue: &Queue, way: usize) -> impl Fn(&Queue) -> bool + use<> {
    use rustix::event::epoll::{self, EventFlags};
    let set = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
    // SAFETY: the queue, which owns it, outlives this call.
    let fd = unsafe { std::os::fd::BorrowedFd::borrow_raw(queue.wait_handle().unwrap().0 as _) };
    let flags = [EventFlags::IN, EventFlags::IN | EventFlags::ET][way];
    epoll::add(&set, fd, epoll::EventData::new_u64(0), flags).unwrap();
    move |_| {
        let mut events = [std::mem::MaybeUninit::uninit()];
        epoll::wait(&set, &mut events, Some(&LIMIT.try_into().unwrap())).unwrap().0.len() == 1
    }
}

#[cfg(windows)]
fn sleep(_: &Queue, _: usize) -> impl Fn(&Queue) -> bool + use<> {
    |queue| rdmem_tests::process::sleep_on(queue, LIMIT)
}

/// The next event, as an event loop of the user's would get it.
fn next_event(queue: &mut Queue, sleep: impl Fn(&Queue) -> bool) -> Event {
    for _ in 0..100 {
        if let Some(event) = queue.poll() {
            return event;
        }
        assert!(!queue.arm().unwrap() || sleep(queue), "a wake-up was lost");
    }
    panic!("the loop spins");
}

#[test]
fn the_users_own_loop_wakes_for_notifications_deadlines_and_deaths() {
    for way in 0..2 {
        let mut other = Other::start(|first| {
            let (mut queue, _) = set_up();
            first.connect(&mut queue);
            loop {
                if let Event::Notified { peer, value, .. } = queue.wait(LIMIT).unwrap() {
                    queue.notify(peer, value).submit().unwrap();
                }
            }
        });
        let (mut queue, _) = set_up();
        let peer = other.connect(&mut queue);
        let sleep = sleep(&queue, way);
        let next = |queue: &mut Queue| next_event(queue, &sleep);
        for round in 0..3000 {
            queue.notify(peer, round).submit().unwrap();
            done(&mut queue).result().unwrap();
            assert!(matches!(next(&mut queue), Event::Notified { value, .. } if value == round));
        }

        let (mut silent, _) = set_up();
        let (waiting, _) = queue.endpoint().unwrap();
        queue.connect(waiting, &silent.endpoint().unwrap().1).unwrap();
        queue.flush(waiting).deadline(Duration::from_millis(30)).submit().unwrap();
        assert!(
            matches!(next(&mut queue), Event::Done(done) if done.result().unwrap_err().kind() == DeadlinePassed)
        );

        std::thread::scope(|scope| {
            scope.spawn(|| (std::thread::sleep(Duration::from_millis(30)), other.kill()));
            assert!(matches!(next(&mut queue), Event::PeerLost { peer: lost, .. } if lost == peer));
        });
    }
}
