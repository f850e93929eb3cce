//! Makes devices of the NICs that this system and this build can have.
#![expect(unsafe_code)]

#[cfg(all(target_os = "linux", feature = "verbs"))]
pub(crate) use with_verbs::*;
#[cfg(not(all(target_os = "linux", feature = "verbs")))]
pub(crate) use without_verbs::*;

#[cfg(all(target_os = "linux", feature = "verbs"))]
mod with_verbs {
    use std::ffi::c_void;

    use rdmem::verbs::Nic;

    use crate::device::Device;
    use crate::status::Result;

    fn device_of(nic: &Nic) -> Device {
        let verbs = [nic.raw_context(), nic.raw_pd()].map(<*mut _>::expose_provenance);
        Device::new(nic.device().clone(), nic.name().to_owned(), Some(verbs))
    }

    pub(crate) fn nics_of(net: &rdmem::Transports) -> Vec<Device> {
        net.nics().map(device_of).collect()
    }

    /// # Safety
    ///
    /// Without a name, `pd` is as `Nic::adopt` demands.
    pub(crate) unsafe fn open_verbs(name: Option<&str>, pd: *mut c_void) -> Result<Device> {
        // SAFETY: the caller's duty.
        let adopt = || unsafe { Nic::adopt(pd) };
        Ok(device_of(&name.map_or_else(adopt, Nic::open)?))
    }
}

#[cfg(not(all(target_os = "linux", feature = "verbs")))]
mod without_verbs {
    use std::ffi::c_void;

    use crate::device::Device;
    use crate::rdmem_status::RDMEM_UNSUPPORTED;
    use crate::status::{Failure, Result};

    #[cfg(windows)]
    pub(crate) fn nics_of(net: &rdmem::Transports) -> Vec<Device> {
        net.nics()
            .map(|it| Device::new(it.device().clone(), it.address().to_string(), None))
            .collect()
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn nics_of(_: &rdmem::Transports) -> Vec<Device> {
        Vec::new()
    }

    pub(crate) unsafe fn open_verbs(_: Option<&str>, _: *mut c_void) -> Result<Device> {
        let text = "this librdmem has no verbs; install it on Linux with `--features verbs`";
        Err(Failure::new(RDMEM_UNSUPPORTED, text))
    }
}
