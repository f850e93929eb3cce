//! Exact limits, counts and orders of events in the core, over stand-ins that the tests steer.

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

mod cache;
mod clock;
mod drivers;
mod firmware;
mod heap;
mod nic;
mod nodes;
mod pool;
mod ring;
mod shm;
mod sizes;
mod sources;
