//! Checks the shape of an arena and reserves its addresses.

use core::alloc::Layout;
use core::cell::UnsafeCell;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use spin::mutex::SpinMutex;

use super::chunks::Chunks;
use super::{Arena, ArenaInner, CANNOT_PLACE, Region};
use crate::budget::BudgetInner;
use crate::meta::{Owned, Shared, Table};
use crate::registry::{Devices, MAX_DEVICES, Registry, max_registration_bytes};
use crate::runs::Runs;
use crate::{
    Budget, DeviceHandle, MemoryKind, Metadata, PageSize, Placement, Registration, Result, Rights,
    Source, StaticSource, Wish, ensure, error,
};

const DEFAULT_REGION_BYTES: usize = 2 << 20;

/// The settings of an [`Arena`].
#[must_use]
pub struct ArenaBuilder<S> {
    meta: Metadata,
    source: S,
    max_bytes: usize,
    region_bytes: Option<usize>,
    devices: Devices,
    budget: Option<Budget>,
    remote_rights: Rights,
    placement: Placement,
}

impl Arena {
    /// Starts an arena that takes its memory from `source` and its bookkeeping from `metadata`.
    pub fn builder<S: Source + 'static>(metadata: Metadata, source: S) -> ArenaBuilder<S> {
        ArenaBuilder {
            meta: metadata,
            source,
            max_bytes: 1 << 30,
            region_bytes: None,
            devices: Devices::default(),
            budget: None,
            remote_rights: Rights::empty(),
            placement: Placement::default(),
        }
    }

    /// The most that an arena over a source `S` takes from a [`StaticSource`] for its metadata.
    /// One whose source [`gives_chunks`](Source::gives_chunks) takes up to 32 bytes more for
    /// each region, and another 32.
    pub const fn metadata_bytes<S>(regions: usize, devices: usize) -> usize {
        Shared::<ArenaInner>::METADATA_BYTES
            + Shared::<BudgetInner>::METADATA_BYTES
            + Shared::<S>::METADATA_BYTES
            + StaticSource::cost_of::<Region>(regions)
            + StaticSource::cost_of::<UnsafeCell<Registration>>(regions * devices)
            + StaticSource::cost_of::<u8>(regions.div_ceil(8))
    }
}

impl<S: Source + 'static> ArenaBuilder<S> {
    /// The address space to reserve, rounded down to whole regions. The default is 1 GiB.
    /// Memory is committed only as it is needed.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// The unit of growth, registration and trimming: a power of two, and whole pages. The
    /// default is 2 MiB, or less if `max_bytes` or a device needs that, or one page if that is more.
    pub fn region_bytes(mut self, bytes: usize) -> Self {
        self.region_bytes = Some(bytes);
        self
    }

    /// The kind of memory and the size of its pages. By default the system chooses both.
    pub fn placement(mut self, placement: Placement) -> Self {
        self.placement = placement;
        self
    }

    /// Registers the arena's memory with `device` too. An arena takes up to 8.
    pub fn device(mut self, device: &DeviceHandle) -> Self {
        self.devices.add(device);
        self
    }

    /// Charges the arena's memory to `budget`. Without one, only `max_bytes` limits it.
    pub fn budget(mut self, budget: &Budget) -> Self {
        self.budget = Some(budget.clone());
        self
    }

    /// Gives the remote key of every region these rights. By default it has none.
    ///
    /// # Safety
    ///
    /// Whoever learns such a key can reach all the buffers of a region. No peer may touch a
    /// buffer that is free or that a Rust reference points to.
    #[expect(unsafe_code)]
    pub unsafe fn remote_rights(mut self, rights: Rights) -> Self {
        self.remote_rights = rights;
        self
    }

    /// Reserves the address range. It commits nothing yet.
    pub fn build(mut self) -> Result<Arena> {
        self.devices.check()?;
        let max_run_bytes = max_registration_bytes(&self.devices);
        let unplaced = self.place(max_run_bytes)?;
        let region_bytes = self.checked_region_bytes(max_run_bytes)?;
        let regions = self.max_bytes / region_bytes;
        let layout = Layout::from_size_align(regions * region_bytes, region_bytes).ok();
        let layout = layout.filter(|_| regions < u32::MAX as usize / MAX_DEVICES).ok_or(error!(
            InvalidInput,
            "an arena of {} bytes in regions of {} is too large; \
             lower `max_bytes` or raise `region_bytes`",
            self.max_bytes,
            region_bytes
        ))?;

        let meta = self.meta;
        let records = Table::zeroed(meta, regions)?;
        let registry = Registry::new(meta, self.devices, regions)?;
        let map = Table::zeroed(meta, regions.div_ceil(8))?;
        let budget = self.budget.map_or_else(|| Budget::new(meta, usize::MAX), Ok)?;
        let source = Owned::<dyn Source>::erasing(meta, self.source)?;
        let chunks = source
            .gives_chunks()
            .then(|| Chunks::new(meta, regions, region_bytes.trailing_zeros()));
        let chunks = chunks.transpose()?;
        let (base, flat_regions) = match chunks {
            Some(_) => (NonNull::dangling(), 0),
            None => (source.reserve(layout)?, regions),
        };
        let inner = ArenaInner {
            base,
            flat_regions,
            chunks,
            layout,
            region_shift: region_bytes.trailing_zeros(),
            max_run_bytes,
            cpu_can_access: source.cpu_can_access(),
            remote_rights: self.remote_rights,
            unplaced,
            meta,
            source: ManuallyDrop::new(source),
            budget,
            regions: records,
            registry,
            runs: SpinMutex::new(Runs::new(map, regions)),
            committed_bytes: Default::default(),
            leaked_bytes: Default::default(),
        };
        Ok(Arena(Shared::new(meta, inner)?))
    }

    /// Tells the source the placement. Returns which of the two wishes it could not even try.
    fn place(&mut self, max_run_bytes: usize) -> Result<[bool; 2]> {
        self.placement.check()?;
        let Placement { kind, pages } = &self.placement;
        let wished = [*kind.wanted() != MemoryKind::Default, *pages.wanted() != PageSize::Any];
        let max_page_bytes = self.region_bytes.unwrap_or(self.max_bytes.min(max_run_bytes));
        if wished == [false; 2] || self.source.place(&self.placement, max_page_bytes)? {
            return Ok([false; 2]);
        }
        let required = (wished[0] && matches!(kind, Wish::Require(_)))
            || (wished[1] && matches!(pages, Wish::Require(_)));
        if required { Err(CANNOT_PLACE) } else { Ok(wished) }
    }

    fn checked_region_bytes(&self, max_run_bytes: usize) -> Result<usize> {
        let page_bytes = self.source.page_bytes();
        let fitting = DEFAULT_REGION_BYTES.min(self.max_bytes).min(max_run_bytes).max(page_bytes);
        let region_bytes = self.region_bytes.unwrap_or(1 << fitting.max(1).ilog2());
        ensure!(
            region_bytes.is_power_of_two() && region_bytes >= page_bytes,
            InvalidInput,
            "`region_bytes` is {}; make it a power of two that is at least a page, {} bytes",
            region_bytes,
            page_bytes
        );
        ensure!(
            region_bytes <= self.max_bytes,
            InvalidInput,
            "an arena of {} bytes has no room for one region of {}; raise `max_bytes`",
            self.max_bytes,
            region_bytes
        );
        ensure!(
            region_bytes <= max_run_bytes,
            InvalidInput,
            "a device registers {} bytes at most, less than a region of {}; lower `region_bytes`",
            max_run_bytes,
            region_bytes
        );
        Ok(region_bytes)
    }
}

debug_fields!(ArenaBuilder<S>: |this| { max_bytes: this.max_bytes, region_bytes: this.region_bytes });
