//! A table that is indexed by rdmem's own numbers, with no way to panic or to leave the table.
//!
//! Invariant: the table is never empty.
#![expect(unsafe_code)]

use core::ops::{Deref, Index, IndexMut};

use super::{Table, Zeroable};
use crate::{Metadata, Result};

/// A number past its end would be a fault in rdmem. A debug build asserts that there is none, and
/// a release build gives entry 0, which most users keep as a record that stands for nothing.
pub(crate) struct Numbered<T>(Table<T>);

impl<T: Default> Numbered<T> {
    /// It starts with entry 0 alone.
    pub(crate) fn with_capacity(meta: Metadata, capacity: usize) -> Result<Self> {
        let mut table = Table::with_capacity(meta, capacity)?;
        table.grow_to(0)?;
        Ok(Self(table))
    }

    /// Gives the entry with this number, after filling the table up to there with default values.
    #[inline]
    pub(crate) fn grow_to(&mut self, number: usize) -> &mut T {
        self.0.grow_to(number).ok();
        &mut self[number]
    }
}

impl<T: Zeroable> Numbered<T> {
    pub(crate) fn zeroed(meta: Metadata, len: usize) -> Result<Self> {
        Table::zeroed(meta, len.max(1)).map(Self)
    }
}

impl<T> Numbered<T> {
    pub(crate) fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// For a number that comes from outside.
    #[inline]
    pub(crate) fn get_mut(&mut self, number: usize) -> Option<&mut T> {
        self.0.get_mut(number)
    }

    /// The result is below the length, by the invariant.
    #[inline(always)]
    fn place(&self, number: usize) -> usize {
        debug_assert!(number < self.0.len());
        if number < self.0.len() { number } else { 0 }
    }
}

impl<T> Deref for Numbered<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> Index<usize> for Numbered<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, number: usize) -> &T {
        // SAFETY: see `place`.
        unsafe { self.0.get_unchecked(self.place(number)) }
    }
}

impl<T> IndexMut<usize> for Numbered<T> {
    #[inline(always)]
    fn index_mut(&mut self, number: usize) -> &mut T {
        let place = self.place(number);
        // SAFETY: see `place`.
        unsafe { self.0.get_unchecked_mut(place) }
    }
}
