//! The binary interface of NetworkDirect's service providers, version 2, as `ndspi.h` and `nddef.h`
//! declare it. A method that rdmem does not call is an `Unused`.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::IO::OVERLAPPED;
use windows_sys::core::GUID;

pub(super) const VERSION: u32 = 0x2_0000;

/// The numbers are those of `NTSTATUS`.
pub(super) type Status = u32;
pub(super) const SUCCESS: Status = 0;
pub(super) const TIMEOUT: Status = 0x102;
pub(super) const PENDING: Status = 0x103;
pub(super) const BUFFER_OVERFLOW: Status = 0x8000_0005;
pub(super) const UNSUCCESSFUL: Status = 0xC000_0001;
pub(super) const NO_MEMORY: Status = 0xC000_0017;
pub(super) const INSUFFICIENT_RESOURCES: Status = 0xC000_009A;
pub(super) const IO_TIMEOUT: Status = 0xC000_00B5;
pub(super) const CANCELED: Status = 0xC000_0120;
pub(super) const REMOTE_ERROR: Status = 0xC000_013D;
pub(super) const CONNECTION_REFUSED: Status = 0xC000_0236;
pub(super) const CONNECTION_INVALID: Status = 0xC000_023A;
pub(super) const NETWORK_UNREACHABLE: Status = 0xC000_023C;
pub(super) const HOST_UNREACHABLE: Status = 0xC000_023D;
pub(super) const CONNECTION_ABORTED: Status = 0xC000_0241;

// The interface does not name these, but a provider can pass them on from its driver.
pub(super) const BAD_NETWORK_NAME: Status = 0xC000_00CC;
pub(super) const CONNECTION_DISCONNECTED: Status = 0xC000_020C;
pub(super) const CONNECTION_RESET: Status = 0xC000_020D;

pub(super) const ALLOW_LOCAL_WRITE: u32 = 1;
pub(super) const ALLOW_REMOTE_READ: u32 = 2;
pub(super) const ALLOW_REMOTE_WRITE: u32 = 5;
pub(super) const READ_SINK: u32 = 8;

pub(super) const SILENT_SUCCESS: u32 = 1;
pub(super) const INLINE: u32 = 0x20;

pub(super) const NOTIFY_ANY: u32 = 1;

/// `ND2_SGE`.
#[repr(C)]
pub(super) struct Segment {
    pub(super) address: u64,
    pub(super) bytes: u32,
    pub(super) token: u32,
}

/// `ND2_RESULT`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Outcome {
    pub(super) status: Status,
    pub(super) bytes: u32,
    pair_context: u64,
    pub(super) context: u64,
    sort: u32,
}

/// `ND2_ADAPTER_INFO`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Limits {
    pub(super) version: u32,
    vendor_and_device: [u16; 2],
    adapter_id: u64,
    pub(super) registration_bytes: usize,
    window_bytes: usize,
    segments: [u32; 3],
    pub(super) transfer_bytes: u32,
    pub(super) inline_bytes: u32,
    pub(super) inbound_reads: u32,
    pub(super) outbound_reads: u32,
    pub(super) receive_depth: u32,
    pub(super) initiator_depth: u32,
    shared_receive_depth: u32,
    pub(super) completion_depth: u32,
    thresholds: [u32; 2],
    pub(super) caller_data_bytes: u32,
    callee_data_bytes: u32,
    flags: u32,
}

const _: () =
    assert!(size_of::<Segment>() == 16 && size_of::<Outcome>() == 32 && size_of::<Limits>() == 96);

pub(super) type This = *mut c_void;
type Out = *mut This;
type Id = *const GUID;
type Bytes = *const c_void;
type Later = *mut OVERLAPPED;
type Unused = usize;

/// The type of a method with these arguments after `this`.
macro_rules! method {
    ($($argument:ty),*) => { unsafe extern "system" fn(This $(, $argument)*) -> Status };
}

/// A table of methods, which starts with those of `Unknown`.
pub(super) trait Interface {
    const ID: GUID;
}

macro_rules! interface {
    ($($name:ident $id:literal { $($field:ident: $sort:ty,)+ })+) => {$(
        #[repr(C)]
        pub(super) struct $name {
            unknown: Unknown,
            $(pub(super) $field: $sort,)+
        }

        impl Interface for $name {
            const ID: GUID = GUID::from_u128($id);
        }
    )+};
}

#[repr(C)]
struct Unknown {
    query_interface_and_add_ref: [Unused; 2],
    release: method!(),
}

/// `IND2Overlapped`.
#[repr(C)]
pub(super) struct Overlapped {
    pub(super) cancel: method!(),
    pub(super) result: method!(Later, i32),
}

interface! {
    Provider 0x49EAE6C1_76C4_46D0_8003_5C2EAA2C9A8E {
        query_address_list: method!(*mut c_void, *mut u32),
        resolve_address: method!(Bytes, u32, *mut u64),
        open_adapter: method!(Id, u64, Out),
    }
    Adapter 0xD89C798C_4823_4D69_846C_DFDCCFF9E5F3 {
        create_overlapped_file: method!(*mut HANDLE),
        query: method!(*mut Limits, *mut u32),
        query_address_list: Unused,
        create_completion_queue: method!(Id, HANDLE, u32, u16, usize, Out),
        create_memory_region: method!(Id, HANDLE, Out),
        create_memory_window_and_shared_receive_queue: [Unused; 2],
        create_queue_pair: method!(Id, This, This, u64, u32, u32, u32, u32, u32, Out),
        create_queue_pair_with_srq: Unused,
        create_connector: method!(Id, HANDLE, Out),
        create_listener: method!(Id, HANDLE, Out),
    }
    Region 0x55DFEA2F_BC56_4982_8A45_0301BE46C413 {
        overlapped: Overlapped,
        register: method!(Bytes, usize, u32, Later),
        deregister: method!(Later),
        local_token: method!(),
        remote_token: method!(),
    }
    CompletionQueue 0x20CC445E_64A0_4CBB_AA75_F6A7251FDA9E {
        overlapped: Overlapped,
        notify_affinity_and_resize: [Unused; 2],
        notify: method!(u32, Later),
        results: method!(*mut Outcome, u32),
    }
    QueuePair 0xEEF2F332_B75D_4063_BCE3_3A0BAD2D02CE {
        flush: method!(),
        send: method!(u64, *const Segment, u32, u32),
        receive: method!(u64, *const Segment, u32),
        bind_and_invalidate: [Unused; 2],
        read: method!(u64, *const Segment, u32, u64, u32, u32),
        write: method!(u64, *const Segment, u32, u64, u32, u32),
    }
    Connector 0x7DD615C4_6B4C_4866_950C_F3B1D25A5302 {
        overlapped: Overlapped,
        bind: method!(Bytes, u32),
        connect: method!(This, Bytes, u32, u32, u32, Bytes, u32, Later),
        complete_connect: method!(Later),
        accept: method!(This, u32, u32, Bytes, u32, Later),
        reject: method!(Bytes, u32),
        read_limits: Unused,
        private_data: method!(*mut c_void, *mut u32),
        local_and_peer_address: [Unused; 2],
        notify_disconnect: method!(Later),
        disconnect: method!(Later),
    }
    Listener 0x65D23D83_3A57_4E02_86A4_350165C2D130 {
        overlapped: Overlapped,
        bind: method!(Bytes, u32),
        listen: method!(u32),
        local_address: method!(*mut c_void, *mut u32),
        connection_request: method!(This, Later),
    }
}

/// One reference to an object of a provider's.
#[derive(Debug)]
pub(super) struct Object<I: Interface>(NonNull<*const I>);

// SAFETY: providers have no thread of their own for an object. What must not overlap, the callers
// of its methods, which are all unsafe, keep apart.
unsafe impl<I: Interface> Send for Object<I> {}
// SAFETY: as for `Send`.
unsafe impl<I: Interface> Sync for Object<I> {}

/// Calls a method: `call!(object => method(argument, ...))`.
macro_rules! call {
    ($($object:ident).+ => $method:ident($($argument:expr),*)) => {
        ($($object).+.methods().$method)($($object).+.this() $(, $argument)*)
    };
}
pub(super) use call;

pub(super) fn checked(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}

impl<I: Interface> Object<I> {
    /// # Safety
    ///
    /// If `make` succeeds, it has stored a reference, for us, to the interface that it was given.
    pub(super) unsafe fn new(make: impl FnOnce(Id, Out) -> Status) -> Result<Self, Status> {
        let mut object = ptr::null_mut();
        checked(make(&I::ID, &mut object))?;
        NonNull::new(object.cast()).map(Self).ok_or(UNSUCCESSFUL)
    }

    /// # Safety
    ///
    /// `this` came from an object of this interface whose reference has been forgotten, once.
    pub(super) unsafe fn from_this(this: NonNull<c_void>) -> Self {
        Self(this.cast())
    }

    #[inline]
    pub(super) fn this(&self) -> This {
        self.0.as_ptr().cast()
    }

    #[inline]
    pub(super) fn methods(&self) -> &I {
        // SAFETY: an object starts with the address of its table, and no provider is ever unloaded.
        unsafe { &*self.0.read() }
    }
}

impl<I: Interface> Drop for Object<I> {
    fn drop(&mut self) {
        // SAFETY: every table starts with `Unknown`, and the reference is ours.
        unsafe { ((*self.0.read().cast::<Unknown>()).release)(self.this()) };
    }
}

/// An interface that extends `IND2Overlapped`.
pub(super) trait Slow: Interface {
    fn overlapped(&self) -> &Overlapped;
}

macro_rules! slow {
    ($($name:ident),+) => {$(
        impl Slow for $name {
            fn overlapped(&self) -> &Overlapped {
                &self.overlapped
            }
        }
    )+};
}

slow!(Region, CompletionQueue, Connector, Listener);
