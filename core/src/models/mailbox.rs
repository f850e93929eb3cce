//! The mailbox: an entry is used again only after its reader has finished with it.

use std::sync::Arc;

use loom::cell::Cell;
use loom::thread::yield_now;

use super::{Mailbox, NOTIFICATIONS, Seen, Sent};
use crate::models::{model, spawn};

/// loom never lets a load see a store that runs later, which is the fault to look for. So a cell
/// stands for the first entry, and loom checks that its reading happens before its overwriting.
struct Watched(Mailbox, Cell<()>);

// SAFETY: loom stops the model at the first access to the cell that is not ordered.
unsafe impl Sync for Watched {}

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
