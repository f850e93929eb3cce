//! Small queues and memory on the rig.

use rdmem::nic::NicDriver;
use rdmem::shm::ShmDriver;
use rdmem::{Arena, DeviceHandle, Pool, Queue};

use crate::rig::adapter::Loopback;
use crate::rig::ledger::{self, Sums};
use crate::rig::source::{Card, METADATA, Memory, PAGE};
use crate::rig::system::Letters;
use crate::rig::{self, Clock};

pub const BLOCK: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Shm,
    Nic,
}

/// Runs a test with the devices that a transport needs, and asserts that it leaves nothing behind.
pub fn on_rig(transport: Transport, test: impl FnOnce(&[DeviceHandle])) {
    rig::reset();
    let rails = if transport == Transport::Nic { 2 } else { 0 };
    test(&Vec::from_iter((0..rails).map(|_| DeviceHandle::new(METADATA, Card).unwrap())));
    assert_eq!(ledger::sums(), Sums::default());
    rig::reset();
}

pub fn queue(seed: u128, devices: &[DeviceHandle]) -> Queue {
    let builder = Queue::builder(METADATA, Clock).seed(seed).depth(4).pieces_in_flight(2);
    let builder = builder.max_peers(1).max_files(1).max_windows(4).max_remotes(4);
    let builder = match devices {
        [] => builder.driver(ShmDriver::new(METADATA, Letters::default()).unwrap()),
        _ => builder.driver(NicDriver::new(METADATA, Loopback::new(devices)).unwrap()),
    };
    builder.build().unwrap()
}

/// Its blocks fill its arena, so that guard bytes follow the last.
pub fn pool(memory: Memory, devices: &[DeviceHandle]) -> Pool {
    let arena = Arena::builder(METADATA, memory).max_bytes(PAGE);
    let arena = devices.iter().fold(arena, |it, device| it.device(device));
    arena.build().unwrap().pool(BLOCK).build().unwrap()
}
