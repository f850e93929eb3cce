//! The system's own pages and drivers, beside stand-ins that fail.

use std::alloc::Layout;
use std::ptr::NonNull;

use rdmem::internal::Sharing;
use rdmem::mock::MockNet;
use rdmem::{Pages, Result, Source, Transports};
use rdmem_tests::rig::driver::Faulty;
use rdmem_tests::rig::ledger;
use rdmem_tests::rig::plan::admit;

use crate::peers::{exercise, put, revoke};
use crate::sweep::{MODES, sweep_in};

struct FaultyPages(Pages);

// SAFETY: it passes each call on, or fails it before anything has been done.
unsafe impl Source for FaultyPages {
    fn page_bytes(&self) -> usize {
        self.0.page_bytes()
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        admit("reserve").and_then(|()| self.0.reserve(layout))
    }

    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: our caller has the same duties.
        admit("commit").and_then(|()| unsafe { self.0.commit(start, bytes) })?;
        ledger::with(|ledger| ledger.commits.insert(start.addr().get(), bytes));
        Ok(())
    }

    unsafe fn decommit(&self, start: NonNull<u8>, bytes: usize) {
        ledger::with(|ledger| ledger.commits.remove(&start.addr().get()));
        // SAFETY: our caller has the same duties.
        unsafe { self.0.decommit(start, bytes) }
    }

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: our caller has the same duties.
        unsafe { self.0.release(start, layout) }
    }

    fn sharing(&self, address: NonNull<u8>) -> Option<Sharing> {
        self.0.sharing(address)
    }
}

/// The process's descriptors, and its mappings of shared memory. No other test here makes either.
fn held() -> [usize; 2] {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    [std::fs::read_dir("/proc/self/fd").unwrap().count(), maps.matches("memfd:rdmem").count()]
}

#[test]
fn a_second_drivers_failure_leaves_no_descriptor_or_mapping_of_shared_memory() {
    let (net, mock_net) = (Transports::open("shm").unwrap(), MockNet::new());
    let before = held();
    let calls =
        "reserve metadata, commit metadata, reserve, commit, attach, open, close, expose, revoke";
    // The others wait for a second of real time whenever the driver clings to something.
    sweep_in(&MODES[..1], &[calls], |run| {
        assert_eq!(held(), before, "the run before this one has leaked");
        let arena = run.arena(|| FaultyPages(Pages::shared()), &[])?;
        let builder = || Ok(net.queue().driver(Faulty::new(mock_net.driver())));
        exercise(run, &arena, builder, 3, &[put, revoke])
    });
    assert_eq!(held(), before);
}
