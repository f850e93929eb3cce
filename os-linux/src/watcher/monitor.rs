//! The one thread of the process that reads the kernel's events into the log.
//!
//! The kernel frees a range before its event has been read, so a new mapping can be there first:
//!
//! ```text
//! unmapper: pending += 1;  unmap;  sleep until the event is read;  pending -= 1
//! monitor:                         reading = 1;  read;  log;  reading = 0
//! look-up:                 owns new pages;  if pending || reading { unsettled } else { use the log }
//! ```
//!
//! The unmapper may hold any lock, so the monitor never allocates, frees or waits for anything.
#![expect(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::Duration;

use rdmem_core::Result;
use rdmem_core::internal::{Watcher, ensure, error};
use rustix::param::page_size;

use super::log::Log;
use super::maps::Maps;
use super::uffd::Userfault;
use crate::addresses;
use crate::os::{OrError, check};

/// Those of `Monitor::try_out`: a move gives two, and an unmap one.
const TRIAL_EVENTS: usize = 3;

/// The store to `proved` pairs with the load in `start`. A system call orders the rest.
pub(crate) struct Monitor {
    uffd: Userfault,
    maps: Maps,
    /// Whether the kernel was seen to report pending events as `Userfault::is_settled` expects.
    proved: AtomicBool,
    log: Log,
}

/// Used only under `STARTING`.
static MONITOR: AtomicPtr<Monitor> = AtomicPtr::new(ptr::null_mut());
/// A lock that a forked child can reset. The store of false pairs with the swap.
static STARTING: AtomicBool = AtomicBool::new(false);

/// For a forked child, which has neither the thread nor any watched range.
pub(crate) fn forget_parents() {
    MONITOR.store(ptr::null_mut(), SeqCst);
    STARTING.store(false, SeqCst);
}

/// The process's monitor, which is started by the first call that succeeds, and never ends.
pub(crate) fn shared() -> Result<&'static Monitor> {
    while STARTING.swap(true, SeqCst) {
        crate::METADATA.pause();
    }
    let started = match MONITOR.load(SeqCst) {
        none if none.is_null() => Monitor::start().map(|new| Arc::into_raw(new).cast_mut()),
        running => Ok(running),
    };
    MONITOR.store(started.unwrap_or_default(), SeqCst);
    STARTING.store(false, SeqCst);
    // SAFETY: it comes from `Arc::into_raw`, and that count is never given back.
    started.map(|monitor| unsafe { &*monitor })
}

impl Monitor {
    /// Starts the thread, and tests it on a page: the kernel does not promise what we rely on.
    fn start() -> Result<Arc<Self>> {
        let proved = AtomicBool::new(false);
        let (uffd, maps) = (Userfault::open()?, Maps::open()?);
        let monitor = Arc::new(Self { uffd, maps, proved, log: Log::new() });
        let theirs = Arc::clone(&monitor);
        let thread = std::thread::Builder::new().name("rdmem-watcher".into());
        thread.spawn(move || theirs.run()).map_err(|_| {
            error!(System, "cannot start the thread that watches memory; raise `ulimit -u`")
        })?;
        monitor.try_out()?;
        ensure!(
            monitor.proved.load(SeqCst),
            Unsupported,
            "this kernel's userfaultfd does not show every unmap that is under way; use Linux 5.15 \
             or later, or explicit mode"
        );
        Ok(monitor)
    }

    /// Moves a watched page, which has two events pending at once, and then unmaps it. Linux 5.14
    /// keeps a flag in place of a count, and so forgets the second when the first has been read.
    fn try_out(&self) -> Result<()> {
        let page = page_size();
        let first = addresses::reserve(2 * page, page)?;
        let watched = self.uffd.register(first.addr().get()..first.addr().get() + page);
        // SAFETY: both pages are ours, and nothing uses them. After the move only the second is, and
        // after a failed one either may be gone, so they are left.
        unsafe {
            watched.inspect_err(|_| addresses::release(first, 2 * page))?;
            let (from, to) = (first.as_ptr().cast(), first.add(page));
            // Not rustix's `mremap_fixed`, which passes a wrong flag when it calls the C library.
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            let moved = libc::mremap(from, page, page, flags, to.as_ptr());
            check(if moved == libc::MAP_FAILED { -1 } else { 0 }).or_error(error!(
                Unsupported,
                "cannot try userfaultfd out: {os}; allow `mremap`, or use explicit mode"
            ))?;
            addresses::release(to, page);
        }
        Ok(())
    }

    fn run(self: Arc<Self>) {
        // A handler that ran here and unmapped something would wait for this very thread.
        crate::os::block_signals();
        let mut shown = 0;
        for _ in 0..TRIAL_EVENTS {
            // However long `start` is held up, its calls return only once we have read their events.
            while !self.uffd.wait(Some(Duration::from_secs(1))) {
                if Arc::strong_count(&self) == 1 {
                    return;
                }
            }
            shown += usize::from(!self.uffd.is_settled());
            self.proved.store(shown == TRIAL_EVENTS, SeqCst);
            self.read();
        }
        while shown == TRIAL_EVENTS && self.read() {
            self.uffd.wait(None);
        }
    }

    /// Logs the next event, if there is one. After a failure, nothing is ever settled.
    fn read(&self) -> bool {
        self.log.record(|| self.uffd.read())
    }
}

// SAFETY: see the module's trace. Private anonymous pages go only by the calls that send events.
unsafe impl Watcher for Monitor {
    fn watch(&self, range: Range<usize>) -> Result<()> {
        // Whole mappings, since watching a part would split one, and their number is limited.
        let whole = self.maps.private_around(range.clone())?;
        // Their other parts may have changed meanwhile.
        self.uffd.register(whole).or_else(|_| self.uffd.register(range))
    }

    fn settled(&self) -> Option<usize> {
        self.uffd.is_settled().then(|| self.log.settled())?
    }

    fn event(&self, number: usize) -> Range<usize> {
        self.log.get(number)
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::{c_int, c_ulong, c_void};
    use std::sync::atomic::AtomicUsize;

    use linux_raw_sys::ioctl::UFFDIO_WRITEPROTECT;

    use super::*;

    /// The probes of `is_settled` so far.
    static PROBES: AtomicUsize = AtomicUsize::new(0);

    /// Stands in for the C library's, and answers the second probe as Linux 5.14 does.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
        let forgets = request == UFFDIO_WRITEPROTECT.into() && PROBES.fetch_add(1, SeqCst) == 1;
        // SAFETY: our caller has the same duties, and `errno` is this thread's.
        unsafe {
            if forgets {
                *libc::__errno_location() = libc::EINVAL;
                return -1;
            }
            libc::syscall(libc::SYS_ioctl, fd, request, argument) as c_int
        }
    }

    #[test]
    fn a_kernel_that_forgets_the_second_of_two_pending_events_is_refused() {
        let error = Monitor::start().err().unwrap().to_string();
        if PROBES.load(SeqCst) == 0 && std::env::var_os("RDMEM_NO_SKIPS").is_none() {
            return eprintln!("skipped: {error}");
        }
        assert!(error.contains("5.15") && Monitor::start().is_ok(), "{error}");
    }
}
