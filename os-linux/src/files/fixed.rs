//! Keeps the regions of arenas in the fixed-buffer table of every ring, as far as each allows.
//!
//! A region has one place, the same in all tables. Its local key is that place plus one, or zero.
#![expect(unsafe_code)]

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use io_uring::IoUring;
use rdmem_core::driver::Piece;
use rdmem_core::{Device, DeviceHandle, LocalKey, Registration, RemoteKey, Result, Span};
use rdmem_os_common::{lock, outside_global_heap};

use crate::METADATA;
use crate::fork::Birth;
use crate::placing::is_steered;

/// The kernel's limits.
const PLACES: usize = 16_384;
const MAX_BUFFER_BYTES: usize = 1 << 30;

/// A device that never refuses: what a ring cannot pin is read and written by plain requests.
#[derive(Clone)]
pub(crate) struct FixedBuffers {
    pub(crate) device: DeviceHandle,
    tables: Tables,
}

#[derive(Clone)]
struct Tables(Arc<Mutex<Regions>>, Birth);

#[derive(Default)]
struct Regions {
    /// The address and the length in each place that has been used. A vacant one has zeros.
    places: Vec<(usize, usize)>,
    vacant: Vec<usize>,
    rings: Vec<Weak<Ring>>,
}

pub(super) struct Ring {
    pub(super) ring: IoUring,
    /// Whether the kernel has each place's present region.
    pinned: Vec<AtomicBool>,
}

impl Ring {
    /// Gives a place a region, or with zeros none. No request is using the place.
    fn set(&self, place: usize, (address, bytes): (usize, usize)) {
        let Some(pinned) =
            self.pinned.get(place).filter(|it| bytes > 0 || it.load(Ordering::Relaxed))
        else {
            return;
        };
        let buffer = libc::iovec {
            iov_base: std::ptr::with_exposed_provenance_mut(address),
            iov_len: bytes,
        };
        // SAFETY: a region stays committed until its place has been emptied. If emptying fails,
        // the kernel keeps the old pages, and the flag keeps us from naming them.
        let updated =
            unsafe { self.ring.submitter().register_buffers_update(place as u32, &[buffer], None) };
        // Relaxed, with no partner: whatever hands a buffer of the region to the driver orders this
        // before the load in `place_of`. A new ring is first used by the thread that has filled it.
        pinned.store(updated.is_ok() && bytes > 0, Ordering::Relaxed);
    }

    /// The fixed buffer that holds a piece of one segment.
    ///
    /// # Safety
    ///
    /// The piece is unfinished.
    #[inline]
    pub(super) unsafe fn place_of(&self, piece: &Piece, fixed: &FixedBuffers) -> Option<u16> {
        // SAFETY: the caller's duty.
        let place = unsafe { piece.registration(&fixed.device) }?.local_key.0.checked_sub(1)?;
        self.pinned.get(place as usize)?.load(Ordering::Relaxed).then_some(place as u16)
    }
}

impl FixedBuffers {
    pub(crate) fn new() -> Result<Self> {
        let tables = Tables(Arc::default(), Birth::now());
        Ok(Self { device: DeviceHandle::new(METADATA, tables.clone())?, tables })
    }

    /// Gives a ring the regions that exist, and from now on those that come and go.
    pub(super) fn join(&self, ring: IoUring) -> Arc<Ring> {
        let has_table = !self.tables.1.is_inherited()
            && ring.submitter().register_buffers_sparse(PLACES as u32).is_ok();
        let pinned =
            (0..if has_table { PLACES } else { 0 }).map(|_| AtomicBool::new(false)).collect();
        let ring = Arc::new(Ring { ring, pinned });
        if has_table {
            // A global heap that grew under this lock could need it to register.
            outside_global_heap(|| {
                let mut regions = lock(&self.tables.0);
                regions
                    .places
                    .iter()
                    .enumerate()
                    .for_each(|(place, &region)| ring.set(place, region));
                regions.rings.retain(|ring| ring.strong_count() > 0);
                regions.rings.push(Arc::downgrade(&ring));
            });
        }
        ring
    }
}

impl Regions {
    fn set(&mut self, place: usize, region: (usize, usize)) {
        self.places[place] = region;
        self.rings.iter().filter_map(Weak::upgrade).for_each(|ring| ring.set(place, region));
    }
}

// SAFETY: the kernel touches a fixed buffer only for a request that names it. A forked child leaves
// its parent's rings alone.
unsafe impl Device for Tables {
    unsafe fn register(&self, span: &Span) -> Result<Registration> {
        // Pinning moves pages off a node of movable memory. A ring can come after the arena's last
        // check of its placement, and is not worth failing that check for.
        let can_pin =
            span.bytes <= MAX_BUFFER_BYTES && span.writable && !is_steered(span.start.addr().get());
        if self.1.is_inherited() || !can_pin {
            return Ok(Registration::default());
        }
        let mut regions = lock(&self.0);
        if regions.vacant.is_empty() && regions.places.len() < PLACES {
            let place = regions.places.len();
            regions.places.push((0, 0));
            regions.vacant.push(place);
        }
        let place = regions.vacant.pop();
        place.inspect(|&place| {
            regions.set(place, (span.start.expose_provenance().get(), span.bytes))
        });
        Ok(Registration::new(LocalKey(place.map_or(0, |place| place as u32 + 1)), RemoteKey(0), 0))
    }

    unsafe fn deregister(&self, registration: Registration) -> Result<()> {
        if let Some(place) =
            registration.local_key.0.checked_sub(1).filter(|_| !self.1.is_inherited())
        {
            let mut regions = lock(&self.0);
            regions.set(place as usize, (0, 0));
            regions.vacant.push(place as usize);
        }
        Ok(())
    }
}

impl fmt::Debug for FixedBuffers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FixedBuffers").finish_non_exhaustive()
    }
}
