//! The mailbox: news carries earlier writes, and an entry is used again only after it was read.

use std::sync::Arc;

use loom::cell::Cell;
use loom::thread::yield_now;

use super::{Mailbox, NOTIFICATIONS, Seen, Sent};
use crate::models::{model, spawn};

/// A mailbox, and memory whose accesses loom checks.
struct Watched(Mailbox, Cell<()>);

// SAFETY: loom stops the model at the first access to the cell that is not ordered.
unsafe impl Sync for Watched {}

fn carries_writes(send: fn(&Mailbox), has_come: fn(&Mailbox) -> bool) {
    model(3, move || {
        let ours = Arc::new(Watched(Mailbox::new(false), Cell::new(())));
        let theirs = Arc::clone(&ours);
        let target = spawn(move || has_come(&theirs.0).then(|| theirs.1.get()));
        ours.1.set(());
        send(&ours.0);
        target.join().unwrap();
    });
}

#[test]
fn a_notification_carries_earlier_writes() {
    let notify = |mailbox: &Mailbox| assert!(mailbox.notify(&mut Sent::default(), 1));
    carries_writes(notify, |mailbox| mailbox.peek(&Seen::default()).is_some());
}

#[test]
fn a_signal_carries_earlier_writes() {
    let signal = |mailbox: &Mailbox| mailbox.signal(&mut Sent::default());
    carries_writes(signal, |mailbox| mailbox.take_signals(&mut Seen::default()));
}

/// loom never lets a load see a store that runs later, which is the fault to look for. So the cell
/// stands for the first entry, and loom checks that its reading happens before its overwriting.
#[test]
fn an_entry_is_overwritten_only_after_it_was_read() {
    model(3, || {
        let ours = Arc::new(Watched(Mailbox::new(false), Cell::new(())));
        let mut sent = Sent::default();
        (0..NOTIFICATIONS).for_each(|value| assert!(ours.0.notify(&mut sent, value)));
        let theirs = Arc::clone(&ours);
        let target = spawn(move || {
            let mut seen = Seen::default();
            assert_eq!(theirs.0.peek(&seen), Some(0));
            theirs.1.get();
            theirs.0.consume(&mut seen);
        });
        while !ours.0.has_room(&mut sent) {
            yield_now();
        }
        ours.1.set(());
        assert!(ours.0.notify(&mut sent, NOTIFICATIONS));
        target.join().unwrap();
    });
}
