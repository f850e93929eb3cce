//! Windows's part of addresses. It has secrets and handles, so a reader gets what a writer has made.

use rdmem::{Queue, Transports};
use rdmem_tests::{can_run, flush};

use crate::{assert_matches, seal};

/// Connects two queues whose addresses have this form, and returns the first's open fields.
fn connect(net: &Transports, text: &str) -> Vec<Vec<u8>> {
    let mut queues: [Queue; 2] = [(); 2].map(|()| net.queue().seed(1).build().unwrap());
    let [(first, ours), (second, theirs)] = queues.each_mut().map(|it| it.endpoint().unwrap());
    assert_matches(&theirs, text);
    assert_eq!(*ours, seal(ours[..ours.len() - 4].to_vec()));
    queues[0].connect(first, &theirs).unwrap();
    queues[1].connect(second, &ours).unwrap();
    flush(&mut queues[0], first);
    assert_matches(&ours, text)
}

#[test]
fn an_address_of_shared_memory_is_these_bytes() {
    let text = "52444d41 01 00 4000 35c8ed5c60c09cf3  0100 2800 ................................ \
                00 77696e ................ ........ ........ ........  ........";
    let fields = connect(&Transports::open("shm").unwrap(), text);
    assert_eq!(fields[2], std::process::id().to_le_bytes());
}

#[test]
fn an_address_of_network_direct_is_these_bytes() {
    let text = "52444d41 01 00 4800 35c8ed5c60c09cf3  0300 3000 01 00 ................ ........ \
                ................................ .... 00000000000000000000ffffc0000201  ........";
    if can_run(Transports::open("nd:192.0.2.1")) {
        connect(&Transports::open("nd:192.0.2.1").unwrap(), text);
    }
}
