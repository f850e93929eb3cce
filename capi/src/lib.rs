//! librdmem: the C interface of rdmem. `./install PREFIX` builds and installs it.
//!
//! ```
//! use std::{ffi::c_void, ptr};
//! use rdmem::rdmem_status::{self, *};
//!
//! // As `rdmem.h` declares them.
//! unsafe extern "C" {
//!     fn rdmem_arena_create(options: *const c_void, arena: *mut *mut c_void) -> rdmem_status;
//!     fn rdmem_destroy(handle: *mut c_void) -> rdmem_status;
//! }
//!
//! let mut arena = ptr::null_mut();
//! // SAFETY: null options mean the defaults, and any value may be passed as a handle.
//! unsafe {
//!     assert_eq!(rdmem_arena_create(ptr::null(), &mut arena), RDMEM_OK);
//!     assert_eq!(rdmem_destroy(arena), RDMEM_OK);
//!     assert_eq!(rdmem_destroy(arena), RDMEM_WRONG_OWNER);
//! }
//! ```
//!
//! cbindgen makes `include/rdmem.h` from the public items, so their comments are written for C.
//! Only that header is stable. A Rust program uses `rdmem-linux` or `rdmem-windows` instead.
//!
//! # Safety
//!
//! Every function has the same contract, which the SAFETY comments call *the header's rules*. Each
//! pointer is null, or valid for what its type and its comment say; each handle is used by the
//! threads that the comment allows; and nothing is destroyed while another call has it.
#![deny(unsafe_code)]
#![cfg(any(target_os = "linux", windows))]
#![allow(non_camel_case_types, reason = "the names are C's")]
#![allow(private_interfaces, reason = "a handle's object only marks its type")]
#![allow(clippy::missing_safety_doc, reason = "the crate states the one contract")]

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

// The header keeps this order, which the blank lines shield from rustfmt.
mod status;

mod object;

mod net;

mod device;

mod budget;

mod arena;

mod pool;

mod magazine;

mod heap;

mod cache;

mod queue;

mod peer;

mod window;

mod request;

mod event;

mod batch;

mod ring;

mod file;

mod query;

mod args;
mod callbacks;
mod exposed;
mod growable;
mod handle;
mod launch;
mod lender;
mod nics;
mod reentry;
mod sparse;
mod states;
mod tickets;
mod withheld;

pub use {
    arena::*, batch::*, budget::*, cache::*, device::*, event::*, file::*, handle::*, heap::*,
    magazine::*, net::*, object::*, peer::*, pool::*, query::*, queue::*, request::*, ring::*,
    status::*, window::*,
};
