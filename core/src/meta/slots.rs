//! A table of reusable records, each of which can stand in one linked list at a time.

use core::marker::PhantomData;
use core::num::NonZeroU32;
use core::ops::{Index, IndexMut};

use super::Numbered;
use crate::{Metadata, Result};

/// Names a record of a `Slots<T>`. It holds the index plus one, so that `Option` costs nothing.
pub(crate) struct Id<T>(NonZeroU32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.get() as usize - 1
    }

    /// The place of its node.
    #[inline]
    fn number(self) -> usize {
        self.0.get() as usize
    }

    #[inline]
    fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32), PhantomData)
    }
}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// The ends of a list; its links are in the records.
pub(crate) struct List<T> {
    pub(crate) first: Option<Id<T>>,
    last: Option<Id<T>>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { first: None, last: None }
    }
}

#[derive(Default)]
struct Node<T> {
    value: T,
    before: Option<Id<T>>,
    after: Option<Id<T>>,
}

/// A record keeps its last value while it is vacant. Room for those never used stays untouched.
pub(crate) struct Slots<T> {
    /// The first is no record.
    nodes: Numbered<Node<T>>,
    vacant: Option<Id<T>>,
    used: usize,
    /// The records from here on are the annex, which `take` leaves alone.
    annex: usize,
    vacant_in_annex: Option<Id<T>>,
}

impl<T: Default> Slots<T> {
    pub(crate) const fn metadata_bytes(capacity: usize) -> usize {
        crate::StaticSource::cost_of::<Node<T>>(1 + capacity)
    }

    /// `capacity` is less than `u32::MAX`.
    pub(crate) fn new(meta: Metadata, capacity: usize) -> Result<Self> {
        Self::with_annex(meta, capacity, 0)
    }

    /// With `extra` records behind the others, for `take_from_annex`.
    pub(crate) fn with_annex(meta: Metadata, capacity: usize, extra: usize) -> Result<Self> {
        let nodes = Numbered::with_capacity(meta, 1 + capacity + extra)?;
        Ok(Self { nodes, vacant: None, used: 0, annex: capacity, vacant_in_annex: None })
    }

    pub(crate) fn annex_capacity(&self) -> usize {
        self.nodes.capacity() - 1 - self.annex
    }

    pub(crate) fn take_from_annex(&mut self) -> Option<Id<T>> {
        while let Some(fresh) = self.take_fresh(self.annex) {
            self.nodes[fresh.number()].after = self.vacant.replace(fresh);
        }
        let id = self.vacant_in_annex.or_else(|| self.take_fresh(self.nodes.capacity() - 1))?;
        self.vacant_in_annex = self.nodes[id.number()].after;
        self.used += 1;
        Some(id)
    }

    /// As `give`, for a record that may be in the annex.
    pub(crate) fn give_anywhere(&mut self, id: Id<T>) {
        let list =
            if id.index() < self.annex { &mut self.vacant } else { &mut self.vacant_in_annex };
        self.nodes[id.number()].after = list.replace(id);
        self.used -= 1;
    }

    pub(crate) fn capacity(&self) -> usize {
        self.annex
    }

    pub(crate) fn used(&self) -> usize {
        self.used
    }

    /// How many records have ever been used.
    #[inline]
    pub(crate) fn reached(&self) -> usize {
        self.nodes.len() - 1
    }

    /// Takes the record that was vacated last. The caller sets its fields.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Option<Id<T>> {
        let id = match self.vacant {
            Some(id) => {
                self.vacant = self.nodes[id.number()].after;
                id
            }
            None => self.take_fresh(self.annex)?,
        };
        self.used += 1;
        Some(id)
    }

    #[cold]
    fn take_fresh(&mut self, end: usize) -> Option<Id<T>> {
        let id = (self.reached() < end).then(|| Id::at(self.reached()))?;
        self.nodes.grow_to(id.number());
        Some(id)
    }

    /// Vacates a record that is in no list.
    #[inline]
    pub(crate) fn give(&mut self, id: Id<T>) {
        self.nodes[id.number()].after = self.vacant.replace(id);
        self.used -= 1;
    }

    /// Checks an index that comes from outside. The record may be vacant.
    #[inline]
    pub(crate) fn id(&self, index: usize) -> Option<Id<T>> {
        (index < self.reached()).then(|| Id::at(index))
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        self.nodes.get_mut(index + 1).map(|node| &mut node.value)
    }

    /// Every record that has ever been used.
    pub(crate) fn ids(&self) -> impl Iterator<Item = Id<T>> + use<T> {
        (0..self.reached()).map(Id::at)
    }

    /// The next record in the list that `id` is in.
    #[inline]
    pub(crate) fn after(&self, id: Id<T>) -> Option<Id<T>> {
        self.nodes[id.number()].after
    }

    #[inline]
    pub(crate) fn append(&mut self, list: &mut List<T>, id: Id<T>) {
        let node = &mut self.nodes[id.number()];
        (node.before, node.after) = (list.last, None);
        match list.last.replace(id) {
            Some(last) => self.nodes[last.number()].after = Some(id),
            None => list.first = Some(id),
        }
    }

    pub(crate) fn prepend(&mut self, list: &mut List<T>, id: Id<T>) {
        let node = &mut self.nodes[id.number()];
        (node.before, node.after) = (None, list.first);
        match list.first.replace(id) {
            Some(first) => self.nodes[first.number()].before = Some(id),
            None => list.last = Some(id),
        }
    }

    #[inline]
    pub(crate) fn unlink(&mut self, list: &mut List<T>, id: Id<T>) {
        let Node { before, after, .. } = self.nodes[id.number()];
        match before {
            Some(before) => self.nodes[before.number()].after = after,
            None => list.first = after,
        }
        match after {
            Some(after) => self.nodes[after.number()].before = before,
            None => list.last = before,
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self, list: &mut List<T>) -> Option<Id<T>> {
        let first = list.first?;
        self.unlink(list, first);
        Some(first)
    }
}

impl<T> Index<Id<T>> for Slots<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id<T>) -> &T {
        &self.nodes[id.number()].value
    }
}

impl<T> IndexMut<Id<T>> for Slots<T> {
    #[inline]
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        &mut self.nodes[id.number()].value
    }
}
