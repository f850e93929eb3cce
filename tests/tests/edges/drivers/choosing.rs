use std::time::Duration;

use rdmem::ErrorKind::{Device, Exhausted, Leaked, Unreachable, Unsupported};
use rdmem::driver::{Driver, DriverInfo, Exposure, PeerSlot, Reports, Section, Work};
use rdmem::mock::METADATA;
use rdmem::{Queue, Result, Rights};
use rdmem_tests::assert_error;

use super::Stage;
use crate::clock::{Clock, ms};

fn open_counts(stage: &Stage) -> [usize; 2] {
    stage.scripts.each_ref().map(|script| script.get().open)
}

#[test]
fn only_an_unreachable_peer_goes_to_the_next_driver_and_the_loser_closes_its_endpoint() {
    for (refusal, name, open) in [(None, "first", [1, 0]), (Some(Unreachable), "second", [0, 1])] {
        let mut stage = Stage::new(false);
        stage.scripts[0].get().refusal = refusal;
        let peer = stage.connect().unwrap();
        assert_eq!((stage.queue.transport(peer).unwrap(), open_counts(&stage)), (name, open));
        assert_eq!(stage.queue.has_atomics(peer).unwrap(), name == "first");
        stage.queue.disconnect(peer).unwrap();
        assert_eq!(open_counts(&stage), [0, 0]);
    }
    let mut stage = Stage::new(false);
    stage.scripts[0].get().refusal = Some(Device);
    assert_error(stage.connect(), Device, &[]);
}

#[test]
fn only_an_unreachable_file_goes_to_the_next_driver_which_also_closes_it() {
    let mut stage = Stage::new(true);
    stage.scripts[0].get().refusal = Some(Device);
    assert_error(stage.open(), Device, &[]);
    stage.scripts[0].get().refusal = Some(Unreachable);
    let files = [(); 2].map(|()| stage.open().unwrap());
    assert_eq!((files[0].driver(), open_counts(&stage)), ("second", [0, 2]));
    assert_error(stage.open(), Exhausted, &["its 2 files"]);
    stage.queue.close_file(files[0]).unwrap();
    assert_eq!(open_counts(&stage), [0, 1]);
}

#[test]
fn a_window_that_one_driver_does_not_support_is_left_to_the_other() {
    let mut stage = Stage::new(false);
    let (peer, rights) = (stage.connect().unwrap(), Rights::READ | Rights::ATOMIC);
    stage.scripts[1].get().refusal = Some(Unsupported);
    let window = stage.queue.expose(stage.pool.alloc().unwrap(), rights).unwrap();
    let remote = stage.queue.import(peer, window.token()).unwrap();
    assert_eq!((window.rights(), remote.rights(), remote.len()), (rights, rights, 256));
}

/// Declares a driver that has only the required methods and those given.
macro_rules! driver {
    ($name:ident, for_files: $for_files:literal, $($method:item)*) => {
        struct $name;

        // SAFETY: it touches no memory.
        unsafe impl Driver for $name {
            fn info(&self) -> DriverInfo {
                let mut info = DriverInfo::new("least", 1024);
                info.for_files = $for_files;
                info
            }

            fn close(&mut self, _: PeerSlot) -> bool {
                true
            }

            fn start(&mut self, _: &mut Work<'_>) {}

            fn poll(&mut self, _: &mut Reports<'_>) {}

            $($method)*
        }
    };
}

driver!(Bare, for_files: false,);
driver!(BareForFiles, for_files: true,);
driver!(
    Unfinished,
    for_files: false,
    fn open(&mut self, _: PeerSlot, _: &mut Section<'_>) -> Result<()> {
        Ok(())
    }
    fn expose(&mut self, _: &Exposure<'_>, _: &mut Section<'_>) -> Result<()> {
        Ok(())
    }
);

#[test]
fn what_a_driver_leaves_out_is_refused_or_takes_the_safe_course() {
    let (pool, clock) = (Stage::new(false).pool, Clock::default());
    let builder = || Queue::builder(METADATA, clock.clone()).depth(1);
    let mut queue = builder().driver(Bare).build().unwrap();
    assert_error(queue.endpoint(), Unsupported, &["lacks a method"]);
    assert_error(queue.expose(pool.alloc().unwrap(), Rights::READ), Unsupported, &["lacks"]);
    assert!(queue.arm().unwrap());
    assert_eq!(clock.get().alarm, Some(ms(1)));

    let mut queue = builder().driver(BareForFiles).build().unwrap();
    assert_error(queue.file_by_bytes(b"name").open(), Unreachable, &["takes this path"]);

    let mut queue = builder().driver(Unfinished).build().unwrap();
    let (peer, address) = queue.endpoint().unwrap();
    assert_error(queue.connect(peer, &address), Unsupported, &["lacks a method"]);
    queue.expose(pool.alloc().unwrap(), Rights::READ).unwrap();
    assert_error(queue.close(Duration::ZERO), Leaked, &["1 requests", "with 256 bytes"]);
}
