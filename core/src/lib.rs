//! Memory that a NIC can use, and one queue for one-sided transfers on it.
//!
//! This crate holds every algorithm of rdmem and makes no system call. It needs neither `std` nor
//! `alloc`. Programs for Linux depend on `rdmem-linux`, which re-exports it.
//!
//! ```
//! use rdmem_core::{Arena, StaticSource};
//!
//! # let (memory, bookkeeping) = (vec![0; 65 << 10].leak(), vec![0; 4 << 10].leak());
//! // Both are `&'static mut [u8]`.
//! let (source, metadata) = (StaticSource::new(memory)?, StaticSource::new(bookkeeping)?);
//! let arena = Arena::builder(metadata, source).max_bytes(32 << 10).region_bytes(4096).build()?;
//! let pool = arena.pool(256).max_blocks(64).build()?;
//!
//! let mut buf = pool.alloc()?;
//! buf.bytes_mut()?.fill(7);
//! assert_eq!(pool.stats().free_blocks, 15);
//! # Ok::<(), rdmem_core::Error>(())
//! ```
//!
//! Each layer uses only those above it:
//!
//! | Layer | Types | You can supply |
//! |---|---|---|
//! | Pages and their registration | [`Arena`], [`Budget`] | a [`Source`], a [`Device`] |
//! | Buffers | [`Pool`], [`Magazine`], [`Heap`], [`Cache`], [`Buf`] | |
//! | Transfers | [`Queue`], [`Window`], [`Remote`], [`OpenFile`], [`Batch`] | a [`driver::Driver`], a [`driver::Waiter`] |
//! | Messages | [`Ring`] | |
//!
//! Items that this reference does not show are for rdmem's other crates, and may change.
#![no_std]
#![deny(unsafe_code)]
// What only the shared-memory driver uses is idle on the targets that lack that driver.
#![cfg_attr(not(all(target_pointer_width = "64", target_has_atomic = "64")), allow(dead_code))]

#[cfg(any(test, feature = "mock"))]
extern crate alloc;
#[cfg(test)]
extern crate std;

/// Implements `Debug` with a chosen list of fields.
macro_rules! debug_fields {
    ($name:ident $(<$($generic:tt),+>)?: |$this:ident| { $($field:ident: $value:expr),* }) => {
        impl$(<$($generic),+>)? core::fmt::Debug for $name$(<$($generic),+>)? {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                let $this = self;
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($field), &$value))*
                    .finish_non_exhaustive()
            }
        }
    };
}

mod arena;
mod batch;
mod budget;
mod buf;
mod cache;
mod device;
mod direct;
pub mod driver;
mod error;
mod heap;
mod host;
#[doc(hidden)]
pub mod internal;
mod local;
mod meta;
#[cfg(any(test, feature = "mock"))]
pub mod mock;
#[cfg(all(test, loom))]
mod models;
#[doc(hidden)]
pub mod nic;
mod placement;
mod pool;
mod queue;
mod racy;
mod registry;
mod ring;
mod runs;
#[cfg(all(target_pointer_width = "64", target_has_atomic = "64"))]
#[doc(hidden)]
pub mod shm;
mod source;
mod static_source;
mod sync;
mod time;
mod window;
mod wire;

pub use arena::{Arena, ArenaBuilder, ArenaStats};
pub use batch::{Batch, BatchBuf};
pub use budget::Budget;
pub use buf::{Buf, SharedBuf};
pub use cache::{Access, Cache, CacheBuilder, CacheReader, CacheStats};
pub use device::{Device, DeviceHandle, LocalKey, Registration, RemoteKey, Span};
pub use driver::file::{FileInfo, FileMode};
pub use error::{Error, ErrorKind, Refused, Result};
pub use heap::{Heap, HeapStats};
use internal::{Host, Sharing, Watcher, ensure, error};
pub use local::{Local, LocalMut};
pub use placement::{
    Folder, MemoryKind, MemoryNode, NodeSet, PageSize, Placement, PlacementReport, Wish,
};
pub use pool::{Magazine, Pool, PoolBuilder, PoolStats};
pub use queue::{
    Done, Event, FileBuilder, FileTarget, OpenFile, Peer, Queue, QueueBuilder, Remote, Request,
    Target, Ticket,
};
pub use ring::Ring;
pub use source::{Metadata, Source};
pub use static_source::StaticSource;
pub use window::{Rights, Window};
pub use wire::{Address, Token};
