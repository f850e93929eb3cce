//! Memory that a NIC can use, and one queue for one-sided transfers on it, on Windows.
//!
//! This crate binds the system and re-exports `rdmem-core`, which holds the algorithms. Its names
//! are those of `rdmem-linux`. NetworkDirect is tested against a test provider, and is unverified
//! on hardware.
//!
//! ```
//! # #[cfg(windows)] {
//! use std::time::Duration;
//! use rdmem_windows::{Rights, Transports};
//!
//! let net = Transports::open("auto")?;
//! let pool = net.arena().build()?.pool(4096).build()?;
//!
//! // Two queues stand for two processes, which would swap the addresses and the token.
//! let (mut reader, mut owner) = (net.queue().build()?, net.queue().build()?);
//! let (peer, reader_address) = reader.endpoint()?;
//! let (back, owner_address) = owner.endpoint()?;
//! reader.connect(peer, &owner_address)?;
//! owner.connect(back, &reader_address)?;
//! let window = owner.expose(pool.alloc()?, Rights::READ)?;
//! window.write_at(0, b"hello")?;
//!
//! let remote = reader.import(peer, window.token())?;
//! reader.get(pool.alloc()?, remote.at(0)).submit()?;
//! let rdmem_windows::Event::Done(done) = reader.wait(Duration::from_secs(1))? else { panic!() };
//! assert_eq!(done.result()?, 4096);
//! # } Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![cfg(windows)]
#![deny(unsafe_code)]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("rdmem-windows needs a 64-bit target");

mod addresses;
mod event;
mod files;
mod host;
mod letters;
pub mod nd;
mod os;
mod pages;
mod placing;
mod section;
mod transports;
mod waiter;
mod watch;

pub use host::METADATA;
pub use pages::Pages;
pub use placing::Machine;
pub use rdmem_core::*;
pub use rdmem_os_common::{GlobalHeap, HeapAllocator, QueueExt};
pub use transports::Transports;
pub use waiter::SystemWaiter;
