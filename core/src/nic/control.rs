//! The page of registered memory that each link has for its own messages and words.
//!
//! Where reads can be cut short, each further rail has one too, for its words alone.
//! The peer can read all of it and change it with atomics, so nothing in it is trusted.
#![expect(unsafe_code)]

use core::cell::UnsafeCell;
use core::mem::{ManuallyDrop, offset_of};
use core::ptr::NonNull;

use super::adapter::{Adapter, GREETING_BYTES, MAX_RAILS, Place, RECEIVE_DEPTH, SEND_DEPTH};
use crate::meta::{Numbered, Zeroable};
use crate::{DeviceHandle, Metadata, Registration, Result, Rights, Span, racy};

/// What the first word holds. An atomic on it shows in which byte order the device answers.
pub(super) const ORDER_MARK: u64 = 0x0102_0304_0506_0708;

#[repr(C, align(4096))]
struct Page {
    order_mark: [u8; 8],
    sink: [u8; 8],
    greeting: [u8; GREETING_BYTES],
    received: [[u8; 8]; RECEIVE_DEPTH],
    /// One for each place in the send queue.
    words: [[u8; 8]; SEND_DEPTH],
}

struct Shared(UnsafeCell<Page>);

impl Default for Shared {
    fn default() -> Self {
        // SAFETY: it is only bytes.
        unsafe { core::mem::zeroed() }
    }
}

// SAFETY: bytes only.
unsafe impl Zeroable for Shared {}

/// A page, and the offset of 8 or more bytes in it.
#[derive(Clone, Copy)]
pub(super) struct Spot(usize, usize);

impl Spot {
    pub(super) const ORDER_MARK: Self = Self(0, offset_of!(Page, order_mark));
    /// Where reads go whose bytes nobody wants.
    pub(super) const SINK: Self = Self(0, offset_of!(Page, sink));
    pub(super) const GREETING: Self = Self(0, offset_of!(Page, greeting));

    pub(super) fn received(number: u32) -> Self {
        Self(0, offset_of!(Page, received) + 8 * (number as usize % RECEIVE_DEPTH))
    }

    #[inline]
    pub(super) fn word(rail: usize, serial: u32) -> Self {
        Self(rail, offset_of!(Page, words) + 8 * (serial as usize % SEND_DEPTH))
    }
}

/// Unless `release` is called, the pages stay for ever, since a device may be using them.
pub(super) struct Control {
    pages: ManuallyDrop<Numbered<Shared>>,
    pub(super) registrations: heapless::Vec<Registration, MAX_RAILS>,
}

impl Control {
    /// Registers new pages with every rail.
    pub(super) fn new(meta: Metadata, adapter: &impl Adapter) -> Result<Self> {
        let count = if adapter.cuts_reads_short() { adapter.devices().len() } else { 1 };
        let pages = ManuallyDrop::new(Numbered::zeroed(meta, count)?);
        let mut this = Self { pages, registrations: heapless::Vec::new() };
        this.write(Spot::ORDER_MARK, &ORDER_MARK.to_ne_bytes());
        let pages: &[Shared] = &this.pages;
        let span = Span::new(
            NonNull::from(pages).cast(),
            size_of_val(pages),
            Rights::READ | Rights::ATOMIC,
            true,
        );
        for rail in 0..adapter.devices().len() {
            // SAFETY: the pages stay until `release` has deregistered them.
            match unsafe { adapter.register(rail, &span, this.address()) } {
                Ok(registration) => _ = this.registrations.push(registration),
                Err(error) => {
                    // SAFETY: nothing has been posted.
                    unsafe { this.release(adapter.devices()) };
                    return Err(error);
                }
            }
        }
        Ok(this)
    }

    /// # Safety
    ///
    /// Nothing that names the pages is posted, and these are the devices that registered them.
    pub(super) unsafe fn release(mut self, devices: &[DeviceHandle]) {
        // SAFETY: the caller's duty.
        if unsafe { super::deregister(&mut self.registrations, devices) } {
            drop(ManuallyDrop::into_inner(self.pages));
        }
    }

    #[inline]
    fn at(&self, Spot(page, offset): Spot) -> *mut u8 {
        self.pages[page].0.get().cast::<u8>().wrapping_add(offset)
    }

    #[inline]
    pub(super) fn address(&self) -> u64 {
        self.pages.as_ptr().expose_provenance() as u64
    }

    #[inline]
    pub(super) fn place(&self, rail: usize, spot: Spot) -> Place {
        let key = self.registrations.get(rail).map_or(0, |it| it.local_key.0);
        Place { address: self.at(spot).expose_provenance() as u64, key }
    }

    #[inline]
    pub(super) fn read(&self, spot: Spot) -> [u8; 8] {
        // SAFETY: a spot has 8 bytes of a page, to which there is no reference.
        unsafe { self.at(spot).cast::<[u8; 8]>().read_volatile() }
    }

    /// Writes the first 8 bytes at most.
    #[inline]
    pub(super) fn write(&self, spot: Spot, bytes: &[u8]) {
        // SAFETY: as in `read`.
        unsafe { racy::write_small(&bytes[..bytes.len().min(8)], self.at(spot)) };
    }
}
