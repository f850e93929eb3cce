//! Marks the types whose default value needs no writing in zeroed memory, so that the pages of a
//! table that are never used are never touched.
#![expect(unsafe_code)]

use core::cell::{Cell, UnsafeCell};

use crate::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

/// # Safety
///
/// All zero bytes must be a valid value.
pub(crate) unsafe trait Zeroable: Default {}

/// `zeroable!(Name { field, ... })` marks a struct. It compiles only if every field is `Zeroable`.
macro_rules! zeroable {
    ($name:ident { $($field:tt),+ }) => {
        const _: fn($name) = |$name { $($field),+ }| {
            $(let _: &dyn $crate::meta::IsZeroable = &$field;)+
        };
        #[expect(unsafe_code)]
        // SAFETY: the pattern above names every field, and each is `Zeroable`.
        unsafe impl $crate::meta::Zeroable for $name {}
    };
}

/// What `zeroable!` asks of a field.
pub(crate) trait IsZeroable {}

impl<T: Zeroable> IsZeroable for T {}

pub(crate) use zeroable;

// SAFETY: an integer.
unsafe impl Zeroable for u8 {}
// SAFETY: an integer.
unsafe impl Zeroable for Cell<u32> {}
// SAFETY: an integer.
unsafe impl Zeroable for Cell<u64> {}
// SAFETY: an integer.
unsafe impl Zeroable for AtomicU32 {}
// SAFETY: an integer.
unsafe impl Zeroable for AtomicUsize {}
// SAFETY: a null pointer.
unsafe impl Zeroable for AtomicPtr<u8> {}
// SAFETY: it has the bytes of its contents.
unsafe impl<T: Zeroable> Zeroable for UnsafeCell<T> {}
// SAFETY: three integers.
unsafe impl Zeroable for crate::Registration {}
