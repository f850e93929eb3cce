//! Checks the pointers, strings and flags that come from C.
#![expect(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::time::Duration;

use crate::rdmem_status::RDMEM_INVALID_INPUT;
use crate::status::{Failure, Result, require};

/// Where a result goes. Exported functions spell it out, for cbindgen.
pub(crate) type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

#[cold]
pub(crate) fn null(subject: &'static str) -> Failure {
    Failure::new(RDMEM_INVALID_INPUT, "is null, and the call needs it; pass a valid one")
        .about(subject)
}

#[inline]
pub(crate) fn out<T>(subject: &'static str, given: Option<T>) -> Result<T> {
    given.ok_or_else(|| null(subject))
}

#[inline]
pub(crate) fn address(subject: &'static str, pointer: *const c_void) -> Result<NonNull<u8>> {
    out(subject, NonNull::new(pointer.cast_mut().cast()))
}

pub(crate) fn limit(nanoseconds: u64) -> Duration {
    Duration::from_nanos(nanoseconds)
}

/// No two of the header's flags share a bit, so one that is meant for another call is refused.
#[inline]
pub(crate) fn check_flags(flags: u32, known: u32) -> Result {
    require!(
        flags & !known == 0,
        RDMEM_INVALID_INPUT,
        "the flags {} mean nothing here; use those that rdmem.h gives for this call",
        flags & !known
    );
    Ok(())
}

/// Applies a setting of a builder, unless it is 0, which stands for the default.
pub(crate) trait SetUnlessZero: Sized {
    fn set(self, setter: fn(Self, usize) -> Self, value: usize) -> Self {
        if value == 0 { self } else { setter(self, value) }
    }
}

impl<B> SetUnlessZero for B {}

/// # Safety
///
/// The pointer is null, or leads to a terminated string that lasts for `'a`.
pub(crate) unsafe fn text<'a>(
    subject: &'static str,
    start: *const c_char,
) -> Result<Option<&'a str>> {
    // SAFETY: the caller's duty.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_str());
    text.transpose().map_err(|error| {
        let text = "is not UTF-8 from byte {} on; convert it";
        Failure::new(RDMEM_INVALID_INPUT, text).about(subject).with([error.valid_up_to()])
    })
}

/// A null pointer serves for no items.
#[inline]
pub(crate) fn array<T>(subject: &'static str, start: *const T, len: usize) -> Result<NonNull<[T]>> {
    require!(
        len <= isize::MAX as usize / size_of::<T>(),
        RDMEM_INVALID_INPUT,
        "no array has a length of {}; check for a negative number",
        len
    );
    let start = if len == 0 { Some(NonNull::dangling()) } else { NonNull::new(start.cast_mut()) };
    Ok(NonNull::slice_from_raw_parts(out(subject, start)?, len))
}
