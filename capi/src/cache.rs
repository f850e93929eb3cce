//! The cache of registrations of the program's own memory, and its readers.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use rdmem::{Access, Buf, CacheBuilder, CacheReader, METADATA};

use crate::arena::Arena;
use crate::args::{SetUnlessZero, address, array, check_flags, out};
use crate::budget::Budget;
use crate::device::Device;
use crate::growable;
use crate::handle::create;
use crate::lender::Lender;
use crate::net::Net;
use crate::object::{Object, OneThread};
use crate::query::*;
use crate::rdmem_status::RDMEM_WRONG_OWNER;
use crate::status::{Failure, Result, call, require};
use crate::tickets::Tickets;
use crate::window::{RDMEM_ATOMIC, RDMEM_READ, RDMEM_WRITE};
use crate::{rdmem_arena, rdmem_budget, rdmem_cache, rdmem_device, rdmem_keys};
use crate::{rdmem_net, rdmem_reader, rdmem_status};

/// A cache's flag: have Linux report unmapped memory, so that you need not invalidate. Each look-up
/// then makes a system call.
pub const RDMEM_WATCHED: u32 = 2048;
/// An access: the device itself may write to the memory.
pub const RDMEM_LOCAL_WRITE: u32 = 8;
/// An access: the registration ends with its lease, and so never needs invalidating.
pub const RDMEM_UNCACHED: u32 = 16;

/// The settings of a cache.
#[repr(C)]
#[derive(Debug)]
pub struct rdmem_cache_options {
    /// The sizeof of this struct.
    pub size: usize,
    /// Registers memory with this net's NICs.
    pub net: rdmem_net,
    /// More devices to register it with: up to 8, counting the net's.
    pub devices: *const rdmem_device,
    /// How many there are.
    pub device_count: usize,
    /// Up to 15 arenas whose blocks it serves from their own registrations. Through a reader, any
    /// part of such a block can be in many requests at once; but its pool does not know of them.
    pub arenas: *const rdmem_arena,
    /// How many there are.
    pub arena_count: usize,
    /// What its registrations are charged to.
    pub budget: rdmem_budget,
    /// The most that its entries cover. The default is no limit.
    pub max_bytes: usize,
    /// The most entries. The default is 65,536.
    pub max_entries: usize,
    /// The most readers. The default is 4,096.
    pub max_readers: usize,
    /// The leases, requests and windows that one reader can have out. The default is 1,024.
    pub bufs_per_reader: usize,
    /// RDMEM_WATCHED.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

pub(crate) struct Cache {
    cache: rdmem::Cache,
    _net: Option<Arc<Net>>,
    _budget: Option<Arc<Budget>>,
    _devices: Vec<Arc<Device>>,
    _arenas: Vec<Arc<Arena>>,
}

impl Object for Cache {
    fn trim(&self) -> Result {
        self.cache.trim();
        Ok(())
    }

    fn number(&self, what: u32) -> Result<Option<usize>> {
        let stats = self.cache.stats();
        Ok(match what {
            RDMEM_PINNED_BYTES => Some(stats.registered_bytes),
            RDMEM_LEAKED_BYTES => Some(stats.leaked_bytes),
            RDMEM_ENTRIES => Some(stats.entries),
            RDMEM_HITS => Some(stats.hits as usize),
            RDMEM_MISSES => Some(stats.misses as usize),
            RDMEM_UNWATCHABLE => Some(stats.unwatchable as usize),
            _ => None,
        })
    }
}

pub(crate) struct Reader {
    state: OneThread<(Tickets<Buf>, CacheReader)>,
    _cache: Arc<Cache>,
}

impl Object for Reader {
    fn check_idle(&self) -> Result {
        let leases = self.state.enter()?.0.len();
        require!(
            leases == 0,
            RDMEM_IN_USE,
            "the reader has {} leases out; release them first",
            leases
        );
        Ok(())
    }

    fn lender(&self) -> Option<&dyn Lender> {
        Some(self)
    }
}

impl Lender for Reader {
    unsafe fn lend(&self, block: NonNull<u8>, bytes: usize, access: Access) -> Result<Buf> {
        // SAFETY: the header demands that the range stay mapped, and be invalidated when it goes.
        Ok(unsafe { self.state.enter()?.1.lookup(block.as_ptr(), bytes, access) }?)
    }

    fn take_back(&self, _: Buf) {}
}

/// Makes a cache, which registers memory that rdmem did not allocate, and keeps the registrations.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_cache_create(
    options: *const rdmem_cache_options,
    cache: Option<&mut MaybeUninit<rdmem_cache>>,
) -> rdmem_status {
    let make = |_| {
        // SAFETY: the header's rules; and any bytes are valid options.
        let (options, devices, arenas) = unsafe {
            let options = growable::options(options)?;
            let devices = Device::share_all(options.devices, options.device_count)?;
            let arenas = array("arenas", options.arenas, options.arena_count)?.as_ref();
            (options, devices, arenas)
        };
        check_flags(options.flags, RDMEM_WATCHED)?;
        check_flags(options.reserved, 0)?;
        let arenas: Vec<_> = arenas.iter().map(|it| it.share("arenas")).collect::<Result<_>>()?;
        let (net, budget) =
            (options.net.share_if_given("net")?, options.budget.share_if_given("budget")?);
        let builder = net
            .as_ref()
            .map_or_else(|| rdmem::Cache::builder(METADATA), |net| net.0.cache())
            .set(CacheBuilder::max_bytes, options.max_bytes)
            .set(CacheBuilder::max_entries, options.max_entries)
            .set(CacheBuilder::max_readers, options.max_readers)
            .set(CacheBuilder::bufs_per_reader, options.bufs_per_reader);
        let builder = devices.iter().fold(builder, |builder, it| builder.device(&it.handle));
        let builder = arenas.iter().fold(builder, |builder, it| builder.arena(&it.arena));
        let builder = budget.iter().fold(builder, |builder, it| builder.budget(&it.0));
        let cache = if options.flags == 0 { builder } else { builder.watched() }.build()?;
        Ok(Cache { cache, _net: net, _budget: budget, _devices: devices, _arenas: arenas })
    };
    call(|| create("cache", cache, make))
}

/// Ends every entry that overlaps a range. Unless the cache is RDMEM_WATCHED, call it whenever you
/// free, unmap or discard memory that was looked up: an old entry would move the old bytes.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_cache_invalidate(
    cache: rdmem_cache,
    start: *const c_void,
    bytes: usize,
) -> rdmem_status {
    call(|| {
        cache.get("cache")?.cache.invalidate(address("start", start)?.as_ptr(), bytes);
        Ok(())
    })
}

/// Makes a reader, through which one thread at a time looks memory up. As the `owner` in a request,
/// a window or a batch, it looks up any memory of yours, which must stay mapped until it is back.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_reader_create(
    cache: rdmem_cache,
    reader: Option<&mut MaybeUninit<rdmem_reader>>,
) -> rdmem_status {
    let make = |_| {
        let cache = cache.share("cache")?;
        Ok(Reader {
            state: OneThread::new((Tickets::new(0), cache.cache.reader()?)),
            _cache: cache,
        })
    };
    call(|| create("reader", reader, make))
}

/// Gives the keys on `device` of memory of yours, which stays registered, and must stay mapped,
/// until the lease is released. `access` is 0 for reading; add RDMEM_LOCAL_WRITE, RDMEM_UNCACHED,
/// and any rights for peers, which open whole pages for as long as the entry lasts.
///
/// Threads: the reader's. A hit takes no lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_cache_acquire(
    reader: rdmem_reader,
    start: *const c_void,
    bytes: usize,
    access: u32,
    device: rdmem_device,
    keys: Option<&mut MaybeUninit<rdmem_keys>>,
    lease: Option<&mut MaybeUninit<u64>>,
) -> rdmem_status {
    const ACCESSES: [(u32, Access); 4] = [
        (RDMEM_LOCAL_WRITE, Access::WRITE),
        (RDMEM_READ, Access::PEER_READ),
        (RDMEM_WRITE, Access::PEER_WRITE),
        (RDMEM_ATOMIC, Access::PEER_ATOMIC),
    ];
    call(|| {
        let (leases, reader) = &mut *reader.get("reader")?.state.enter()?;
        let (device, keys, lease) =
            (device.get("device")?, out("keys", keys)?, out("lease", lease)?);
        let start = address("start", start)?.as_ptr();
        check_flags(access, ACCESSES.iter().fold(RDMEM_UNCACHED, |known, it| known | it.0))?;
        let wanted = ACCESSES.iter().filter(|it| access & it.0 != 0).map(|it| it.1).collect();
        // SAFETY: the header demands that the range stay mapped, and be invalidated when it goes.
        let buf = unsafe {
            match access & RDMEM_UNCACHED {
                0 => reader.lookup(start, bytes, wanted),
                _ => reader.register_uncached(start, bytes, wanted),
            }
        }?;
        keys.write(Device::keys(buf.registration(&device.handle))?);
        lease.write(leases.insert(buf));
        Ok(())
    })
}

/// Ends a lease. Its entry stays in the cache, and can now be evicted.
///
/// Threads: the reader's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_cache_release(reader: rdmem_reader, lease: u64) -> rdmem_status {
    let text = "this reader has no such lease; release each once, with the reader that gave it";
    call(|| {
        let buf = reader.get("reader")?.state.enter()?.0.remove(lease);
        buf.map(drop).ok_or_else(|| Failure::new(RDMEM_WRONG_OWNER, text))
    })
}
