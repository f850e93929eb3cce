//! A stack of addresses that keeps its top as a pointer, which saves each push and pop a load.
//!
//! Invariant: `bottom <= top <= end`, where the outer two are the ends of `room`.
#![expect(unsafe_code)]

use core::ptr::NonNull;
use core::slice;

use crate::meta::Table;
use crate::{Metadata, Result};

type Address = NonNull<u8>;

pub(super) struct Stack {
    top: NonNull<Address>,
    bottom: NonNull<Address>,
    end: NonNull<Address>,
    room: Table<Address>,
}

impl Stack {
    pub(super) fn new(meta: Metadata, capacity: usize) -> Result<Self> {
        let room = Table::with_capacity(meta, capacity)?;
        let bottom = room.start();
        // SAFETY: it is the end of the table's room.
        Ok(Self { top: bottom, bottom, end: unsafe { bottom.add(capacity) }, room })
    }

    pub(super) fn capacity(&self) -> usize {
        self.room.capacity()
    }

    /// The oldest first.
    pub(super) fn as_slice(&self) -> &[Address] {
        // SAFETY: the invariant, and each place below `top` has been written.
        unsafe {
            slice::from_raw_parts(self.bottom.as_ptr(), self.top.offset_from_unsigned(self.bottom))
        }
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Address> {
        // SAFETY: there is a place below `top`, and it has been written.
        (self.top != self.bottom).then(|| unsafe {
            self.top = self.top.sub(1);
            self.top.read()
        })
    }

    /// Returns false if the stack is full.
    #[inline(always)]
    pub(super) fn push(&mut self, address: Address) -> bool {
        let top = self.top;
        if top == self.end {
            return false;
        }
        // SAFETY: `top` is below `end`, so it is a place in the room.
        unsafe {
            top.write(address);
            self.top = top.add(1);
        }
        true
    }

    /// Pushes `address(0)` to `address(count - 1)`, or returns false if they do not fit.
    #[inline(always)]
    pub(super) fn extend(
        &mut self,
        count: usize,
        mut address: impl FnMut(usize) -> Address,
    ) -> bool {
        let top = self.top;
        // SAFETY: the invariant, and the test keeps each place written below `end`.
        unsafe {
            if count > self.end.offset_from_unsigned(top) {
                return false;
            }
            (0..count).for_each(|index| top.add(index).write(address(index)));
            self.top = top.add(count);
        }
        true
    }

    /// Forgets the oldest `count`.
    pub(super) fn drop_oldest(&mut self, count: usize) {
        let Some(kept) = self.as_slice().len().checked_sub(count) else { return };
        // SAFETY: what is kept lies in the room, so as much fits from its start.
        unsafe {
            self.bottom.copy_from(self.bottom.add(count), kept);
            self.top = self.bottom.add(kept);
        }
    }
}
