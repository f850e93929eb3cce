//! An open adapter, and the device that registers memory with it.
#![expect(unsafe_code)]

use std::fmt;
use std::net::IpAddr;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rdmem_core::internal::{ensure, error};
use rdmem_core::{Device, DeviceHandle, LocalKey, Registration, RemoteKey, Result, Rights, Span};
use rdmem_os_common::Bell;
use windows_sys::Win32::Foundation::HANDLE;

use super::errors::{making, with_status};
use super::pending::Pending;
use super::providers;
use super::socket_address::SocketAddress;
use super::spi::{self, Adapter, Limits, Object, Provider, Region, Status, call, checked};
use crate::METADATA;
use crate::event::Event;
use crate::os::owned;

/// A NetworkDirect adapter. Clones name the same one.
#[derive(Clone)]
pub struct Nic {
    pub(super) opened: Arc<Opened>,
    device: DeviceHandle,
}

/// Whatever is made on the adapter holds this until it has been released.
pub(super) struct Opened {
    file: OwnedHandle,
    pub(super) adapter: Object<Adapter>,
    pub(super) limits: Limits,
    pub(super) address: IpAddr,
}

impl Nic {
    /// The IP addresses of the adapters that the installed providers serve.
    pub fn addresses() -> Result<Vec<IpAddr>> {
        Ok(providers::list()?.into_iter().flat_map(|(_, addresses)| addresses).collect())
    }

    /// Opens the adapter that has one of the [`addresses`](Self::addresses).
    pub fn open(address: IpAddr) -> Result<Self> {
        Self::find(Some(address))
    }

    /// `None` is the first.
    pub(super) fn find(wanted: Option<IpAddr>) -> Result<Self> {
        let providers = providers::list()?;
        ensure!(
            !providers.is_empty(),
            Unsupported,
            "this machine has no NetworkDirect adapter; install the NIC's driver with its provider, \
             give the port an IP address and turn RDMA on, or use the transport `shm`"
        );
        let mut all =
            providers.iter().flat_map(|(it, addresses)| addresses.iter().map(move |ip| (it, *ip)));
        let (provider, address) =
            all.find(|&(_, ip)| wanted.is_none_or(|it| it == ip)).ok_or(error!(
                Unsupported,
                "no NetworkDirect adapter has that address; `rdmem info` lists those that there are"
            ))?;
        let failed = error!(
            Device,
            "cannot open the NetworkDirect adapter: {os}; check that its port is up"
        );
        let opened = Arc::new(making(Opened::new(provider, address), failed)?);
        Ok(Self { device: DeviceHandle::new(METADATA, Registrar(Arc::clone(&opened)))?, opened })
    }

    /// The IP address that it was opened by.
    pub fn address(&self) -> IpAddr {
        self.opened.address
    }

    /// For an arena or a cache. The keys of its registrations are the provider's tokens.
    pub fn device(&self) -> &DeviceHandle {
        &self.device
    }
}

impl fmt::Debug for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Nic").field(&self.address()).finish()
    }
}

impl Opened {
    fn new(provider: &Object<Provider>, address: IpAddr) -> Result<Self, Status> {
        let (local, mut id, mut file) = (SocketAddress::new((address, 0)), 0, ptr::null_mut());
        let (mut limits, mut bytes) = (Limits::default(), size_of::<Limits>() as u32);
        limits.version = spi::VERSION;
        // SAFETY: each pointer is to a local of the stated length. The adapter and the file are new.
        unsafe {
            checked(call!(provider => resolve_address(local.as_ptr(), local.len(), &mut id)))?;
            let adapter =
                Object::<Adapter>::new(|it, out| call!(provider => open_adapter(it, id, out)))?;
            checked(call!(adapter => query(&mut limits, &mut bytes)))?;
            checked(call!(adapter => create_overlapped_file(&mut file)))?;
            Ok(Self { file: owned(file).map_err(|_| spi::UNSUCCESSFUL)?, adapter, limits, address })
        }
    }

    pub(super) fn file(&self) -> HANDLE {
        self.file.as_raw_handle()
    }

    /// # Safety
    ///
    /// As for `Device::register`.
    pub(super) unsafe fn register(&self, span: &Span) -> Result<Registration> {
        let flags = [
            (span.writable, spi::ALLOW_LOCAL_WRITE | spi::READ_SINK),
            (span.remote_rights.contains(Rights::READ), spi::ALLOW_REMOTE_READ),
            (span.remote_rights.contains(Rights::WRITE), spi::ALLOW_REMOTE_WRITE),
        ];
        let flags =
            flags.into_iter().filter(|(is_wanted, _)| *is_wanted).fold(0, |all, it| all | it.1);
        let (mut pending, start) =
            (Pending::new(Arc::new(Event::new()?)), span.start.as_ptr().cast());
        // SAFETY: the region is new, and the caller vouches for the span.
        let mut register = || unsafe {
            let region = Object::<Region>::new(
                |it, out| call!(self.adapter => create_memory_region(it, self.file(), out)),
            )?;
            checked(pending.see_through(
                &region,
                |it| call!(region => register(start, span.bytes, flags, it)),
            ))?;
            let keys = (
                LocalKey(call!(region => local_token())),
                RemoteKey(call!(region => remote_token())),
            );
            let handle = std::mem::ManuallyDrop::new(region).this().expose_provenance();
            Ok(Registration::new(keys.0, keys.1, handle))
        };
        let failed = error!(
            Device,
            "the NIC cannot register {} bytes: {os}; check that they are committed, and writable \
             unless they are only read",
            span.bytes
        );
        making(register(), failed)
    }
}

struct Registrar(Arc<Opened>);

// SAFETY: that is what NetworkDirect promises of a memory region.
unsafe impl Device for Registrar {
    fn max_registration_bytes(&self) -> usize {
        self.0.limits.registration_bytes
    }

    unsafe fn register(&self, span: &Span) -> Result<Registration> {
        // SAFETY: our caller has the same duties.
        unsafe { self.0.register(span) }
    }

    unsafe fn deregister(&self, registration: Registration) -> Result<()> {
        let failed =
            error!(Device, "the NIC cannot end a registration: {os}; see the system's event log");
        let mut pending = Pending::new(Arc::new(Event::new()?));
        let this =
            NonNull::new(ptr::with_exposed_provenance_mut(registration.handle)).ok_or(failed)?;
        // SAFETY: `register` forgot this reference, and a failure here forgets it again.
        let region = unsafe { Object::<Region>::from_this(this) };
        // SAFETY: no transfer uses the region.
        let status = pending.see_through(&region, |it| unsafe { call!(region => deregister(it)) });
        checked(status).map_err(|status| {
            std::mem::forget(region);
            with_status(failed, status)
        })
    }
}
