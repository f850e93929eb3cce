//! Two connected queues in one process, over a transport of the test's choice.

use rdmem::mock::{self, MockControl, MockNet};
use rdmem::{
    Arena, ArenaBuilder, METADATA, Pages, Peer, Pool, Queue, QueueBuilder, Remote, Rights,
    SystemWaiter, Transports, Window,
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
    /// Verbs, from the machine's first device to its second.
    Verbs,
    /// Verbs, with both of those devices on both sides.
    Striped,
    /// NetworkDirect, over the adapter that this text names.
    Nd(&'static str),
}

impl Transport {
    /// Whether it is over a NIC, where a refused key ends the connection.
    pub fn is_nic(self) -> bool {
        matches!(self, Self::Verbs | Self::Striped | Self::Nd(_))
    }

    /// What the sender and the target open, and an arena that suits both.
    fn open(self) -> ([Transports; 2], ArenaBuilder<Pages>) {
        #[cfg(feature = "verbs")]
        if self.is_nic() {
            use rdmem::verbs::Nic;
            let names = Nic::names().unwrap();
            let [first, second] = [0, 1].map(|index| Nic::open(&names[index]).unwrap());
            let (text, count) =
                if self == Self::Striped { ("verbs,verbs", 2) } else { ("verbs", 1) };
            let open = |nics: [&Nic; 2]| Transports::open_with(text, nics.into_iter().take(count));
            let nets = [[&first, &second], [&second, &first]].map(|nics| open(nics).unwrap());
            let arena = nets[0].arena().device(second.device());
            return (nets, arena);
        }
        let net = Transports::open(match self {
            Self::Shm | Self::Mock | Self::Unruly => "shm",
            Self::Verbs | Self::Striped => "verbs",
            Self::Nd(text) => text,
        });
        let net = net.unwrap();
        ([net.clone(), net.clone()], net.arena())
    }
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
    /// The faults of the sender's and the target's mock drivers. Other transports ignore them.
    pub controls: [MockControl; 2],
}

impl Pair {
    /// With default settings.
    pub fn new(transport: Transport) -> Self {
        Self::with(transport, |builder| builder)
    }

    /// With the same settings for both queues.
    pub fn with(transport: Transport, settings: impl Fn(QueueBuilder) -> QueueBuilder) -> Self {
        let ((nets, arena), mock_net) = (transport.open(), MockNet::new());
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
                Transport::Shm | Transport::Verbs | Transport::Striped | Transport::Nd(_) => {
                    nets[seed as usize - 1].queue()
                }
                Transport::Mock | Transport::Unruly => {
                    Queue::builder(METADATA, SystemWaiter::new().unwrap()).driver(driver)
                }
            };
            (settings(builder).build().unwrap(), control)
        });
        let (to_target, to_sender) = mock::connect(&mut sender, &mut target).unwrap();
        let arena = arena.build().unwrap();
        let pool = arena.pool(4096).build().unwrap();
        Self { sender, target, to_target, to_sender, arena, pool, controls: [first, second] }
    }

    /// Connects new endpoints, once both queues have a place free. It drops their events meanwhile.
    pub fn connect_again(&mut self) {
        for (queue, peer) in
            [(&mut self.sender, self.to_target), (&mut self.target, self.to_sender)]
        {
            queue.disconnect(peer).ok();
        }
        let [(to_target, ours), (to_sender, theirs)] = [&mut self.sender, &mut self.target]
            .map(|queue| crate::until(|| (queue.poll(), queue.endpoint().ok()).1));
        self.sender.connect(to_target, &theirs).unwrap();
        self.target.connect(to_sender, &ours).unwrap();
        (self.to_target, self.to_sender) = (to_target, to_sender);
    }

    /// A zeroed window of the target's, and the sender's name for it.
    pub fn window(&mut self, bytes: usize, rights: Rights) -> (Window, Remote) {
        let buf = self.arena.pool(bytes).max_blocks(1).build().unwrap().alloc().unwrap();
        let window = self.target.expose(buf, rights).unwrap();
        let remote = self.sender.import(self.to_target, window.token()).unwrap();
        (window, remote)
    }
}
