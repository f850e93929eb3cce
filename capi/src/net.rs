//! The transports by which a process reaches its peers.
#![expect(unsafe_code)]

use std::ffi::c_char;
use std::mem::MaybeUninit;

use rdmem::Transports;

use crate::args::{check_flags, out, text};
use crate::growable;
use crate::handle::create;
use crate::nics::nics_of;
use crate::object::Object;
use crate::status::{Result, call};
use crate::{RDMEM_NICS, rdmem_net, rdmem_status};

/// A net's flag: processes of other users may connect over shared memory. Both sides must set it.
pub const RDMEM_OTHER_USERS: u32 = 8192;

/// The settings of a net.
#[repr(C)]
#[derive(Debug)]
pub struct rdmem_net_options {
    /// The sizeof of this struct.
    pub size: usize,
    /// A folder for the sockets of shared memory, for peers in other network namespaces of Linux.
    pub socket_folder: *const c_char,
    /// RDMEM_OTHER_USERS.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

pub(crate) struct Net(pub(crate) Transports);

impl Object for Net {
    fn number(&self, what: u32) -> Result<Option<usize>> {
        Ok((what == RDMEM_NICS).then(|| nics_of(&self.0).len()))
    }

    fn describe(&self) -> Result<String> {
        Ok(self.0.to_string())
    }
}

/// Opens transports by name, such as "auto", "shm", "verbs" or "shm,verbs:mlx5_0:gid=3".
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_net_open(
    names: *const c_char,
    options: *const rdmem_net_options,
    net: Option<&mut MaybeUninit<rdmem_net>>,
) -> rdmem_status {
    let open = |_| {
        // SAFETY: the header's rules; and any bytes are valid options.
        let (names, options) = unsafe { (text("names", names)?, growable::options(options)?) };
        // SAFETY: the header's rules.
        let folder = unsafe { text("socket_folder", options.socket_folder) }?;
        check_flags(options.flags, RDMEM_OTHER_USERS)?;
        check_flags(options.reserved, 0)?;
        let net = Transports::open(out("names", names)?)?;
        let net = if options.flags == 0 { net } else { net.allow_other_users() };
        Ok(Net(folder.into_iter().fold(net, Transports::socket_folder)))
    };
    call(|| create("net", net, open))
}
