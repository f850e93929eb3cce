//! The public mock, where it promises more than the other tests need of it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rdmem::mock::{METADATA, MockNet, MockSource, MockWaiter, connect};
use rdmem::{Arena, Queue, Rights};

#[test]
fn its_atomics_lose_none_of_the_owners_own() {
    let (net, is_over) = (MockNet::new(), AtomicBool::new(false));
    let queue = |()| Queue::builder(METADATA, MockWaiter::new()).driver(net.driver()).build();
    let [mut sender, mut target] = [(); 2].map(queue).map(Result::unwrap);
    let (peer, _) = connect(&mut sender, &mut target).unwrap();
    let arena = Arena::builder(METADATA, MockSource::new()).max_bytes(4096).build().unwrap();
    let buf = arena.pool(8).build().unwrap().alloc().unwrap();
    let window = target.expose(buf, Rights::ATOMIC).unwrap();
    let (remote, word) =
        (sender.import(peer, window.token()).unwrap(), window.atomic_u64(0).unwrap());
    let added_by_owner = std::thread::scope(|scope| {
        // SeqCst pairs with the store below, and with the driver's own.
        let add = || (!is_over.load(SeqCst)).then(|| word.fetch_add(1, SeqCst));
        let owner = scope.spawn(move || std::iter::from_fn(add).count());
        (0..20_000).for_each(|_| drop(sender.fetch_add(remote.at(0), 1).run()));
        is_over.store(true, SeqCst);
        owner.join().unwrap()
    });
    assert_eq!(word.load(SeqCst), added_by_owner as u64 + 20_000);
}
