//! One program for every target, so that it is built once. `RDMEM_FUZZ` names the target.
//!
//! No target touches a socket: peers are queues of this thread, joined by the tests' rig.
#![no_main]

extern crate rdmem_linux as rdmem;

mod envelopes;
mod firmware;
mod input;
mod machine;
#[path = "../../os-linux/src/mappings.rs"]
mod mappings;
mod peers;
mod plant;
#[path = "../../tests/src/rig/mod.rs"]
#[expect(dead_code, reason = "no call is made to fail here")]
mod rig;
#[path = "../../os-linux/src/rows.rs"]
mod rows;
#[path = "../../os-linux/src/verbs/settings.rs"]
mod settings;
mod sides;
mod smaps;
mod text;

use std::sync::LazyLock;

use sides::Transport;

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("RDMEM_FUZZ").unwrap_or_default().as_str() {
        "envelopes" => envelopes::run,
        "firmware" => firmware::run,
        "machine" => machine::run,
        "nic" => |bytes| peers::run(Transport::Nic, bytes),
        "plant" => plant::run,
        "shm" => |bytes| peers::run(Transport::Shm, bytes),
        "smaps" => smaps::run,
        "text" => text::run,
        other => panic!("RDMEM_FUZZ is {other:?}, which is no target; `tests/run fuzz` sets it"),
    });

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
