//! The contract between rdmem and whatever supplies its memory.
#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::{Result, ensure};

/// The source of rdmem's own bookkeeping, which stays out of reach of peers and devices.
pub type Metadata = &'static dyn Source;

/// Supplies address space and the pages behind it.
///
/// An arena reserves once, then commits and decommits whole regions. As [`Metadata`], a source
/// gets many reservations of any size, each committed whole and released without a decommit.
///
/// # Safety
///
/// - A reservation has the layout's size and alignment and overlaps nothing else. It stays
///   valid, even if the source is moved, until it is released or the source is dropped.
/// - If `cpu_can_access` is true, a successful `commit` leaves the range filled with zeros, and
///   it can be read and written until it is decommitted or released.
/// - `zero` and `copy` do just what they say when they succeed, and leave `from` and every byte
///   outside their ranges alone.
/// - `page_bytes`, `cpu_can_access` and, once reserved, `sharing` never change their answers.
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

    /// How other processes can map the reservation, if they can.
    #[doc(hidden)]
    fn sharing(&self) -> Option<Sharing> {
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
}

/// A system object that holds a source's only reservation, from its offset 0.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    /// A descriptor or a handle, open for as long as the source lives.
    pub handle: isize,
    /// Differs between any two such objects of a process, past ones included.
    pub id: u64,
}

// SAFETY: each method passes the call to a source that keeps the contract.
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

    unsafe fn zero(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: our caller has the same duties.
        unsafe { S::zero(self, start, bytes) }
    }

    unsafe fn copy(&self, from: NonNull<u8>, to: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: our caller has the same duties.
        unsafe { S::copy(self, from, to, bytes) }
    }

    fn sharing(&self) -> Option<Sharing> {
        S::sharing(self)
    }

    fn pause(&self) {
        S::pause(self);
    }

    fn host(&self) -> Option<&'static dyn crate::Host> {
        S::host(self)
    }
}
