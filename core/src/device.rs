//! The contract between rdmem and whatever registers memory, and the keys that come of it.
#![expect(unsafe_code)]

use core::ptr::NonNull;

use crate::meta::Shared;
use crate::{Metadata, Result, Rights, Source};

/// Makes memory usable by a NIC or a similar device.
///
/// # Safety
///
/// - The device touches registered memory only when it is told to, or when a peer uses the
///   remote rights that the [`Span`] granted.
/// - After `register` fails, or `deregister` succeeds, the device has no access through that
///   registration.
pub unsafe trait Device: Send + Sync {
    /// The largest range that one registration can cover.
    fn max_registration_bytes(&self) -> usize {
        usize::MAX
    }

    /// Registers a range. The kinds `Exhausted` and `OutOfMemory` make rdmem give idle
    /// memory back and try again.
    ///
    /// # Safety
    ///
    /// The range is committed, and stays so while a transfer or a peer can use the registration.
    /// A cache's idle registration can outlive the mapping, and is then only deregistered.
    unsafe fn register(&self, span: &Span) -> Result<Registration>;

    /// Ends a registration. If this fails, an arena or a cache leaks the memory and does not try again.
    ///
    /// # Safety
    ///
    /// This device made `registration`, it has not been ended, and no transfer uses it.
    unsafe fn deregister(&self, registration: Registration) -> Result<()>;
}

/// A range to register, with the access that it needs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Span {
    /// The first byte.
    pub start: NonNull<u8>,
    /// The length, which is not zero.
    pub bytes: usize,
    /// What peers may do.
    pub remote_rights: Rights,
    /// Whether the device itself may write. It is true whenever peers may write or use atomics.
    pub writable: bool,
    /// For memory that the system knows only as part of an object: its handle, and the offset.
    #[doc(hidden)]
    pub object: Option<(isize, u64)>,
}

impl Span {
    pub(crate) fn new(
        start: NonNull<u8>,
        bytes: usize,
        remote_rights: Rights,
        writable: bool,
    ) -> Self {
        Self { start, bytes, remote_rights, writable, object: None }
    }

    pub(crate) fn in_source(self, source: &dyn Source) -> Self {
        Self { object: source.device_object(self.start), ..self }
    }
}

/// Names registered memory in work that is posted to the same device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LocalKey(pub u32);

/// Names registered memory in work that a peer posts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RemoteKey(pub u32);

/// What a device returns for a registered range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registration {
    /// The `lkey` of verbs.
    pub local_key: LocalKey,
    /// The `rkey` of verbs. It opens the memory only as far as the remote rights say.
    pub remote_key: RemoteKey,
    /// Whatever the device needs to end the registration, such as the address of an `ibv_mr`.
    pub handle: usize,
}

impl Registration {
    /// For [`Device::register`] to return.
    pub const fn new(local_key: LocalKey, remote_key: RemoteKey, handle: usize) -> Self {
        Self { local_key, remote_key, handle }
    }
}

/// A [`Device`] that arenas and drivers can share. Clones name the same device.
#[derive(Clone)]
pub struct DeviceHandle(pub(crate) Shared<dyn Device>);

impl DeviceHandle {
    /// Moves `device` into `metadata`. It is dropped with the last handle or arena that has it.
    pub fn new(metadata: Metadata, device: impl Device + 'static) -> Result<Self> {
        Shared::<dyn Device>::erasing(metadata, device).map(Self)
    }
}

debug_fields!(DeviceHandle: |this| { identity: this.0.identity() });
