//! A slow device keeps the cache's lock held while another thread comes to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use rdmem_linux::mock::MockDevice;
use rdmem_linux::{Access, Cache, Device, DeviceHandle, METADATA, Registration, Result, Span};

use crate::{Own, page};

#[derive(Clone)]
struct Slow {
    device: MockDevice,
    armed: Arc<AtomicBool>,
    inside: Arc<Barrier>,
}

impl Slow {
    fn new() -> Self {
        Self { device: MockDevice::new(), armed: Arc::default(), inside: Barrier::new(2).into() }
    }

    /// Runs `other` once `miss` has the cache's lock, and has done nothing with it yet.
    fn meanwhile<T>(&self, miss: impl FnOnce() -> T, other: impl FnOnce() + Send) -> T {
        self.armed.store(true, Ordering::SeqCst);
        std::thread::scope(|scope| {
            scope.spawn(|| (self.inside.wait(), other()));
            miss()
        })
    }
}

// SAFETY: it passes each call on.
unsafe impl Device for Slow {
    fn max_registration_bytes(&self) -> usize {
        if self.armed.swap(false, Ordering::SeqCst) {
            self.inside.wait();
            std::thread::sleep(Duration::from_millis(100));
        }
        usize::MAX
    }

    unsafe fn register(&self, span: &Span) -> Result<Registration> {
        // SAFETY: our caller has the same duties.
        unsafe { self.device.register(span) }
    }

    unsafe fn deregister(&self, registration: Registration) -> Result<()> {
        // SAFETY: our caller has the same duties.
        unsafe { self.device.deregister(registration) }
    }
}

#[test]
fn a_late_drop_spares_the_uncached_registration_that_has_taken_its_entry() {
    let (own, slow) = (Own::new(3), Slow::new());
    let handle = DeviceHandle::new(METADATA, slow.clone()).unwrap();
    let cache = Cache::builder(METADATA).device(&handle).max_entries(2).build().unwrap();
    let mut reader = cache.reader().unwrap();
    let late = own.pages(&mut reader, 0, 1).unwrap();
    own.pages(&mut reader, 1, 1).unwrap();
    cache.invalidate(own.start, 1);
    // SAFETY: the page outlives the buffer.
    let miss = || unsafe { reader.register_uncached(own.start.add(2 * page()), 8, Access::READ) };
    let buf = slow.meanwhile(miss, || drop(late)).unwrap();
    assert!(slow.device.covers(buf.registration(&handle).unwrap().local_key, buf.as_ptr(), 8));
    drop(buf);
    assert_eq!(slow.device.registrations(), 0);
}
