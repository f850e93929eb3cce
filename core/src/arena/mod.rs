//! An arena, and the ways from an address to its region, its holder and its keys.
//!
//! The regions lie in one reserved range, or else each run in a chunk of its own.
//!
//! Invariant: a run that is taken in `runs` belongs to one holder. Only that holder writes its
//! `regions` and its keys, before it lends out any byte and after all have come back.

mod builder;
mod chunks;
mod growth;

use core::alloc::Layout;
use core::hint::cold_path;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use spin::mutex::SpinMutex;

pub use builder::ArenaBuilder;

use crate::meta::{Owned, Shared, Table, zeroable};
use crate::registry::Registry;
use crate::runs::Runs;
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::{
    Budget, DeviceHandle, Error, ErrorKind, Metadata, PlacementReport, Registration, Result,
    Rights, Sharing, Source, ensure,
};
use chunks::Chunks;

const CANNOT_PLACE: Error = Error::new(
    ErrorKind::Unsupported,
    "this arena's source cannot place its memory; give it the system's `Pages`, by value",
);

/// A range of addresses from which pools take committed, registered memory.
///
/// Clones name the same arena. It lives until its last handle, pool and buffer have gone.
#[derive(Clone)]
pub struct Arena(Shared<ArenaInner>);

/// A snapshot of an arena's use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArenaStats {
    /// The size of the reserved range.
    pub max_bytes: usize,
    /// The unit of growth.
    pub region_bytes: usize,
    /// What is committed and registered now.
    pub committed_bytes: usize,
    /// What will never be reused, because a device or a peer could not be proved done with it.
    pub leaked_bytes: usize,
}

struct ArenaInner {
    base: NonNull<u8>,
    /// The regions that lie in a row from `base`: all that `regions` has, or none.
    flat_regions: usize,
    /// Where they lie otherwise.
    chunks: Option<Chunks>,
    layout: Layout,
    region_shift: u32,
    /// The longest run that every device can register.
    max_run_bytes: usize,
    cpu_can_access: bool,
    remote_rights: Rights,
    /// Whether a kind, and a page size, was preferred of a source that cannot place.
    unplaced: [bool; 2],
    meta: Metadata,
    source: ManuallyDrop<Owned<dyn Source>>,
    budget: Budget,
    regions: Table<Region>,
    /// For each region, its run's registration with each device.
    registry: Registry,
    runs: SpinMutex<Runs<Table<u8>>>,
    /// These two are statistics that guard no other data, so Relaxed needs no partner.
    committed_bytes: AtomicUsize,
    leaked_bytes: AtomicUsize,
}

#[expect(unsafe_code)]
// SAFETY: `base` is only an address here, and the other fields are `Send` and `Sync`.
unsafe impl Send for ArenaInner {}
#[expect(unsafe_code)]
// SAFETY: as for `Send`.
unsafe impl Sync for ArenaInner {}

/// Who holds a region. Relaxed suffices: whoever has a buffer in the region got it, through the
/// holder's own Release and Acquire, after these were written.
#[derive(Default)]
struct Region {
    holder: AtomicUsize,
    tag: AtomicUsize,
}

zeroable!(Region { holder, tag });

impl Arena {
    /// How the arena is used now.
    pub fn stats(&self) -> ArenaStats {
        ArenaStats {
            max_bytes: self.0.layout.size(),
            region_bytes: self.region_bytes(),
            committed_bytes: self.0.committed_bytes.load(Ordering::Relaxed),
            leaked_bytes: self.0.leaked_bytes.load(Ordering::Relaxed),
        }
    }

    /// Asks the system where the committed pages are now. That takes time in proportion to the
    /// memory of the process.
    pub fn placement_report(&self) -> PlacementReport {
        let mut report = PlacementReport::new(self.stats().committed_bytes);
        [report.kind_fallback, report.pages_fallback] =
            self.0.unplaced.map(|unplaced| unplaced.then_some(CANNOT_PLACE));
        if self.0.chunks.is_none() {
            self.0.source.locate(self.0.base, self.0.layout.size(), &mut report);
        }
        report
    }

    /// Numbers the arena's bytes from 0 to below `max_bytes`, for the C interface's block states.
    /// A buffer's bytes have consecutive numbers, which last as long as it does. An address that
    /// is in no buffer may or may not have one.
    #[doc(hidden)]
    #[inline]
    pub fn byte_number(&self, address: *const u8) -> Option<usize> {
        let region = self.region_of(NonNull::new(address.cast_mut())?)?;
        Some(region << self.0.region_shift | address.addr() & (self.region_bytes() - 1))
    }

    /// Trims each heap of this arena, and each pool that is not growing or being trimmed just now.
    /// Returns the bytes given back.
    pub fn trim(&self) -> usize {
        let mut bytes = 0;
        self.0.budget.insist::<()>(self.identity(), |given| {
            bytes = given;
            None
        });
        bytes
    }

    pub(crate) fn identity(&self) -> usize {
        self.0.identity()
    }

    pub(crate) fn meta(&self) -> Metadata {
        self.0.meta
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.0.budget
    }

    pub(crate) fn source(&self) -> &dyn Source {
        &**self.0.source
    }

    pub(crate) fn region_bytes(&self) -> usize {
        1 << self.0.region_shift
    }

    pub(crate) fn max_run_bytes(&self) -> usize {
        self.0.max_run_bytes
    }

    #[inline]
    pub(crate) fn cpu_can_access(&self) -> bool {
        self.0.cpu_can_access
    }

    /// The object that other processes can map, and the offset of `address` in it.
    pub(crate) fn sharing(&self, address: NonNull<u8>) -> Option<(Sharing, usize)> {
        let offset = address.addr().get() - self.base().ok()?.addr().get();
        Some((self.0.source.sharing(address)?, offset))
    }

    pub(crate) fn count_leak(&self, bytes: usize) {
        self.0.leaked_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    /// The start of the one range in which all the regions lie, for a heap.
    pub(crate) fn base(&self) -> Result<NonNull<u8>> {
        ensure!(
            self.0.chunks.is_none(),
            Unsupported,
            "a heap needs one range of addresses, and this arena's source gives separate chunks; \
             use pools, or another source"
        );
        Ok(self.0.base)
    }

    /// The result is below the length of `regions`.
    #[inline]
    fn region_of(&self, address: NonNull<u8>) -> Option<usize> {
        let offset = address.addr().get().wrapping_sub(self.0.base.addr().get());
        let region = offset >> self.0.region_shift;
        if region < self.0.flat_regions {
            return Some(region);
        }
        cold_path();
        self.0.chunks.as_ref()?.find(address)
    }

    /// The first byte of a region that is in a run.
    #[inline]
    #[expect(unsafe_code)]
    pub(crate) fn region_start(&self, region: usize) -> NonNull<u8> {
        if region < self.0.flat_regions {
            let start = self.0.base.as_ptr().wrapping_add(region << self.0.region_shift);
            // SAFETY: it is in our reservation, which does not wrap round.
            return unsafe { NonNull::new_unchecked(start) };
        }
        cold_path();
        self.0.chunks.as_ref().and_then(|it| it.start(region)).unwrap_or(NonNull::dangling())
    }

    #[inline]
    #[expect(unsafe_code)]
    fn record_of(&self, address: NonNull<u8>) -> Option<&Region> {
        // SAFETY: `region_of` gives only places in the table.
        self.region_of(address).map(|region| unsafe { self.0.regions.get_unchecked(region) })
    }

    /// The tag of the run that has `address`, if `holder` has that run.
    #[inline]
    pub(crate) fn tag_of(&self, address: NonNull<u8>, holder: usize) -> Option<usize> {
        let region = self.record_of(address)?;
        (region.holder.load(Ordering::Relaxed) == holder)
            .then(|| region.tag.load(Ordering::Relaxed))
    }

    /// Whether the two bytes lie in one run, and so in one registration.
    #[inline]
    pub(crate) fn is_one_run(&self, first: NonNull<u8>, last: NonNull<u8>) -> bool {
        let holder =
            self.record_of(first).map_or(0, |region| region.holder.load(Ordering::Relaxed));
        holder != 0 && self.tag_of(first, holder) == self.tag_of(last, holder)
    }

    pub(crate) fn has_device(&self, device: &DeviceHandle) -> bool {
        self.0.registry.devices.position(device).is_some()
    }

    /// # Safety
    ///
    /// `address` is in a live buffer of this arena.
    #[inline]
    #[expect(unsafe_code)]
    pub(crate) unsafe fn registration(
        &self,
        address: NonNull<u8>,
        device: &DeviceHandle,
    ) -> Option<Registration> {
        // SAFETY: a byte of the run is lent out, so by the module's invariant nobody writes.
        unsafe { self.0.registry.get(self.region_of(address)?, device) }
    }
}

debug_fields!(Arena: |this| { stats: this.stats() });
