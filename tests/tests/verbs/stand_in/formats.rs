//! The part of an address that only verbs has. `tests/tests/formats` has the rest.

#[path = "../../formats/hex.rs"]
mod hex;

use hex::{assert_matches, bytes};
use rdmem::Transports;
use rdmem_tests::seal;

use super::{state, with_devices};

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn an_address_is_written_and_read_as_these_bytes() {
    let ends = [
        (
            "ib0",
            "0700 0010 10 00 fe800000000000000000000000000001",
            "0700 0004 02 00 fe800000000000000000000000000002",
            [1024, 0],
        ),
        (
            "ib0",
            "0700 0010 10 00 fe800000000000000000000000000001",
            "0900 0001 02 02 fe800000000000000000000000000002",
            [256, 1],
        ),
        (
            "roce0",
            "0000 0010 10 03 00000000000000000000ffffc0000201",
            "0000 0002 02 03 00000000000000000000ffffc0000202",
            [512, 1],
        ),
    ];
    with_devices("ib0,roce0", || {
        for (device, ours, theirs, mtu_and_grh) in ends {
            let net = Transports::open(&format!("verbs:{device}")).unwrap();
            let mut queue = net.queue().seed(1).build().unwrap();
            let (peer, address) = queue.endpoint().unwrap();
            let head = "52444d41 01 00 4c00 35c8ed5c60c09cf3  0200 3400 01 01";
            let numbers = "................ ........  ........ ........  ........ ........";
            let fields = assert_matches(&address, &format!("{head} {numbers} {ours} ........"));
            // The stand-in numbers queue pairs in turn, and the greeter is made second.
            assert_eq!(fields[2][0], fields[4][0] + 1);

            let numbers = "0070665544332211 a4a3a2a1  64000000 b4b3b231  63000000 c3c2c100";
            queue.connect(peer, &seal(bytes(&format!("{head} {numbers} {theirs}")))).unwrap();
            assert_eq!(state(|it| [it.path[0], it.path[6]]), mtu_and_grh);
        }
    });
}
