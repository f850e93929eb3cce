//! The counted pointer and the lock that everything else is built on.

use std::sync::Arc;

use loom::cell::Cell;

use super::memory::METADATA;
use super::{model, spawn};
use crate::meta::Shared;
use crate::sync::Turn;

/// loom checks each access. Dropping it is a write.
struct Plain(Cell<u32>);

// SAFETY: loom stops the model at the first access that is not ordered.
unsafe impl Sync for Plain {}

impl Drop for Plain {
    fn drop(&mut self) {
        self.0.set(0);
    }
}

#[test]
fn a_shared_value_ends_after_its_last_use() {
    let ends: [fn(Shared<Plain>); 2] = [drop, |shared| drop(shared.try_unwrap())];
    for end in ends {
        model(3, move || {
            let ours = Shared::new(METADATA, Plain(Cell::new(1))).ok().unwrap();
            let theirs = ours.clone();
            let thread = spawn(move || assert_eq!((*theirs).0.get(), 1));
            end(ours);
            thread.join().unwrap();
        });
    }
}

#[test]
fn a_turn_passes_with_its_writes() {
    model(3, || {
        let ours = Arc::new(Turn::new(Cell::new(0)));
        let count = |turn: &Turn<Cell<u32>>| {
            let mut guard = turn.take(METADATA);
            guard.set(guard.get() + 1);
            guard.without(METADATA, || ());
            guard.set(guard.get() + 1);
        };
        let theirs = Arc::clone(&ours);
        let thread = spawn(move || count(&theirs));
        count(&ours);
        thread.join().unwrap();
        assert_eq!(ours.take(METADATA).get(), 4);
    });
}
