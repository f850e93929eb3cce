//! Learns from userfaultfd which ranges lose their pages. One thread does so for the process.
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
#![allow(unsafe_code)]

mod maps;
mod uffd;

use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::Duration;

use rdmem_core::{Result, Watcher, ensure, error};
use rustix::param::page_size;

use crate::addresses;
use maps::Maps;
use uffd::Userfault;

/// A cache that is further behind than this drops all its entries.
const LOG_EVENTS: usize = 4096;

/// Every atomic here is SeqCst and pairs with all the others. A system call orders the rest.
pub(crate) struct Monitor {
    uffd: Userfault,
    maps: Maps,
    /// Whether the kernel was seen to report a pending event as `Userfault::is_settled` expects.
    proved: AtomicBool,
    reading: AtomicBool,
    events: AtomicUsize,
    log: Vec<[AtomicUsize; 2]>,
}

static MONITOR: AtomicPtr<Monitor> = AtomicPtr::new(ptr::null_mut());
/// A lock that a forked child can reset.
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
        let (proved, reading, events) = Default::default();
        let log = (0..LOG_EVENTS).map(|_| Default::default()).collect();
        let (uffd, maps) = (Userfault::open()?, Maps::open()?);
        let monitor = Arc::new(Self { uffd, maps, proved, reading, events, log });
        let theirs = Arc::clone(&monitor);
        let thread = std::thread::Builder::new().name("rdmem-watcher".into());
        thread.spawn(move || theirs.run()).map_err(|_| {
            error!(System, "cannot start the thread that watches memory; raise `ulimit -u`")
        })?;

        let layout = std::alloc::Layout::new::<u8>();
        let page = addresses::reserve(layout)?;
        let watched = monitor.uffd.register(page.addr().get()..page.addr().get() + page_size());
        // SAFETY: it is our own reservation, and nothing uses it.
        unsafe { addresses::release(page, layout.size()) };
        watched?;
        ensure!(
            monitor.proved.load(SeqCst),
            Unsupported,
            "this kernel's userfaultfd does not show unmaps that are under way; use explicit mode"
        );
        Ok(monitor)
    }

    fn run(&self) {
        // A handler that ran here and unmapped something would wait for this very thread.
        crate::os::block_signals();
        let is_pending = self.uffd.wait(Some(Duration::from_secs(10)));
        self.proved.store(is_pending && !self.uffd.is_settled(), SeqCst);
        while self.read() && self.proved.load(SeqCst) {
            self.uffd.wait(None);
        }
    }

    /// Logs the next event, if there is one. After a failure, nothing is ever settled.
    fn read(&self) -> bool {
        self.reading.store(true, SeqCst);
        let Ok(event) = self.uffd.read() else { return false };
        if let Some(range) = event {
            let [start, end] = &self.log[self.events.load(SeqCst) % LOG_EVENTS];
            start.store(range.start, SeqCst);
            end.store(range.end, SeqCst);
            self.events.fetch_add(1, SeqCst);
        }
        self.reading.store(false, SeqCst);
        true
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
        (self.uffd.is_settled() && !self.reading.load(SeqCst)).then(|| self.events.load(SeqCst))
    }

    fn event(&self, number: usize) -> Range<usize> {
        let [start, end] = self.log[number % LOG_EVENTS].each_ref().map(|word| word.load(SeqCst));
        if self.events.load(SeqCst) - number < LOG_EVENTS { start..end } else { 0..usize::MAX }
    }
}
