//! What passes through the system: memory, wake-ups and deaths.

use rdmem::shm::News;
use rdmem::{ErrorKind, Event, Rights};
use rdmem_tests::rig::ledger::{self, Block};
use rdmem_tests::rig::plan::{self, Fault, Spread};
use rdmem_tests::rig::system;
use rdmem_tests::{assert_error, contents};

use super::{Process, blocks};
use crate::clock::{NOTHING, events, ms, news};

#[test]
fn each_arena_is_sent_once_and_only_while_it_has_a_window() {
    let (mut owner, mut other) = (Process::new(), Process::new());
    let ([idle], [first, second], [third]) = (blocks(), blocks(), blocks());
    drop(owner.expose(idle));
    owner.news_later();
    let _window = owner.expose(first);
    owner.connect(&mut other);
    assert_eq!(owner.sent(), [0, 1, 65]);
    let _windows = [second, third].map(|buf| owner.expose(buf));
    assert_eq!(owner.sent(), [66]);
}

#[test]
fn what_a_full_socket_refused_is_sent_later_and_the_owner_wakes_for_that() {
    let (mut owner, mut sender) = (Process::new(), Process::new());
    let (peer, _) = sender.connect(&mut owner);
    assert!(owner.queue.arm().unwrap() && owner.clock.get().alarm.is_none());
    owner.calls.get().is_full = true;
    let [window] = blocks().map(|buf| owner.expose(buf));
    let remote = sender.import(peer, &window);
    sender.queue.put_small(&[7], remote.at(0)).unwrap();
    assert!(owner.queue.arm().unwrap());
    assert_eq!((owner.clock.get().alarm, contents(&window)[0]), (Some(ms(10)), 0));
    owner.calls.get().is_full = false;
    owner.news_later();
    sender.news_later();
    assert_eq!(contents(&window)[0], 7);
}

#[test]
fn a_65th_arena_takes_the_place_of_one_that_has_no_window_left() {
    let (mut owner, mut sender) = (Process::new(), Process::new());
    let (peer, _) = sender.connect(&mut owner);
    let mut windows =
        Vec::from_iter((0..64).flat_map(|_| blocks::<1>()).map(|it| owner.expose(it)));
    for (value, place) in [(1, 5), (2, 9), (3, 63)] {
        let [buf] = blocks();
        let refused = owner.queue.expose(buf, Rights::WRITE).unwrap_err();
        assert_error(Err::<(), _>(refused.error), ErrorKind::Exhausted, &["64 shared arenas"]);
        drop(windows.remove(place));
        owner.news_later();
        windows.push(owner.expose(refused.value.unwrap()));
        for window in &windows {
            let remote = sender.import(peer, window);
            sender.queue.put_small(&[value], remote.at(0)).unwrap();
            sender.queue.release(remote).unwrap();
            assert_eq!(contents(window)[0], value);
        }
    }
    assert_eq!(owner.sent()[66..], [128 + 5, 128 + 10, 192 + 10]);
}

#[test]
fn a_peer_that_sends_its_control_memory_again_or_an_unknown_label_is_lost() {
    for label in [0, 1, 2, 63] {
        let (mut ours, mut theirs) = (Process::new(), Process::new());
        ours.connect(&mut theirs);
        system::with(|office| {
            let letter = News::Object(label, Block::new(8192, 4096));
            office.news.values_mut().next().unwrap().push_back(letter);
        });
        assert_eq!(ours.news_later(), ["lost PeerLost"]);
    }
}

#[test]
fn a_peer_is_woken_only_while_it_sleeps_and_only_once() {
    let (mut sender, mut target) = (Process::new(), Process::new());
    let (peer, _) = sender.connect(&mut target);
    let mut wakes_after_two = || {
        (0..2).for_each(|value| drop(sender.queue.notify(peer, value).run().unwrap()));
        sender.calls.get().wakes
    };
    assert!(target.queue.arm().unwrap() && target.queue.poll().is_none());
    assert_eq!(wakes_after_two(), 0);
    events(&mut target.queue);
    assert!(target.queue.arm().unwrap());
    assert_eq!(wakes_after_two(), 1);
}

#[test]
fn a_put_waits_with_its_notification_while_the_mailbox_is_full() {
    let (mut sender, mut target) = (Process::new(), Process::new());
    let (peer, _) = sender.connect(&mut target);
    let [window, buf] = blocks();
    let (window, buf) = (target.expose(window), buf.share().unwrap());
    let remote = sender.import(peer, &window);
    for value in 0..260 {
        sender.queue.put(buf.clone(), remote.at(0)).notify(value).submit().unwrap();
    }
    assert_eq!(news(&mut sender.queue), ["done 64"; 256]);
    assert_eq!(news(&mut target.queue).len(), 256);
    assert_eq!(news(&mut sender.queue), ["done 64"; 4]);
    assert_eq!(news(&mut target.queue), [256, 257, 258, 259].map(|it| format!("notified {it}")));
}

#[test]
fn one_peers_notifications_do_not_starve_anothers() {
    let (mut target, mut senders) = (Process::new(), [(); 2].map(|()| Process::new()));
    let peers = senders.each_mut().map(|sender| sender.connect(&mut target).0);
    for (sender, peer) in senders.iter_mut().zip(peers) {
        (0..250).for_each(|value| drop(sender.queue.notify(peer, value).run().unwrap()));
    }
    let events = events(&mut target.queue);
    let is_seconds = |it: &&Event| matches!(it, Event::Notified { peer, .. } if peer.index() == 1);
    let share = events[..200].iter().filter(is_seconds).count();
    assert!((60..140).contains(&share), "{share} of the first 200");
}

#[test]
fn a_sender_that_never_polls_learns_of_a_death_within_10_ms() {
    let (mut sender, mut target) = (Process::new(), Process::new());
    let (peer, _) = sender.connect(&mut target);
    let [window, buf] = blocks();
    let (window, buf) = (target.expose(window), buf.share().unwrap());
    let remote = sender.import(peer, &window);
    assert_eq!(sender.news_later(), NOTHING);
    system::with(|office| office.news.values_mut().next().unwrap().push_back(News::Gone));
    for pause in [9, 1] {
        sender.clock.get().now += ms(pause);
        sender.queue.put(buf.clone(), remote.at(0)).submit().unwrap();
    }
    assert_eq!(news(&mut sender.queue), ["done 64", "failed PeerLost", "lost PeerLost"]);
}

#[test]
fn a_peers_control_memory_is_backed_before_it_is_used() {
    // Each letter is received, mapped and backed.
    for after in [2, 5] {
        let (mut ours, mut theirs) = (Process::new(), Process::new());
        rdmem::mock::connect(&mut ours.queue, &mut theirs.queue).unwrap();
        plan::set(Some(Fault { after, spread: Spread::Once, kind: ErrorKind::OutOfMemory }));
        assert_eq!(ours.news_later(), ["lost OutOfMemory"]);
        assert_eq!(plan::failed(), ["back"]);
        drop((ours, theirs));
        rdmem_tests::rig::reset();
    }
}

fn mappings() -> usize {
    ledger::sums().tallies.iter().filter(|&&name| name == "mapping").count()
}

#[test]
fn a_peer_whose_door_is_found_shut_is_lost_before_the_system_says_so() {
    let (mut sender, mut target) = (Process::new(), Process::new());
    let (peer, back) = sender.connect(&mut target);
    target.queue.disconnect(back).unwrap();
    system::with(|office| office.news.values_mut().for_each(|news| news.clear()));
    sender.queue.notify(peer, 1).submit().unwrap();
    assert_eq!(news(&mut sender.queue), ["failed PeerLost", "lost PeerLost"]);
}

#[test]
fn what_a_lost_peer_sends_is_not_mapped() {
    let (mut ours, mut theirs) = (Process::new(), Process::new());
    ours.connect(&mut theirs);
    let before = mappings();
    let letters = [2, 64].map(|label| News::Object(label, Block::new(8192, 4096)));
    system::with(|office| office.news.values_mut().next().unwrap().extend(letters));
    assert_eq!(ours.news_later(), ["lost PeerLost"]);
    assert_eq!(mappings(), before);
}

#[test]
fn a_disconnect_unmaps_all_of_a_peer_whose_window_was_imported() {
    let (mut sender, mut owner) = (Process::new(), Process::new());
    let before = mappings();
    let (peer, back) = sender.connect(&mut owner);
    let [window] = blocks().map(|buf| owner.expose(buf));
    sender.import(peer, &window);
    assert!(mappings() > before);
    sender.queue.disconnect(peer).unwrap();
    owner.queue.disconnect(back).unwrap();
    assert_eq!(mappings(), before);
}
