//! A pool of blocks, shared by two threads that each have a magazine.
#![forbid(unsafe_code)]

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

use rdmem::{Arena, METADATA, Pages, Result};

fn main() -> Result<()> {
    let arena = Arena::builder(METADATA, Pages::private()).max_bytes(64 << 20).build()?;
    let pool = arena.pool(4096).first_blocks(512).increment_blocks(512).max_blocks(4096).build()?;

    let worker = |mark: u8| {
        let mut magazine = pool.magazine(256)?;
        for _ in 0..100_000 {
            let mut buf = magazine.alloc()?;
            buf.bytes_mut()?[0] = mark;
            // Dropping it would work too, at the price of an atomic operation.
            magazine.free(buf)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| -> Result<()> {
        let other = scope.spawn(|| worker(1));
        worker(2).and(other.join().expect("the worker does not panic"))
    })?;

    let stats = pool.stats();
    println!("{} of {} blocks are free", stats.free_blocks, stats.blocks);
    Ok(())
}
