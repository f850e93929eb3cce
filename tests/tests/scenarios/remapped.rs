//! Transfers from an address that is mapped again and again.
//!
//! Over shared memory the processor copies, and so could not send an old page. The device here
//! stands for one that could: its handle for a page is the stamp that was there at registration.

use std::ptr::null_mut;

use rdmem::{Access, Cache, Device, DeviceHandle, LocalKey, METADATA, Registration, RemoteKey};
use rdmem::{Result, Rights, Span};
use rdmem_tests::process::alone;
use rdmem_tests::{Pair, Transport, can_run, contents, done};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

const WORDS: usize = 512;

struct Stamped;

// SAFETY: it touches memory only while it registers it.
unsafe impl Device for Stamped {
    unsafe fn register(&self, span: &Span) -> Result<Registration> {
        // SAFETY: the span is mapped, and starts a page.
        let stamp = unsafe { span.start.cast().read() };
        Ok(Registration::new(LocalKey(0), RemoteKey(0), stamp))
    }

    unsafe fn deregister(&self, _: Registration) -> Result<()> {
        Ok(())
    }
}

fn send_from_one_address(is_watched: bool) {
    let device = DeviceHandle::new(METADATA, Stamped).unwrap();
    let builder = Cache::builder(METADATA).device(&device);
    let cache = if is_watched { builder.watched() } else { builder }.build().unwrap();
    let (mut reader, mut pair) = (cache.reader().unwrap(), Pair::new(Transport::Shm));
    let ((window, remote), mut at) = (pair.window(8 * WORDS, Rights::WRITE), null_mut());
    for stamp in 1..=10_000usize {
        let fixed = if stamp > 1 { MapFlags::FIXED_NOREPLACE } else { MapFlags::empty() };
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | fixed);
        // SAFETY: the page is new, and stays ours until the completion has been dropped.
        let buf = unsafe {
            at = mmap_anonymous(at, 8 * WORDS, access, flags).unwrap();
            at.cast::<[usize; WORDS]>().write([stamp; WORDS]);
            reader.lookup(at.cast(), 8 * WORDS, Access::READ).unwrap()
        };
        if !can_run(cache.stats().last_unwatchable.map_or(Ok(()), Err)) {
            return;
        }
        assert_eq!(buf.registration(&device).unwrap().handle, stamp);
        pair.sender.put(buf, remote.at(0)).submit().unwrap();
        done(&mut pair.sender).result().unwrap();
        assert!(contents(&window) == [stamp.to_ne_bytes(); WORDS].as_flattened());
        assert_eq!(cache.stats().entries, 1, "an entry must be left that could go stale");
        if !is_watched {
            cache.invalidate(at.cast(), 8 * WORDS);
        }
        // SAFETY: nothing uses the page any more.
        unsafe { munmap(at, 8 * WORDS) }.unwrap();
    }
}

#[test]
fn ten_thousand_mappings_of_one_address_each_send_their_own_bytes() {
    alone(|| [false, true].into_iter().for_each(send_from_one_address));
}
