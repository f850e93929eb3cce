//! The bytes that pass between processes, as `docs/formats.md` gives them. Another release may be at
//! the other end, so a literal here never changes: a new format needs a new version or section id.

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

#[cfg(target_os = "linux")]
mod linux;
mod nic;
mod shared_memory;
#[cfg(windows)]
mod windows;

use rdmem::driver::Driver;
use rdmem::{Arena, DeviceHandle, Event, Pool, Queue};
use rdmem_tests::rig::Clock;
use rdmem_tests::rig::source::{METADATA, Memory};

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

/// The bytes of hexadecimal text, in which spaces mean nothing.
fn bytes(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// Compares bytes with hexadecimal text, and returns those under each word of dots.
#[track_caller]
fn assert_matches(actual: &[u8], text: &str) -> Vec<Vec<u8>> {
    let (mut rest, mut found) = (actual, Vec::new());
    for word in text.split_whitespace() {
        let field = rest.split_off(..word.len() / 2);
        match field {
            Some(field) if word.starts_with('.') => found.push(field.to_vec()),
            _ => assert!(field.is_some_and(|it| it == bytes(word)), "no {word} in {actual:02x?}"),
        }
    }
    assert!(rest.is_empty(), "{actual:02x?} is too long");
    found
}

/// Appends zlib's CRC-32.
fn seal(body: Vec<u8>) -> Vec<u8> {
    let mut crc = u32::MAX;
    for bit in body.iter().flat_map(|byte| (0..8).map(move |place| u32::from(byte >> place & 1))) {
        crc = if crc & 1 == bit { crc >> 1 } else { crc >> 1 ^ 0xedb8_8320 };
    }
    [body, (!crc).to_le_bytes().to_vec()].concat()
}
