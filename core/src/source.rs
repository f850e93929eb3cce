//! The contract between rdmem and whatever supplies its memory.
#![expect(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::{Placement, PlacementReport, Result, ensure};

/// The source of rdmem's own bookkeeping, which stays out of reach of peers and devices.
pub type Metadata = &'static dyn Source;

/// Supplies address space and the pages behind it.
///
/// An arena reserves once, then commits and decommits whole regions. As [`Metadata`], a source
/// gets many reservations of any size, each committed whole and released without a decommit. So
/// does one that [`gives_chunks`](Self::gives_chunks).
///
/// # Safety
///
/// - A reservation has the layout's size and alignment and overlaps nothing else. It stays
///   valid, even if the source is moved, until it is released or the source is dropped.
/// - If `cpu_can_access` is true, a successful `commit` leaves the range filled with zeros, and
///   it can be read and written until it is decommitted or released.
/// - `zero` and `copy` do just what they say when they succeed, and leave `from` and every byte
///   outside their ranges alone.
/// - `page_bytes` and `cpu_can_access` never change their answers while there is a reservation,
///   nor `sharing` for an address while that is committed.
pub unsafe trait Source: Send + Sync {
    /// The unit of `commit` and `decommit`: a power of two.
    fn page_bytes(&self) -> usize;

    /// Sets address space aside. The size is never zero.
    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>>;

    /// Puts memory behind a range. On failure the range is left as it was.
    ///
    /// # Safety
    ///
    /// The range is a whole reservation, or whole pages of one, and is not committed.
    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()>;

    /// Takes the memory behind a range away, and keeps the addresses.
    ///
    /// # Safety
    ///
    /// One call to `commit` had exactly this range, and nothing uses it any more.
    unsafe fn decommit(&self, start: NonNull<u8>, bytes: usize);

    /// Ends a reservation, with whatever is still committed in it.
    ///
    /// # Safety
    ///
    /// `reserve` returned `start` for this layout, and nothing uses the range any more.
    unsafe fn release(&self, start: NonNull<u8>, layout: Layout);

    /// False for memory that only a device can address. rdmem then never touches it.
    fn cpu_can_access(&self) -> bool {
        true
    }

    /// True for a source that cannot set addresses aside, such as an allocator. Its arena makes a
    /// reservation for each growth, aligned to a region, and serves pools but no heap.
    fn gives_chunks(&self) -> bool {
        false
    }

    /// Fills a range with zeros. The default uses the CPU, and refuses if that has no access.
    ///
    /// # Safety
    ///
    /// The range is committed, and nothing else uses it.
    unsafe fn zero(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        ensure!(
            self.cpu_can_access(),
            Unsupported,
            "cannot zero {} bytes that the CPU cannot address; give their source a `zero`",
            bytes
        );
        // SAFETY: the range is accessible, and ours alone.
        unsafe { start.write_bytes(0, bytes) };
        Ok(())
    }

    /// Copies a range. The default uses the CPU, and refuses if that has no access.
    ///
    /// # Safety
    ///
    /// Both ranges are committed, they do not overlap, and nothing else uses them.
    unsafe fn copy(&self, from: NonNull<u8>, to: NonNull<u8>, bytes: usize) -> Result<()> {
        ensure!(
            self.cpu_can_access(),
            Unsupported,
            "cannot move {} bytes that the CPU cannot address; give their source a `copy`",
            bytes
        );
        // SAFETY: the ranges are accessible, disjoint and ours alone.
        unsafe { to.copy_from_nonoverlapping(from, bytes) };
        Ok(())
    }

    /// Takes on a placement for the one reservation that follows, with pages of `max_page_bytes`
    /// at most. False means that this source cannot place its memory.
    #[doc(hidden)]
    fn place(&mut self, _placement: &Placement, _max_page_bytes: usize) -> Result<bool> {
        Ok(false)
    }

    /// Checks that a committed range is still placed as required, now that devices have pinned it.
    #[doc(hidden)]
    fn confirm(&self, _start: NonNull<u8>, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// Adds to `report` what can be seen of the committed parts of a reservation.
    #[doc(hidden)]
    fn locate(&self, _start: NonNull<u8>, _bytes: usize, _report: &mut PlacementReport) {}

    /// How other processes can map the committed range that has `address`, if they can.
    #[doc(hidden)]
    fn sharing(&self, _address: NonNull<u8>) -> Option<Sharing> {
        None
    }

    /// The system object, such as a dma-buf, by which devices register `address`, and its offset.
    #[doc(hidden)]
    fn device_object(&self, _address: NonNull<u8>) -> Option<(isize, u64)> {
        None
    }

    /// Passes a little time while another thread is in a slow call, such as growing a pool.
    fn pause(&self) {
        core::hint::spin_loop();
    }

    /// The operating system, for the metadata source of an OS crate.
    #[doc(hidden)]
    fn host(&self) -> Option<&'static dyn crate::Host> {
        None
    }

    /// For the metadata source of an OS crate: sets whether this thread is in a source's or a
    /// device's call, and returns what was set before.
    #[doc(hidden)]
    fn set_nested(&self, _is_nested: bool) -> bool {
        false
    }
}

/// While this lives, what the thread allocates does not come from a global heap. That could need
/// to grow, and so need a lock under which a source or a device is being called.
pub(crate) struct Nested(Metadata, bool);

impl Nested {
    pub(crate) fn enter(meta: Metadata) -> Self {
        Self(meta, meta.set_nested(true))
    }
}

impl Drop for Nested {
    fn drop(&mut self) {
        self.0.set_nested(self.1);
    }
}

/// A system object whose offsets are those of a source's only reservation.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    /// A descriptor or a handle, open for as long as the source lives.
    pub handle: isize,
    /// Differs between any two such objects of a process, past ones included.
    pub id: u64,
}

// SAFETY: each method passes the call to a source that keeps the contract. `place` is left out,
// because a borrowed source may serve other arenas too.
unsafe impl<S: Source + ?Sized> Source for &S {
    fn page_bytes(&self) -> usize {
        S::page_bytes(self)
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        S::reserve(self, layout)
    }

    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: our caller has the same duties.
        unsafe { S::commit(self, start, bytes) }
    }

    unsafe fn decommit(&self, start: NonNull<u8>, bytes: usize) {
        // SAFETY: our caller has the same duties.
        unsafe { S::decommit(self, start, bytes) }
    }

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: our caller has the same duties.
        unsafe { S::release(self, start, layout) }
    }

    fn cpu_can_access(&self) -> bool {
        S::cpu_can_access(self)
    }

    fn gives_chunks(&self) -> bool {
        S::gives_chunks(self)
    }

    unsafe fn zero(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: our caller has the same duties.
        unsafe { S::zero(self, start, bytes) }
    }

    unsafe fn copy(&self, from: NonNull<u8>, to: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: our caller has the same duties.
        unsafe { S::copy(self, from, to, bytes) }
    }

    fn confirm(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        S::confirm(self, start, bytes)
    }

    fn locate(&self, start: NonNull<u8>, bytes: usize, report: &mut PlacementReport) {
        S::locate(self, start, bytes, report);
    }

    fn sharing(&self, address: NonNull<u8>) -> Option<Sharing> {
        S::sharing(self, address)
    }

    fn device_object(&self, address: NonNull<u8>) -> Option<(isize, u64)> {
        S::device_object(self, address)
    }

    fn pause(&self) {
        S::pause(self);
    }

    fn host(&self) -> Option<&'static dyn crate::Host> {
        S::host(self)
    }

    fn set_nested(&self, is_nested: bool) -> bool {
        S::set_nested(self, is_nested)
    }
}
