//! The faults of files that only Linux has, or can be made to have.

use std::time::Duration;

use rdmem::{ErrorKind::*, FileMode, QueueExt};
use rdmem_tests::process::{alone, assert_idle, status_kib};
use rdmem_tests::{assert_error, assert_in_guest, done, pattern};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::{BOTH, Rig, bytes_of};

crate::over_drivers!(all:
    an_io_error_in_the_middle_of_a_window_is_reported_with_its_offset,
    a_file_size_limit_gives_a_true_count_and_no_signal,
    a_device_that_is_full_fails_writes_and_a_failed_sync_stays_failed,
    a_million_pieces_need_memory_only_for_the_window,
    an_idle_wait_with_an_open_file_is_one_sleep,
    #[ignore = "needs the guest; `tests/run guest` runs it"]
    a_full_disk_gives_a_true_count,
);
crate::over_drivers!(kernel:
    a_terminal_that_takes_no_more_does_not_block_the_queue,
    a_reader_that_has_left_gives_an_error_and_no_signal,
    a_file_that_has_only_the_page_cache_is_refused_and_not_truncated,
);

/// Reading a process's own memory fails with `EIO` where nothing is mapped.
fn an_io_error_in_the_middle_of_a_window_is_reported_with_its_offset(driver: &'static str) {
    let (mut rig, memory) =
        (Rig::with(driver, |queue| queue.pieces_in_flight(8)), pattern(1, 64 * 200));
    let file = rig.try_open("/proc/self/mem".as_ref(), FileMode::READ).unwrap();
    let place = |k: usize| if k == 3 { 64 } else { memory[200 * k..].as_ptr().addr() as u64 };
    let batch = rig.batch(&[0; 6400], (0..64).map(|k| (100 * k, 100, place(k))));
    let read = rig.queue.read(batch, file.at(0)).run().unwrap();
    assert_error(read.result(), System, &["100 bytes at offset 64", "Input/output"]);
    assert_eq!(
        (read.failed_pieces(), read.error_offset(), read.end_of_file()),
        (1, Some(64), None)
    );
    let (counted, bytes) = (read.bytes() as usize, bytes_of(read));
    let arrived = |(ours, theirs): (&[u8], &[u8])| {
        let prefix =
            |len: &usize| ours[..*len] == theirs[..*len] && (*len == 0 || ours[len - 1] != 0);
        (0..=100).rfind(prefix).unwrap()
    };
    let arrived: usize = bytes.chunks(100).zip(memory.chunks(200)).map(arrived).sum();
    // A piece may end in a zero, which cannot be told from a byte that did not arrive.
    assert!(arrived.abs_diff(counted) < 3 && rig.queue.poll().is_none(), "{arrived} {counted}");
    // The failure stops the rest, unless they all overtake a thread that is slow to report it.
    assert!(counted < 6300 || driver == "threads" && counted == 6300, "{counted}");
}

fn a_file_size_limit_gives_a_true_count_and_no_signal(driver: &'static str) {
    alone(|| {
        let mut rig = Rig::new(driver);
        let batch =
            rig.batch(&pattern(1, 12_000), [(8000, 4000, 0), (4000, 4000, 4000), (0, 4000, 8000)]);
        setrlimit(Resource::Fsize, Rlimit { current: Some(5000), maximum: None }).unwrap();
        let file = rig.file(b"", BOTH);
        let written = rig.queue.write(batch, file.at(0)).run().unwrap();
        assert_error(written.result(), Exhausted, &["7000 bytes at offset 5000", "ulimit -f"]);
        assert_eq!(
            (written.bytes(), written.failed_pieces(), written.error_offset()),
            (5000, 2, Some(5000))
        );
        assert!(rig.on_disk() == [&pattern(1, 12_000)[8000..], &pattern(1, 5000)[4000..]].concat());
    });
}

fn a_device_that_is_full_fails_writes_and_a_failed_sync_stays_failed(driver: &'static str) {
    let mut rig = Rig::new(driver);
    let (file, buf) = (rig.try_open("/dev/full".as_ref(), BOTH).unwrap(), rig.buf(b"abc"));
    let written = rig.queue.write(buf, file.at(0)).run().unwrap();
    assert_error(written.result(), Exhausted, &["No space", "free some"]);
    assert_eq!((written.bytes(), written.failed_pieces()), (0, 1));
    (0..2).for_each(|_| {
        assert_error(rig.queue.sync(file).run().unwrap().result(), System, &["sync"])
    });
}

fn a_million_pieces_need_memory_only_for_the_window(driver: &'static str) {
    alone(|| {
        let mut rig = Rig::new(driver);
        let file = rig.file(b"", BOTH);
        let batch = rig.batch(&[7], (0..1 << 20).map(|k| (0, 1, k)));
        std::fs::write("/proc/self/clear_refs", "5").unwrap();
        let before = status_kib("VmRSS:");
        assert_eq!(rig.queue.write(batch, file.at(0)).run().unwrap().result().unwrap(), 1 << 20);
        // A window of full lists is 2 MiB, and the lists of all the pieces would be 16.
        assert!(status_kib("VmHWM:") < before + 6000 && rig.on_disk() == [7; 1 << 20]);
    });
}

fn an_idle_wait_with_an_open_file_is_one_sleep(driver: &'static str) {
    let mut rig = Rig::new(driver);
    rig.file(b"", BOTH);
    assert_idle(1..6, || assert_error(rig.queue.wait(Duration::from_secs(1)), TimedOut, &[]));
}

fn a_full_disk_gives_a_true_count(driver: &'static str) {
    assert_in_guest();
    let mut rig = Rig::with(driver, |queue| queue.pieces_in_flight(1));
    let filler = std::fs::File::create(rig.folder.path().join("filler")).unwrap();
    let space = rustix::fs::fstatvfs(&filler).unwrap();
    let most = space.f_bfree * space.f_bsize - (12 << 20);
    rustix::fs::fallocate(&filler, rustix::fs::FallocateFlags::empty(), 0, most).unwrap();
    let (file, buf) = (rig.file(b"", BOTH), rig.buf(&pattern(1, 16 << 20)));
    let written = rig.queue.write(buf, file.at(0)).run().unwrap();
    assert_error(written.result(), Exhausted, &["No space"]);
    assert!(written.bytes() > 0 && written.error_offset() == Some(written.bytes()));
    assert!(rig.on_disk() == pattern(1, 16 << 20)[..written.bytes() as usize]);
}

fn a_terminal_that_takes_no_more_does_not_block_the_queue(driver: &'static str) {
    let mut rig = Rig::new(driver);
    let terminal = std::fs::File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    let file = rig.queue.adopt_file(&terminal).mode(FileMode::WRITE).via(driver).open().unwrap();
    let buf = rig.buf(&[b'\n'; 1 << 20]);
    rig.queue.write(buf, file.at(0)).submit().unwrap();
    assert_error(rig.queue.wait(Duration::from_millis(50)), TimedOut, &[]);
}

fn a_reader_that_has_left_gives_an_error_and_no_signal(driver: &'static str) {
    alone(|| {
        // SAFETY: it installs no handler.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (mut rig, (reader, writer)) = (Rig::new(driver), std::io::pipe().unwrap());
        let file = rig.queue.adopt_file(&writer).mode(FileMode::WRITE).via(driver).open().unwrap();
        let buf = rig.buf(&[0; 1 << 20]);
        rig.queue.write(buf, file.at(0)).submit().unwrap();
        assert!(rig.queue.poll().is_none());
        drop(reader);
        assert_error(done(&mut rig.queue).result(), System, &["Broken pipe"]);
    });
}

fn a_file_that_has_only_the_page_cache_is_refused_and_not_truncated(driver: &'static str) {
    let (mut rig, file) = (Rig::new(driver), memfd_create("test", MemfdFlags::CLOEXEC).unwrap());
    rustix::io::write(&file, b"old").unwrap();
    let opening = rig.queue.adopt_file(&file).mode(BOTH | FileMode::TRUNCATE | FileMode::DIRECT);
    assert_error(opening.via(driver).open(), Unsupported, &["no direct I/O"]);
    assert_eq!(rustix::fs::fstat(&file).unwrap().st_size, 3);
}
