//! Memory that a NIC can use, and one queue for one-sided transfers on it, on Linux.
//!
//! This crate binds the system and re-exports `rdmem-core`, which holds the algorithms.
//!
//! ```
//! # #[cfg(target_os = "linux")] {
//! use std::time::Duration;
//! use rdmem_linux::{Event, Rights, Transports};
//!
//! let net = Transports::open("auto")?;
//! let pool = net.arena().build()?.pool(4096).build()?;
//!
//! // Two queues stand for two processes, which would swap the addresses and the token.
//! let (mut sender, mut target) = (net.queue().build()?, net.queue().build()?);
//! let (peer, sender_address) = sender.endpoint()?;
//! let (back, target_address) = target.endpoint()?;
//! sender.connect(peer, &target_address)?;
//! target.connect(back, &sender_address)?;
//! let inbox = target.expose(pool.alloc()?, Rights::WRITE)?;
//! let remote = sender.import(peer, inbox.token())?;
//!
//! let mut buf = pool.alloc()?;
//! buf.bytes_mut()?.fill(7);
//! sender.put(buf, remote.at(0)).notify(1).submit()?;
//!
//! let event = target.wait(Duration::from_secs(1))?;
//! assert!(matches!(event, Event::Notified { value: 1, .. }));
//! let mut first = [0; 4];
//! inbox.read_at(0, &mut first)?;
//! assert_eq!(first, [7; 4]);
//! # } Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![cfg(target_os = "linux")]
#![deny(unsafe_code)]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("rdmem-linux needs a 64-bit target");

mod addresses;
mod files;
mod fork;
mod headroom;
mod host;
mod mappings;
mod memfd;
mod os;
mod pages;
mod placing;
mod rows;
mod sockets;
mod transports;
#[cfg(feature = "verbs")]
pub mod verbs;
mod waiter;
mod watcher;

pub use host::METADATA;
pub use pages::Pages;
pub use placing::Machine;
pub use rdmem_core::*;
pub use rdmem_os_common::{GlobalHeap, HeapAllocator, QueueExt};
pub use transports::Transports;
pub use waiter::SystemWaiter;
