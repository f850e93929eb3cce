//! A sender stops fencing in a window that it uses heavily. Its owner must then fence for it.

use std::mem::take;

use rdmem::{ErrorKind, Remote, Window};
use rdmem_tests::assert_error;

use super::{Process, blocks};
use crate::clock::{NOTHING, news};

const HEAVY: usize = 70_000;

/// A sender, an owner, and windows that have had so many puts.
fn used<const N: usize>(
    puts: [usize; N],
    lacks_barrier: bool,
) -> (Process, Process, [(Window, Remote); N]) {
    let (mut sender, mut owner) = (Process::new(), Process::new());
    owner.calls.get().lacks_barrier = lacks_barrier;
    let (peer, _) = sender.connect(&mut owner);
    let windows = blocks().map(|buf| {
        let window = owner.expose(buf);
        let remote = sender.import(peer, &window);
        (window, remote)
    });
    for ((_, remote), puts) in windows.iter().zip(puts) {
        (0..puts).for_each(|_| sender.queue.put_small(&[1], remote.at(0)).unwrap());
    }
    (sender, owner, windows)
}

fn barriers_to_revoke(owner: &mut Process, window: Window) -> usize {
    owner.queue.revoke(window).submit().unwrap();
    assert_eq!(news(&mut owner.queue), ["done 0"]);
    take(&mut owner.calls.get().barriers)
}

#[test]
fn each_heavily_used_window_costs_one_barrier_and_no_other_does() {
    let (_sender, mut owner, windows) = used([1, HEAVY, 60_000, HEAVY, 0], false);
    let barriers = windows.map(|(window, _)| barriers_to_revoke(&mut owner, window));
    assert_eq!(barriers, [0, 1, 0, 1, 0]);
}

#[test]
fn a_sender_keeps_fencing_for_an_owner_that_has_no_barrier() {
    let (_sender, mut owner, [(window, _)]) = used([HEAVY], true);
    assert_eq!(barriers_to_revoke(&mut owner, window), 0);
}

#[test]
fn a_release_spares_the_barrier_unless_a_forked_child_made_it() {
    for is_inherited in [false, true] {
        let (mut sender, mut owner, [_, (window, remote)]) = used([0, HEAVY], false);
        sender.calls.get().is_inherited = is_inherited;
        sender.queue.release(remote).unwrap();
        assert_eq!(barriers_to_revoke(&mut owner, window), usize::from(is_inherited));
    }
}

#[test]
fn a_window_is_shut_at_once_and_comes_back_only_after_a_barrier_has_worked() {
    let (mut sender, mut owner, [(window, remote)]) = used([HEAVY], false);
    owner.calls.get().fails_barrier = true;
    owner.queue.revoke(window).submit().unwrap();
    assert_eq!(news(&mut owner.queue), NOTHING);
    sender.queue.put_small(&[2], remote.at(0)).unwrap();
    assert_error(
        sender.queue.flush(remote.peer()).run().unwrap().result(),
        ErrorKind::Revoked,
        &[],
    );
    owner.calls.get().fails_barrier = false;
    assert_eq!(news(&mut owner.queue), ["done 0"]);
}

#[test]
fn a_disconnect_needs_a_barrier_of_its_own_and_passes_nothing_on_meanwhile() {
    let (mut sender, mut owner, [(window, _), (_heavy, remote)]) = used([HEAVY; 2], false);
    sender.queue.notify(remote.peer(), 1).run().unwrap();
    let Some(rdmem::Event::Notified { peer, .. }) = owner.queue.poll() else { panic!() };
    assert_eq!(barriers_to_revoke(&mut owner, window), 1);
    sender.queue.notify(remote.peer(), 2).run().unwrap();
    owner.queue.disconnect(peer).unwrap();
    assert_eq!(news(&mut owner.queue), NOTHING);
    assert_eq!(owner.calls.get().barriers, 1);
}
