//! What `rdmem-linux` and `rdmem-windows` share, and the core cannot hold because it needs `std`.
//!
//! Depend on one of those crates instead. Only what they re-export is stable.
//!
//! ```
//! let wanted = rdmem_os_common::Wanted::parse(" SHM, verbs:mlx5_0", &["verbs"])?;
//! assert!(wanted.has_shm && wanted.rails == ["mlx5_0"]);
//! # Ok::<(), rdmem_core::Error>(())
//! ```
#![deny(unsafe_code)]

mod allocators;
mod bookkeeping;
pub mod files;
mod names;
mod nesting;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

pub use allocators::{GlobalHeap, HeapAllocator};
pub use bookkeeping::{Bookkeeping, Mapper};
pub use names::Wanted;

/// Writes the system's description of an `errno` or a Windows error code.
pub fn describe(code: i32, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(f, "{}", io::Error::from_raw_os_error(code))
}

/// For a lock whose holders never leave its value half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
