//! Chooses transports by name, and makes arenas, caches and queues that suit them.

use std::fmt;
use std::path::PathBuf;

use rdmem_core::internal::ensure;
use rdmem_core::nic::NicDriver;
use rdmem_core::shm::ShmDriver;
use rdmem_core::{Arena, ArenaBuilder, Cache, CacheBuilder, Queue, QueueBuilder, Result};
use rdmem_os_common::Wanted;

use crate::letters::Letters;
use crate::nd::{NetworkDirect, Nic, Route};
use crate::{METADATA, Pages, SystemWaiter, files, os};

/// The ways in which this process will reach its peers. `Display` shows what was chosen.
#[derive(Clone, Debug)]
pub struct Transports {
    has_shm: bool,
    other_users: bool,
    route: Option<Route>,
}

impl Transports {
    /// Opens transports by name, with commas between. Letter case and spaces do not matter.
    ///
    /// | Name | Opens |
    /// |---|---|
    /// | `shm` | Shared memory, between processes of one machine |
    /// | `nd`, or `verbs` | The first NetworkDirect adapter |
    /// | `nd:192.0.2.1:connect=5m` | The adapter that has this address, with settings |
    /// | `auto` | `shm`, and `nd` if that can be opened |
    pub fn open(names: &str) -> Result<Self> {
        let wanted = Wanted::parse(names, &["nd", "verbs"])?;
        ensure!(
            wanted.rails.len() <= 1,
            Unsupported,
            "a queue uses one NetworkDirect adapter, not {}; name one",
            wanted.rails.len()
        );
        let mut route = None;
        wanted.open_rails(|text| Route::parse(text).map(|opened| route = Some(opened)))?;
        Ok(Self { has_shm: wanted.has_shm, other_users: false, route })
    }

    /// Lets processes of other users connect over shared memory. Both sides must allow it, and
    /// Windows must let each open the other to duplicate its handles.
    #[must_use]
    pub fn allow_other_users(self) -> Self {
        Self { other_users: true, ..self }
    }

    /// Does nothing, since shared memory needs no sockets on Windows.
    #[must_use]
    pub fn socket_folder(self, _folder: impl Into<PathBuf>) -> Self {
        self
    }

    /// The NetworkDirect adapter, if there is one.
    pub fn nics(&self) -> impl Iterator<Item = &Nic> {
        self.route.iter().map(|route| &route.nic)
    }

    /// Starts an arena whose buffers can be used and exposed over these transports.
    pub fn arena(&self) -> ArenaBuilder<Pages> {
        let pages = if self.has_shm { Pages::shared() } else { Pages::private() };
        self.nics().map(Nic::device).fold(Arena::builder(METADATA, pages), ArenaBuilder::device)
    }

    /// Starts a cache whose buffers can be used with these transports.
    pub fn cache(&self) -> CacheBuilder {
        self.nics().map(Nic::device).fold(Cache::builder(METADATA), CacheBuilder::device)
    }

    /// Starts a queue with a driver for each of these transports, and those for files.
    pub fn queue(&self) -> QueueBuilder {
        let start = || {
            let mut queue = Queue::builder(METADATA, SystemWaiter::new()?).seed(os::random());
            if self.has_shm {
                queue = queue.driver(ShmDriver::new(METADATA, Letters::new(self.other_users)?)?);
            }
            if let Some(route) = &self.route {
                queue = queue.driver(NicDriver::new(METADATA, NetworkDirect::new(route)?)?);
            }
            Ok(files::add_drivers(queue))
        };
        start().unwrap_or_else(QueueBuilder::failing)
    }
}

/// A text for [`open`](Transports::open) with the adapter's address.
impl fmt::Display for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shm = self.has_shm.then(|| "shm".to_owned());
        let names = shm.into_iter().chain(self.route.iter().map(Route::to_string));
        f.write_str(&names.collect::<Vec<_>>().join(","))
    }
}
