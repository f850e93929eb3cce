//! What a queue does when its waiter, its driver or its seed is at fault.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rdmem::driver::{Driver, DriverInfo, FileName, PeerSlot, Reports, Waiter, Work};
use rdmem::mock::{self, MockNet, MockSource, MockWaiter};
use rdmem::{Arena, ErrorKind, FileInfo, FileMode, METADATA, Queue, Result, Rights};
use rdmem_tests::{LIMIT, assert_error};

struct BrokenClock;

impl Waiter for BrokenClock {
    fn now(&self) -> Duration {
        assert!(std::thread::panicking(), "the clock is broken");
        Duration::MAX
    }

    fn sleep(&mut self, _: Duration) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_waiter_that_panics_costs_the_queue_no_place_and_no_window() {
    let net = MockNet::new();
    let mut queue = Queue::builder(METADATA, BrokenClock).driver(net.driver()).build().unwrap();
    let mut other =
        Queue::builder(METADATA, MockWaiter::new()).driver(net.driver()).build().unwrap();
    let (peer, _) = mock::connect(&mut queue, &mut other).unwrap();
    let pool = Arena::builder(METADATA, MockSource::new()).build().unwrap().pool(64);
    let pool = pool.max_blocks(1).build().unwrap();
    let window = queue.expose(pool.alloc().unwrap(), Rights::READ).unwrap();
    let flush = || queue.flush(peer).deadline(LIMIT).submit();
    assert!(catch_unwind(AssertUnwindSafe(flush)).is_err());
    let revoke = || queue.revoke(window).deadline(LIMIT).submit().ok();
    assert!(catch_unwind(AssertUnwindSafe(revoke)).is_err());
    assert!(queue.poll().is_none());
    assert_eq!((queue.pending(), pool.stats().free_blocks), (0, 1));
    queue.disconnect(peer).unwrap();
}

/// Opens any file, and then reports news of it as if it were a peer.
struct Confused(Vec<PeerSlot>);

// SAFETY: it takes no piece.
unsafe impl Driver for Confused {
    fn info(&self) -> DriverInfo {
        let mut info = DriverInfo::new("confused", 1024);
        info.for_files = true;
        info
    }

    fn open_file(&mut self, slot: PeerSlot, _: FileName, _: FileMode) -> Result<Option<FileInfo>> {
        self.0.push(slot);
        Ok(Some(FileInfo::default()))
    }

    fn close(&mut self, _: PeerSlot) -> bool {
        true
    }

    fn start(&mut self, _: &mut Work<'_>) {}

    fn poll(&mut self, reports: &mut Reports<'_>) {
        for slot in self.0.drain(..) {
            reports.signalled(slot);
            assert!(reports.notified(slot, 1));
        }
    }
}

fn with_confused_driver(peers: usize) -> Queue {
    let builder = Queue::builder(METADATA, MockWaiter::new()).driver(Confused(Vec::new()));
    builder.seed(1).depth(1).max_peers(peers).max_files(200).build().unwrap()
}

#[test]
fn a_file_gives_no_event_of_a_peer() {
    let mut queue = with_confused_driver(1);
    (0..200).for_each(|_| _ = queue.file_by_bytes(b"any").open().unwrap());
    assert!(queue.poll().is_none());
}

#[test]
fn a_peer_from_a_queue_of_the_same_seed_never_names_a_file() {
    let (mut queue, mut twin) = (with_confused_driver(1), with_confused_driver(2));
    let peer = [(); 2].map(|()| twin.endpoint().unwrap().0)[1];
    queue.endpoint().unwrap();
    queue.file_by_bytes(b"any").open().unwrap();
    assert_error(queue.disconnect(peer), ErrorKind::WrongOwner, &["another queue"]);
}
