//! NetworkDirect, the RDMA interface of Windows. It is tested against a test provider, and is
//! unverified on hardware.
//!
//! [`Transports::open`](crate::Transports::open) is all that most programs need. A [`Nic`] gives
//! the [`Device`](rdmem_core::Device) for an arena or a cache that you build yourself.

mod adapter;
mod completions;
mod connection;
mod errors;
mod nic;
mod pending;
mod providers;
mod route;
mod socket_address;
mod spi;

pub(crate) use adapter::NetworkDirect;
pub use nic::Nic;
pub(crate) use route::Route;
