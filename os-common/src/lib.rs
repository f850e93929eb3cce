//! What `rdmem-linux` and `rdmem-windows` share, and the core cannot hold because it needs `std`.
//!
//! Depend on one of those crates instead. They re-export all that is shown here, and the rest can
//! change in any release.
//!
//! ```
//! # #[cfg(target_os = "linux")] use rdmem_linux as rdmem;
//! # #[cfg(windows)] use rdmem_windows as rdmem;
//! use rdmem::{Arena, HeapAllocator, METADATA, Pages};
//!
//! let heap = Arena::builder(METADATA, Pages::private()).build()?.heap()?;
//! let number = allocator_api2::boxed::Box::new_in(7u8, HeapAllocator::new(&heap));
//! assert!(heap.owns(&*number));
//! # Ok::<(), rdmem::Error>(())
//! ```
#![deny(unsafe_code)]

mod allocator;
mod bookkeeping;
mod endpoints;
#[doc(hidden)]
pub mod errors;
#[doc(hidden)]
pub mod files;
mod global;
mod mailbox;
mod names;
mod nesting;
mod queue_ext;

use std::alloc::Layout;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use allocator::HeapAllocator;
pub use global::GlobalHeap;
pub use queue_ext::QueueExt;
#[doc(hidden)]
pub use {
    bookkeeping::{Bookkeeping, Mapper},
    endpoints::Endpoints,
    mailbox::{Bell, Mailbox},
    names::{Wanted, rail_words},
    nesting::outside_global_heap,
};

/// For a lock whose holders never leave its value half changed.
#[doc(hidden)]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Aligns a reservation to its own size, up to 1 GiB, so that pools can align blocks as far.
#[doc(hidden)]
pub fn naturally_aligned(layout: Layout) -> Layout {
    layout.align_to(1 << layout.size().clamp(1, 1 << 30).ilog2()).unwrap_or(layout)
}
