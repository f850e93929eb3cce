//! Devices, which are NICs or the user's callbacks, and the keys that they give.
#![expect(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

use rdmem::{DeviceHandle, METADATA, Registration};

use crate::args::{address, array, out, text};
use crate::callbacks::UserDevice;
use crate::growable;
use crate::handle::{create, wrong_type};
use crate::net::Net;
use crate::nics::{nics_of, open_verbs};
use crate::object::Object;
use crate::rdmem_status::RDMEM_INVALID_INPUT;
use crate::status::{Failure, Result, call, require};
use crate::{rdmem_device, rdmem_handle, rdmem_net, rdmem_status};

/// What a device gives for registered memory.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rdmem_keys {
    /// The lkey of verbs, or NetworkDirect's local token.
    pub local_key: u32,
    /// The rkey of verbs. It opens the memory only as far as the remote rights say.
    pub remote_key: u32,
    /// The `struct ibv_mr *` of verbs, or whatever your own device needs to deregister.
    pub handle: *mut c_void,
}

impl From<Registration> for rdmem_keys {
    fn from(Registration { local_key, remote_key, handle, .. }: Registration) -> Self {
        let handle = std::ptr::with_exposed_provenance_mut(handle);
        Self { local_key: local_key.0, remote_key: remote_key.0, handle }
    }
}

/// A device of your own. Any thread that grows, trims or looks up may call it, and several at once.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rdmem_device_options {
    /// The sizeof of this struct.
    pub size: usize,
    /// The callbacks' first argument.
    pub context: *mut c_void,
    /// Registers a range, fills `keys` in and returns RDMEM_OK. `access` has the rights of peers,
    /// and RDMEM_LOCAL_WRITE. After RDMEM_EXHAUSTED or RDMEM_OUT_OF_MEMORY, rdmem gives back what
    /// is idle and tries again. Any other result becomes RDMEM_DEVICE_FAILED.
    pub register_memory: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            start: *mut c_void,
            bytes: usize,
            access: u32,
            keys: *mut rdmem_keys,
        ) -> c_int,
    >,
    /// Ends a registration and returns RDMEM_OK. After anything else, rdmem leaks the memory.
    pub deregister_memory:
        Option<unsafe extern "C" fn(context: *mut c_void, keys: *const rdmem_keys) -> c_int>,
    /// The longest range that it can register. The default is no limit.
    pub max_bytes: usize,
}

pub(crate) struct Device {
    pub(crate) handle: DeviceHandle,
    name: String,
    /// The addresses of a verbs NIC's context and protection domain, which `handle` keeps open.
    verbs: Option<[usize; 2]>,
    _net: Option<Arc<Net>>,
}

impl Object for Device {
    fn describe(&self) -> Result<String> {
        Ok(self.name.clone())
    }
}

impl Device {
    pub(crate) fn new(handle: DeviceHandle, name: String, verbs: Option<[usize; 2]>) -> Self {
        Self { handle, name, verbs, _net: None }
    }

    pub(crate) fn keys(registration: Option<Registration>) -> Result<rdmem_keys> {
        let text = "has not registered this memory; give it to the arena or the cache";
        registration
            .map(Into::into)
            .ok_or_else(|| Failure::new(RDMEM_INVALID_INPUT, text).about("device"))
    }

    /// # Safety
    ///
    /// `devices` is null or has `count` handles.
    pub(crate) unsafe fn share_all(
        devices: *const rdmem_device,
        count: usize,
    ) -> Result<Vec<Arc<Self>>> {
        // SAFETY: the caller's duty.
        let devices = unsafe { array("devices", devices, count)?.as_ref() };
        devices.iter().map(|device| device.share("devices")).collect()
    }
}

/// Makes a device of your own callbacks, for an arena or a cache to register its memory with.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_device_create(
    options: *const rdmem_device_options,
    device: Option<&mut MaybeUninit<rdmem_device>>,
) -> rdmem_status {
    let make = |_| {
        // SAFETY: the header's rules, which also bind the callbacks; any bytes are valid options.
        let callbacks = unsafe { UserDevice::new(growable::options(options)?) }?;
        Ok(Device::new(DeviceHandle::new(METADATA, callbacks)?, "callbacks".to_owned(), None))
    };
    call(|| create("device", device, make))
}

/// Makes a device of a verbs NIC, for queue pairs of your own. Pass either its `name`, for a new
/// protection domain, or your `struct ibv_pd *`, which must outlast the device; the other is null.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_verbs_open(
    name: *const c_char,
    pd: *mut c_void,
    device: Option<&mut MaybeUninit<rdmem_device>>,
) -> rdmem_status {
    let open = |_| {
        require!(
            name.is_null() != pd.is_null(),
            RDMEM_INVALID_INPUT,
            "a NIC needs either a `name` or a `pd`; pass one, and null for the other"
        );
        // SAFETY: the header's rules. Whatever is given the device holds it, and so `pd`, alive.
        unsafe { open_verbs(text("name", name)?, pd) }
    };
    call(|| create("device", device, open))
}

/// Makes a device that stands for one of a net's RDMEM_NICS. Destroy it before the net.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_net_device(
    net: rdmem_net,
    index: usize,
    device: Option<&mut MaybeUninit<rdmem_device>>,
) -> rdmem_status {
    let pick = |_| {
        let net = net.share("net")?;
        let mut nics = nics_of(&net.0);
        require!(
            index < nics.len(),
            RDMEM_OUT_OF_BOUNDS,
            "the net has {} NICs and no number {}; count from 0, and open it with `verbs`",
            nics.len(),
            index
        );
        Ok(Device { _net: Some(net), ..nics.swap_remove(index) })
    };
    call(|| create("device", device, pick))
}

/// Gives a verbs NIC's `struct ibv_context *` and `struct ibv_pd *`, which last as the device does.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_verbs_handles(
    device: rdmem_device,
    context: Option<&mut MaybeUninit<*mut c_void>>,
    pd: Option<&mut MaybeUninit<*mut c_void>>,
) -> rdmem_status {
    call(|| {
        let (context, pd) = (out("context", context)?, out("pd", pd)?);
        let verbs = device.get("device")?.verbs.ok_or_else(|| wrong_type("device"))?;
        context.write(std::ptr::with_exposed_provenance_mut(verbs[0]));
        pd.write(std::ptr::with_exposed_provenance_mut(verbs[1]));
        Ok(())
    })
}

/// Gives the keys on `device` of an allocated block, whose `owner` is its pool or heap, in
/// constant time. For memory of your own, see rdmem_cache_acquire.
///
/// Threads: any, while the block stays allocated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_block_keys(
    owner: rdmem_handle,
    block: *mut c_void,
    device: rdmem_device,
    keys: Option<&mut MaybeUninit<rdmem_keys>>,
) -> rdmem_status {
    call(|| {
        let lender = owner.object("owner")?.lender().ok_or_else(|| wrong_type("owner"))?;
        let found = lender.registration(address("block", block)?, &device.get("device")?.handle)?;
        out("keys", keys)?.write(Device::keys(found)?);
        Ok(())
    })
}
