//! A queue that has a NIC and another driver.

use rdmem::driver::Driver;
use rdmem::mock::{METADATA, MockNet, MockSource, MockWaiter, connect};
use rdmem::nic::{NicDriver, Traits};
use rdmem::shm::ShmDriver;
use rdmem::{Arena, ErrorKind, Queue, QueueBuilder, Result, Rights, Window};
use rdmem_tests::assert_error;
use rdmem_tests::rig::system::Letters;

use super::adapter::Scripted;
use super::traits;
use crate::clock::news;

fn builder() -> QueueBuilder {
    Queue::builder(METADATA, MockWaiter::default()).max_peers(4)
}

fn nic(atomics_mix: bool) -> NicDriver<Scripted> {
    let adapter = Scripted::new(Traits { atomics: true, atomics_mix, ..traits() }, 1);
    NicDriver::new(METADATA, adapter).unwrap()
}

/// A queue with both drivers, its peer over the NIC, and a stranger that has only the mock.
fn three_queues(atomics_mix: bool) -> [Queue; 3] {
    let net = MockNet::new();
    let mut both = builder().driver(net.driver()).driver(nic(atomics_mix)).build().unwrap();
    let mut far = builder().driver(nic(atomics_mix)).build().unwrap();
    connect(&mut both, &mut far).unwrap();
    [both, far, builder().driver(net.driver()).build().unwrap()]
}

fn expose(queue: &mut Queue, rights: Rights) -> Result<Window> {
    let arena = Arena::builder(METADATA, MockSource::new()).max_bytes(4096).build()?;
    Ok(queue.expose(arena.pool(64).build()?.alloc()?, rights)?)
}

#[test]
fn shared_memory_wins_over_a_nic_and_each_has_its_documented_priority() {
    let shm = || ShmDriver::new(METADATA, Letters::default()).unwrap();
    assert_eq!([shm().info().priority, nic(true).info().priority], [100, 50]);
    let [mut one, mut other] =
        [(); 2].map(|()| builder().driver(nic(true)).driver(shm()).build().unwrap());
    let (peer, _) = connect(&mut one, &mut other).unwrap();
    assert_eq!(one.transport(peer).unwrap(), "shm");
}

#[test]
fn a_window_for_atomics_is_refused_while_peers_have_atomics_that_ignore_each_other() {
    let [mut both, _far, mut near] = three_queues(false);
    let (peer, _) = connect(&mut both, &mut near).unwrap();
    assert_error(expose(&mut both, Rights::ATOMIC), ErrorKind::Unsupported, &["one transport"]);
    expose(&mut both, Rights::READ | Rights::WRITE).unwrap();
    both.disconnect(peer).unwrap();
    expose(&mut both, Rights::ATOMIC).unwrap();
}

#[test]
fn a_peer_whose_atomics_would_ignore_anothers_is_refused_while_there_is_a_window_for_them() {
    let [mut both, _far, mut near] = three_queues(false);
    let window = expose(&mut both, Rights::ATOMIC).unwrap();
    assert_error(connect(&mut both, &mut near), ErrorKind::Unsupported, &["one transport"]);
    // This would be refused if that peer had stayed connected.
    let second = expose(&mut both, Rights::ATOMIC).unwrap();
    for window in [window, second] {
        both.revoke(window).submit().unwrap();
    }
    assert_eq!(news(&mut both), ["done 0"; 2]);
    connect(&mut both, &mut near).unwrap();
}

#[test]
fn a_nic_whose_atomics_mix_serves_such_a_window_beside_another_driver() {
    let [mut both, _far, mut near] = three_queues(true);
    let _window = expose(&mut both, Rights::ATOMIC).unwrap();
    let (peer, _) = connect(&mut both, &mut near).unwrap();
    assert!(both.has_atomics(peer).unwrap());
    expose(&mut both, Rights::ATOMIC).unwrap();
}
