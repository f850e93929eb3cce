//! The core's part of verbs and NetworkDirect: addresses, tokens, orders and messages.

use rdmem::nic::{NicDriver, Verb};
use rdmem::{DeviceHandle, ErrorKind, Event, Peer, Pool, Queue, Rights};
use rdmem_tests::rig::adapter::{self, Loopback};
use rdmem_tests::rig::source::{Card, METADATA};
use rdmem_tests::rig::{self, ledger};

use crate::{assert_matches, bytes, events, pool, queue};

/// Two rails with atomics. The rig's own part of each address is its last byte.
const VERBS_ADDRESS: &str = "52444d41 01 00 2b00 35c8ed5c60c09cf3 \
                             0200 1300 02 01 0070665544332211 a4a3a2a1 b4b3b2b1 00  63946034";
const VERBS_TOKEN: &str = "52444d54 01 03 3800 35c8ed5c60c09cf3 0c3ea5bfdcbc1b4f 0000100000000000 \
                           0200 1000 0000000004030201 c4c3c2c1 d4d3d2d1  2a312712";
const VERBS_RING_TOKEN: &str = "52444d54 01 02 4400 35c8ed5c60c09cf3 0c3ea5bfdcbc1b4f 0010000000000000 \
     0000 0800 03000000 00020000  0200 1000 0000000004030201 c4c3c2c1 d4d3d2d1  f56faaf2";
const ND_ADDRESS: &str =
    "52444d41 01 00 2700 35c8ed5c60c09cf3  0300 0f00 01 00 0070665544332211 a4a3a2a1 00  21b07b73";
const ND_TOKEN: &str = "52444d54 01 03 3400 35c8ed5c60c09cf3 0c3ea5bfdcbc1b4f 0000100000000000 \
                        0300 0c00 0000000004030201 c4c3c2c1  a1563fec";

/// What those bytes state.
const CONTROL_WORD: u64 = 0x1122_3344_5566_7000;
const WINDOW: u64 = 0x0102_0304_0000_0000;

/// A queue with the id and the traits of verbs if it has two rails, and otherwise of NetworkDirect.
fn side(rails: usize) -> (Queue, Vec<DeviceHandle>) {
    rig::reset();
    let devices = Vec::from_iter((0..rails).map(|_| DeviceHandle::new(METADATA, Card).unwrap()));
    let mut adapter = Loopback::new(&devices);
    (adapter.traits.id, adapter.traits.atomics) = if rails == 2 { (2, true) } else { (3, false) };
    (queue(1, NicDriver::new(METADATA, adapter).unwrap()), devices)
}

/// A queue whose peer has this address and has said hello.
fn connected(rails: usize, address: &str) -> (Queue, Peer, Pool) {
    let (mut queue, devices) = side(rails);
    let (peer, _) = queue.endpoint().unwrap();
    queue.connect(peer, &bytes(address)).unwrap();
    assert!(deliver("00000000 00000000") && queue.poll().is_none());
    (queue, peer, pool(64 << 10, &devices))
}

fn deliver(message: &str) -> bool {
    adapter::with(|fabric| fabric.deliver(1, &bytes(message)))
}

/// The orders since the last call: the verb, the remote address and key, and the length.
fn orders() -> Vec<(Verb, u64, u32, u32)> {
    let orders = adapter::with(|fabric| std::mem::take(&mut fabric.orders));
    orders.iter().map(|(it, _)| (it.verb, it.remote.address, it.remote.key, it.bytes)).collect()
}

/// The bytes of the messages since the last call.
fn messages() -> Vec<u8> {
    let orders = adapter::with(|fabric| std::mem::take(&mut fabric.orders));
    orders.into_iter().filter(|it| it.0.verb == Verb::Send).flat_map(|it| it.1).collect()
}

#[test]
fn addresses_and_tokens_are_written_as_these_bytes() {
    let verbs = (
        "52444d41 01 00 2b00 35c8ed5c60c09cf3  0200 1300 02 01 ................ feffffff fdffffff 01",
        "52444d54 01 03 3800 35c8ed5c60c09cf3 0c3ea5bfdcbc1b4f 0010000000000000 \
         0200 1000 ................ faffffff f9ffffff",
    );
    let nd = (
        "52444d41 01 00 2700 35c8ed5c60c09cf3  0300 0f00 01 00 ................ feffffff 01",
        "52444d54 01 03 3400 35c8ed5c60c09cf3 0c3ea5bfdcbc1b4f 0010000000000000 \
         0300 0c00 ................ fcffffff",
    );
    for (rails, (address, token)) in [(2, verbs), (1, nd)] {
        let (mut queue, devices) = side(rails);
        let registered = |key: usize| ledger::with(|it| it.registrations[&(key as u32)].clone());
        let written = assert_matches(&queue.endpoint().unwrap().1, &format!("{address} ........"));
        let control = registered(1);
        assert_eq!(written[0], control.address.to_le_bytes());
        assert!(control.rights.contains(Rights::READ | Rights::ATOMIC));
        // SAFETY: it is the start of a live page.
        assert_eq!(unsafe { control.start.cast::<u64>().read() }, 0x0102_0304_0506_0708);

        let buf = pool(4096, &devices).alloc().unwrap();
        let window = queue.expose(buf, Rights::READ | Rights::WRITE).unwrap();
        let written = assert_matches(window.token(), &format!("{token} ........"));
        assert_eq!(written[0], registered(3 * rails).address.to_le_bytes());
    }
}

#[test]
fn these_bytes_of_verbs_lead_to_these_orders() {
    let (mut queue, peer, pool) = connected(2, VERBS_ADDRESS);
    let check_of_byte_order = (Verb::CompareSwap(0, 0), CONTROL_WORD, 0xa1a2_a3a4, 8);
    assert_eq!(orders(), [(Verb::Send, 0, 0, 8), check_of_byte_order]);
    let remote = queue.import(peer, &bytes(VERBS_TOKEN)).unwrap();
    assert_eq!((remote.len(), remote.rights()), (1 << 20, Rights::READ | Rights::WRITE));
    queue.get(pool.alloc().unwrap(), remote.at(5)).run().unwrap().result().unwrap();
    queue.put(pool.alloc().unwrap(), remote.at(6)).run().unwrap().result().unwrap();
    queue.flush(peer).run().unwrap().result().unwrap();
    let expected = [
        (Verb::Read, WINDOW + 5, 0xc1c2_c3c4, 64 << 10),
        (Verb::Write, WINDOW + 6, 0xd1d2_d3d4, 64 << 10),
        (Verb::Read, CONTROL_WORD, 0xb1b2_b3b4, 8),
        (Verb::Read, CONTROL_WORD, 0xa1a2_a3a4, 8),
    ];
    assert_eq!(orders(), expected);
}

#[test]
fn these_bytes_of_network_direct_lead_to_these_orders() {
    let (mut queue, peer, pool) = connected(1, ND_ADDRESS);
    let remote = queue.import(peer, &bytes(ND_TOKEN)).unwrap();
    queue.put(pool.alloc().unwrap(), remote.at(6)).range(..99).run().unwrap().result().unwrap();
    queue.flush(peer).run().unwrap().result().unwrap();
    let expected = [
        (Verb::Send, 0, 0, 8),
        (Verb::Write, WINDOW + 6, 0xc1c2_c3c4, 99),
        (Verb::Read, CONTROL_WORD, 0xa1a2_a3a4, 8),
    ];
    assert_eq!(orders(), expected);
}

#[test]
fn messages_are_written_as_these_bytes() {
    let (mut queue, peer, _) = connected(2, VERBS_ADDRESS);
    assert_matches(&messages(), "00000000 00000000");
    queue.notify(peer, 0x1122_3344).run().unwrap();
    assert_matches(&messages(), "01000000 44332211");

    let buf = pool(4096, &[]).alloc().unwrap();
    let mut ring = queue.ring(buf, 512).unwrap();
    ring.connect(&mut queue, peer, &bytes(VERBS_RING_TOKEN)).unwrap();
    ring.try_send(&mut queue, b"hi").unwrap();
    let orders = adapter::with(|fabric| std::mem::take(&mut fabric.orders));
    let places = Vec::from_iter(orders.iter().map(|(it, _)| (it.verb, it.remote.address)));
    assert_eq!(places, [(Verb::Write, WINDOW + 516), (Verb::Write, WINDOW + 512), (Verb::Send, 0)]);
    let written = Vec::from_iter(orders.into_iter().flat_map(|it| it.1));
    assert_matches(&written, "02000000 6869  01000000  02000000 00000000");

    (0..64).for_each(|_| assert!(deliver("01000000 00000000")));
    assert_eq!(events(&mut queue).len(), 64);
    assert_matches(&messages(), "03000000 40000000");
    queue.disconnect(peer).unwrap();
    assert_matches(&messages(), "04000000 00000000");
}

#[test]
fn these_bytes_are_read_as_messages() {
    let (mut queue, peer, _) = connected(2, VERBS_ADDRESS);
    assert_eq!((0..200).filter(|_| deliver("63000000 01000000")).count(), 132);
    assert!(events(&mut queue).is_empty());
    assert!(deliver("01000000 44332211") && deliver("02000000 00000000"));
    let told = events(&mut queue);
    assert!(matches!(told[..], [Event::Notified { value: 0x1122_3344, .. }, Event::Ring { .. }]));

    (0..128).for_each(|_| _ = queue.notify(peer, 0).run().unwrap());
    queue.notify(peer, 0).submit().unwrap();
    assert!(events(&mut queue).is_empty() && deliver("03000000 40000000"));
    assert!(matches!(events(&mut queue)[..], [Event::Done(_)]) && deliver("04000000 00000000"));
    let [Event::PeerLost { error, .. }] = events(&mut queue)[..] else { panic!() };
    assert!(error.kind() == ErrorKind::PeerLost && error.to_string().contains("has disconnected"));
}
