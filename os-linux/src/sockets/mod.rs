//! Shared memory between processes, which pass its descriptors over Unix sockets.

mod across;
mod endpoint;
mod name;
mod socket;
mod system;

use std::path::PathBuf;

pub(crate) use system::Sockets;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) other_users: bool,
    pub(crate) folder: Option<PathBuf>,
}
