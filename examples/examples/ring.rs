//! One process sends many short messages through a small ring, and the other adds them up.
#![forbid(unsafe_code)]

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

use std::time::Duration;

use anyhow::Result;
use rdmem::{Ring, Transports};
use rdmem_examples::Partner;

const LIMIT: Duration = Duration::from_secs(10);
const SLOT_BYTES: usize = 64;
const MESSAGES: u64 = 10_000;

fn main() -> Result<()> {
    let mut other = Partner::either()?;
    let net = Transports::open("auto")?;
    let pool =
        net.arena().build()?.pool(Ring::buf_bytes(16, SLOT_BYTES)).align(SLOT_BYTES).build()?;
    let mut queue = net.queue().build()?;
    let peer = other.connect(&mut queue)?;

    let mut ring = queue.ring(pool.alloc()?, SLOT_BYTES)?;
    let token = other.swap(ring.token())?;
    ring.connect(&mut queue, peer, &token)?;

    let mut word = [0; 8];
    if other.started_by_us() {
        for number in 1..=MESSAGES {
            // This sleeps whenever the reader is 16 messages behind.
            ring.send(&mut queue, &number.to_le_bytes(), LIMIT)?;
        }
        ring.recv(&mut queue, &mut word, LIMIT)?;
        println!("the sum is {}", u64::from_le_bytes(word));
    } else {
        let mut sum = 0;
        for _ in 0..MESSAGES {
            ring.recv(&mut queue, &mut word, LIMIT)?;
            sum += u64::from_le_bytes(word);
        }
        ring.send(&mut queue, &sum.to_le_bytes(), LIMIT)?;
    }
    other.swap(b"").map(drop)
}
