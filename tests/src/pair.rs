//! Two connected queues in one process, over a transport of the test's choice.

use rdmem_linux::mock::{self, MockControl, MockNet};
use rdmem_linux::{
    Arena, Epoll, METADATA, Peer, Pool, Queue, QueueBuilder, Remote, Rights, Transports, Window,
};

/// What joins a [`Pair`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    /// Shared memory.
    Shm,
    /// The mock, with no faults and a real clock.
    Mock,
    /// The mock with small pieces that it refuses, shortens, delays and reorders, but never fails.
    Unruly,
}

/// A sender and a target.
#[derive(Debug)]
pub struct Pair {
    /// The queue that submits.
    pub sender: Queue,
    /// The queue that exposes.
    pub target: Queue,
    /// The sender's name for the target.
    pub to_target: Peer,
    /// The target's name for the sender.
    pub to_sender: Peer,
    /// Memory that both can use.
    pub arena: Arena,
    /// Blocks of 4 KiB.
    pub pool: Pool,
    /// The faults of the sender's and the target's mock drivers. Shared memory ignores them.
    pub controls: [MockControl; 2],
}

impl Pair {
    /// With default settings.
    pub fn new(transport: Transport) -> Self {
        Self::with(transport, |builder| builder)
    }

    /// With the same settings for both queues.
    pub fn with(transport: Transport, settings: impl Fn(QueueBuilder) -> QueueBuilder) -> Self {
        let (net, mock_net) = (Transports::open("shm").unwrap(), MockNet::new());
        let [(mut sender, first), (mut target, second)] = [1, 2].map(|seed| {
            let mut driver = mock_net.driver();
            let control = driver.control();
            if transport == Transport::Unruly {
                driver = driver.with_info(|info| info.max_piece_bytes = 1000);
                control.set(|faults| {
                    (faults.refuse_percent, faults.shorten_percent) = (10, 30);
                    (faults.seed, faults.max_delay_polls, faults.reverse) = (seed, 3, true);
                });
            }
            let builder = match transport {
                Transport::Shm => net.queue(),
                _ => Queue::builder(METADATA, Epoll::new().unwrap()).driver(driver),
            };
            (settings(builder).build().unwrap(), control)
        });
        let (to_target, to_sender) = mock::connect(&mut sender, &mut target).unwrap();
        let arena = net.arena().build().unwrap();
        let pool = arena.pool(4096).build().unwrap();
        Self { sender, target, to_target, to_sender, arena, pool, controls: [first, second] }
    }

    /// A zeroed window of the target's, and the sender's name for it.
    pub fn window(&mut self, bytes: usize, rights: Rights) -> (Window, Remote) {
        let buf = self.arena.pool(bytes).max_blocks(1).build().unwrap().alloc().unwrap();
        let window = self.target.expose(buf, rights).unwrap();
        let remote = self.sender.import(self.to_target, window.token()).unwrap();
        (window, remote)
    }
}
