//! The functions of libibverbs, found at run time so that a program also starts without it.
#![expect(unsafe_code)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use ibverbs_sys::*;
use rdmem_core::internal::error;
use rdmem_core::{Error, ErrorKind, Result};

const TOO_OLD: Error = Error::new(
    ErrorKind::Unsupported,
    "libibverbs lacks a function that this needs; install rdma-core 34 or later",
);

/// Declares each function, and checks its type against the header's without linking to it.
macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)+) => {
        pub(super) struct Library {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)+
            _loaded: libloading::Library,
        }

        $(const _: unsafe extern "C" fn($($argument),*) $(-> $result)? = ibverbs_sys::$name;)+

        impl Library {
            fn bind(loaded: libloading::Library) -> Result<Self> {
                // SAFETY: each type is the header's, and `_loaded` keeps the code mapped.
                unsafe {
                    Ok(Self {
                        $($name: *loaded.get(stringify!($name).as_bytes()).map_err(|_| TOO_OLD)?,)+
                        _loaded: loaded,
                    })
                }
            }
        }
    };
}

functions! {
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_get_device_name(*mut ibv_device) -> *const c_char;
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut _compat_ibv_port_attr) -> c_int;
    _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr_iova2(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
    ibv_reg_dmabuf_mr(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, c_uint);
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
    ibv_destroy_ah(*mut ibv_ah) -> c_int;
}

/// `ibv_fork_init` is never called. The kernels that rdmem runs on give a child its own copy of
/// pinned pages, and that call would take the pages from the child instead.
pub(super) fn library() -> Result<&'static Library> {
    static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
    let load = || {
        // SAFETY: loading it runs nothing that has a precondition.
        let loaded = unsafe { libloading::Library::new("libibverbs.so.1") };
        Library::bind(loaded.map_err(|_| {
            error!(
                Unsupported,
                "cannot load libibverbs.so.1; install it with its providers (on Debian, \
                 `libibverbs1` and `ibverbs-providers`), or use the transport `shm`"
            )
        })?)
    };
    LIBRARY.get_or_init(load).as_ref().map_err(|error| *error)
}
