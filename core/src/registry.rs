//! The devices of an arena or a cache, and the keys that each has given it.
#![expect(unsafe_code)]

use core::cell::UnsafeCell;
use core::ops::{Deref, Range};

use crate::meta::Table;
use crate::{DeviceHandle, Metadata, Registration, Result, ensure};

pub(crate) const MAX_DEVICES: usize = 8;

/// The devices that a builder has been given.
#[derive(Default)]
pub(crate) struct Devices {
    list: heapless::Vec<DeviceHandle, MAX_DEVICES>,
    asked: usize,
}

impl Devices {
    /// Adds a device, unless it is there already. `check` tells of too many.
    pub(crate) fn add(&mut self, device: &DeviceHandle) {
        if self.position(device).is_none() {
            self.asked += 1;
            self.list.push(device.clone()).ok();
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            self.asked <= MAX_DEVICES,
            InvalidInput,
            "an arena or a cache takes {} devices at most, not {}; use a second one",
            MAX_DEVICES,
            self.asked
        );
        Ok(())
    }

    #[inline]
    pub(crate) fn position(&self, device: &DeviceHandle) -> Option<usize> {
        self.list.iter().position(|known| known.0.is(&device.0))
    }

    /// What `bytes` cost a budget: once for each device, as the kernel counts, and at least once.
    pub(crate) fn charge_for(&self, bytes: usize) -> usize {
        bytes.saturating_mul(self.list.len().max(1))
    }
}

impl Deref for Devices {
    type Target = [DeviceHandle];

    #[inline]
    fn deref(&self) -> &[DeviceHandle] {
        &self.list
    }
}

/// The longest range that every one of these devices can register.
pub(crate) fn max_registration_bytes(devices: &[DeviceHandle]) -> usize {
    devices.iter().map(|device| device.0.max_registration_bytes()).min().unwrap_or(usize::MAX)
}

/// For each of so many places, which are regions or entries, its registration with each device.
pub(crate) struct Registry {
    pub(crate) devices: Devices,
    keys: Table<UnsafeCell<Registration>>,
}

// SAFETY: the callers of `set` keep it apart from every other use of the same place.
unsafe impl Sync for Registry {}

impl Registry {
    pub(crate) fn new(meta: Metadata, devices: Devices, places: usize) -> Result<Self> {
        Ok(Self { keys: Table::zeroed(meta, places * devices.len())?, devices })
    }

    #[inline]
    fn cell(&self, place: usize, device: usize) -> Option<*mut Registration> {
        self.keys.get(place * self.devices.len() + device).map(UnsafeCell::get)
    }

    /// # Safety
    ///
    /// Any `set` of the place happened before this call, or happens after it.
    #[inline]
    pub(crate) unsafe fn get(&self, place: usize, device: &DeviceHandle) -> Option<Registration> {
        // SAFETY: the caller's duty.
        self.cell(place, self.devices.position(device)?).map(|cell| unsafe { *cell })
    }

    /// # Safety
    ///
    /// Nothing else uses these places meanwhile.
    pub(crate) unsafe fn set(&self, places: Range<usize>, device: usize, keys: Registration) {
        for cell in places.filter_map(|place| self.cell(place, device)) {
            // SAFETY: the caller's duty.
            unsafe { *cell = keys };
        }
    }

    /// Ends a place's registrations with the first `devices` devices. Returns how many refused.
    ///
    /// # Safety
    ///
    /// As for `get`. Those registrations are live, and nothing uses them.
    pub(crate) unsafe fn end(&self, place: usize, devices: usize) -> usize {
        // SAFETY: the caller's duty, and each goes to the device that made it.
        let end = |it: &DeviceHandle| unsafe { it.0.deregister(self.get(place, it)?).ok() };
        self.devices.iter().take(devices).filter(|device| end(device).is_none()).count()
    }
}
