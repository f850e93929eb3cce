//! Containers for bookkeeping. They live in a [`Metadata`] source and never move.

mod fifo;
mod numbered;
mod shared;
mod slots;
mod table;
mod zeroable;

use core::alloc::Layout;
use core::ptr::NonNull;

pub(crate) use fifo::Fifo;
pub(crate) use numbered::Numbered;
pub(crate) use shared::{Owned, Shared};
pub(crate) use slots::{Id, List, Slots};
pub(crate) use table::Table;
pub(crate) use zeroable::{IsZeroable, Zeroable, zeroable};

use crate::{Metadata, Result, ensure, error};

/// Gives zeroed room for `count` values. `free` takes it back.
#[expect(unsafe_code)]
pub(crate) fn allocate<T>(meta: Metadata, count: usize) -> Result<NonNull<T>> {
    ensure!(
        meta.cpu_can_access(),
        InvalidInput,
        "metadata needs memory that the CPU can access; give it a source of its own"
    );
    let layout = Layout::array::<T>(count).map_err(|_| {
        error!(InvalidInput, "{} entries do not fit in the address space; ask for fewer", count)
    })?;
    if layout.size() == 0 {
        return Ok(NonNull::dangling());
    }
    let start = meta.reserve(layout)?;
    // SAFETY: the range is the whole of a reservation that has just been made.
    if let Err(error) = unsafe { meta.commit(start, layout.size()) } {
        // SAFETY: nobody else has seen the reservation.
        unsafe { meta.release(start, layout) };
        return Err(error);
    }
    Ok(start.cast())
}

/// # Safety
///
/// `allocate` gave `start` from `meta` with this layout, and nothing uses the memory any more.
#[expect(unsafe_code)]
pub(crate) unsafe fn free(meta: Metadata, start: NonNull<u8>, layout: Layout) {
    if layout.size() != 0 {
        // SAFETY: `allocate` reserved every layout that is not empty; the rest is the caller's duty.
        unsafe { meta.release(start, layout) };
    }
}
