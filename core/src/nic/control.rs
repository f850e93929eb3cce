//! The page of registered memory that each link has for its own messages and words.
//!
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
    /// One for each place in the first rail's send queue.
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

/// The offset of 8 or more bytes in the page.
#[derive(Clone, Copy)]
pub(super) struct Spot(usize);

impl Spot {
    pub(super) const ORDER_MARK: Self = Self(offset_of!(Page, order_mark));
    /// Where reads go whose bytes nobody wants.
    pub(super) const SINK: Self = Self(offset_of!(Page, sink));
    pub(super) const GREETING: Self = Self(offset_of!(Page, greeting));

    pub(super) fn received(number: u32) -> Self {
        Self(offset_of!(Page, received) + 8 * (number as usize % RECEIVE_DEPTH))
    }

    #[inline]
    pub(super) fn word(serial: u32) -> Self {
        Self(offset_of!(Page, words) + 8 * (serial as usize % SEND_DEPTH))
    }
}

/// Unless `release` is called, the page stays for ever, since a device may be using it.
pub(super) struct Control {
    page: ManuallyDrop<Numbered<Shared>>,
    pub(super) registrations: heapless::Vec<Registration, MAX_RAILS>,
}

impl Control {
    /// Registers a new page with every rail.
    pub(super) fn new(meta: Metadata, adapter: &impl Adapter) -> Result<Self> {
        let page = ManuallyDrop::new(Numbered::zeroed(meta, 1)?);
        let mut this = Self { page, registrations: heapless::Vec::new() };
        this.write(Spot::ORDER_MARK, &ORDER_MARK.to_ne_bytes());
        let start = NonNull::from(&this.page[0].0).cast();
        let span = Span::new(start, size_of::<Page>(), Rights::READ | Rights::ATOMIC, true);
        for rail in 0..adapter.devices().len() {
            // SAFETY: the page stays until `release` has deregistered it.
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
    /// Nothing that names the page is posted, and these are the devices that registered it.
    pub(super) unsafe fn release(mut self, devices: &[DeviceHandle]) {
        // SAFETY: the caller's duty.
        if unsafe { super::deregister(&mut self.registrations, devices) } {
            drop(ManuallyDrop::into_inner(self.page));
        }
    }

    #[inline]
    fn start(&self) -> *mut u8 {
        self.page[0].0.get().cast()
    }

    #[inline]
    pub(super) fn address(&self) -> u64 {
        self.start().expose_provenance() as u64
    }

    #[inline]
    pub(super) fn place(&self, rail: usize, spot: Spot) -> Place {
        let key = self.registrations.get(rail).map_or(0, |it| it.local_key.0);
        Place { address: self.address() + spot.0 as u64, key }
    }

    #[inline]
    pub(super) fn read(&self, spot: Spot) -> [u8; 8] {
        // SAFETY: a spot has 8 bytes of the page, to which there is no reference.
        unsafe { self.start().add(spot.0).cast::<[u8; 8]>().read_volatile() }
    }

    /// Writes the first 8 bytes at most.
    #[inline]
    pub(super) fn write(&self, spot: Spot, bytes: &[u8]) {
        // SAFETY: as in `read`.
        unsafe { racy::write_small(&bytes[..bytes.len().min(8)], self.start().add(spot.0)) };
    }
}
