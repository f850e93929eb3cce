//! Linux's log of unmapped ranges, over a stand-in for userfaultfd: no look-up finds a stale entry.

#[path = "../../../os-linux/src/watcher/log.rs"]
mod log;

use core::cell::RefCell;
use core::ops::Range;
use std::rc::Rc;

use loom::sync::Mutex;

use super::cache::{Nic, PAGE, WITH_HOST};
use super::{model, spawn};
use crate::{Result, Watcher};
use log::Log;

struct Kernel {
    /// An unmap whose event has not been read. Its thread goes on at the moment that it is.
    pending: Mutex<Option<Range<usize>>>,
    log: Log,
}

std::thread_local! {
    static KERNEL: RefCell<Option<Rc<Kernel>>> = RefCell::default();
}

fn kernel() -> Rc<Kernel> {
    KERNEL.with_borrow(Clone::clone).unwrap()
}

fn with_kernel(body: impl FnOnce()) {
    KERNEL.set(Some(Rc::new(Kernel { pending: Mutex::new(None), log: Log::new() })));
    body();
    KERNEL.take();
}

fn unmap() {
    *kernel().pending.lock().unwrap() = Some(PAGE.addr()..PAGE.addr() + 4096);
}

fn read_event() {
    assert!(kernel().log.record(|| Ok::<_, ()>(kernel().pending.lock().unwrap().take())));
}

pub(super) struct Monitor;

// SAFETY: it is what the models check.
unsafe impl Watcher for Monitor {
    fn watch(&self, _: Range<usize>) -> Result<()> {
        Ok(())
    }

    fn settled(&self) -> Option<usize> {
        let is_settled = kernel().pending.lock().unwrap().is_none();
        is_settled.then(|| kernel().log.settled())?
    }

    fn event(&self, number: usize) -> Range<usize> {
        kernel().log.get(number)
    }
}

#[test]
fn a_look_up_that_races_with_the_monitor_misses() {
    model(3, || {
        with_kernel(|| {
            let nic = Nic::new();
            let mut reader = nic.cache(WITH_HOST).watched().build().unwrap().reader().unwrap();
            let stale = nic.transfer(&mut reader);
            unmap();
            let monitor = spawn(read_event);
            assert_ne!(nic.transfer(&mut reader), stale);
            monitor.join().unwrap();
        });
    });
}

#[test]
fn a_look_up_that_races_with_catching_up_misses() {
    model(2, || {
        with_kernel(|| {
            let nic = Nic::new();
            let cache = nic.cache(WITH_HOST).watched().build().unwrap();
            let mut reader = cache.reader().unwrap();
            let stale = nic.transfer(&mut reader);
            unmap();
            read_event();
            let thread = spawn(move || (cache.stats(), cache).1);
            assert_ne!(nic.transfer(&mut reader), stale);
            thread.join().unwrap();
        });
    });
}

#[test]
fn an_event_reads_as_its_own_range_or_as_every_address() {
    let range = |number: usize| 10 + number..20 + number;
    let record = move |number| assert!(kernel().log.record(|| Ok::<_, ()>(Some(range(number)))));
    for logged in [0, 1] {
        model(3, move || {
            with_kernel(|| {
                (0..logged).for_each(record);
                let monitor = spawn(move || (logged..2 * logged + 1).for_each(record));
                for number in 0..kernel().log.settled().unwrap_or(0) {
                    assert!([range(number), 0..usize::MAX].contains(&kernel().log.get(number)));
                }
                monitor.join().unwrap();
            });
        });
    }
}
