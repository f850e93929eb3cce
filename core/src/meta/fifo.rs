//! A first-in, first-out queue of fixed capacity.

use super::Table;
use crate::{Metadata, Result};

pub(crate) struct Fifo<T> {
    items: Table<T>,
    head: usize,
    len: usize,
}

impl<T: Copy> Fifo<T> {
    pub(crate) fn new(meta: Metadata, capacity: usize) -> Result<Self> {
        Ok(Self { items: Table::with_capacity(meta, capacity)?, head: 0, len: 0 })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The caller has made sure that there is room.
    #[inline(always)]
    pub(crate) fn push(&mut self, item: T) {
        let capacity = self.items.capacity();
        debug_assert!(self.len < capacity);
        let end = self.head + self.len;
        match self.items.get_mut(end.checked_sub(capacity).unwrap_or(end)) {
            Some(place) => *place = item,
            None => drop(self.items.push(item)),
        }
        self.len += 1;
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        let item = *self.items.get(self.head)?;
        // Starting again whenever it is empty keeps a lightly used queue in one cache line.
        let restart = self.len == 0 || self.head + 1 == self.items.capacity();
        self.head = if restart { 0 } else { self.head + 1 };
        Some(item)
    }
}
