//! Tests on the guest's Soft-RoCE devices. They change its network, so they run nowhere else.

use std::process::Command;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rdmem_linux::verbs::DmaBuf;
use rdmem_linux::{
    Access, Arena, ErrorKind::*, Event, METADATA, Remote, Result, Rights, Transports, Window,
};
use rdmem_tests::process::{Other, alone, in_forked_child, status_kib};
use rdmem_tests::{
    Finally, LIMIT, assert_error, blocks_out, contents, done, filled, flush, guest_shell, pattern,
    until,
};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::Side;

const MIB: usize = 1 << 20;

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn the_memlock_limit_is_named_with_the_need_and_the_remedy_and_nothing_stays_pinned() {
    alone(|| {
        // SAFETY: it takes no pointer.
        assert_eq!(unsafe { libc::setuid(65534) }, 0);
        for (limit, need) in [(65536, "1048576"), (0, "4096")] {
            setrlimit(Resource::Memlock, Rlimit { current: Some(limit), maximum: Some(limit) })
                .unwrap();
            let attempt = || -> Result<()> {
                let net = Transports::open("verbs")?;
                net.queue().max_peers(1).build()?.endpoint()?;
                net.arena().max_bytes(MIB).build()?.pool(MIB).build()?.alloc().map(drop)
            };
            assert_error(
                attempt(),
                OutOfMemory,
                &[&format!("limit of {limit}:"), need, "ulimit -l"],
            );
            assert_eq!(status_kib("VmPin:"), 0);
        }
    });
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn a_killed_peer_fails_its_requests_once_each_and_is_missed_even_when_idle() {
    let mut others = [(); 3].map(|()| {
        Other::start(|parent| {
            let mut side = Side::new("verbs:rxe1");
            parent.connect(&mut side.queue);
            let window = side.expose(MIB);
            parent.send(window.token());
            parent.idle();
        })
    });
    let Side { mut queue, arena, .. } = Side::new("verbs:rxe0");
    let pool = arena.pool(MIB).build().unwrap();
    let [busy, idle, alive] = others.each_mut().map(|other| {
        let peer = other.connect(&mut queue);
        flush(&mut queue, peer);
        queue.import(peer, &other.receive()).unwrap()
    });
    for tag in 0..32 {
        queue.get(pool.alloc().unwrap(), busy.at(0)).tag(tag).submit().unwrap();
    }
    others[..2].iter_mut().for_each(Other::kill);
    queue.put(pool.alloc().unwrap(), alive.at(0)).tag(32).submit().unwrap();
    let (mut results, mut lost) = (std::collections::BTreeMap::new(), Vec::new());
    while results.len() + lost.len() < 35 {
        match queue.wait(LIMIT).unwrap() {
            Event::Done(done) => assert!(results.insert(done.tag(), done.result()).is_none()),
            Event::PeerLost { peer, .. } => lost.push(peer),
            other => panic!("{other:?}"),
        }
    }
    // The kernel may end the peer's registration before its queue pair.
    assert!(matches!(results[&31].unwrap_err().kind(), PeerLost | Revoked) && results[&32].is_ok());
    assert!(lost.contains(&busy.peer()) && lost.contains(&idle.peer()) && blocks_out(&pool) == 0);
    flush(&mut queue, alive.peer());
}

/// Breaks the network under a connection, mends it, and connects again.
fn assert_fails_and_recovers(harm: &str, mend: &'static str) {
    let [mut side, mut other] = ["verbs:rxe0:stall=4s", "verbs:rxe1"].map(Side::new);
    let (peer, _window, remote) = side.reach(&mut other, 4096);
    let mend = Finally(mend);
    guest_shell(harm);
    (0..8).for_each(|seed| {
        _ = side.queue.put(filled(&side.pool, seed), remote.at(0)).submit().unwrap()
    });
    (0..8).for_each(|_| assert_error(done(&mut side.queue).result(), PeerLost, &["network"]));
    assert!(matches!(side.queue.wait(LIMIT).unwrap(), Event::PeerLost { .. }));
    assert_eq!(blocks_out(&side.pool), 0);
    side.queue.disconnect(peer).unwrap();
    drop(mend);
    until(|| Transports::open("verbs:rxe0:gid=1,verbs:rxe1:gid=1").ok());
    let (_, window, remote) = side.reach(&mut other, 4096);
    side.assert_put_arrives(&window, remote, 9);
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn a_link_that_goes_down_fails_each_request_and_gives_its_buffer_back() {
    assert_fails_and_recovers("ip link set veth1 down", "ip link set veth1 up");
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn total_loss_ends_in_peer_lost() {
    assert_fails_and_recovers(
        "tc qdisc add dev veth0 root netem loss 100%",
        "tc qdisc del dev veth0 root",
    );
}

/// Loses 5% of the packets each way. In the end it asserts that some were lost.
fn lossy() -> ([Side; 2], Finally) {
    guest_shell("for end in veth0 veth1; do tc qdisc add dev $end root netem loss 5%; done");
    let mend = Finally(
        "counts=$(tc -s qdisc show)
         for end in veth0 veth1; do tc qdisc del dev $end root; done
         echo $counts | grep -q 'dropped [1-9]'",
    );
    (["verbs:rxe0:timeout=100ms", "verbs:rxe1:timeout=100ms"].map(Side::new), mend)
}

/// Connects while both sides poll, so that lost greetings are repeated.
fn reach_despite_loss([side, other]: &mut [Side; 2], bytes: usize) -> (Window, Remote) {
    let (peer, _) = rdmem_linux::mock::connect(&mut side.queue, &mut other.queue).unwrap();
    side.queue.flush(peer).submit().unwrap();
    until(|| (other.queue.poll(), side.queue.poll()).1);
    let window = other.expose(bytes);
    let remote = side.queue.import(peer, window.token()).unwrap();
    (window, remote)
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn every_operation_gives_the_right_bytes_once_under_five_percent_loss() {
    const BYTES: usize = 2000;
    let (mut sides, _mend) = lossy();
    let (window, remote) = reach_despite_loss(&mut sides, BYTES);
    let [Side { queue, arena, .. }, other] = &mut sides;
    let counter = other.queue.expose(other.pool.alloc().unwrap(), Rights::ATOMIC).unwrap();
    let word = queue.import(remote.peer(), counter.token()).unwrap().at(0);
    let pool = arena.pool(BYTES).build().unwrap();
    for round in 0..100 {
        queue.put(filled(&pool, round), remote.at(0)).notify(round as u32).submit().unwrap();
        queue.get(pool.alloc().unwrap(), remote.at(0)).submit().unwrap();
        queue.fetch_add(word, 1).submit().unwrap();
        queue.flush(remote.peer()).submit().unwrap();
        let [put, mut get, add, flushed] = [(); 4].map(|()| done(queue));
        assert_eq!((put.result().unwrap(), add.fetched().unwrap()), (BYTES as u64, round));
        assert!(flushed.result().is_ok() && contents(&window) == pattern(round, BYTES));
        assert!(get.take_buf().unwrap().bytes().unwrap() == pattern(round, BYTES));
        let event = other.queue.wait(LIMIT).unwrap();
        assert!(matches!(event, Event::Notified { value, .. } if value == round as u32));
    }
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn an_atomic_whose_answer_is_lost_acts_once_and_never_gives_a_wrong_value() {
    let [mut side, mut other] = ["verbs:rxe0:timeout=30ms", "verbs:rxe1"].map(Side::new);
    let (peer, _window, remote) = side.reach(&mut other, 4096);
    let counter = other.queue.expose(other.pool.alloc().unwrap(), Rights::ATOMIC).unwrap();
    let word = side.queue.import(peer, counter.token()).unwrap().at(0);
    counter.atomic_u64(0).unwrap().store(1, Ordering::SeqCst);
    guest_shell("tc qdisc add dev veth1 root netem loss 20%");
    let _mend = Finally("tc qdisc del dev veth1 root");
    for round in 1..=200 {
        side.queue.put_small(b"before", remote.at(0)).unwrap();
        match side.queue.fetch_add(word, 1).run().unwrap().fetched() {
            Ok(old) => assert_eq!(old, round),
            lost => assert_error(lost, Device, &["old value"]),
        }
    }
    assert_eq!(counter.atomic_u64(0).unwrap().load(Ordering::SeqCst), 201);
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn a_get_that_follows_a_put_over_a_lossy_link_never_succeeds_without_its_bytes() {
    const BYTES: usize = 4096;
    let [mut side, mut other] = ["verbs:rxe0:timeout=8ms:retries=7", "verbs:rxe1"].map(Side::new);
    let (peer, _window, remote) = side.reach(&mut other, BYTES);
    let source = other.queue.expose(other.pool.alloc().unwrap(), Rights::READ).unwrap();
    source.write_at(0, &[7; BYTES]).unwrap();
    let from = side.queue.import(peer, source.token()).unwrap().at(0);
    guest_shell("tc qdisc add dev veth1 root netem loss 20%");
    let _mend = Finally("tc qdisc del dev veth1 root");
    for round in 0..300 {
        let mut buf = side.pool.alloc().unwrap();
        buf.bytes_mut().unwrap()[..BYTES].fill(0);
        side.queue.put_small(b"before", remote.at(0)).unwrap();
        let mut done = side.queue.get(buf, from).range(..BYTES).run().unwrap();
        done.result().unwrap();
        assert!(
            done.take_buf().unwrap().bytes().unwrap()[..BYTES] == [7; BYTES],
            "in round {round}"
        );
    }
}

/// Soft-RoCE counts retries for a whole run of packets, so a long put can use them up.
#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn a_long_put_under_five_percent_loss_arrives_whole_or_fails_with_the_cause() {
    let (mut sides, _mend) = lossy();
    let (window, remote) = reach_despite_loss(&mut sides, MIB);
    let Side { queue, arena, .. } = &mut sides[0];
    queue.put(filled(&arena.pool(MIB).build().unwrap(), 1), remote.at(0)).submit().unwrap();
    let mut done = done(queue);
    match done.result() {
        Ok(_) => assert!(contents(&window) == pattern(1, MIB)),
        failed => assert_error(failed, PeerLost, &["retries"]),
    }
    assert!(done.take_buf().is_some() && queue.pending() == 0);
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn a_forked_child_drops_what_it_inherited_and_opens_its_own_without_harming_its_parent() {
    alone(|| {
        let net = Transports::open("verbs:rxe0").unwrap();
        let (mut side, mut other) = (Side::over(&net), Side::new("verbs:rxe1"));
        let (peer, window, remote) = side.reach(&mut other, 4096);
        let kept = filled(&side.pool, 1);
        side.queue.notify(peer, 5).submit().unwrap();
        let mut inherited = Some((side, other, window));
        in_forked_child(|| {
            assert!(kept.bytes().unwrap() == pattern(1, 4096));
            assert_error(net.queue().build(), WrongOwner, &["parent"]);
            inherited.take();
            let [mut side, mut other] = ["verbs:rxe0", "verbs:rxe1"].map(Side::new);
            let (_, window, remote) = side.reach(&mut other, 4096);
            side.assert_put_arrives(&window, remote, 2);
        });
        let (mut side, mut other, window) = inherited.unwrap();
        done(&mut side.queue).result().unwrap();
        assert!(matches!(other.queue.wait(LIMIT).unwrap(), Event::Notified { value: 5, .. }));
        side.assert_put_arrives(&window, remote, 3);
    });
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn high_bandwidth_memory_stays_on_its_node_when_both_devices_register_and_move_it() {
    let net = Transports::open("verbs:rxe0,verbs:rxe1").unwrap();
    for placement in ["hbm", "hbm,2m"] {
        let (mut side, mut other) = (Side::over(&net), Side::new("verbs:rxe1,verbs:rxe0"));
        side.arena = net.arena().placement(placement.parse().unwrap()).build().unwrap();
        let (_, window, remote) = side.reach(&mut other, MIB);
        let heap = side.arena.heap().unwrap();
        window.write_at(0, &pattern(1, MIB)).unwrap();
        side.queue.get(heap.alloc(MIB, 8).unwrap(), remote.at(0)).submit().unwrap();
        let buf = done(&mut side.queue).take_buf().unwrap();
        assert!(buf.bytes().unwrap() == pattern(1, MIB));
        assert!(net.nics().all(|nic| buf.registration(nic.device()).is_some()));
        assert!(side.arena.placement_report().nodes().eq([(1, 2 * MIB)]));
        let (_, window, remote) = other.reach(&mut side, 4096);
        other.assert_put_arrives(&window, remote, 2);
    }
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn a_watched_cache_sends_the_new_pages_where_a_forgetful_explicit_one_sends_the_old() {
    alone(|| {
        let net = Transports::open("verbs:rxe0").unwrap();
        let (mut side, mut other) = (Side::over(&net), Side::new("verbs:rxe1"));
        let (peer, window, remote) = side.reach(&mut other, 4096);
        for (builder, is_watched) in [(net.cache().watched(), true), (net.cache(), false)] {
            let (mut reader, mut at) =
                (builder.build().unwrap().reader().unwrap(), std::ptr::null_mut());
            for round in 1..50 {
                // SAFETY: the page is ours until it is unmapped. A stale entry is only read, and
                // keeps its old page pinned.
                unsafe {
                    let flags = MapFlags::PRIVATE
                        | if round > 1 { MapFlags::FIXED_NOREPLACE } else { MapFlags::empty() };
                    at = mmap_anonymous(at, 4096, ProtFlags::READ | ProtFlags::WRITE, flags)
                        .unwrap();
                    at.write_bytes(round, 4096);
                    let buf = reader.lookup(at.cast(), 4096, Access::READ).unwrap();
                    side.queue.put(buf, remote.at(0)).submit().unwrap();
                    done(&mut side.queue).result().unwrap();
                    flush(&mut side.queue, peer);
                    assert_eq!(contents(&window)[0], if is_watched { round } else { 1 });
                    munmap(at, 4096).unwrap();
                }
            }
        }
    });
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn a_dma_buf_that_the_device_cannot_take_is_a_clear_error() {
    let (net, file) = (Transports::open("verbs").unwrap(), tempfile::tempfile().unwrap());
    file.set_len(4096).unwrap();
    let arena = Arena::builder(METADATA, DmaBuf::new(file.into()).unwrap()).max_bytes(4096);
    let arena = arena.device(net.nics().next().unwrap().device()).build().unwrap();
    assert_error(arena.pool(64).build().unwrap().alloc(), Device, &["dma-buf", "support"]);
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn a_peer_in_plain_c_gets_puts_and_notifications_and_makes_its_own() {
    const BYTES: usize = 5000;
    let program = std::env::var_os("RDMEM_C_PEER").expect("run this with `tests/run guest`");
    let mut c = Other::spawn(Command::new(program).arg("rxe1"));
    let mut side = Side::new("shm,verbs:rxe0");
    let (peer, address) = side.queue.endpoint().unwrap();
    side.queue.connect(peer, &c.swap(&address)).unwrap();
    let window = side.expose(BYTES);
    let remote = side.queue.import(peer, &c.swap(window.token())).unwrap();
    let pool = side.arena.pool(BYTES).build().unwrap();
    side.queue.put(filled(&pool, 1), remote.at(0)).notify(41).submit().unwrap();
    done(&mut side.queue).result().unwrap();
    assert!(matches!(side.queue.wait(LIMIT).unwrap(), Event::Notified { value: 42, .. }));
    assert!(contents(&window).into_iter().rev().eq(pattern(1, BYTES)));
    side.queue.get(pool.alloc().unwrap(), remote.at(0)).submit().unwrap();
    assert!(done(&mut side.queue).take_buf().unwrap().bytes().unwrap() == pattern(1, BYTES));
    side.queue.close(Duration::from_secs(10)).unwrap();
    c.join();
}
