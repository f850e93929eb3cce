//! Windows over shared memory: notifications follow their data, and a revoke waits for a copy.

use core::ptr;
use core::time::Duration;

use super::machine::boot;
use super::{model, shadow, spawn};
use crate::{Event, Rights};

#[test]
fn notifications_follow_their_data_through_a_full_mailbox() {
    model(2, || {
        let ([(mut sender, peer), (mut target, _)], pool) = boot(16);
        let window = target.expose(pool.alloc().unwrap(), Rights::WRITE).unwrap();
        shadow::track(window.as_ptr(), 16);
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

#[test]
fn no_put_touches_a_buffer_once_its_revoke_has_completed() {
    model(3, || {
        let ([(mut sender, peer), (mut target, _)], pool) = boot(16);
        let window = target.expose(pool.alloc().unwrap(), Rights::WRITE).unwrap();
        shadow::track(window.as_ptr(), 16);
        let remote = sender.import(peer, window.token()).unwrap();

        let thread = spawn(move || (sender.put_small(&[7; 4], remote.at(0)).unwrap(), sender).1);
        target.revoke(window).submit().unwrap();
        let Ok(Event::Done(mut done)) = target.wait(Duration::MAX) else { panic!() };
        shadow::copied(ptr::null(), done.take_buf().unwrap().as_ptr(), 4);
        thread.join().unwrap();
    });
}
