//! A counted pointer and an owning pointer, both able to hold a trait object.
//!
//! Invariant: `count` is the number of `Shared` values that point to the `Inner`, or is stuck
//! near `SATURATED`, and the memory lives while it is not zero.
#![expect(unsafe_code)]

use core::alloc::Layout;
use core::mem::{ManuallyDrop, offset_of};
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::{Metadata, Refused, Result, StaticSource};

/// Where a count that `mem::forget` has driven past `isize::MAX` is held: far from wrapping.
const SATURATED: usize = usize::MAX / 4 * 3;

struct Inner<T: ?Sized> {
    count: AtomicUsize,
    meta: Metadata,
    value: T,
}

/// Like `Arc<T>`.
pub(crate) struct Shared<T: ?Sized>(NonNull<Inner<T>>);

// SAFETY: as with `Arc`, any holder's thread may use `&T` or drop the value.
unsafe impl<T: ?Sized + Send + Sync> Send for Shared<T> {}
// SAFETY: `&Shared<T>` can be cloned, which needs the same.
unsafe impl<T: ?Sized + Send + Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub(crate) const METADATA_BYTES: usize = StaticSource::cost_of::<Inner<T>>(1);

    pub(crate) fn new(meta: Metadata, value: T) -> Result<Self, Refused<T>> {
        match super::allocate(meta, 1) {
            Ok(inner) => {
                // SAFETY: `allocate` gave room for one `Inner<T>`.
                unsafe { inner.write(Inner { count: AtomicUsize::new(1), meta, value }) };
                Ok(Self(inner))
            }
            Err(error) => Err(Refused { error, value }),
        }
    }

    /// The value's address, from which `from_ptr` can find the count.
    #[inline]
    pub(crate) fn as_ptr(&self) -> NonNull<T> {
        // SAFETY: the field lies within the live allocation.
        unsafe { self.0.byte_add(offset_of!(Inner<T>, value)).cast() }
    }

    /// # Safety
    ///
    /// `value` came from `as_ptr`, and the caller takes over a count that was forgotten.
    pub(crate) unsafe fn from_ptr(value: NonNull<T>) -> Self {
        // SAFETY: this undoes `as_ptr`.
        Self(unsafe { value.byte_sub(offset_of!(Inner<T>, value)).cast() })
    }

    /// Gives the value if this is the only pointer to it.
    pub(crate) fn try_unwrap(self) -> Result<T, Self> {
        if !self.is_only() {
            return Err(self);
        }
        let inner = ManuallyDrop::new(self).0;
        // SAFETY: we held the only pointer and have given it up, so the value is read once and
        // its memory, which `new` allocated with this layout, is not used again.
        unsafe {
            let Inner { meta, value, .. } = inner.read();
            super::free(meta, inner.cast(), Layout::new::<Inner<T>>());
            Ok(value)
        }
    }
}

impl<T: ?Sized> Shared<T> {
    #[inline]
    fn inner(&self) -> &Inner<T> {
        // SAFETY: `self` is counted, so the memory lives.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn is_only(&self) -> bool {
        // Acquire pairs with the Release in `drop`: the other holders have finished.
        self.inner().count.load(Ordering::Acquire) == 1
    }

    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0.addr() == other.0.addr()
    }

    /// Keeps the value alive for ever. Returns false if that had been done already.
    pub(crate) fn keep_for_ever(&self) -> bool {
        // Relaxed, with no partner: nobody will free the value.
        self.inner().count.swap(SATURATED, Ordering::Relaxed) <= isize::MAX as usize
    }

    /// A number that no other live `Shared` has.
    pub(crate) fn identity(&self) -> usize {
        self.0.addr().get()
    }
}

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        // Relaxed, with no partner: `self` already keeps the value alive.
        let count = &self.inner().count;
        if count.fetch_add(1, Ordering::Relaxed) > isize::MAX as usize {
            count.store(SATURATED, Ordering::Relaxed);
        }
        Self(self.0)
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.inner().value
    }
}

impl<T: ?Sized> Drop for Shared<T> {
    fn drop(&mut self) {
        // Release pairs with the Acquire below and in `is_only`: our uses precede the end.
        if self.inner().count.fetch_sub(1, Ordering::Release) != 1 {
            return;
        }
        // Acquire pairs with that Release. A fence would do, but ThreadSanitizer does not see one.
        self.inner().count.load(Ordering::Acquire);
        let (meta, layout) = (self.inner().meta, Layout::for_value(self.inner()));
        // SAFETY: this was the last pointer, and `new` allocated the memory with this layout.
        unsafe {
            self.0.drop_in_place();
            super::free(meta, self.0.cast(), layout);
        }
    }
}

/// Like `Box<T>`: a `Shared` that is never cloned.
pub(crate) struct Owned<T: ?Sized>(Shared<T>);

// SAFETY: there is no other pointer, so the value moves with us.
unsafe impl<T: ?Sized + Send> Send for Owned<T> {}

// SAFETY: `&Owned<T>` gives only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for Owned<T> {}

impl<T> Owned<T> {
    pub(crate) fn new(meta: Metadata, value: T) -> Result<Self> {
        Ok(Self(Shared::new(meta, value)?))
    }
}

/// Gives each pointer to a trait object a constructor, `erasing`, which takes any implementer.
macro_rules! erasing {
    ($($pointer:ident<dyn $trait:path> = $wrap:expr;)+) => {$(
        impl $pointer<dyn $trait> {
            pub(crate) fn erasing(meta: Metadata, value: impl $trait + 'static) -> Result<Self> {
                Ok($wrap(Shared::<dyn $trait>(ManuallyDrop::new(Shared::new(meta, value)?).0)))
            }
        }
    )+};
}

erasing! {
    Shared<dyn crate::Device> = core::convert::identity;
    Owned<dyn crate::Source> = Owned;
    Owned<dyn crate::driver::Driver> = Owned;
    Owned<dyn crate::driver::Waiter> = Owned;
}

impl<T: ?Sized> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> DerefMut for Owned<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the pointer is live, it is the only one, and `self` is borrowed exclusively.
        unsafe { &mut self.0.0.as_mut().value }
    }
}
