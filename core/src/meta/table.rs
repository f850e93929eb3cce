//! A vector whose capacity is fixed when it is made.
//!
//! Invariant: `start` has room for `capacity` values, and the first `len` are initialised.
#![expect(unsafe_code)]

use core::alloc::Layout;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};
use core::slice;

use super::Zeroable;
use crate::{Metadata, Result};

pub(crate) struct Table<T> {
    start: NonNull<T>,
    len: usize,
    capacity: usize,
    meta: Metadata,
}

// SAFETY: a table owns its values as a `Vec` does, and a source is `Send` and `Sync`.
unsafe impl<T: Send> Send for Table<T> {}
// SAFETY: `&Table<T>` gives only `&T`.
unsafe impl<T: Sync> Sync for Table<T> {}

impl<T: Zeroable> Table<T> {
    pub(crate) fn zeroed(meta: Metadata, len: usize) -> Result<Self> {
        let mut table = Self::with_capacity(meta, len)?;
        if cfg!(loom) {
            // loom's atomics are not plain integers.
            while table.push(T::default()).is_ok() {}
        }
        table.len = len;
        Ok(table)
    }
}

impl<T> Table<T> {
    /// A table with no room.
    pub(crate) fn empty(meta: Metadata) -> Self {
        Self { start: NonNull::dangling(), len: 0, capacity: 0, meta }
    }

    pub(crate) fn with_capacity(meta: Metadata, capacity: usize) -> Result<Self> {
        Ok(Self { start: super::allocate(meta, capacity)?, len: 0, capacity, meta })
    }

    /// Where a value lies. Unlike a reference's, the pointer outlasts other uses of the table.
    pub(crate) fn place_of(&self, index: usize) -> Option<NonNull<T>> {
        // SAFETY: it is one of the values.
        (index < self.len).then(|| unsafe { self.start.add(index) })
    }

    /// The start of its room.
    pub(crate) fn start(&self) -> NonNull<T> {
        self.start
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.len == self.capacity
    }

    /// Hands the value back if the table is full.
    #[inline]
    pub(crate) fn push(&mut self, value: T) -> Result<(), T> {
        let len = self.len;
        if self.is_full() {
            return Err(value);
        }
        // SAFETY: `len < capacity`, so this is the first vacant place.
        unsafe { self.start.add(len).write(value) };
        self.len = len + 1;
        Ok(())
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: the place was initialised, and now counts as vacant, so it is read only once.
        Some(unsafe { self.start.add(self.len).read() })
    }

    /// Removes a value, and puts the last in its place.
    pub(crate) fn swap_remove(&mut self, index: usize) -> Option<T> {
        let (last, others) = self.get_mut(index..)?.split_last_mut()?;
        if let Some(removed) = others.first_mut() {
            core::mem::swap(removed, last);
        }
        self.pop()
    }

    /// Gives the entry at `index`, after filling the table up to there with default values.
    #[inline]
    pub(crate) fn grow_to(&mut self, index: usize) -> Result<&mut T>
    where
        T: Default,
    {
        // SAFETY: it is one of the values, and `self` is borrowed exclusively.
        self.place_for(index).map(|mut place| unsafe { place.as_mut() })
    }

    /// As `grow_to`, but without asserting exclusive access to the entries that exist already.
    #[inline]
    pub(crate) fn place_for(&mut self, index: usize) -> Result<NonNull<T>>
    where
        T: Default,
    {
        while self.len <= index && self.push(T::default()).is_ok() {}
        self.place_of(index).ok_or(crate::error!(
            Exhausted,
            "a table of {} entries has no place {}; report this as a fault in rdmem",
            self.capacity,
            index
        ))
    }

    pub(crate) fn clear(&mut self)
    where
        T: Copy,
    {
        self.len = 0;
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the module's invariant.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Table<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the module's invariant, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        // SAFETY: the values are initialised and not used again. `allocate` accepted this very
        // layout, so its size does not overflow.
        unsafe {
            ptr::drop_in_place(self.deref_mut());
            let size = size_of::<T>() * self.capacity;
            let layout = Layout::from_size_align_unchecked(size, align_of::<T>());
            super::free(self.meta, self.start.cast(), layout);
        }
    }
}
