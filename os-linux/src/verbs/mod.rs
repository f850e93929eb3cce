//! InfiniBand and RoCE through libibverbs, which is loaded when it is first needed.
//!
//! Most programs need only a name, as in `Transports::open("verbs")`. This module is for listing
//! devices, and for using rdmem's memory with queue pairs of your own.
//!
//! ```no_run
//! use rdmem_linux::verbs::Nic;
//! use rdmem_linux::Transports;
//!
//! let nic = Nic::open("mlx5_0")?;
//! let net = Transports::open_with("verbs:gid=3:tc=106", [&nic])?;
//! let buf = net.arena().build()?.pool(4096).build()?.alloc()?;
//! let lkey = buf.registration(nic.device()).map(|keys| keys.local_key);
//! # Ok::<(), rdmem_linux::Error>(())
//! ```

mod adapter;
mod address;
mod completions;
mod dma_buf;
mod domain;
mod endpoint;
mod errors;
mod library;
mod nic;
mod pair;
mod ports;
mod requests;
mod route;
mod settings;

pub(crate) use adapter::Verbs;
pub use dma_buf::DmaBuf;
pub use nic::Nic;
pub use ports::{Gid, GidKind, Port};
pub(crate) use route::Route;
