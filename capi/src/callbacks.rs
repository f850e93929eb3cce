//! Makes a `Source` and a `Device` of the user's functions.
#![expect(unsafe_code)]

use std::alloc::Layout;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use rdmem::{Device, Error, ErrorKind, LocalKey, Registration, RemoteKey, Source, Span};

use crate::args::out;
use crate::rdmem_status::{RDMEM_EXHAUSTED, RDMEM_OUT_OF_MEMORY};
use crate::reentry::as_callback;
use crate::status::Result;
use crate::{RDMEM_LOCAL_WRITE, RDMEM_NO_CPU_ACCESS};
use crate::{rdmem_arena_options, rdmem_device_options, rdmem_keys};

struct Context(*mut c_void);

// SAFETY: the header lets any thread call the callbacks, and only they use the pointer.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

pub(crate) struct UserSource {
    context: Context,
    alloc: unsafe extern "C" fn(*mut c_void, usize, usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void, *mut c_void, usize),
    cpu_can_access: bool,
}

impl UserSource {
    /// # Safety
    ///
    /// The callbacks do what the header says.
    pub(crate) unsafe fn new(options: &rdmem_arena_options) -> Result<Self> {
        Ok(Self {
            context: Context(options.context),
            alloc: out("alloc_chunk", options.alloc_chunk)?,
            free: out("free_chunk", options.free_chunk)?,
            cpu_can_access: options.flags & RDMEM_NO_CPU_ACCESS == 0,
        })
    }
}

// SAFETY: `alloc` gives fresh memory of the size, `reserve` checks its alignment, and `commit`
// zeroes it. An arena never decommits a chunk.
unsafe impl Source for UserSource {
    fn page_bytes(&self) -> usize {
        1
    }

    fn gives_chunks(&self) -> bool {
        true
    }

    fn cpu_can_access(&self) -> bool {
        self.cpu_can_access
    }

    fn reserve(&self, layout: Layout) -> rdmem::Result<NonNull<u8>> {
        let (bytes, align) = (layout.size(), layout.align());
        // SAFETY: the promise made to `new`.
        let start = as_callback(|| unsafe { (self.alloc)(self.context.0, bytes, align) });
        let start = NonNull::new(start.cast::<u8>()).ok_or_else(|| {
            let text = "your `alloc_chunk` has refused {} bytes aligned to {}; free some memory";
            let numbers = [bytes as u64, align as u64];
            Error::new(ErrorKind::OutOfMemory, text).with_numbers(numbers)
        })?;
        if start.addr().get().is_multiple_of(align) {
            return Ok(start);
        }
        // SAFETY: the chunk is new, and nobody has seen it.
        unsafe { self.release(start, layout) };
        let text = "your `alloc_chunk` has returned address {}, which is not aligned to {}; \
                    have it obey `align`, or lower `region_bytes`";
        let numbers = [start.addr().get() as u64, align as u64];
        Err(Error::new(ErrorKind::InvalidInput, text).with_numbers(numbers))
    }

    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> rdmem::Result<()> {
        // SAFETY: the range is a whole chunk that nothing uses yet.
        if self.cpu_can_access { unsafe { self.zero(start, bytes) } } else { Ok(()) }
    }

    unsafe fn decommit(&self, _: NonNull<u8>, _: usize) {}

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: `alloc` returned this chunk, and nothing uses it any more.
        as_callback(|| unsafe { (self.free)(self.context.0, start.as_ptr().cast(), layout.size()) })
    }
}

pub(crate) struct UserDevice {
    context: Context,
    register: unsafe extern "C" fn(*mut c_void, *mut c_void, usize, u32, *mut rdmem_keys) -> c_int,
    deregister: unsafe extern "C" fn(*mut c_void, *const rdmem_keys) -> c_int,
    max_bytes: usize,
}

impl UserDevice {
    /// # Safety
    ///
    /// The callbacks do what the header says.
    pub(crate) unsafe fn new(options: rdmem_device_options) -> Result<Self> {
        Ok(Self {
            context: Context(options.context),
            register: out("register_memory", options.register_memory)?,
            deregister: out("deregister_memory", options.deregister_memory)?,
            max_bytes: if options.max_bytes == 0 { usize::MAX } else { options.max_bytes },
        })
    }
}

// SAFETY: the promise made to `new`.
unsafe impl Device for UserDevice {
    fn max_registration_bytes(&self) -> usize {
        self.max_bytes
    }

    unsafe fn register(&self, span: &Span) -> rdmem::Result<Registration> {
        let local = if span.writable { RDMEM_LOCAL_WRITE } else { 0 };
        let access = u32::from(span.remote_rights.bits()) | local;
        let (start, mut keys) = (span.start.as_ptr().cast(), Registration::default().into());
        // SAFETY: the range is committed, and `keys` is ours.
        let result = as_callback(|| unsafe {
            (self.register)(self.context.0, start, span.bytes, access, &raw mut keys)
        });
        let rdmem_keys { local_key, remote_key, handle } = keys;
        let kind = match result {
            0 => {
                let handle = handle.expose_provenance();
                return Ok(Registration::new(LocalKey(local_key), RemoteKey(remote_key), handle));
            }
            _ if result == RDMEM_EXHAUSTED as c_int => ErrorKind::Exhausted,
            _ if result == RDMEM_OUT_OF_MEMORY as c_int => ErrorKind::OutOfMemory,
            _ => ErrorKind::Device,
        };
        let text = "your `register_memory` has refused {} bytes with the result {os}; \
                    free some registered memory, or check the device";
        let error = Error::new(kind, text).with_numbers([span.bytes as u64]);
        Err(error.with_os_code(result, |code, f| write!(f, "{code}")))
    }

    unsafe fn deregister(&self, registration: Registration) -> rdmem::Result<()> {
        let keys = registration.into();
        // SAFETY: `register` gave these keys, and they have not been ended.
        let result = as_callback(|| unsafe { (self.deregister)(self.context.0, &raw const keys) });
        let text = "your `deregister_memory` has failed; check the device";
        if result == 0 { Ok(()) } else { Err(Error::new(ErrorKind::Device, text)) }
    }
}
