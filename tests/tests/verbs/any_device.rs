//! What holds on the machine's first two devices, whatever they are.

use std::time::Duration;

use rdmem_linux::mock::connect;
use rdmem_linux::verbs::{Nic, Rail};
use rdmem_linux::{Access, Arena, ErrorKind::*, Event, METADATA, Pages, Rights, Transports};
use rdmem_tests::process::sleeps_and_cpu_time;
use rdmem_tests::{
    LIMIT, Pair, Transport, assert_error, blocks_out, contents, done, filled, flush, pattern, until,
};

use crate::Side;

fn text(prefix: &str, index: usize, settings: &str) -> String {
    format!("{prefix}verbs:{}{settings}", Nic::names().unwrap()[index])
}

#[test]
#[ignore = "needs two RDMA devices; `tests/run verbs` runs it"]
fn one_queue_has_local_peers_over_shared_memory_and_others_over_verbs_unless_it_is_told() {
    let mut hub = Side::new(&text("shm,", 0, ""));
    let mut spokes = ["", "shm,"].map(|prefix| Side::new(&text(prefix, 1, "")));
    for (spoke, transport) in spokes.iter_mut().zip(["verbs", "shm"]) {
        let (peer, window, remote) = hub.reach(spoke, 4096);
        assert_eq!(hub.queue.transport(peer).unwrap(), transport);
        hub.assert_put_arrives(&window, remote, 1);
    }
    let [_, local] = &mut spokes;
    let ((peer, ours), (back, theirs)) =
        (hub.queue.endpoint().unwrap(), local.queue.endpoint().unwrap());
    assert_error(hub.queue.connect_via(peer, &theirs, "tcp"), Unsupported, &["name"]);
    hub.queue.connect_via(peer, &theirs, " Verbs ").unwrap();
    local.queue.connect_via(back, &ours, "verbs").unwrap();
    let window = local.expose(4096);
    let remote = hub.queue.import(peer, window.token()).unwrap();
    hub.assert_put_arrives(&window, remote, 2);
    assert_eq!(hub.queue.transport(peer).unwrap(), "verbs");
}

#[test]
#[ignore = "needs two RDMA devices; `tests/run verbs` runs it"]
fn a_refused_key_ends_one_connection_while_others_go_on_and_it_can_be_made_again() {
    let [mut hub, mut first, mut second] = [0, 1, 1].map(|index| Side::new(&text("", index, "")));
    let (peer, window, remote) = hub.reach(&mut first, 4096);
    let (_, other_window, other) = hub.reach(&mut second, 4096);
    first.queue.revoke(window).submit().unwrap();
    done(&mut first.queue).result().unwrap();
    for tag in 0..10 {
        hub.queue.put(filled(&hub.pool, tag), remote.at(0)).tag(tag).submit().unwrap();
    }
    for tag in 0..10 {
        let done = done(&mut hub.queue);
        assert_eq!(done.tag(), tag);
        assert_error(done.result(), Revoked, &["key", "connect again"]);
    }
    for queue in [&mut hub.queue, &mut first.queue] {
        assert!(matches!(queue.wait(LIMIT).unwrap(), Event::PeerLost { .. }));
    }
    assert_eq!((blocks_out(&hub.pool), hub.queue.pending()), (0, 0));
    hub.assert_put_arrives(&other_window, other, 1);
    hub.queue.disconnect(peer).unwrap();
    let (_, window, remote) = hub.reach(&mut first, 4096);
    hub.assert_put_arrives(&window, remote, 2);
}

#[test]
#[ignore = "needs two RDMA devices; `tests/run verbs` runs it"]
fn once_a_revoke_has_completed_a_peer_that_keeps_putting_changes_no_byte() {
    const BYTES: usize = 256 << 10;
    for transport in [Transport::Verbs, Transport::Striped] {
        let mut pair = Pair::new(transport);
        let (window, remote) = pair.window(BYTES, Rights::WRITE);
        let Pair { sender, target, arena, .. } = &mut pair;
        let pool = arena.pool(BYTES).build().unwrap();
        let buf = std::thread::scope(|scope| {
            scope.spawn(|| {
                let payload = filled(&pool, 1).share().unwrap();
                (0..4).for_each(|_| _ = sender.put(payload.clone(), remote.at(0)).submit());
                while done(sender).result().is_ok() {
                    sender.put(payload.clone(), remote.at(0)).submit().ok();
                }
            });
            until(|| contents(&window).iter().any(|&byte| byte != 0).then_some(()));
            target.revoke(window).submit().unwrap();
            let mut buf = done(target).take_buf().unwrap();
            buf.bytes_mut().unwrap().fill(0);
            buf
        });
        assert!(buf.bytes().unwrap() == vec![0; BYTES]);
    }
}

#[test]
#[ignore = "needs two RDMA devices; `tests/run verbs` runs it"]
fn a_queue_that_is_dropped_with_gets_in_flight_gives_their_blocks_back_untouched_from_then_on() {
    const BYTES: usize = 4 << 20;
    let mut pair = Pair::new(Transport::Verbs);
    let (window, remote) = pair.window(BYTES, Rights::READ);
    window.write_at(0, &pattern(1, BYTES)).unwrap();
    flush(&mut pair.sender, pair.to_target);
    let pool = pair.arena.pool(BYTES).max_blocks(4).build().unwrap();
    (0..4).for_each(|_| _ = pair.sender.get(pool.alloc().unwrap(), remote.at(0)).submit().unwrap());
    pair.sender.close(LIMIT).unwrap();
    let mut bufs = [(); 4].map(|()| pool.alloc().unwrap());
    bufs.iter_mut().for_each(|buf| buf.bytes_mut().unwrap().fill(0));
    assert!(matches!(pair.target.wait(LIMIT).unwrap(), Event::PeerLost { .. }));
    assert!(bufs.iter().all(|buf| buf.bytes().unwrap() == vec![0; BYTES]));
}

#[test]
#[ignore = "needs two RDMA devices; `tests/run verbs` runs it"]
fn a_peer_may_connect_long_after_the_retries_would_have_run_out_but_not_after_the_limit() {
    let mut side = Side::new(&text("", 0, ":timeout=10ms:retries=3:connect=3s"));
    let mut late = Side::new(&text("", 1, ""));
    let [(peer, ours), (never, _)] = [(); 2].map(|()| side.queue.endpoint().unwrap());
    let [(back, theirs), (_, unused)] = [(); 2].map(|()| late.queue.endpoint().unwrap());
    side.queue.connect(peer, &theirs).unwrap();
    side.queue.notify(peer, 7).submit().unwrap();
    assert_error(side.queue.wait(Duration::from_millis(300)), TimedOut, &[]);
    late.queue.connect(back, &ours).unwrap();
    done(&mut side.queue).result().unwrap();
    assert!(matches!(late.queue.wait(LIMIT).unwrap(), Event::Notified { value: 7, .. }));
    side.queue.disconnect(peer).unwrap();

    side.queue.connect(never, &unused).unwrap();
    side.queue.flush(never).submit().unwrap();
    assert_error(done(&mut side.queue).result(), PeerLost, &["3000 ms", "`connect`"]);
}

#[test]
#[ignore = "needs two RDMA devices; `tests/run verbs` runs it"]
fn an_idle_wait_sleeps_and_a_notification_ends_it() {
    let Pair { mut sender, mut target, to_target, .. } = Pair::new(Transport::Striped);
    flush(&mut sender, to_target);
    let (sleeps, _) = sleeps_and_cpu_time();
    assert_error(target.wait(Duration::from_secs(2)), TimedOut, &[]);
    assert!((1..60).contains(&(sleeps_and_cpu_time().0 - sleeps)));
    while !target.arm().unwrap() {
        target.poll();
    }
    sender.notify(to_target, 1).submit().unwrap();
    let fd = rdmem_linux::QueueExt::wait_fd(&target).unwrap();
    let mut watched = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: it is one valid entry.
    assert_eq!(unsafe { libc::poll(&raw mut watched, 1, 60_000) }, 1);
    assert!(matches!(target.wait(LIMIT).unwrap(), Event::Notified { .. }));
}

#[test]
#[ignore = "needs two RDMA devices; `tests/run verbs` runs it"]
fn a_buffer_without_keys_fails_alone_and_the_users_own_memory_works_through_a_cache() {
    let net = Transports::open(&text("", 0, "")).unwrap();
    let (mut side, mut other) = (Side::over(&net), Side::new(&text("", 1, "")));
    let (_, window, remote) = side.reach(&mut other, 4096);
    let plain =
        Arena::builder(METADATA, Pages::private()).build().unwrap().pool(4096).build().unwrap();
    side.queue.put(filled(&plain, 1), remote.at(0)).notify(1).submit().unwrap();
    assert_error(done(&mut side.queue).result(), Unsupported, &["not registered", "Transports"]);

    let (cache, own) = (net.cache().build().unwrap(), pattern(2, 4096));
    // SAFETY: the vector outlives the cache's entry.
    let buf = unsafe { cache.reader().unwrap().lookup(own.as_ptr(), own.len(), Access::READ) };
    side.queue.put(buf.unwrap(), remote.at(0)).submit().unwrap();
    done(&mut side.queue).result().unwrap();
    flush(&mut side.queue, remote.peer());
    cache.trim();
    assert!(contents(&window) == own && other.queue.poll().is_none());
}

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
    let net = Transports::verbs(nics.iter().map(Rail::new)).unwrap().with_shm();
    assert_error(Transports::verbs(vec![Rail::new(&owner); 9]), InvalidInput, &["8"]);
    let (mut side, mut other) = (Side::over(&net), Side::new(&text("", 0, "")));
    let buf = side.pool.alloc().unwrap();
    let handles = nics.iter().map(|nic| buf.registration(nic.device()).unwrap().handle);
    assert_eq!(std::collections::HashSet::<_>::from_iter(handles).len(), 8);
    let (_, window, remote) = other.reach(&mut side, 4096);
    other.assert_put_arrives(&window, remote, 1);
    drop((buf, window, side, net, nics));
    Side::over(&Transports::verbs([Rail::new(&owner)]).unwrap()).expose(8);
}

#[test]
#[ignore = "needs two RDMA devices; `tests/run verbs` runs it"]
fn a_queue_connects_to_itself() {
    let Side { mut queue, pool, .. } = Side::new(&text("", 0, ""));
    let (peer, address) = queue.endpoint().unwrap();
    queue.connect(peer, &address).unwrap();
    let window = queue.expose(pool.alloc().unwrap(), Rights::ATOMIC).unwrap();
    let remote = queue.import(peer, window.token()).unwrap();
    (0..100).for_each(|_| _ = queue.fetch_add(remote.at(8), 3).submit().unwrap());
    assert!((0..100).all(|count| done(&mut queue).fetched().unwrap() == 3 * count));
    let mut stranger = Side::new("shm");
    assert_error(connect(&mut queue, &mut stranger.queue), Unreachable, &["in common"]);
}
