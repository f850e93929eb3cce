//! Batches that the queue must not copy by its shortcut.

use rdmem::mock::{METADATA, MockSource};
use rdmem::{Arena, Batch, Buf};
use rdmem_tests::contents;

use super::{Process, blocks};
use crate::clock::news;

/// Puts the first byte of each buffer at the next offset.
fn first_bytes<const N: usize>(process: &Process, bufs: [Buf; N]) -> Batch {
    let mut batch = process.queue.batch(N, N).unwrap();
    for (offset, buf) in (0..).zip(bufs) {
        let name = batch.add(buf).unwrap();
        batch.push(name, ..1, offset).unwrap();
    }
    batch
}

fn filled_with<const N: usize>(byte: u8) -> [Buf; N] {
    blocks().map(|mut buf| {
        buf.bytes_mut().unwrap().fill(byte);
        buf
    })
}

#[test]
fn a_batch_stops_at_memory_that_the_cpu_cannot_access() {
    let (mut sender, mut owner) = (Process::new(), Process::new());
    let (peer, _) = sender.connect(&mut owner);
    let [window] = filled_with(1).map(|buf| owner.expose(buf));
    let remote = sender.import(peer, &window);
    let device = Arena::builder(METADATA, MockSource::device_only()).max_bytes(4096).build();
    let hidden = device.unwrap().pool(64).build().unwrap().alloc().unwrap();
    let [first, last] = filled_with(2);
    let batch = first_bytes(&sender, [first, hidden, last]);
    sender.queue.put(batch, remote.at(0)).submit().unwrap();
    assert_eq!(news(&mut sender.queue), ["failed Unsupported"]);
    assert_eq!(contents(&window)[..3], [2, 1, 1]);
}

#[test]
fn a_batch_does_not_overtake_a_put_that_had_to_wait_for_the_windows_memory() {
    let (mut sender, mut owner) = (Process::new(), Process::new());
    let (peer, _) = sender.connect(&mut owner);
    owner.calls.get().is_full = true;
    let [window] = blocks().map(|buf| owner.expose(buf));
    let (remote, [buf]) = (sender.import(peer, &window), filled_with(1));
    sender.queue.put(buf, remote.at(0)).submit().unwrap();
    owner.calls.get().is_full = false;
    owner.news_later();
    // This finds the memory, and starts no waiting work.
    let remote = sender.import(peer, &window);
    let batch = first_bytes(&sender, filled_with::<3>(2));
    sender.queue.put(batch, remote.at(0)).submit().unwrap();
    assert_eq!(sender.news_later(), ["done 64", "done 3"]);
    assert_eq!(contents(&window)[..4], [2, 2, 2, 1]);
}
