//! Reads and writes memory that a peer or a device may be changing at the same moment.
//!
//! Such memory is never behind a Rust slice. It is reached by atomics, by volatile stores, or by
//! a call that the compiler cannot see into, so no optimisation assumes that it holds still. A
//! racing copy can give a mix of old and new bytes, and nothing worse.
#![expect(unsafe_code)]

#[cfg(all(target_arch = "x86_64", target_feature = "sse2", not(any(loom, miri))))]
mod x86;

use core::ptr;

#[cfg(loom)]
use crate::models::shadow;
use crate::sync::atomic::{AtomicU32, Ordering};

/// Copies bytes. The ranges may overlap.
///
/// # Safety
///
/// Both ranges are accessible, and no Rust reference other than the one that `to` may come from
/// points into the range at `to`.
#[inline]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    static OPAQUE: unsafe fn(*const u8, *mut u8, usize) = ptr::copy;
    #[cfg(loom)]
    shadow::copied(from, to, bytes);
    // SAFETY: the static can be read, and the caller vouches for the ranges.
    unsafe { ptr::read_volatile(&OPAQUE)(from, to, bytes) }
}

/// As `copy`, for each source, destination and length. `is_bulk` says that they are part of more
/// than the caches hold: they are then written past them, which spares reading the destination
/// first, and where two ranges overlap the bytes are a mix.
///
/// # Safety
///
/// As for `copy`, for each.
#[inline]
pub(crate) unsafe fn copy_each(
    copies: impl IntoIterator<Item = (*const u8, *mut u8, usize)>,
    is_bulk: bool,
) {
    if is_bulk {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2", not(any(loom, miri))))]
        // SAFETY: the caller's duty.
        return unsafe { x86::stream_each(copies.into_iter()) };
    }
    // SAFETY: the caller's duty.
    copies.into_iter().for_each(|(from, to, bytes)| unsafe { copy(from, to, bytes) });
}

/// Stores a word at any alignment, in one piece if it is aligned.
///
/// # Safety
///
/// As for `copy`.
#[inline(always)]
unsafe fn write_word(word: u64, to: *mut u8) {
    // SAFETY: the caller's duty. Each store is aligned, or needs no alignment.
    unsafe {
        cfg_select! {
            all(target_arch = "x86_64", not(miri)) => core::arch::asm!(
                "mov [{}], {}", in(reg) to, in(reg) word, options(nostack, preserves_flags)
            ),
            // The compiler takes an `Unaligned` by way of the stack.
            _ => match to.cast::<u64>().is_aligned() {
                true => to.cast::<u64>().write_volatile(word),
                false => to.cast::<Unaligned<u64>>().write_volatile(Unaligned(word)),
            },
        }
    }
}

#[repr(C, packed)]
struct Unaligned<T>(T);

/// Copies a few bytes with no call. Each is stored once, and an aligned word in one piece.
///
/// # Safety
///
/// As for `copy`.
#[inline(always)]
pub(crate) unsafe fn write_small(from: &[u8], to: *mut u8) {
    #[cfg(loom)]
    shadow::copied(from.as_ptr(), to, from.len());
    let (words, rest) = from.as_chunks::<8>();
    let (halves, rest) = rest.as_chunks::<4>();
    // SAFETY: the three parts follow one another and add up to `from.len()` bytes, and
    // `Unaligned` needs no alignment.
    unsafe {
        let mut to = to;
        for word in words {
            write_word(u64::from_ne_bytes(*word), to);
            to = to.add(8);
        }
        for half in halves {
            to.cast::<Unaligned<u32>>().write_volatile(Unaligned(u32::from_ne_bytes(*half)));
            to = to.add(4);
        }
        for (index, byte) in rest.iter().enumerate() {
            to.add(index).write_volatile(*byte);
        }
    }
}

/// # Safety
///
/// `at` is aligned to 4 and stays accessible for `'a`.
#[inline]
unsafe fn flag<'a>(at: *mut u8) -> &'a AtomicU32 {
    #[cfg(loom)]
    return shadow::flag(at);
    #[cfg(not(loom))]
    // SAFETY: the caller's duty.
    unsafe {
        AtomicU32::from_ptr(at.cast())
    }
}

/// Sets a little-endian flag, after everything that this thread has read and written so far.
///
/// # Safety
///
/// `at` is aligned to 4 and accessible.
#[inline]
pub(crate) unsafe fn set_flag(at: *mut u8, value: u32) {
    // Release pairs with the Acquire in `read_flag`, in the window's owner.
    // SAFETY: the caller's duty.
    unsafe { flag(at) }.store(value.to_le(), Ordering::Release);
}

/// # Safety
///
/// `at` is aligned to 4 and accessible.
#[inline]
pub(crate) unsafe fn read_flag(at: *mut u8) -> u32 {
    // Acquire pairs with the Release in `set_flag`, or with a device's ordered write.
    // SAFETY: the caller's duty.
    u32::from_le(unsafe { flag(at) }.load(Ordering::Acquire))
}
