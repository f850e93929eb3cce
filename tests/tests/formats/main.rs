//! The bytes that pass between processes, as `docs/formats.md` gives them. Another release may be at
//! the other end, so a literal here never changes: a new format needs a new version or section id.

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

mod hex;
#[cfg(target_os = "linux")]
mod linux;
mod nic;
mod shared_memory;
#[cfg(windows)]
mod windows;

use hex::{assert_matches, bytes};
use rdmem::driver::Driver;
use rdmem::{Arena, DeviceHandle, Event, Pool, Queue};
use rdmem_tests::rig::Clock;
use rdmem_tests::rig::source::{METADATA, Memory};
use rdmem_tests::seal;

/// With the seed 1, its name is `35c8ed5c60c09cf3`, and its keys count on from `0a3ea5bfdcbc1b4f`.
fn queue(seed: u128, driver: impl Driver + 'static) -> Queue {
    let builder = Queue::builder(METADATA, Clock).max_peers(1).max_windows(2).max_remotes(2);
    builder.pieces_in_flight(2).seed(seed).driver(driver).build().unwrap()
}

fn pool(block_bytes: usize, devices: &[DeviceHandle]) -> Pool {
    let arena = Arena::builder(METADATA, Memory::shared()).max_bytes(1 << 20);
    let arena = devices.iter().fold(arena, |it, device| it.device(device));
    arena.build().unwrap().pool(block_bytes).build().unwrap()
}

fn events(queue: &mut Queue) -> Vec<Event> {
    std::iter::from_fn(|| queue.wait(rdmem_tests::rig::TICK).ok()).collect()
}
