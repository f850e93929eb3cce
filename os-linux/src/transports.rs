//! Chooses transports by name, and makes arenas and queues that suit them.

use std::path::PathBuf;

use rdmem_core::shm::ShmDriver;
use rdmem_core::{Arena, ArenaBuilder, Cache, CacheBuilder, Queue, QueueBuilder, Result, error};

use crate::os::random;
use crate::sockets::{Settings, Sockets};
use crate::{Epoll, METADATA, Pages};

/// The ways in which this process will reach its peers.
#[derive(Clone, Debug)]
pub struct Transports {
    shm: Settings,
}

impl Transports {
    /// Opens `"shm"`, shared memory between processes of one machine, or `"auto"`, which is every
    /// transport that can be used here. Letter case and surrounding spaces do not matter.
    pub fn open(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "auto" | "shm" => Ok(Self { shm: Settings::default() }),
            _ => Err(error!(
                Unsupported,
                "this build has no transport of that name; use `auto` or `shm`"
            )),
        }
    }

    /// Lets processes of other users connect over shared memory. Both sides must allow it.
    #[must_use]
    pub fn allow_other_users(mut self) -> Self {
        self.shm.other_users = true;
        self
    }

    /// Connects over shared memory through sockets in `folder`, for peers in other network
    /// namespaces that see it at the same absolute path, of up to 84 bytes.
    ///
    /// A socket's file is removed once its peer has connected. A process that is killed before
    /// then leaves it behind, which never happens by default.
    #[must_use]
    pub fn socket_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.shm.folder = Some(folder.into());
        self
    }

    /// Starts an arena whose buffers can be exposed over these transports.
    pub fn arena(&self) -> ArenaBuilder<Pages> {
        Arena::builder(METADATA, Pages::shared())
    }

    /// Starts a cache whose buffers can be used with these transports.
    pub fn cache(&self) -> CacheBuilder {
        Cache::builder(METADATA)
    }

    /// Starts a queue with a driver for each of these transports.
    pub fn queue(&self) -> QueueBuilder {
        let start = || {
            let shm = ShmDriver::new(METADATA, Sockets::new(self.shm.clone())?)?;
            Ok(Queue::builder(METADATA, Epoll::new()?)
                .seed(u128::from_ne_bytes(random()?))
                .driver(shm))
        };
        start().unwrap_or_else(QueueBuilder::failing)
    }
}
