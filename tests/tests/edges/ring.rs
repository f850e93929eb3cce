//! A ring's slots, its owner, and its waits.

use rdmem::mock::{METADATA, MockNet, MockSource, connect};
use rdmem::{Arena, ErrorKind, Peer, Queue, Ring};
use rdmem_tests::{assert_error, pattern};

use crate::clock::{Clock, ms};

struct End {
    queue: Queue,
    ring: Ring,
    peer: Peer,
    clock: Clock,
}

impl End {
    fn connect(&mut self, other: &Ring) -> rdmem::Result<()> {
        self.ring.connect(&mut self.queue, self.peer, other.token())
    }
}

/// Two queues of this depth over the mock, each with a ring of four slots.
fn ends(depth: usize) -> [End; 2] {
    let (net, clock) = (MockNet::new(), Clock::default());
    let queue = |()| Queue::builder(METADATA, clock.clone()).depth(depth).driver(net.driver());
    let [mut first, mut second] = [(); 2].map(queue).map(|it| it.build().unwrap());
    let peers = connect(&mut first, &mut second).unwrap();
    let arena = Arena::builder(METADATA, MockSource::new()).max_bytes(4096).build().unwrap();
    let pool = arena.pool(Ring::buf_bytes(4, 64)).build().unwrap();
    [(first, peers.0), (second, peers.1)].map(|(mut queue, peer)| {
        let ring = queue.ring(pool.alloc().unwrap(), 64).unwrap();
        End { queue, ring, peer, clock: clock.clone() }
    })
}

fn connected(depth: usize) -> [End; 2] {
    let [mut first, mut second] = ends(depth);
    first.connect(&second.ring).and_then(|()| second.connect(&first.ring)).unwrap();
    [first, second]
}

#[test]
fn sending_spares_unread_messages_and_only_the_rings_own_queue_reads_them() {
    let mut ends = connected(16);
    for (side, End { queue, ring, .. }) in (0..).zip(&mut ends) {
        (0..4).for_each(|seed| ring.try_send(queue, &pattern(4 * side + seed, 56)).unwrap());
        (0..2).for_each(|_| drop(queue.poll()));
    }
    let ([first, second], mut into) = (&mut ends, [0; 56]);
    assert_error(first.ring.try_recv(&mut second.queue, &mut into), ErrorKind::WrongOwner, &[]);
    for (End { queue, ring, .. }, seeds) in ends.iter_mut().zip([4..8, 0..4]) {
        for seed in seeds {
            assert_eq!(ring.try_recv(queue, &mut into).unwrap(), Some(56));
            assert_eq!(into[..], pattern(seed, 56));
        }
    }
}

#[test]
fn a_send_waits_for_a_place_in_the_queue_and_for_its_whole_limit_for_the_reader() {
    let [End { mut queue, mut ring, clock, .. }, _reader] = connected(1);
    (0..4).for_each(|_| ring.send(&mut queue, &[1], ms(100)).unwrap());
    let before = clock.get().now;
    assert_error(ring.send(&mut queue, &[1], ms(2500)), ErrorKind::TimedOut, &["2500 ms"]);
    assert_eq!(clock.get().now - before, ms(2500));
    assert_error(ring.send(&mut queue, &[1; 57], ms(100)), ErrorKind::InvalidInput, &[]);
}

#[test]
fn a_send_does_not_wait_for_a_queue_that_is_full_of_uncollected_completions() {
    let [End { mut queue, mut ring, peer, .. }, _reader] = connected(1);
    queue.flush(peer).submit().unwrap();
    assert_error(ring.send(&mut queue, &[1], ms(100)), ErrorKind::Full, &[]);
}

#[test]
fn a_ring_whose_peer_has_gone_and_left_no_message_cannot_connect() {
    let [mut first, End { queue, ring, .. }] = ends(4);
    drop(queue);
    first.queue.poll();
    assert_error(first.connect(&ring), ErrorKind::PeerLost, &[]);
}
