//! One allocator: a page map from an address to its slab or extent, and the locks around both.
//!
//! No lock but `growth` is held while another is taken or the source is called.
//!
//! Invariant: a page of a slab has the slab's class and node in `map`, written under the class's
//! lock. No other page has a class there. The first page of a block that has an extent to itself
//! has its node; any other entry is stale, and the node that it names says so.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::extents::{Extents, NODE_BITS, Need, Node, Use};
use super::slabs::{BLOCKS, CLASSES, Class, LARGEST, Slab, class_of, size_of_class};
use crate::budget::Member;
use crate::buf::Home;
use crate::meta::{Numbered, Shared, Table};
use crate::sync::atomic::{AtomicU32, Ordering};
use crate::sync::{Apart, Turn, TurnGuard};
use crate::{Arena, Error, Result, StaticSource, ensure, error};

const PAGE_BYTES: usize = 4096;

/// `home` comes first, so that a buffer's pointer to it is a pointer to the whole.
#[repr(C)]
pub(super) struct Side {
    pub(super) home: Home,
    pub(super) member: Member,
    pub(super) arena: Arena,
    base: NonNull<u8>,
    pub(super) page_shift: u32,
    /// Relaxed suffices: a block reaches whoever frees it after its entry was written.
    map: Table<AtomicU32>,
    slabs: Numbered<Slab>,
    classes: [Apart<Turn<Class>>; CLASSES],
    space: Apart<Turn<Space>>,
    /// Counts the chunks ever made, which gives each its tag in the arena.
    pub(super) growth: Turn<usize>,
}

#[expect(unsafe_code)]
// SAFETY: `base` is only an address, the budget's turn guards `member`, and each class's lock
// guards its slabs.
unsafe impl Send for Side {}
#[expect(unsafe_code)]
// SAFETY: as for `Send`.
unsafe impl Sync for Side {}

pub(super) struct Space {
    pub(super) extents: Extents,
    /// The first node of each chunk.
    pub(super) chunks: Table<u32>,
    pub(super) committed_bytes: usize,
    /// The allocations that have an extent to themselves.
    blocks: usize,
    block_pages: usize,
    /// Set when the last handle has gone. Each chunk then holds a count on the side.
    pub(super) closed: bool,
}

/// A live allocation.
pub(super) struct Block {
    pub(super) usable_bytes: usize,
    /// At least what was asked for.
    pub(super) align: usize,
}

/// A live allocation, with the lock that keeps it so.
enum Found<'a> {
    InSlab { class: TurnGuard<'a, Class>, size: u32, id: u32, place: u32 },
    Alone { space: TurnGuard<'a, Space>, id: u32, node: Node, align_shift: u8 },
}

impl Side {
    pub(super) const fn page_bytes(region_bytes: usize) -> usize {
        if region_bytes < PAGE_BYTES { region_bytes } else { PAGE_BYTES }
    }

    pub(super) const fn metadata_bytes(regions: usize, region_bytes: usize) -> usize {
        let pages = regions * (region_bytes / Self::page_bytes(region_bytes));
        Shared::<Self>::METADATA_BYTES
            + Extents::metadata_bytes(pages)
            + StaticSource::cost_of::<Slab>(Extents::nodes_for(pages))
            + StaticSource::cost_of::<AtomicU32>(pages)
            + StaticSource::cost_of::<u32>(regions)
    }

    pub(super) fn new(arena: &Arena, home: Home) -> Result<Self> {
        let (meta, base, bytes) = (arena.meta(), arena.base()?, arena.stats().max_bytes);
        let page_shift = Self::page_bytes(arena.region_bytes()).trailing_zeros();
        let pages = bytes >> page_shift;
        ensure!(
            pages <= u32::MAX as usize && 1 << page_shift >= BLOCKS,
            InvalidInput,
            "a heap cannot use an arena of {} bytes in regions of {}; \
             keep `max_bytes` below 16 TiB and `region_bytes` at 64 or more",
            bytes,
            arena.region_bytes()
        );
        let space = Space {
            extents: Extents::new(meta, pages, (base.addr().get() >> page_shift) as u32)?,
            chunks: Table::with_capacity(meta, bytes / arena.region_bytes())?,
            committed_bytes: 0,
            blocks: 0,
            block_pages: 0,
            closed: false,
        };
        Ok(Self {
            home,
            member: Member::in_arena(arena.identity()),
            arena: arena.clone(),
            base,
            page_shift,
            map: Table::zeroed(meta, pages)?,
            slabs: Numbered::zeroed(meta, Extents::nodes_for(pages))?,
            classes: Default::default(),
            space: Apart(Turn::new(space)),
            growth: Turn::default(),
        })
    }

    #[inline]
    pub(super) fn space(&self) -> TurnGuard<'_, Space> {
        self.space.0.take(self.home.meta)
    }

    #[inline]
    fn class(&self, class: usize) -> TurnGuard<'_, Class> {
        self.classes.get(class).unwrap_or(&self.classes[0]).0.take(self.home.meta)
    }

    /// The logarithm of the unit in which classes count.
    #[inline]
    fn grain_shift(&self) -> u32 {
        self.page_shift - BLOCKS.ilog2()
    }

    #[inline]
    fn address(&self, page: u32, grains: u32) -> NonNull<u8> {
        let offset =
            ((page as usize) << self.page_shift) + ((grains as usize) << self.grain_shift());
        self.base.map_addr(|base| base.saturating_add(offset))
    }

    /// The layout's size is not zero.
    #[inline]
    pub(super) fn alloc(&self, layout: Layout) -> Result<NonNull<u8>> {
        let grains = ((layout.pad_to_align().size() - 1) >> self.grain_shift()) + 1;
        if grains <= LARGEST as usize {
            let class = class_of(grains as u32);
            let taken = self.class(class).take(&self.slabs);
            // With no room for a whole slab, there may still be some for one page.
            if let Some((page, place)) = taken.or_else(|| self.take_from_new_slab(class)) {
                return Ok(self.address(page, place * size_of_class(class)));
            }
        }
        self.alloc_alone(layout)
    }

    fn alloc_alone(&self, layout: Layout) -> Result<NonNull<u8>> {
        let pages =
            |bytes: usize| u32::try_from((bytes - 1) >> self.page_shift).unwrap_or(u32::MAX);
        let usage = Use::Block(layout.align().trailing_zeros() as u8);
        let need = Need {
            pages: pages(layout.size()).saturating_add(1),
            mask: pages(layout.align()),
            usage,
        };
        let (mut space, id) = self.take_extent(need, layout)?;
        let first = space.extents.get(id).first;
        self.mark(first, 1, id);
        space.blocks += 1;
        space.block_pages += need.pages as usize;
        Ok(self.address(first, 0))
    }

    #[inline]
    fn take_extent(&self, need: Need, layout: Layout) -> Result<(TurnGuard<'_, Space>, u32)> {
        let space = self.space();
        let (mut space, free) = match space.extents.find(need).filter(|_| space.extents.can_cut()) {
            Some(free) => (space, free),
            None => {
                drop(space);
                self.find_or_grow(need, layout)?
            }
        };
        let id = space.extents.take(free, need);
        Ok((space, id))
    }

    #[cold]
    fn take_from_new_slab(&self, class: usize) -> Option<(u32, u32)> {
        let pages = size_of_class(class);
        let layout = Layout::array::<u8>((pages as usize) << self.page_shift).ok()?;
        let (space, id) =
            self.take_extent(Need { pages, mask: 0, usage: Use::Other }, layout).ok()?;
        let first = space.extents.get(id).first;
        drop(space);
        let mut guard = self.class(class);
        self.mark(first, pages, (class as u32) << NODE_BITS | id);
        Some(guard.add(&self.slabs, id, first))
    }

    fn mark(&self, first: u32, pages: u32, entry: u32) {
        let entries = self.map.iter().skip(first as usize).take(pages as usize);
        entries.for_each(|page| page.store(entry, Ordering::Relaxed));
    }

    /// Finds the live allocation that starts at `start`. Any address is safe to pass.
    #[inline(always)]
    fn find(&self, start: NonNull<u8>) -> Option<Found<'_>> {
        let offset = start.addr().get().wrapping_sub(self.base.addr().get());
        let page = self.map.get(offset >> self.page_shift)?;
        let entry = page.load(Ordering::Relaxed);
        let (class, id) = ((entry >> NODE_BITS) as usize, entry % (1 << NODE_BITS));
        if class == 0 {
            let space = self.space();
            let node = space.extents.get(id);
            let Use::Block(align_shift) = node.usage else { return None };
            return (self.address(node.first, 0) == start).then_some(Found::Alone {
                space,
                id,
                node,
                align_shift,
            });
        }
        let (size, class) = (size_of_class(class), self.class(class));
        // Only for a pointer that is not live can the slab have gone meanwhile.
        let slab = self.slabs.get(id as usize).filter(|_| page.load(Ordering::Relaxed) == entry)?;
        let first = slab.first_page.get();
        let grains = (offset - ((first as usize) << self.page_shift)) >> self.grain_shift();
        let place = (grains as u32).checked_div(size)?;
        (self.address(first, place * size) == start && slab.lent.get() >> place & 1 != 0)
            .then_some(Found::InSlab { class, size, id, place })
    }

    pub(super) fn block(&self, start: NonNull<u8>) -> Option<Block> {
        self.find(start).map(|found| self.describe(&found))
    }

    fn describe(&self, found: &Found<'_>) -> Block {
        match *found {
            Found::InSlab { size, .. } => {
                let usable_bytes = (size as usize) << self.grain_shift();
                Block { usable_bytes, align: 1 << usable_bytes.trailing_zeros() }
            }
            Found::Alone { node, align_shift, .. } => Block {
                usable_bytes: (node.pages as usize) << self.page_shift,
                align: 1 << align_shift,
            },
        }
    }

    /// Gives an allocation room for `bytes` where it is, or else describes it.
    pub(super) fn resize(&self, start: NonNull<u8>, bytes: usize) -> Result<Option<Block>> {
        let mut found = self.find(start).ok_or_else(|| not_live(start))?;
        let block = self.describe(&found);
        if let Found::Alone { space, id, node, .. } = &mut found
            && let Ok(pages) = u32::try_from(bytes.div_ceil(1 << self.page_shift))
            && space.extents.resize(*id, pages)
        {
            space.block_pages = space.block_pages - node.pages as usize + pages as usize;
            return Ok(None);
        }
        Ok(Some(block).filter(|block| bytes > block.usable_bytes))
    }

    /// Frees an allocation, or returns `None` if there is none at `start`. On a closed side, that
    /// may leave a chunk idle, which is handed to the caller. Otherwise releasing the lock is the
    /// last touch, after which another thread may destroy the side.
    #[inline]
    pub(super) fn free(&self, start: NonNull<u8>) -> Option<Option<Node>> {
        Some(match self.find(start)? {
            Found::InSlab { mut class, size, id, place } => {
                class.give(&self.slabs, id, place).and_then(|id| self.free_slab(class, size, id))
            }
            Found::Alone { mut space, id, node, .. } => {
                space.blocks -= 1;
                space.block_pages -= node.pages as usize;
                space.give(id)
            }
        })
    }

    #[cold]
    fn free_slab(&self, class: TurnGuard<'_, Class>, pages: u32, id: u32) -> Option<Node> {
        self.mark(self.slabs[id as usize].first_page.get(), pages, 0);
        drop(class);
        self.space().give(id)
    }

    /// Frees the empty slabs of a side that is not closed, and keeps none from now on if `for_good`.
    pub(super) fn free_spare_slabs(&self, for_good: bool) {
        for index in 1..CLASSES {
            let mut class = self.class(index);
            class.keeps_no_spare |= for_good;
            if let Some(id) = class.take_spare() {
                self.free_slab(class, size_of_class(index), id);
            }
        }
    }

    /// The number of live allocations, and their usable bytes.
    pub(super) fn totals(&self) -> (usize, usize) {
        let space = self.space();
        let alone = (space.blocks, space.block_pages << self.page_shift);
        drop(space);
        (1..CLASSES).fold(alone, |(count, bytes), class| {
            let blocks = self.class(class).blocks;
            (
                count + blocks,
                bytes + ((blocks * size_of_class(class) as usize) << self.grain_shift()),
            )
        })
    }

    /// Where allocations can start in an extent that is in use.
    pub(super) fn starts_in(&self, extent: Node) -> impl Iterator<Item = NonNull<u8>> {
        let places = if extent.usage == Use::Other { BLOCKS } else { 1 };
        (0..places).map(move |place| self.address(extent.first, place * extent.pages))
    }
}

impl Space {
    #[inline]
    fn give(&mut self, id: u32) -> Option<Node> {
        let free = self.extents.give(id);
        (self.closed && self.extents.is_idle_chunk(free)).then(|| self.extents.remove_chunk(free))
    }
}

#[cold]
pub(super) fn not_live(start: NonNull<u8>) -> Error {
    error!(
        WrongOwner,
        "no live allocation of that sort starts at address {} in this heap; \
         pass the pointer that it gave, and free each one once",
        start.addr().get()
    )
}
