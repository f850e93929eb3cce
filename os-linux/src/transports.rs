//! Chooses transports by name, and makes arenas, caches and queues that suit them.

use std::fmt;
use std::path::PathBuf;

use rdmem_core::shm::ShmDriver;
use rdmem_core::{
    Arena, ArenaBuilder, Cache, CacheBuilder, DeviceHandle, Queue, QueueBuilder, Result,
};
use rdmem_os_common::Wanted;
use rustix::process::{Resource, getrlimit};

use crate::files::{self, FixedBuffers};
use crate::os::random;
use crate::sockets::{Settings, Sockets};
#[cfg(feature = "verbs")]
use crate::verbs::{Nic, Route, Verbs};
use crate::{METADATA, Pages, SystemWaiter};

/// The ways in which this process will reach its peers. `Display` shows what was chosen.
#[derive(Clone, Debug)]
pub struct Transports {
    has_shm: bool,
    shm: Settings,
    fixed: FixedBuffers,
    #[cfg(feature = "verbs")]
    routes: Vec<Route>,
}

impl Transports {
    /// Opens transports by name, with commas between. Letter case and spaces do not matter.
    ///
    /// | Name | Opens |
    /// |---|---|
    /// | `shm` | Shared memory, between processes of one machine |
    /// | `verbs` | The best RDMA device. It needs the feature `verbs` |
    /// | `verbs:mlx5_0:gid=3` | That device, with settings. Each such name adds a rail |
    /// | `auto` | `shm`, and `verbs` if that can be opened |
    pub fn open(names: &str) -> Result<Self> {
        let wanted = Wanted::parse(names, &["verbs"])?;
        let mut this = Self::without_rails(&wanted)?;
        wanted.open_rails(|text| this.add_rail(text))?;
        Ok(this)
    }

    fn without_rails(wanted: &Wanted) -> Result<Self> {
        Ok(Self {
            has_shm: wanted.has_shm,
            shm: Settings::default(),
            fixed: FixedBuffers::new()?,
            #[cfg(feature = "verbs")]
            routes: Vec::new(),
        })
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

    /// Starts an arena whose buffers can be used and exposed over these transports.
    pub fn arena(&self) -> ArenaBuilder<Pages> {
        let pages = if self.has_shm { Pages::shared() } else { Pages::private() };
        // Files can do without fixed buffers, so those get neither the locked memory that a NIC may
        // need, nor one of its 8 places in the arena.
        let can_lock =
            self.devices().next().is_none() || getrlimit(Resource::Memlock).current.is_none();
        let devices = self.devices().chain(can_lock.then_some(&self.fixed.device)).take(8);
        devices.fold(Arena::builder(METADATA, pages), ArenaBuilder::device)
    }

    /// Starts a cache whose buffers can be used with these transports.
    pub fn cache(&self) -> CacheBuilder {
        self.devices().fold(Cache::builder(METADATA), CacheBuilder::device)
    }

    /// Starts a queue with a driver for each of these transports, and those for files.
    pub fn queue(&self) -> QueueBuilder {
        let start = || {
            let mut queue =
                Queue::builder(METADATA, SystemWaiter::new()?).seed(u128::from_ne_bytes(random()?));
            if self.has_shm {
                queue = queue.driver(ShmDriver::new(METADATA, Sockets::new(self.shm.clone())?)?);
            }
            #[cfg(feature = "verbs")]
            if !self.routes.is_empty() {
                let adapter = Verbs::new(&self.routes)?;
                queue = queue.driver(rdmem_core::nic::NicDriver::new(METADATA, adapter)?);
            }
            Ok(files::add_drivers(queue, &self.fixed))
        };
        start().unwrap_or_else(QueueBuilder::failing)
    }
}

#[cfg(feature = "verbs")]
impl Transports {
    /// As [`open`](Self::open), over NICs that you have opened or adopted: one for each rail that
    /// `names` has, in order.
    pub fn open_with<'a>(names: &str, nics: impl IntoIterator<Item = &'a Nic>) -> Result<Self> {
        let (wanted, nics) = (Wanted::parse(names, &["verbs"])?, Vec::from_iter(nics));
        rdmem_core::internal::ensure!(
            wanted.rails.len() == nics.len(),
            InvalidInput,
            "{} NICs were given for {} rails; write `verbs` once for each",
            nics.len(),
            wanted.rails.len()
        );
        let (mut this, mut nics) = (Self::without_rails(&wanted)?, nics.into_iter());
        wanted.open_rails(|text| this.add_route(Route::parse(text, nics.next(), &this.routes)?))?;
        Ok(this)
    }

    /// The NIC of each rail.
    pub fn nics(&self) -> impl Iterator<Item = &Nic> {
        self.routes.iter().map(Route::nic)
    }

    fn devices(&self) -> impl Iterator<Item = &DeviceHandle> {
        self.nics().map(Nic::device)
    }

    fn add_rail(&mut self, text: &str) -> Result<()> {
        self.add_route(Route::parse(text, None, &self.routes)?)
    }

    fn add_route(&mut self, route: Route) -> Result<()> {
        let most = rdmem_core::nic::MAX_RAILS;
        rdmem_core::internal::ensure!(
            self.routes.len() < most,
            InvalidInput,
            "verbs takes {} rails at most; name fewer",
            most
        );
        self.routes.push(route);
        Ok(())
    }
}

#[cfg(not(feature = "verbs"))]
impl Transports {
    fn devices(&self) -> impl Iterator<Item = &DeviceHandle> {
        std::iter::empty()
    }

    fn add_rail(&mut self, _: &str) -> Result<()> {
        Err(rdmem_core::internal::error!(
            Unsupported,
            "this build has no verbs; build it with `--features verbs`, or use the transport `shm`"
        ))
    }
}

/// A text for [`open`](Transports::open) with each rail's device, port, GID and MTU.
impl fmt::Display for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.has_shm.then(|| "shm".to_owned()).into_iter();
        #[cfg(feature = "verbs")]
        let names = names.chain(self.routes.iter().map(Route::to_string));
        f.write_str(&names.collect::<Vec<_>>().join(","))
    }
}
