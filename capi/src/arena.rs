//! Arenas, over the system's pages or the user's chunks.
#![expect(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

use rdmem::{ArenaBuilder, METADATA, Pages, Source};

use crate::args::{SetUnlessZero, check_flags, text};
use crate::budget::Budget;
use crate::callbacks::UserSource;
use crate::device::Device;
use crate::growable;
use crate::handle::create;
use crate::net::Net;
use crate::object::Object;
use crate::query::*;
use crate::status::{Result, call, require};
use crate::window::rights;
use crate::{rdmem_arena, rdmem_budget, rdmem_device, rdmem_net, rdmem_status};

/// An arena's flag: only a device can address its chunks, so rdmem never touches them.
pub const RDMEM_NO_CPU_ACCESS: u32 = 4096;

/// The settings of an arena.
#[repr(C)]
#[derive(Debug)]
pub struct rdmem_arena_options {
    /// The sizeof of this struct.
    pub size: usize,
    /// Makes the memory fit for this net's transfers and windows. Without one it is private.
    pub net: rdmem_net,
    /// The most that it will hold. The default is 1 GiB. Memory is committed only as it is needed.
    pub max_bytes: usize,
    /// The unit of growth, registration and trimming: a power of two. The default is 2 MiB.
    pub region_bytes: usize,
    /// The kind of memory and the size of page, such as "hbm", "node=1" or "prefer-hbm,prefer-2m".
    pub placement: *const c_char,
    /// What its memory is charged to.
    pub budget: rdmem_budget,
    /// More devices to register it with: up to 8, counting the net's.
    pub devices: *const rdmem_device,
    /// How many there are.
    pub device_count: usize,
    /// The rights of each region's remote key, which opens all its blocks. The default is none.
    pub remote_rights: u32,
    /// RDMEM_NO_CPU_ACCESS.
    pub flags: u32,
    /// The first argument of the two callbacks.
    pub context: *mut c_void,
    /// Takes the place of the system's pages: returns `bytes` aligned to `align`, which is at least
    /// `region_bytes`, or null. Any thread that grows a pool may call it, and several at once. Such
    /// an arena has no heap, no `net` and no windows over shared memory; name NICs in `devices`.
    pub alloc_chunk: Option<
        unsafe extern "C" fn(context: *mut c_void, bytes: usize, align: usize) -> *mut c_void,
    >,
    /// Takes back a whole chunk, which is no longer registered.
    pub free_chunk:
        Option<unsafe extern "C" fn(context: *mut c_void, start: *mut c_void, bytes: usize)>,
}

pub(crate) struct Arena {
    pub(crate) arena: rdmem::Arena,
    _net: Option<Arc<Net>>,
    _budget: Option<Arc<Budget>>,
    _devices: Vec<Arc<Device>>,
}

impl Object for Arena {
    fn trim(&self) -> Result {
        self.arena.trim();
        Ok(())
    }

    fn number(&self, what: u32) -> Result<Option<usize>> {
        let report = || self.arena.placement_report();
        Ok(Some(match what {
            RDMEM_COMMITTED_BYTES => self.arena.stats().committed_bytes,
            RDMEM_LEAKED_BYTES => self.arena.stats().leaked_bytes,
            RDMEM_FALLBACKS => {
                let report = report();
                usize::from(report.kind_fallback.is_some())
                    + 2 * usize::from(report.pages_fallback.is_some())
            }
            RDMEM_HUGE_PAGE_BYTES => {
                let report = report();
                report.huge_page_bytes + report.transparent_page_bytes
            }
            _ if what / RDMEM_NODE_BYTES == 1 => {
                let is_wanted = |&(node, _): &(u32, usize)| node == what - RDMEM_NODE_BYTES;
                report().nodes().find(is_wanted).map_or(0, |(_, bytes)| bytes)
            }
            _ => return Ok(None),
        }))
    }

    fn describe(&self) -> Result<String> {
        Ok(self.arena.placement_report().to_string())
    }
}

/// # Safety
///
/// The options keep the header's rules.
unsafe fn build<S: Source + 'static>(
    builder: ArenaBuilder<S>,
    options: &rdmem_arena_options,
    net: Option<Arc<Net>>,
) -> Result<Arena> {
    // SAFETY: the caller's duty.
    let (placement, devices) = unsafe {
        (
            text("placement", options.placement)?,
            Device::share_all(options.devices, options.device_count)?,
        )
    };
    let budget = options.budget.share_if_given("budget")?;
    let builder = builder
        .set(ArenaBuilder::max_bytes, options.max_bytes)
        .set(ArenaBuilder::region_bytes, options.region_bytes)
        .placement(placement.unwrap_or_default().parse()?);
    let builder = devices.iter().fold(builder, |builder, it| builder.device(&it.handle));
    let builder = budget.iter().fold(builder, |builder, it| builder.budget(&it.0));
    // SAFETY: this crate makes no Rust reference to a block, and what peers touch is C's affair.
    let arena = unsafe { builder.remote_rights(rights(options.remote_rights)?) }.build()?;
    Ok(Arena { arena, _net: net, _budget: budget, _devices: devices })
}

/// Makes an arena, from which pools and heaps take registered memory.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_arena_create(
    options: *const rdmem_arena_options,
    arena: Option<&mut MaybeUninit<rdmem_arena>>,
) -> rdmem_status {
    let make = |_| {
        // SAFETY: the header's rules; and any bytes are valid options.
        let options = unsafe { growable::options(options) }?;
        let net = options.net.share_if_given("net")?;
        if options.alloc_chunk.is_none() && options.free_chunk.is_none() {
            check_flags(options.flags, 0)?;
            let private = || rdmem::Arena::builder(METADATA, Pages::private());
            let builder = net.as_ref().map_or_else(private, |net| net.0.arena());
            // SAFETY: the header's rules.
            return unsafe { build(builder, &options, net) };
        }
        check_flags(options.flags, RDMEM_NO_CPU_ACCESS)?;
        require!(
            net.is_none(),
            RDMEM_INVALID_INPUT,
            "an arena takes its memory from a `net` or from `alloc_chunk`, not both; \
             leave the net out, and put what `rdmem_net_device` gives in `devices`"
        );
        // SAFETY: the header's rules, which also bind the callbacks.
        unsafe {
            build(rdmem::Arena::builder(METADATA, UserSource::new(&options)?), &options, None)
        }
    };
    call(|| create("arena", arena, make))
}
