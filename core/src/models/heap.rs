//! The heap: a block passes between owners with its writes, and one teardown follows the last use.

use super::memory::{METADATA, Pages};
use super::{model, shadow, spawn};
use crate::mock::MockSource;
use crate::{Arena, Heap};

fn heap(source: &MockSource) -> Heap {
    let arena = Arena::builder(METADATA, Pages::new(source)).max_bytes(2 * 4096).region_bytes(4096);
    arena.build().unwrap().heap().unwrap()
}

#[test]
fn a_block_passes_from_owner_to_owner_with_its_writes() {
    for bytes in [64, 4096] {
        model(2, move || {
            let heap = heap(&MockSource::new());
            shadow::track(heap.alloc(bytes, 1).unwrap().as_ptr(), 4);
            let write = move |heap: &Heap| {
                shadow::write(heap.alloc(bytes, 1).unwrap().as_ptr());
            };
            let other = heap.clone();
            let thread = spawn(move || write(&other));
            write(&heap);
            thread.join().unwrap();
            assert_eq!(heap.stats().bufs, 0);
        });
    }
}

#[test]
fn whoever_comes_last_destroys_the_heap_once() {
    for bytes in [64, 4096] {
        model(2, move || {
            let source = MockSource::new();
            let heap = heap(&source);
            let (buf, seen) = (heap.alloc(bytes, 1).unwrap(), source.clone());
            let thread = spawn(move || assert_eq!((seen.commits(), drop(buf)).0, 1));
            drop(heap);
            thread.join().unwrap();
            assert_eq!((source.commits(), source.reservations()), (0, 0));
        });
    }
}
