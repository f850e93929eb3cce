//! Finds and opens RDMA devices.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys::{ibv_device, ibv_pd};
use rdmem_core::internal::{ensure, error};
use rdmem_core::{DeviceHandle, Result};
use rustix::io::Errno;

use super::domain::{Domain, Registrar, name_of};
use super::errors::{locking, made};
use super::library::library;
use crate::METADATA;
use crate::os::OrError;

/// An RDMA device with one protection domain. Clones name the same one.
///
/// It stays open for as long as an arena, a cache or a queue has it.
#[derive(Clone)]
pub struct Nic {
    pub(super) domain: Arc<Domain>,
    device: DeviceHandle,
}

/// Gives `visit` the devices with their names.
fn with_devices<T>(visit: impl FnOnce(Vec<(String, *mut ibv_device)>) -> Result<T>) -> Result<T> {
    let (library, mut count) = (library()?, 0);
    // SAFETY: the list has `count` devices, which stay valid until it is freed.
    unsafe {
        let list = match made((library.ibv_get_device_list)(&raw mut count)) {
            // The kernel has no RDMA.
            Err(Errno::NOSYS) => return visit(Vec::new()),
            list => list.or_error(error!(System, "cannot list RDMA devices: {os}; mount /sys"))?,
        };
        let devices = (0..count as usize).map(|index| list.add(index).read());
        let result = visit(devices.map(|device| (name_of(library, device), device)).collect());
        (library.ibv_free_device_list)(list.as_ptr());
        result
    }
}

impl Nic {
    /// The names of the machine's RDMA devices. It fails if there is none.
    pub fn names() -> Result<Vec<String>> {
        with_devices(|devices| {
            ensure!(
                !devices.is_empty(),
                Unsupported,
                "there is no RDMA device; load its kernel driver and install its provider, give the \
                 container /dev/infiniband, add Soft-RoCE with `rdma link add`, or use the transport `shm`"
            );
            Ok(devices.into_iter().map(|(name, _)| name).collect())
        })
    }

    /// Opens a device with a new protection domain. Letter case and surrounding spaces do not matter.
    pub fn open(name: &str) -> Result<Self> {
        let (library, count) = (library()?, Self::names()?.len());
        let cannot_open = error!(
            Device,
            "cannot open the RDMA device: {os}; check the permissions of /dev/infiniband"
        );
        let context = with_devices(|devices| {
            let found = devices.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
            let (_, device) = found.ok_or(error!(
                InvalidInput,
                "none of the {} RDMA devices has that name; `rdmem info` lists them", count
            ))?;
            // SAFETY: the device is in the list.
            locking(made(unsafe { (library.ibv_open_device)(*device) }), 4096, cannot_open)
        })?;
        // SAFETY: the context is open, and ours to close if it gets no domain.
        unsafe {
            let pd = locking(made((library.ibv_alloc_pd)(context.as_ptr())), 4096, cannot_open);
            let pd = pd.inspect_err(|_| _ = (library.ibv_close_device)(context.as_ptr()))?;
            Self::with_domain(pd, false)
        }
    }

    /// Registers memory in your own `ibv_pd`, which rdmem never frees. It reads none of the
    /// context's asynchronous events.
    ///
    /// # Safety
    ///
    /// `pd` is a protection domain of libibverbs that any thread may use. It and its context last
    /// until this `Nic` and every arena, cache, buffer and queue that was given it have gone.
    pub unsafe fn adopt(pd: *mut c_void) -> Result<Self> {
        let null = error!(InvalidInput, "the protection domain is null; check `ibv_alloc_pd`");
        // SAFETY: the caller's duty.
        unsafe { Self::with_domain(NonNull::new(pd.cast()).ok_or(null)?, true) }
    }

    /// # Safety
    ///
    /// As for `adopt`. Unless it is adopted, the domain and its context are ours to end.
    unsafe fn with_domain(pd: NonNull<ibv_pd>, is_adopted: bool) -> Result<Self> {
        // SAFETY: our caller has the same duties.
        let domain = Arc::new(unsafe { Domain::new(pd, is_adopted) }?);
        Ok(Self { device: DeviceHandle::new(METADATA, Registrar(Arc::clone(&domain)))?, domain })
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.domain.name
    }

    /// What an arena's or a cache's `device` takes, and `Buf::registration`. A registration's
    /// `handle` is the address of its `ibv_mr`, which knows the memory by its own addresses.
    pub fn device(&self) -> &DeviceHandle {
        &self.device
    }

    /// The `ibv_context`, valid for as long as this `Nic` is.
    pub fn raw_context(&self) -> *mut c_void {
        self.domain.context.as_ptr().cast()
    }

    /// The `ibv_pd`, valid for as long as this `Nic` is.
    pub fn raw_pd(&self) -> *mut c_void {
        self.domain.pd.as_ptr().cast()
    }
}

impl fmt::Debug for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Nic").field(&self.name()).finish()
    }
}
