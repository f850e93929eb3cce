//! What is particular to verbs. The conformance suite is in `queue`.

mod any_device;
mod rxe;
mod stand_in;

use rdmem_linux::mock::connect;
use rdmem_linux::{Arena, Peer, Pool, Queue, Remote, Rights, Transports, Window};
use rdmem_tests::{contents, done, filled, flush, pattern};

/// One side of a connection.
struct Side {
    queue: Queue,
    arena: Arena,
    pool: Pool,
}

impl Side {
    fn new(transports: &str) -> Self {
        Self::over(&Transports::open(transports).unwrap())
    }

    fn over(net: &Transports) -> Self {
        let arena = net.arena().build().unwrap();
        Self { queue: net.queue().build().unwrap(), pool: arena.pool(4096).build().unwrap(), arena }
    }

    fn expose(&mut self, bytes: usize) -> Window {
        let buf = self.arena.pool(bytes).max_blocks(1).build().unwrap().alloc().unwrap();
        self.queue.expose(buf, Rights::READ | Rights::WRITE).unwrap()
    }

    /// Connects to `other`, waits until that has finished, and imports a new window of its.
    fn reach(&mut self, other: &mut Self, bytes: usize) -> (Peer, Window, Remote) {
        let (peer, _) = connect(&mut self.queue, &mut other.queue).unwrap();
        flush(&mut self.queue, peer);
        let window = other.expose(bytes);
        let remote = self.queue.import(peer, window.token()).unwrap();
        (peer, window, remote)
    }

    #[track_caller]
    fn assert_put_arrives(&mut self, window: &Window, remote: Remote, seed: u64) {
        self.queue.put(filled(&self.pool, seed), remote.at(0)).submit().unwrap();
        done(&mut self.queue).result().unwrap();
        flush(&mut self.queue, remote.peer());
        assert!(contents(window)[..4096] == pattern(seed, 4096));
    }
}
