//! What holds on the machine's first two devices, whatever they are, and only for verbs.

use rdmem::mock::connect;
use rdmem::verbs::Nic;
use rdmem::{ErrorKind::*, Rights, Transports};
use rdmem_tests::{assert_error, done};

use crate::{Side, text};

#[test]
#[ignore = "needs two RDMA devices; `tests/run verbs` runs it"]
fn a_buffer_has_its_keys_on_eight_domains_one_of_them_adopted() {
    let names = Nic::names().unwrap();
    let owner = Nic::open(&names[0]).unwrap();
    let mut nics = Vec::from_iter((1..8).map(|index| Nic::open(&names[index % 2]).unwrap()));
    // SAFETY: null is refused, and `owner` outlives all that uses its domain.
    unsafe {
        assert_error(Nic::adopt(std::ptr::null_mut()), InvalidInput, &["null"]);
        nics.push(Nic::adopt(owner.raw_pd()).unwrap());
    }
    assert_eq!((nics[7].name(), nics[7].raw_context()), (owner.name(), owner.raw_context()));
    let net = Transports::open_with(&format!("shm{}", ",verbs".repeat(8)), &nics).unwrap();
    assert_error(Transports::open_with(&["verbs"; 9].join(","), [&owner; 9]), InvalidInput, &["8"]);
    assert_error(Transports::open_with("verbs", &nics), InvalidInput, &["8 NICs", "1 rails"]);
    let other_name = format!("verbs:{}", names[1]);
    assert_error(Transports::open_with(&other_name, [&owner]), InvalidInput, &["another device"]);
    let (mut side, mut other) = (Side::over(&net), Side::new(&text("", 0, "")));
    let buf = side.pool.alloc().unwrap();
    let handles = nics.iter().map(|nic| buf.registration(nic.device()).unwrap().handle);
    assert_eq!(std::collections::HashSet::<_>::from_iter(handles).len(), 8);
    let (_, window, remote) = other.reach(&mut side, 4096);
    other.assert_put_arrives(&window, remote, 1);
    drop((buf, window, side, net, nics));
    Side::over(&Transports::open_with("verbs", [&owner]).unwrap()).expose(8);
}

#[test]
#[ignore = "needs two RDMA devices; `tests/run verbs` runs it"]
fn a_queue_connects_to_itself() {
    let Side { mut queue, pool, .. } = Side::new(&text("", 0, ""));
    let (peer, address) = queue.endpoint().unwrap();
    queue.connect(peer, &address).unwrap();
    let window = queue.expose(pool.alloc().unwrap(), Rights::all()).unwrap();
    let remote = queue.import(peer, window.token()).unwrap();
    (0..100).for_each(|_| _ = queue.fetch_add(remote.at(8), 3).submit().unwrap());
    assert!((0..100).all(|count| done(&mut queue).fetched().unwrap() == 3 * count));
    let before = rdmem_tests::contents(&window);
    queue.get(&window, remote.at(0)).submit().unwrap();
    assert_eq!(done(&mut queue).result().unwrap(), before.len() as u64);
    assert!(rdmem_tests::contents(&window) == before);
    let mut stranger = Side::new("shm");
    assert_error(connect(&mut queue, &mut stranger.queue), Unreachable, &["in common"]);
}
