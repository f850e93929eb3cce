//! Stands for everything that the core calls, and gives any answer at all.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::time::Duration;

use rdmem_core::driver::*;
use rdmem_core::internal::Sharing;
use rdmem_core::nic::{Adapter, Completion, Order, Place, Traits};
use rdmem_core::shm::{Mapping, News, System};
use rdmem_core::*;

use crate::{any, keep};

pub(crate) struct Outside;

/// Gives each method a body that uses its arguments and returns anything.
macro_rules! answer {
    ($($($word:ident)+ (&$($this:ident)+ $(, $name:ident: $type:ty)*) $(-> $result:ty)?;)+) => {$(
        $($word)+ (&$($this)+ $(, $name: $type)*) $(-> $result)? {
            keep(($($name,)*));
            any()
        }
    )+};
}

// SAFETY: it is never run.
unsafe impl Source for Outside {
    answer! {
        fn page_bytes(&self) -> usize;
        fn reserve(&self, layout: Layout) -> Result<NonNull<u8>>;
        unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()>;
        unsafe fn decommit(&self, start: NonNull<u8>, bytes: usize);
        unsafe fn release(&self, start: NonNull<u8>, layout: Layout);
        fn cpu_can_access(&self) -> bool;
        fn gives_chunks(&self) -> bool;
        fn place(&mut self, placement: &Placement, most: usize) -> Result<bool>;
    }
}

// SAFETY: it is never run.
unsafe impl Device for Outside {
    answer! {
        unsafe fn register(&self, span: &Span) -> Result<Registration>;
        unsafe fn deregister(&self, registration: Registration) -> Result<()>;
    }
}

impl Waiter for Outside {
    answer! {
        fn now(&self) -> Duration;
        fn sleep(&mut self, limit: Duration) -> Result<()>;
    }
}

// SAFETY: it is never run.
unsafe impl Driver for Outside {
    answer! {
        fn info(&self) -> DriverInfo;
        fn close(&mut self, peer: PeerSlot) -> bool;
    }

    fn expose(&mut self, window: &Exposure<'_>, token: &mut Section<'_>) -> Result<()> {
        keep((window.span(), window.cpu_can_access()));
        token.write(any())
    }

    fn start(&mut self, work: &mut Work<'_>) {
        for piece in work {
            // SAFETY: it is never run.
            unsafe {
                keep((piece.local_for_cpu(), piece.registration(any()), piece.segment_count()));
                piece.segments().for_each(keep);
            }
        }
    }

    fn poll(&mut self, reports: &mut Reports<'_>) {
        keep((
            reports.finish(any(), any()),
            reports.fetched(any(), any()),
            reports.put_back(any()),
        ));
        keep((
            reports.notified(any(), any()),
            reports.signalled(any()),
            reports.lost(any(), any()),
        ));
        #[cfg(feature = "planted")]
        keep(any::<&[u8]>()[0]);
    }
}

impl Mapping for Outside {
    answer! {
        fn memory(&self) -> NonNull<[u8]>;
        fn back(&self, offset: usize, bytes: usize) -> Result<()>;
    }
}

// SAFETY: it is never run.
unsafe impl System for Outside {
    type Object = usize;
    type Mapping = Self;

    answer! {
        fn create(&mut self, bytes: usize, writable: bool) -> Result<(usize, Self)>;
        unsafe fn adopt(&mut self, sharing: Sharing) -> Result<usize>;
        fn map(&mut self, object: &usize, writable: bool) -> Result<Self>;
        fn listen(&mut self, peer: PeerSlot, address: &mut Section<'_>) -> Result<()>;
        fn connect(&mut self, peer: PeerSlot, address: &[u8]) -> Result<()>;
        fn send(&mut self, peer: PeerSlot, label: u64, object: &usize) -> Result<bool>;
        unsafe fn copy(&mut self, peer: PeerSlot, local: *mut [u8], at: usize, put: bool) -> Result<()>;
        fn wake(&mut self, peer: PeerSlot);
        fn news(&mut self) -> Option<(PeerSlot, News<usize>)>;
        fn close(&mut self, peer: PeerSlot);
        fn wait_handle(&self) -> Option<WaitHandle>;
        fn now_ns(&self, coarse: bool) -> u64;
        fn has_barrier(&self) -> bool;
        fn barrier(&mut self) -> bool;
        fn is_inherited(&self) -> bool;
    }
}

// SAFETY: it is never run.
unsafe impl Adapter for Outside {
    type Endpoint = usize;

    answer! {
        fn traits(&self) -> Traits;
        fn cuts_reads_short(&self) -> bool;
        fn devices(&self) -> &[DeviceHandle];
        unsafe fn register(&self, rail: usize, span: &Span, address: u64) -> Result<Registration>;
        fn attach(&mut self, peers: usize) -> Result<()>;
        fn open(&mut self, peer: PeerSlot, address: &mut Section<'_>) -> Result<(usize, usize)>;
        fn connect(&mut self, endpoint: &mut usize, rails: usize, address: &[u8]) -> Result<()>;
        unsafe fn await_greeting(&mut self, endpoint: &usize, id: u64, into: Place) -> Result<()>;
        unsafe fn greet(&mut self, endpoint: &usize, id: u64, from: Place) -> Result<()>;
        fn end_greetings(&mut self, endpoint: &mut usize);
        unsafe fn receive(&mut self, endpoint: &usize, id: u64, into: Place) -> Result<()>;
        fn chain(&mut self, rail: usize, order: Order);
        unsafe fn post(&mut self, endpoint: &usize, rail: usize) -> Result<()>;
        fn poll(&mut self, into: &mut [Completion]) -> Result<usize>;
        fn halt(&mut self, endpoint: &usize);
        fn destroy(&mut self, endpoint: &mut usize) -> bool;
        fn wait_handle(&self) -> Option<WaitHandle>;
        fn arm(&mut self) -> bool;
        fn disarm(&mut self);
        fn now(&self) -> Duration;
        fn is_inherited(&self) -> bool;
    }

    unsafe fn post_inline(_: &mut usize, id: u64, bytes: &[u8], to: Place, signal: bool) -> bool {
        keep((id, bytes, to, signal));
        any()
    }

    fn failure(_: u32) -> Option<Error> {
        any()
    }
}
