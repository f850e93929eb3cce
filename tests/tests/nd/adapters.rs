//! Finding adapters, and what they cannot do.

use rdmem::mock::connect;
use rdmem::nd::Nic;
use rdmem::{ErrorKind::*, Rights, Transports};
use rdmem_tests::process::alone;
use rdmem_tests::{Side, assert_error};

crate::on_two_nics!(
    adapters_are_listed_with_ipv4_first_and_without_link_local_addresses,
    a_text_is_read_as_people_type_it_or_refused_with_its_cause,
    ipv6_carries_data_and_does_not_mix_with_ipv4,
    an_adapter_with_short_queues_is_refused_with_the_numbers,
    atomics_are_reported_as_missing_and_refused,
    a_window_must_fit_one_registration,
    a_queue_reaches_itself_through_two_endpoints_and_not_through_one,
);

fn adapters_are_listed_with_ipv4_first_and_without_link_local_addresses() {
    let addresses = Vec::from_iter(Nic::addresses().unwrap().iter().map(ToString::to_string));
    assert_eq!(addresses, ["192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4", "2001:db8::1"]);
    assert_error(Nic::open([192, 0, 2, 9].into()), Unsupported, &["rdmem info"]);
}

fn a_text_is_read_as_people_type_it_or_refused_with_its_cause() {
    for (text, chosen) in [
        ("auto", "shm,nd:192.0.2.1"),
        (" Verbs ", "nd:192.0.2.1"),
        ("ND: 192.0.2.3 : Stall = 1 min , shm", "shm,nd:192.0.2.3"),
        ("nd:connect=5s", "nd:192.0.2.1"),
        ("nd:[2001:DB8::1]:stall=5s", "nd:[2001:db8::1]"),
    ] {
        assert_eq!(Transports::open(text).unwrap().to_string(), chosen);
    }
    for (text, kind, cause) in [
        ("nd:mlx5_0", InvalidInput, "IP address"),
        ("nd:2001:db8::1", InvalidInput, "[2001:db8::1]"),
        ("nd:192.0.2.1:stall=1s:gid=3", InvalidInput, "setting 2"),
        ("nd:stall=18446744073709551615s 1000ms", InvalidInput, "setting 1"),
        ("nd:connect=soon", InvalidInput, "setting 1"),
        ("nd:192.0.2.1,nd:192.0.2.2", Unsupported, "not 2"),
    ] {
        assert_error(Transports::open(text), kind, &[cause]);
    }
}

fn ipv6_carries_data_and_does_not_mix_with_ipv4() {
    let [mut first, mut second] = [(); 2].map(|()| Side::new("nd:[2001:db8::1]"));
    let (_, window, remote) = first.reach(&mut second, 4096);
    first.assert_put_arrives(&window, remote, 1);
    assert_error(connect(&mut first.queue, &mut Side::new("nd").queue), Unreachable, &["IPv6"]);
}

fn an_adapter_with_short_queues_is_refused_with_the_numbers() {
    let net = Transports::open("nd:192.0.2.4").unwrap();
    assert_error(net.queue().build(), Unsupported, &["limited to 8", "another adapter"]);
}

fn atomics_are_reported_as_missing_and_refused() {
    let [mut first, mut second] = [(); 2].map(|()| Side::new("nd"));
    let (peer, _) = connect(&mut first.queue, &mut second.queue).unwrap();
    assert!(!first.queue.has_atomics(peer).unwrap());
    let window = second.queue.expose(second.pool.alloc().unwrap(), Rights::all()).unwrap();
    let remote = first.queue.import(peer, window.token()).unwrap();
    assert_error(first.queue.fetch_add(remote.at(0), 1).submit(), Unsupported, &["atomics"]);
    first.assert_put_arrives(&window, remote, 1);
}

fn a_window_must_fit_one_registration() {
    let mut side = Side::new("nd:192.0.2.3");
    let plain = Transports::open("shm").unwrap().arena().build().unwrap();
    let buf = plain.pool(17 << 20).build().unwrap().alloc().unwrap();
    assert_error(side.queue.expose(buf, Rights::READ), InvalidInput, &["16777216", "in parts"]);
}

fn a_queue_reaches_itself_through_two_endpoints_and_not_through_one() {
    let mut side = Side::new("nd");
    let [(peer, ours), (back, theirs)] = [(); 2].map(|()| side.queue.endpoint().unwrap());
    assert_error(side.queue.connect(peer, &ours), Unreachable, &["itself"]);
    side.queue.connect(peer, &theirs).unwrap();
    side.queue.connect(back, &ours).unwrap();
    let window = side.expose(4096);
    let remote = side.queue.import(peer, window.token()).unwrap();
    side.assert_put_arrives(&window, remote, 1);
}

#[test]
fn without_a_provider_nd_is_an_error_and_auto_takes_shared_memory() {
    alone(|| {
        for (path, cause) in [("missing.dll", "(os error 126)"), ("kernel32.dll", "(os error 127)")]
        {
            // SAFETY: Windows locks the environment.
            unsafe { std::env::set_var("RDMEM_ND_PROVIDER", path) };
            assert_error(Transports::open("nd"), Unsupported, &[cause, "RDMEM_ND_PROVIDER"]);
            assert_eq!(Transports::open("auto").unwrap().to_string(), "shm");
        }
    });
}
