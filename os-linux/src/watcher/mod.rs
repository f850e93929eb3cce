//! Learns from userfaultfd which ranges lose their pages, for the watched cache.

mod log;
mod maps;
mod monitor;
mod uffd;

pub(crate) use monitor::{forget_parents, shared};
