//! Windows over shared memory: what follows a put sees its data, and a revoke waits for a copy.

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::time::Duration;
use std::sync::{Arc, Mutex};

use loom::sync::atomic::AtomicBool;

use super::machine::{boot, boot_with};
use super::{model, shadow, spawn};
use crate::{ErrorKind, Event, Pool, Queue, Rights, Token, Window};

fn expose(queue: &mut Queue, pool: &Pool, rights: Rights) -> Window {
    let window = queue.expose(pool.alloc().unwrap(), rights).unwrap();
    shadow::track(window.as_ptr(), 16);
    window
}

/// Takes the buffer back, and writes to it.
fn revoke(queue: &mut Queue, window: Window) {
    queue.revoke(window).submit().unwrap();
    loop {
        if let Event::Done(mut done) = queue.wait(Duration::MAX).unwrap() {
            return shadow::write(done.take_buf().unwrap().as_ptr());
        }
    }
}

#[test]
fn notifications_follow_their_data_through_a_full_mailbox() {
    model(2, || {
        let ([(mut sender, peer), (mut target, _)], pool) = boot(16);
        let window = expose(&mut target, &pool, Rights::WRITE);
        let remote = sender.import(peer, window.token()).unwrap();
        // The mailbox holds two.
        (0..2).for_each(|value| _ = sender.notify(peer, value).submit().unwrap());

        let thread = spawn(move || {
            sender.put_small(&[7; 4], remote.at(0)).unwrap();
            sender.notify(peer, 2).submit().unwrap();
            (0..3).for_each(|_| _ = sender.wait(Duration::MAX).unwrap());
            sender
        });
        for expected in 0..3 {
            assert!(
                matches!(target.wait(Duration::MAX), Ok(Event::Notified { value, .. }) if value == expected)
            );
        }
        let mut word = [0; 4];
        window.read_at(0, &mut word).unwrap();
        assert_eq!(word, [7; 4]);
        thread.join().unwrap();
    });
}

/// What the sender does after the put that races.
#[derive(Clone, Copy)]
enum Then {
    Nothing,
    PutAgain,
    PutElsewhere,
    ReleaseRemote,
}

fn put_and_revoke(has_barrier: bool, has_put: bool, then: Then, disconnects: bool) {
    model(2, move || {
        let ([(mut sender, peer), (mut target, to_sender)], pool) = boot_with(16, has_barrier);
        let [window, other] = [(); 2].map(|()| expose(&mut target, &pool, Rights::WRITE));
        let [remote, elsewhere] =
            [&window, &other].map(|it| sender.import(peer, it.token()).unwrap());
        if has_put {
            sender.put_small(&[7; 4], remote.at(0)).unwrap();
        }
        let thread = spawn(move || {
            // A put that comes too late is refused, now or at the next flush.
            sender.put_small(&[7; 4], remote.at(0)).ok();
            match then {
                Then::Nothing => {}
                Then::PutAgain => _ = sender.put_small(&[7; 4], remote.at(0)),
                Then::PutElsewhere => sender.put_small(&[7; 4], elsewhere.at(0)).unwrap(),
                Then::ReleaseRemote => sender.release(remote).unwrap(),
            }
            sender
        });
        if disconnects {
            target.disconnect(to_sender).unwrap();
        }
        revoke(&mut target, window);
        thread.join().unwrap();
    });
}

#[test]
fn no_fenced_put_outlasts_a_revoke() {
    put_and_revoke(false, false, Then::Nothing, false);
}

#[test]
fn no_put_outlasts_a_revoke_that_finds_its_sender_in_another_window() {
    put_and_revoke(false, false, Then::PutElsewhere, false);
}

#[test]
fn no_put_outlasts_a_revoke_while_its_sender_stops_fencing() {
    put_and_revoke(true, false, Then::PutAgain, false);
}

#[test]
fn no_unfenced_put_outlasts_a_revoke() {
    put_and_revoke(true, true, Then::Nothing, false);
}

#[test]
fn no_unfenced_put_outlasts_a_revoke_that_its_release_spares_the_barrier() {
    put_and_revoke(true, true, Then::ReleaseRemote, false);
}

#[test]
fn no_put_outlasts_a_disconnect() {
    for is_unfenced in [false, true] {
        put_and_revoke(is_unfenced, is_unfenced, Then::Nothing, true);
    }
}

#[test]
fn an_import_never_sees_the_window_that_takes_its_place() {
    model(2, || {
        let ([(mut sender, peer), (mut target, _)], pool) = boot(16);
        let _keeps_the_arena_mapped = expose(&mut target, &pool, Rights::WRITE);
        let window = expose(&mut target, &pool, Rights::WRITE);
        let token = window.token().clone();
        let thread = spawn(move || (sender.import(peer, &token).err(), sender));
        revoke(&mut target, window);
        // On another thread, where the fence of the revoke cannot stand in for that of the listing.
        let successor = spawn(move || (expose(&mut target, &pool, Rights::READ), target, pool));
        let _kept = successor.join().unwrap();
        assert!(thread.join().unwrap().0.is_none_or(|error| error.kind() == ErrorKind::Revoked));
    });
}

#[test]
fn an_import_never_sees_half_of_a_new_window() {
    model(2, || {
        let ([(mut sender, peer), (mut target, _)], pool) = boot(16);
        // loom does not see this lock, so the token comes by a way that orders nothing.
        let post = Arc::new(Mutex::new(None));
        let theirs = Arc::clone(&post);
        let thread = spawn(move || {
            let token: Option<Token> = theirs.lock().unwrap().take();
            (token.and_then(|token| sender.import(peer, &token).err()), sender)
        });
        let window = expose(&mut target, &pool, Rights::WRITE);
        *post.lock().unwrap() = Some(window.token().clone());
        assert!(thread.join().unwrap().0.is_none_or(|error| error.kind() == ErrorKind::Revoked));
    });
}

#[test]
fn every_window_that_another_thread_drops_is_revoked() {
    model(2, || {
        let ([_, (mut target, _)], pool) = boot(16);
        let windows = [(); 2].map(|()| expose(&mut target, &pool, Rights::WRITE));
        let thread = spawn(move || (target.poll(), target).1);
        windows.into_iter().for_each(|window| shadow::write(window.as_ptr()));
        let mut target = thread.join().unwrap();
        target.poll();
        assert_eq!(pool.stats().free_blocks, 2);
    });
}

#[test]
fn of_two_sides_that_put_and_flush_one_sees_the_other() {
    model(2, || {
        let ([first, second], _pool) = boot(16);
        // They stand for the bytes of two windows, since loom keeps no old values of raw memory.
        let words = Arc::new([(); 2].map(|()| AtomicBool::new(false)));
        let run = move |(mut queue, peer): (Queue, _), side: usize| {
            words[1 - side].store(true, Relaxed);
            queue.flush(peer).run().unwrap().result().unwrap();
            (words[side].load(Relaxed), queue)
        };
        let theirs = run.clone();
        let thread = spawn(move || theirs(second, 1));
        let (has_seen, _queue) = run(first, 0);
        assert!(has_seen | thread.join().unwrap().0);
    });
}

#[derive(Clone, Copy)]
enum Look {
    FetchAdd,
    SwapThatSucceeds,
    SwapThatFails,
}

#[test]
fn a_remote_atomic_sees_what_came_before_the_value_that_it_finds() {
    for look in [Look::FetchAdd, Look::SwapThatSucceeds, Look::SwapThatFails] {
        model(2, move || {
            let ([(mut sender, peer), (mut target, _)], pool) = boot(16);
            let window = expose(&mut target, &pool, Rights::ATOMIC);
            let remote = sender.import(peer, window.token()).unwrap();
            let data = window.as_ptr().wrapping_add(8).cast_const();
            let thread = spawn(move || {
                shadow::write(window.as_ptr().wrapping_add(8));
                shadow::word(window.as_ptr()).fetch_or(1, Release);
                window
            });
            let request = match look {
                Look::FetchAdd => sender.fetch_add(remote.at(0), 2),
                Look::SwapThatSucceeds => sender.compare_swap(remote.at(0), 1, 2),
                Look::SwapThatFails => sender.compare_swap(remote.at(0), 2, 2),
            };
            if request.run().unwrap().fetched().unwrap() == 1 {
                shadow::read(data);
            }
            thread.join().unwrap();
        });
    }
}
