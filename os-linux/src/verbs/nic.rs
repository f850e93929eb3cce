//! An open device with a protection domain, and its registrations.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys::*;
use rdmem_core::{
    Device, DeviceHandle, LocalKey, Registration, RemoteKey, Result, Rights, Span, ensure, error,
};
use rustix::io::Errno;

use super::errors::{locking, made, status};
use super::library::{Library, library};
use crate::METADATA;
use crate::fork::Birth;
use crate::os::OrError;

/// An RDMA device with one protection domain. Clones name the same one.
///
/// It stays open for as long as an arena, a cache or a queue has it.
#[derive(Clone)]
pub struct Nic {
    pub(super) domain: Arc<Domain>,
    device: DeviceHandle,
}

pub(super) struct Domain {
    pub(super) library: &'static Library,
    pub(super) context: NonNull<ibv_context>,
    pub(super) pd: NonNull<ibv_pd>,
    pub(super) limits: ibv_device_attr,
    name: String,
    is_adopted: bool,
    birth: Birth,
}

// SAFETY: libibverbs lets any thread use a context and a protection domain.
unsafe impl Send for Domain {}
// SAFETY: as for `Send`.
unsafe impl Sync for Domain {}

/// # Safety
///
/// The device is in a list, or has an open context.
unsafe fn name_of(library: &Library, device: *mut ibv_device) -> String {
    // SAFETY: the caller's duty. The name is a string within the device.
    unsafe { CStr::from_ptr((library.ibv_get_device_name)(device)) }.to_string_lossy().into_owned()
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
        let (library, birth) = (library()?, Birth::now());
        // SAFETY: a live domain points to its open context, and that to its device.
        let domain = unsafe {
            let context = NonNull::new_unchecked(pd.as_ref().context);
            let name = name_of(library, (*context.as_ptr()).device);
            let limits = ibv_device_attr::default();
            let mut domain = Domain { library, context, pd, limits, name, is_adopted, birth };
            status((library.ibv_query_device)(context.as_ptr(), &raw mut domain.limits)).or_error(
                error!(Device, "cannot query the RDMA device: {os}; see the kernel's log"),
            )?;
            Arc::new(domain)
        };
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

impl Domain {
    /// True in a forked child, where using or ending a handle would change the parent's.
    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        self.birth.is_inherited()
    }

    /// The provider's functions, which the header's inline ones call.
    #[inline]
    pub(super) fn operations(&self) -> &ibv_context_ops {
        // SAFETY: the context is open, and these do not change once it is.
        unsafe { &(*self.context.as_ptr()).ops }
    }

    pub(super) fn check_ours(&self) -> Result<()> {
        ensure!(
            !self.is_inherited(),
            WrongOwner,
            "this NIC was opened by the parent process; open it again after forking"
        );
        Ok(())
    }

    /// The access flags for what peers may do. A device without atomics would refuse that flag.
    pub(super) fn remote_access(&self, rights: Rights) -> u32 {
        let atomics = self.limits.atomic_cap != IBV_ATOMIC_NONE;
        let flags = [
            (rights.contains(Rights::READ), ibv_access_flags::IBV_ACCESS_REMOTE_READ),
            (rights.contains(Rights::WRITE), ibv_access_flags::IBV_ACCESS_REMOTE_WRITE),
            (
                rights.contains(Rights::ATOMIC) && atomics,
                ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC,
            ),
        ];
        flags.iter().filter(|(wanted, _)| *wanted).map(|(_, flag)| flag.0).sum()
    }

    /// # Safety
    ///
    /// As for `Device::register`.
    pub(super) unsafe fn register(&self, span: &Span, address: u64) -> Result<Registration> {
        self.check_ours()?;
        let local = if span.writable { ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 } else { 0 };
        let (pd, access) = (self.pd.as_ptr(), local | self.remote_access(span.remote_rights));
        let Library { ibv_reg_mr_iova2, ibv_reg_dmabuf_mr, .. } = self.library;
        // SAFETY: the domain is live, and the caller vouches for the memory.
        let (region, failed) = unsafe {
            match span.object {
                Some((fd, offset)) => (
                    ibv_reg_dmabuf_mr(pd, offset, span.bytes, address, fd as _, access as _),
                    error!(
                        Device,
                        "the NIC cannot register {} bytes of a dma-buf: {os}; \
                         its driver and the exporter's must both support that",
                        span.bytes
                    ),
                ),
                None => (
                    ibv_reg_mr_iova2(pd, span.start.as_ptr().cast(), span.bytes, address, access),
                    error!(
                        Device,
                        "the NIC cannot register {} bytes: {os}; they must be mapped, writable if \
                         it may write, and not in a disk's file",
                        span.bytes
                    ),
                ),
            }
        };
        let region = locking(made(region), span.bytes, failed)?;
        // SAFETY: it has just been made.
        let ibv_mr { lkey, rkey, .. } = unsafe { region.read() };
        Ok(Registration::new(LocalKey(lkey), RemoteKey(rkey), region.expose_provenance().get()))
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: both are ours. Freeing the domain fails while anything is left in it, such as a
        // leaked registration or the user's own queue pair, and then the context stays too.
        unsafe {
            if !self.is_adopted
                && !self.is_inherited()
                && (self.library.ibv_dealloc_pd)(self.pd.as_ptr()) == 0
            {
                (self.library.ibv_close_device)(self.context.as_ptr());
            }
        }
    }
}

struct Registrar(Arc<Domain>);

// SAFETY: verbs gives a region just the access that was asked for, and none once it is
// deregistered. In a forked child the region names the parent's pages, and stays the parent's.
unsafe impl Device for Registrar {
    fn max_registration_bytes(&self) -> usize {
        self.0.limits.max_mr_size as usize
    }

    unsafe fn register(&self, span: &Span) -> Result<Registration> {
        // SAFETY: our caller has the same duties.
        unsafe { self.0.register(span, span.start.expose_provenance().get() as u64) }
    }

    unsafe fn deregister(&self, registration: Registration) -> Result<()> {
        if self.0.is_inherited() {
            return Ok(());
        }
        let region = std::ptr::with_exposed_provenance_mut(registration.handle);
        // SAFETY: `register` made it, and it has not been ended.
        status(unsafe { (self.0.library.ibv_dereg_mr)(region) }).or_error(error!(
            Device,
            "the NIC kept a registration: {os}; unbind its memory windows"
        ))
    }
}
