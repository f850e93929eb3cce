//! Uses arenas, pools, heaps and caches.

use core::alloc::GlobalAlloc;
use core::hint::black_box;

use rdmem_core::{Arena, Budget, Buf, Cache, DeviceHandle, Heap, Result, StaticSource};

use crate::outside::Outside;
use crate::{any, keep};

pub(crate) fn arenas() -> Result<Arena> {
    let (budget, device) = (Budget::new(any(), any())?, DeviceHandle::new(any(), Outside)?);
    keep(Arena::builder(StaticSource::new(any())?, StaticSource::new(any())?).build());
    let builder = Arena::builder(any(), Outside).max_bytes(any()).region_bytes(any());
    let builder = black_box(builder.placement(any()).device(&device).budget(&budget));
    let arena = black_box(builder.build()?);
    arena.trim();
    keep((arena.stats(), arena.placement_report(), budget.pinned_bytes()));
    Ok(arena)
}

pub(crate) fn pools(arena: &Arena) -> Result<()> {
    let pool = black_box(black_box(arena.pool(any())).build()?);
    keep((pool.alloc(), pool.try_alloc(), pool.trim(), pool.stats(), pool.clone()));
    // SAFETY: it is never run.
    keep(unsafe { pool.from_raw(any()) });
    let mut magazine = black_box(pool.magazine(any())?);
    keep((magazine.alloc(), magazine.free(any()), magazine.drain()));
    let mut buf: Buf = any();
    keep((buf.bytes(), buf.registration(any()), any::<Buf>().into_raw()));
    keep(buf.bytes_mut());
    keep(black_box(buf.share()?).try_into_buf());
    Ok(())
}

pub(crate) fn heaps(arena: &Arena) -> Result<()> {
    let heap: Heap = black_box(arena.heap()?);
    keep((heap.alloc(any(), any()), heap.alloc_zeroed(any(), any()), heap.realloc(any(), any())));
    keep((heap.alloc_raw(any(), any()), heap.alloc_raw_zeroed(any(), any())));
    keep((heap.usable_bytes(any()), heap.owns(any()), heap.trim(), heap.stats()));
    // SAFETY: it is never run.
    unsafe {
        keep((heap.from_raw(any(), any()), heap.realloc_raw(any(), any()), heap.free_raw(any())));
        keep((GlobalAlloc::alloc(&heap, any()), GlobalAlloc::alloc_zeroed(&heap, any())));
        keep((GlobalAlloc::realloc(&heap, any(), any(), any()), heap.dealloc(any(), any())));
    }
    Ok(heap.close(|start, bytes| keep((start, bytes)))?)
}

pub(crate) fn caches() -> Result<()> {
    let builder = black_box(Cache::builder(any())).device(any()).arena(any()).budget(any());
    let cache = black_box(builder.build()?);
    let mut reader = black_box(cache.reader()?);
    // SAFETY: it is never run.
    unsafe {
        keep((reader.lookup(any(), any(), any()), reader.register_uncached(any(), any(), any())));
    }
    keep((cache.invalidate(any(), any()), cache.trim(), cache.stats()));
    Ok(())
}
