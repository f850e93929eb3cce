use std::io::Read;
use std::os::unix::fs::FileExt;

use rdmem_linux::mock::connect;
use rdmem_linux::verbs::DmaBuf;
use rdmem_linux::{Arena, ErrorKind::*, METADATA, Rights, Transports};
use rdmem_tests::{assert_error, contents, done, filled, flush, pattern};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::{state, with_devices};
use crate::Side;

fn chosen(text: &str) -> String {
    Transports::open(text).unwrap().to_string()
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn the_routable_v2_gid_is_chosen_shown_and_open_to_override() {
    with_devices("down0,holes0,ipv6_0", || {
        assert_eq!(chosen("auto"), "shm,verbs:holes0:port=1:gid=9:mtu=4096");
        assert_eq!(chosen("verbs:ipv6_0"), "verbs:ipv6_0:port=1:gid=3:mtu=4096");
        let text = "verbs:holes0:port=1:gid=5:mtu=1024";
        assert_eq!(
            [text, " Verbs : HOLES0 : GID = 5 : mtu=1 KiB ", "verbs:gid=5:mtu=1k"].map(chosen),
            [text; 3]
        );
        assert_error(
            Transports::open("verbs:holes0:gid=2"),
            InvalidInput,
            &["index 2", "rdmem info"],
        );
        let [mut first, mut second] = ["verbs:holes0", "verbs:ipv6_0"].map(Side::new);
        assert_error(connect(&mut first.queue, &mut second.queue), Unreachable, &["IPv4", "gid="]);
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn infiniband_comes_first_and_goes_by_lid() {
    with_devices("roce0,ib0", || {
        assert_eq!(chosen("verbs"), "verbs:ib0:port=1:gid=0:mtu=4096");
        let [mut first, mut second, mut roce] = ["verbs", "verbs", "verbs:roce0"].map(Side::new);
        let (_, window, remote) = first.reach(&mut second, 4096);
        first.assert_put_arrives(&window, remote, 1);
        assert_eq!(state(|it| it.path), [4096, 16, 6, 0, 0, 0, 0]);
        assert_error(connect(&mut first.queue, &mut roce.queue), Unreachable, &["InfiniBand"]);
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn each_setting_reaches_the_queue_pair_and_the_smaller_mtu_wins() {
    with_devices("roce0", || {
        for (timeout, code) in [("0s", 1), ("1 S", 18), ("2h", 31)] {
            let mut tuned = Side::new(&format!("verbs:timeout={timeout}:retries=3:sl=5:tc=106"));
            Side::new("verbs:mtu=512").reach(&mut tuned, 8);
            assert_eq!(state(|it| it.path), [512, code, 3, 5, 106, 1, 1]);
        }
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn a_wrong_setting_is_refused_with_its_cause() {
    with_devices("roce0", || {
        for (text, cause) in [
            ("verbs:mlx5_9", "none of the 1"),
            ("verbs:port=2", "no port 2"),
            ("verbs:port=0", "no port 0"),
            ("verbs:mtu=1500", "256 to 4096"),
            ("verbs:mtu=8k", "8192"),
            ("verbs:retries=8", "8 retries"),
            ("verbs:sl=16", "level 16"),
            ("verbs:timeout=3h", "2 hours"),
            ("verbs:sl=1:tc=256", "setting 2"),
            ("verbs:timeout=5", "250ms"),
            ("verbs:stall=18446744073709551615s 1000ms", "setting 1"),
            ("verbs:mtu=184467440737095516155", "setting 1"),
            ("verbs:roce0:speed=9", "setting 1"),
            ("auto,verbs", "no transport"),
            ("shm:x", "no transport"),
            ("", "no transport"),
        ] {
            assert_error(Transports::open(text), InvalidInput, &[cause]);
        }
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn without_a_device_verbs_is_an_error_and_auto_is_shared_memory() {
    with_devices("", || {
        assert_error(
            Transports::open("shm,verbs"),
            Unsupported,
            &["no RDMA device", "rdma link add"],
        );
        assert_eq!(chosen("auto"), "shm");
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn a_port_that_is_down_is_named() {
    with_devices("down0", || {
        assert_error(Transports::open("verbs"), Unsupported, &["port 1", "down"])
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn a_refusal_is_blamed_on_the_memlock_limit_only_if_that_is_zero() {
    with_devices("denied0", || {
        for (limit, kind, cause) in [(4096, Device, "/dev/infiniband"), (0, OutOfMemory, "ulimit")]
        {
            setrlimit(Resource::Memlock, Rlimit { current: Some(limit), maximum: Some(limit) })
                .unwrap();
            assert_error(Transports::open("verbs"), kind, &[cause]);
        }
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn a_window_that_one_registration_cannot_hold_is_refused_up_front() {
    with_devices("tiny0,roce0", || {
        let (mut tiny, roomy) = (Side::new("shm,verbs:tiny0"), Side::new("verbs:roce0"));
        assert_error(tiny.arena.pool(5 << 20).build(), Unsupported, &["2097152"]);
        let buf = roomy.arena.pool(5 << 20).build().unwrap().alloc().unwrap();
        let refused = tiny.queue.expose(buf, Rights::WRITE).unwrap_err();
        assert!(refused.value.is_some());
        assert_error(Err::<(), _>(refused), InvalidInput, &["5242880", "2097152"]);
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn atomics_of_the_nic_and_of_the_cpu_never_meet_in_one_queue() {
    with_devices("roce0", || {
        let [mut hub, mut local, mut far] = ["shm,verbs", "shm", "verbs"].map(Side::new);
        let (near, _) = connect(&mut hub.queue, &mut local.queue).unwrap();
        let window = hub.queue.expose(hub.pool.alloc().unwrap(), Rights::ATOMIC).unwrap();
        assert_error(connect(&mut hub.queue, &mut far.queue), Unsupported, &["one transport"]);
        drop(window);
        hub.queue.poll();
        connect(&mut hub.queue, &mut far.queue).unwrap();
        assert_error(
            hub.queue.expose(hub.pool.alloc().unwrap(), Rights::all()),
            Unsupported,
            &["atomic"],
        );
        hub.queue.disconnect(near).unwrap();
        hub.queue.expose(hub.pool.alloc().unwrap(), Rights::all()).unwrap();
    });
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn a_dma_buf_is_registered_by_offset_as_a_local_side_and_as_a_window() {
    with_devices("roce0", || {
        let (net, mut file) = (Transports::open("verbs").unwrap(), tempfile::tempfile().unwrap());
        file.write_all_at(&pattern(1, 16384), 0).unwrap();
        let source = DmaBuf::new(file.try_clone().unwrap().into()).unwrap();
        let builder =
            || Arena::builder(METADATA, source.clone()).device(net.nics().next().unwrap().device());
        assert_error(builder().build(), InvalidInput, &["16384", "max_bytes"]);
        let arena = builder().max_bytes(16384).region_bytes(8192).build().unwrap();
        assert_error(builder().max_bytes(4096).build(), InvalidInput, &["already"]);
        let (pool, mut side, mut other) =
            (arena.pool(64).build().unwrap(), Side::over(&net), Side::over(&net));
        let mut bufs = Vec::from_iter(std::iter::from_fn(|| pool.alloc().ok()));
        bufs.sort_by_key(|buf| source.offset_of(buf).unwrap());
        assert_eq!(source.offset_of(&side.pool.alloc().unwrap()), None);

        let (peer, window, remote) = side.reach(&mut other, 64);
        side.queue.put(bufs.pop().unwrap(), remote.at(0)).submit().unwrap();
        done(&mut side.queue).result().unwrap();
        assert_eq!(contents(&window), pattern(1, 16384)[16320..]);
        let window = other.queue.expose(bufs.pop().unwrap(), Rights::WRITE).unwrap();
        let remote = side.queue.import(peer, window.token()).unwrap();
        side.queue.put(filled(&side.pool, 2), remote.at(0)).range(..64).submit().unwrap();
        done(&mut side.queue).result().unwrap();
        flush(&mut side.queue, peer);
        let (mut bytes, mut expected) = (Vec::new(), pattern(1, 16384));
        std::io::Seek::rewind(&mut file).and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        expected[16256..16320].copy_from_slice(&pattern(2, 64));
        assert!(bytes == expected);
    });
}
