//! Arenas, budgets, pools and magazines.

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

mod arena;
mod budget;
mod chunks;
#[cfg(target_os = "linux")]
mod linux;
mod magazine;
mod pool;
mod shortage;
#[cfg(windows)]
mod windows;

use rdmem::mock::{MockDevice, MockSource};
use rdmem::{Arena, ArenaBuilder, DeviceHandle, METADATA};

const REGION: usize = 64 << 10;

/// An arena of 64 small regions.
fn small_arena(source: &MockSource) -> ArenaBuilder<MockSource> {
    Arena::builder(METADATA, source.clone()).max_bytes(64 * REGION).region_bytes(REGION)
}

fn handle(device: &MockDevice) -> DeviceHandle {
    DeviceHandle::new(METADATA, device.clone()).unwrap()
}

fn plain_arena() -> Arena {
    small_arena(&MockSource::new()).build().unwrap()
}
