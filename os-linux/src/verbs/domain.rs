//! An open device's protection domain, and its registrations.
#![expect(unsafe_code)]

use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys::*;
use rdmem_core::internal::{ensure, error};
use rdmem_core::{Device, LocalKey, Registration, RemoteKey, Result, Rights, Span};

use super::errors::{locking, made, status};
use super::library::{Library, library};
use crate::fork::Birth;
use crate::os::OrError;

pub(super) struct Domain {
    pub(super) library: &'static Library,
    pub(super) context: NonNull<ibv_context>,
    pub(super) pd: NonNull<ibv_pd>,
    pub(super) limits: ibv_device_attr,
    pub(super) name: String,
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
pub(super) unsafe fn name_of(library: &Library, device: *mut ibv_device) -> String {
    // SAFETY: the caller's duty. The name is a string within the device.
    unsafe { CStr::from_ptr((library.ibv_get_device_name)(device)) }.to_string_lossy().into_owned()
}

impl Domain {
    /// # Safety
    ///
    /// As for `Nic::adopt`. Unless it is adopted, the domain and its context are ours to end.
    pub(super) unsafe fn new(pd: NonNull<ibv_pd>, is_adopted: bool) -> Result<Self> {
        let (library, birth, limits) = (library()?, Birth::now(), ibv_device_attr::default());
        // SAFETY: a live domain points to its open context, and that to its device.
        unsafe {
            let context = NonNull::new_unchecked(pd.as_ref().context);
            let name = name_of(library, (*context.as_ptr()).device);
            let mut this = Self { library, context, pd, limits, name, is_adopted, birth };
            status((library.ibv_query_device)(context.as_ptr(), &raw mut this.limits)).or_error(
                error!(Device, "cannot query the RDMA device: {os}; see the kernel's log"),
            )?;
            Ok(this)
        }
    }

    /// True for InfiniBand and RoCE. iWARP would need a connection manager.
    pub(super) fn has_infiniband_transport(&self) -> bool {
        // SAFETY: an open context points to its device.
        unsafe { (*(*self.context.as_ptr()).device).transport_type == IBV_TRANSPORT_IB }
    }

    /// The reads and atomics that a peer may have in flight on one queue pair.
    pub(super) fn max_reads(&self) -> u8 {
        self.limits.max_qp_rd_atom.clamp(1, 128) as u8
    }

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

pub(super) struct Registrar(pub(super) Arc<Domain>);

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
