//! The shared-memory driver, over a system that notes its calls.

mod barriers;
mod batches;
mod letters;

use std::mem::take;

use rdmem::driver::{PeerSlot, Section, WaitHandle};
use rdmem::internal::Sharing;
use rdmem::mock::{METADATA, connect};
use rdmem::shm::{News, ShmDriver, System};
use rdmem::{Arena, Buf, Peer, Queue, Remote, Result, Rights, Window};
use rdmem_tests::rig::source::Memory;
use rdmem_tests::rig::system::{Handle, Letters};

use crate::clock::{Clock, Common, NOTHING, news};

#[derive(Default)]
struct Calls {
    barriers: usize,
    wakes: usize,
    sent: Vec<u64>,
    lacks_barrier: bool,
    fails_barrier: bool,
    is_full: bool,
    is_inherited: bool,
}

struct Noting(Letters, Common<Calls>, Clock);

// SAFETY: `Letters` does the work.
unsafe impl System for Noting {
    type Object = Handle;
    type Mapping = Handle;

    fn create(&mut self, bytes: usize, writable: bool) -> Result<(Handle, Handle)> {
        self.0.create(bytes, writable)
    }

    unsafe fn adopt(&mut self, sharing: Sharing) -> Result<Handle> {
        // SAFETY: our caller has the same duties.
        unsafe { self.0.adopt(sharing) }
    }

    fn map(&mut self, object: &Handle, writable: bool) -> Result<Handle> {
        self.0.map(object, writable)
    }

    fn listen(&mut self, peer: PeerSlot, address: &mut Section<'_>) -> Result<()> {
        self.0.listen(peer, address)
    }

    fn connect(&mut self, peer: PeerSlot, address: &[u8]) -> Result<()> {
        self.0.connect(peer, address)
    }

    fn send(&mut self, peer: PeerSlot, label: u64, object: &Handle) -> Result<bool> {
        if self.1.get().is_full {
            return Ok(false);
        }
        self.1.get().sent.push(label);
        self.0.send(peer, label, object)
    }

    fn wake(&mut self, peer: PeerSlot) {
        self.1.get().wakes += 1;
        self.0.wake(peer);
    }

    fn news(&mut self) -> Option<(PeerSlot, News<Handle>)> {
        self.0.news()
    }

    fn close(&mut self, peer: PeerSlot) {
        self.0.close(peer);
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        None
    }

    fn now_ns(&self, _: bool) -> u64 {
        self.2.get().now.as_nanos() as u64
    }

    fn has_barrier(&self) -> bool {
        !self.1.get().lacks_barrier
    }

    fn barrier(&mut self) -> bool {
        let mut calls = self.1.get();
        calls.barriers += 1;
        !calls.fails_barrier
    }

    fn is_inherited(&self) -> bool {
        self.1.get().is_inherited
    }
}

struct Process {
    queue: Queue,
    calls: Common<Calls>,
    clock: Clock,
}

impl Process {
    fn new() -> Self {
        let (calls, clock) = <(Common<Calls>, Clock)>::default();
        let driver =
            ShmDriver::new(METADATA, Noting(Letters::default(), calls.clone(), clock.clone()));
        let builder = Queue::builder(METADATA, clock.clone()).driver(driver.unwrap());
        let builder = builder.depth(300).pieces_in_flight(16).max_peers(2).max_files(1);
        Self { queue: builder.max_windows(70).max_remotes(70).build().unwrap(), calls, clock }
    }

    /// Returns each one's name for the other, once both know of the connection.
    fn connect(&mut self, other: &mut Self) -> (Peer, Peer) {
        let peers = connect(&mut self.queue, &mut other.queue).unwrap();
        assert_eq!([self.news_later(), other.news_later()], [NOTHING; 2]);
        peers
    }

    /// The events, after long enough for the driver to ask its system again.
    fn news_later(&mut self) -> Vec<String> {
        self.clock.get().now += crate::clock::ms(10);
        news(&mut self.queue)
    }

    fn expose(&mut self, buf: Buf) -> Window {
        self.queue.expose(buf, Rights::WRITE).unwrap()
    }

    fn import(&mut self, peer: Peer, window: &Window) -> Remote {
        self.queue.import(peer, window.token()).unwrap()
    }

    fn sent(&self) -> Vec<u64> {
        take(&mut self.calls.get().sent)
    }
}

/// Blocks of 64 bytes in a new shared arena.
fn blocks<const N: usize>() -> [Buf; N] {
    let arena = Arena::builder(METADATA, Memory::shared()).max_bytes(4096).build().unwrap();
    let pool = arena.pool(64).build().unwrap();
    [(); N].map(|()| pool.alloc().unwrap())
}
