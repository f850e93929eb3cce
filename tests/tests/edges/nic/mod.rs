//! The NIC driver, with the test in the place of the device and the peer.

mod adapter;
mod beside_others;
mod connecting;
mod ending;
mod messages;
mod orders;
mod short_reads;

use std::mem::take;
use std::time::Duration;

use adapter::{Posted, Scripted, Wire};
use rdmem::mock::{METADATA, MockDevice, MockSource};
use rdmem::nic::{NicDriver, Traits, Verb};
use rdmem::{Address, Arena, Heap, Peer, Queue, Remote, Rights, Window};

use crate::clock::{Clock, Common, NOTHING, ms, news};

const HELLO: u32 = 0;
const NOTIFY: u32 = 1;
const SIGNAL: u32 = 2;
const CREDIT: u32 = 3;
const GOODBYE: u32 = 4;

fn traits() -> Traits {
    Traits {
        name: "scripted",
        id: 2,
        max_message_bytes: 1 << 30,
        atomics: false,
        atomics_mix: true,
        renames_memory: true,
        connect_limit: ms(3280),
        stall_limit: ms(3000),
    }
}

/// A queue with one endpoint, which takes its own address and its own tokens for the peer's.
struct Bench {
    queue: Queue,
    peer: Peer,
    address: Address,
    wire: Common<Wire>,
    clock: Clock,
    devices: Vec<MockDevice>,
    heap: Heap,
}

impl Bench {
    fn new(rails: usize, change: impl FnOnce(&mut Traits)) -> Self {
        let mut traits = traits();
        change(&mut traits);
        let adapter = Scripted::new(traits, rails);
        let arena = Arena::builder(METADATA, MockSource::new()).max_bytes(16 << 20);
        let arena =
            adapter.handles.iter().fold(arena.region_bytes(4096), |it, device| it.device(device));
        let (wire, clock, devices) =
            (adapter.wire.clone(), adapter.clock.clone(), adapter.devices.clone());
        let builder = Queue::builder(METADATA, clock.clone()).depth(300).pieces_in_flight(300);
        let builder = builder.max_peers(2).max_files(1).max_windows(4).max_remotes(4);
        let mut queue = builder.driver(NicDriver::new(METADATA, adapter).unwrap()).build().unwrap();
        // So that the endpoint's number is not 0.
        let (first, _) = queue.endpoint().unwrap();
        let (peer, address) = queue.endpoint().unwrap();
        queue.disconnect(first).unwrap();
        (0..2).for_each(|_| assert!(queue.poll().is_none()));
        wire.get().is_destroyed = false;
        let heap = arena.build().unwrap().heap().unwrap();
        Self { queue, peer, address, wire, clock, devices, heap }
    }

    fn connect(&mut self) {
        self.queue.connect(self.peer, &self.address).unwrap();
    }

    fn hear_greeting(&mut self) {
        let mut wire = self.wire.get();
        let id = wire.awaited_greeting;
        wire.complete(id, 0);
    }

    /// Connected, with nothing out, and with a window of this size.
    fn open(rails: usize, bytes: usize) -> (Self, Window, Remote) {
        let mut this = Self::new(rails, |_| ());
        this.connect();
        this.hear_greeting();
        assert_eq!(this.news(), NOTHING);
        assert_eq!(this.finish(), NOTHING);
        let (window, remote) = this.window(bytes);
        (this, window, remote)
    }

    fn window(&mut self, bytes: usize) -> (Window, Remote) {
        let window = self.queue.expose(self.heap.alloc(bytes, 8).unwrap(), Rights::all()).unwrap();
        let remote = self.queue.import(self.peer, window.token()).unwrap();
        (window, remote)
    }

    fn put(&mut self, remote: Remote, bytes: usize) {
        self.queue.put(self.heap.alloc(bytes, 8).unwrap(), remote.at(0)).submit().unwrap();
    }

    fn get(&mut self, remote: Remote, bytes: usize) {
        self.queue.get(self.heap.alloc(bytes, 8).unwrap(), remote.at(0)).submit().unwrap();
    }

    fn notify(&mut self, value: u32) {
        self.queue.notify(self.peer, value).submit().unwrap();
    }

    fn news(&mut self) -> Vec<String> {
        news(&mut self.queue)
    }

    fn news_at(&mut self, millisecond: u64) -> Vec<String> {
        self.clock.get().now = ms(millisecond);
        self.news()
    }

    /// What has been posted since the last call.
    fn posted(&self) -> Vec<Posted> {
        take(&mut self.wire.get().posted)
    }

    /// Has these orders succeed.
    fn complete(&mut self, orders: &[Posted]) -> Vec<String> {
        orders.iter().for_each(|it| self.wire.get().complete(it.order.id, 0));
        self.news()
    }

    /// Has all that is posted succeed.
    fn finish(&mut self) -> Vec<String> {
        self.complete(&self.posted())
    }

    fn receive(&self, kind: u32, value: u32) {
        self.wire.get().receive([kind, value], 8);
    }

    /// How long the user's own loop would sleep.
    fn nap(&mut self) -> Option<Duration> {
        assert!(self.queue.arm().unwrap());
        self.clock.get().alarm
    }
}

/// The rail, the verb and the length of each.
fn shapes(posted: &[Posted]) -> Vec<(usize, Verb, u32)> {
    posted.iter().map(|it| (it.rail, it.order.verb, it.order.bytes)).collect()
}

fn messages(posted: &[Posted]) -> Vec<[u32; 2]> {
    posted.iter().filter_map(|it| it.message).collect()
}
