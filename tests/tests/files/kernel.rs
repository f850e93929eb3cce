//! The choice of a driver, fixed buffers, merging, and fork.

use rdmem::driver::{Driver, DriverInfo, FileName, Op, PeerSlot, Piece, Reports, Work};
use rdmem::{Error, ErrorKind::*, FileInfo, FileMode, QueueExt, Result};
use rdmem_tests::process::{alone, fail_calls, in_forked_child, open_descriptors};
use rdmem_tests::{LIMIT, assert_error, done, pattern, until};
use rustix::mm::{MprotectFlags, mprotect};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::{BOTH, Rig, bytes_of, has_uring};

crate::over_drivers!(kernel:
    a_forked_child_leaves_its_parents_requests_alone,
    long_requests_to_many_files_do_not_starve_another,
    requests_to_a_disk_outlive_the_threads_that_submitted_them,
    a_true_fault_is_reported_though_each_poll_has_a_thread_of_its_own,
    nothing_stays_open,
);

#[test]
fn whatever_keeps_io_uring_from_working_auto_takes_threads_and_says_why() {
    let setup = [libc::EPERM, libc::ENOSYS, libc::ENOMEM, libc::EOPNOTSUPP]
        .map(|it| (libc::SYS_io_uring_setup, it));
    for (call, errno) in
        setup.into_iter().chain(has_uring().then_some((libc::SYS_io_uring_enter, libc::EPERM)))
    {
        let test = move || {
            fail_calls(&[call], errno);
            let mut rig = Rig::new("auto");
            let (file, buf) = (rig.file(b"abc", BOTH), rig.buf(&[0; 3]));
            assert_eq!(
                (file.driver(), file.fallback().unwrap().os_code()),
                ("threads", Some(errno))
            );
            assert_eq!(bytes_of(rig.queue.read(buf, file.at(0)).run().unwrap()), b"abc");
            let path = rig.path();
            assert_error(
                rig.queue.file(&path).via(" URING ").open(),
                Unreachable,
                &["io_uring_disabled", "threads"],
            );
        };
        std::thread::spawn(test).join().unwrap();
    }
}

#[test]
fn requests_fail_and_do_not_hang_if_io_uring_is_forbidden_later() {
    if has_uring() {
        let mut rig = Rig::new("auto");
        let file = rig.file(b"abc", BOTH);
        assert_eq!(file.driver(), "uring");
        fail_calls(&[libc::SYS_io_uring_enter], libc::EPERM);
        for buf in [(); 2].map(|()| rig.buf(&[0; 3])) {
            let error = rig.queue.read(buf, file.at(0)).run().unwrap().result().unwrap_err();
            assert_eq!(error.os_code(), Some(libc::EPERM));
        }
        assert_eq!(rig.file(b"", BOTH).driver(), "threads");
    }
}

#[test]
fn a_wrong_driver_a_folder_or_an_appending_descriptor_is_refused() {
    let Rig { mut queue, folder, .. } = Rig::new("auto");
    assert_error(queue.file("/dev/null").via("shm").open(), InvalidInput, &["threads"]);
    assert_error(queue.file(folder.path()).open(), InvalidInput, &["folder"]);
    assert_error(queue.file("ime:/a").via("threads").open(), Unreachable, &["feature", "./ime:"]);
    #[cfg(not(feature = "ime"))]
    assert_error(queue.file("ime:/a").open(), Unreachable, &["feature", "./ime:"]);
    let log =
        std::fs::File::options().append(true).create(true).open(folder.path().join("log")).unwrap();
    assert_error(queue.adopt_file(&log).mode(FileMode::WRITE).open(), InvalidInput, &["appends"]);
}

/// The kernel reaches a fixed buffer through its pinned pages, and any other through the mapping.
fn is_fixed(rig: &mut Rig, file: rdmem::OpenFile, bytes: usize) -> bool {
    let buf = rig.heap.alloc(bytes, 4096).unwrap();
    let start = buf.as_ptr().cast();
    // SAFETY: the pages are the buffer's, and nothing of ours touches them meanwhile.
    let protect = |flags| unsafe { mprotect(start, bytes, flags) }.unwrap();
    protect(MprotectFlags::empty());
    let mut read = rig.queue.read(buf, file.at(0)).range(..3).run().unwrap();
    protect(MprotectFlags::READ | MprotectFlags::WRITE);
    let plain = rig.queue.read(read.take_buf().unwrap(), file.at(0)).range(..3).run().unwrap();
    assert_eq!(bytes_of(plain)[..3], *b"abc");
    read.result().is_ok()
}

/// The sum of the fixed buffers that the kernel lists, each as `PLACE: 0xADDRESS/BYTES`.
fn pinned_kib() -> usize {
    let infos = std::fs::read_dir("/proc/self/fdinfo").unwrap();
    let text: String =
        infos.filter_map(|it| std::fs::read_to_string(it.unwrap().path()).ok()).collect();
    let bytes = |line: &str| line.split_once(": 0x")?.1.split_once('/')?.1.parse::<usize>().ok();
    // Some kernels list an empty place with an impossible length.
    text.lines().filter_map(bytes).filter(|bytes| bytes % 4096 == 0).sum::<usize>() / 1024
}

#[test]
#[ignore = "needs io_uring and root; `tests/run files` runs it"]
fn regions_become_fixed_buffers_as_the_arena_grows_as_far_as_memlock_allows_and_leave_when_trimmed()
{
    alone(|| {
        let mut rig = Rig::new("uring");
        let early = rig.heap.alloc(2 << 20, 1).unwrap();
        assert_eq!(pinned_kib(), 0);
        let file = rig.file(b"abc", BOTH);
        assert_eq!(
            (pinned_kib(), is_fixed(&mut rig, file, 4 << 20), pinned_kib()),
            (2048, true, 6144)
        );
        drop(early);
        rig.heap.trim();
        until(|| (pinned_kib() == 0).then_some(()));
        assert!(is_fixed(&mut rig, file, 2 << 20));

        let late = std::fs::File::open(rig.path()).unwrap();
        setrlimit(Resource::Memlock, Rlimit { current: Some(3 << 20), maximum: Some(3 << 20) })
            .unwrap();
        let Rig { queue, heap, .. } = Rig::new("uring");
        (rig.queue, rig.heap) = (queue, heap);
        // SAFETY: it takes no pointer.
        assert_eq!(unsafe { libc::seteuid(54_321) }, 0);
        let file = rig.queue.adopt_file(&late).via("uring").open().unwrap();
        assert!(is_fixed(&mut rig, file, 2 << 20) && !is_fixed(&mut rig, file, 4 << 20));
        // SAFETY: as above.
        assert_eq!(unsafe { libc::seteuid(0) }, 0);
    });
}

#[test]
#[ignore = "needs io_uring and root; `tests/run files` runs it"]
fn no_ring_pins_an_arena_that_is_placed_on_a_node() {
    alone(|| {
        let net = rdmem::Transports::open("shm").unwrap();
        let arena = |text: &str| net.arena().placement(text.parse().unwrap()).build().unwrap();
        let bufs = ["default", "node=0"].map(|it| arena(it).heap().unwrap().alloc(2 << 20, 1));
        let mut queue = net.queue().build().unwrap();
        queue.file("/dev/null").via("uring").open().unwrap();
        assert_eq!((bufs.iter().flatten().count(), pinned_kib()), (2, 2048));
    });
}

fn a_forked_child_leaves_its_parents_requests_alone(driver: &'static str) {
    alone(|| {
        let mut rig = Rig::new(driver);
        let (file, buf) = (rig.file(&pattern(1, 5000), BOTH), rig.buf(&[0; 5000]));
        rig.queue.read(buf, file.at(0)).submit().unwrap();
        let mut inherited = Some(rig.queue);
        in_forked_child(|| {
            assert_error(inherited.take().unwrap().close(std::time::Duration::ZERO), Leaked, &[]);
            let mut own = Rig::new(driver);
            let (file, buf) = (own.file(b"abc", BOTH), own.buf(&[0; 3]));
            assert_eq!(bytes_of(own.queue.read(buf, file.at(0)).run().unwrap()), b"abc");
        });
        assert!(bytes_of(done(&mut inherited.unwrap())) == pattern(1, 5000));
    });
}

/// The stand-in interrupts its 209th request, and then refuses it after the queue has been armed.
#[test]
#[cfg(feature = "ime")]
fn a_sleeper_is_woken_when_ime_has_refused_its_only_request() {
    alone(|| {
        let mut rig = Rig::new("ime");
        let file = rig.file(b"a", BOTH);
        for _ in 0..300 {
            rig.queue.read(rig.buf(&[0]), file.at(0)).submit().unwrap();
            until(|| {
                let may_sleep = rig.queue.arm().unwrap();
                assert!(!may_sleep || rdmem_tests::process::sleep_on(&rig.queue, LIMIT));
                rig.queue.poll()
            });
        }
    });
}

#[test]
#[cfg(feature = "ime")]
fn a_forked_child_neither_uses_nor_ends_its_parents_ime() {
    alone(|| {
        Rig::new("ime").file(b"", BOTH);
        in_forked_child(|| {
            let opened = Rig::new("ime").try_open("/dev/null".as_ref(), BOTH);
            assert_error(opened, Unsupported, &["fork"]);
            std::process::exit(0);
        });
    });
}

fn long_requests_to_many_files_do_not_starve_another(driver: &'static str) {
    let mut rig = Rig::with(driver, |queue| queue.pieces_in_flight(16).max_files(8));
    let files = [(); 8].map(|()| rig.file(b"abc", FileMode::READ));
    for (tag, file) in files.into_iter().enumerate() {
        let batch = rig.batch(&[0], (0..if tag == 7 { 10 } else { 20_000 }).map(|_| (0, 1, 0)));
        rig.queue.read(batch, file.at(0)).tag(tag as u64).submit().unwrap();
    }
    assert_eq!(done(&mut rig.queue).tag(), 7);
}

fn nothing_stays_open(driver: &'static str) {
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    alone(|| {
        let before = (open_descriptors(), threads());
        let mut rig = Rig::new(driver);
        let (file, block) = (rig.file(b"", BOTH), rig.buf(b"abc").share().unwrap());
        (0..100).for_each(|k| _ = rig.queue.write(block.clone(), file.at(k)).submit().unwrap());
        rig.queue.close(LIMIT).unwrap();
        drop((block, rig.heap));
        // The kernel's own workers stay for a while.
        until(|| {
            (open_descriptors() == before.0 && (driver == "uring" || threads() == before.1))
                .then_some(())
        });
    });
}

/// A user's own driver. It holds its pieces until it is polled, and fails its first sync.
#[derive(Default)]
struct Recorder {
    held: Vec<Piece>,
    /// For each poll, the segments of each piece.
    polls: std::sync::Arc<std::sync::Mutex<Vec<Vec<usize>>>>,
    has_synced: bool,
}

// SAFETY: it touches no memory.
unsafe impl Driver for Recorder {
    fn info(&self) -> DriverInfo {
        let mut info = DriverInfo::new("recorder", 2000);
        (info.for_files, info.priority, info.max_piece_bytes) = (true, 200, 5000);
        info
    }

    fn open_file(
        &mut self,
        _: PeerSlot,
        name: FileName<'_>,
        _: FileMode,
    ) -> Result<Option<FileInfo>> {
        Ok(matches!(name, FileName::Path(b"recorded")).then(FileInfo::default))
    }

    fn close(&mut self, _: PeerSlot) -> bool {
        true
    }

    fn start(&mut self, work: &mut Work<'_>) {
        self.held.extend(work);
    }

    fn poll(&mut self, reports: &mut Reports<'_>) {
        let segments = Vec::from_iter(self.held.iter().map(Piece::segment_count));
        self.polls.lock().unwrap().extend((!segments.is_empty()).then_some(segments));
        for piece in self.held.drain(..self.held.len().min(1)) {
            let fails = piece.op() == Op::Sync && !std::mem::replace(&mut self.has_synced, true);
            reports.finish(
                piece.id(),
                if fails { Err(Error::new(Device, "lost")) } else { Ok(piece.bytes()) },
            );
        }
    }
}

#[test]
fn pieces_merge_up_to_the_limits_and_the_window_refills_as_each_one_ends() {
    let recorder = Recorder::default();
    let polls = recorder.polls.clone();
    let mut rig = Rig::with("auto", |queue| queue.driver(recorder).pieces_in_flight(3));
    let file = rig.queue.file("recorded").mode(BOTH).open().unwrap();
    assert!(file.driver() == "recorder" && rig.file(b"", BOTH).driver() != "recorder");
    let small = (0..2050).map(|k| (0, 1, k));
    let batch = rig.batch(&[0; 2000], small.chain((0..3).map(|k| (0, 2000, 9000 + 2000 * k))));
    assert_eq!(rig.queue.write(batch, file.at(0)).run().unwrap().result().unwrap(), 8050);
    assert_eq!(
        *polls.lock().unwrap(),
        [&[1024, 1024, 2][..], &[1024, 2, 2], &[2, 2, 1], &[2, 1], &[1]]
    );
    (0..2).for_each(|_| {
        assert_error(rig.queue.sync(file).run().unwrap().result(), Device, &["lost"])
    });
}

#[test]
fn nothing_is_in_flight_beside_a_sync() {
    let recorder = Recorder { has_synced: true, ..Recorder::default() };
    let polls = recorder.polls.clone();
    let mut rig = Rig::with("auto", |queue| queue.driver(recorder));
    let file = rig.queue.file("recorded").mode(BOTH).open().unwrap();
    let block = rig.buf(b"abc").share().unwrap();
    rig.queue.write(block.clone(), file.at(0)).submit().unwrap();
    rig.queue.sync(file).submit().unwrap();
    (1..3).for_each(|k| _ = rig.queue.write(block.clone(), file.at(3 * k)).submit().unwrap());
    (0..4).for_each(|_| _ = done(&mut rig.queue).result().unwrap());
    assert_eq!(*polls.lock().unwrap(), [&[1][..], &[0], &[1, 1], &[1]]);
}

/// A read that misses the page cache is finished by its own thread, once the disk has answered.
fn requests_to_a_disk_outlive_the_threads_that_submitted_them(driver: &'static str) {
    const PART: usize = 1 << 20;
    let (mut rig, expected) = (Rig::new(driver), pattern(1, 16 * PART));
    let file = rig.file(&expected, BOTH);
    let disk = std::fs::File::open(rig.path()).unwrap();
    for round in 0..4 {
        disk.sync_all().unwrap();
        rustix::fs::fadvise(&disk, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        let mut bufs = Vec::from_iter(expected.chunks(PART).map(|part| rig.buf(part)).enumerate());
        while let Some((part, mut buf)) = bufs.pop() {
            let (queue, tag, at) = (&mut rig.queue, part as u64, file.at((part * PART) as u64));
            let submit = move || match (part + round) % 4 {
                0 => queue.write(buf, at).tag(tag).submit(),
                _ => {
                    buf.bytes_mut().unwrap().fill(0);
                    queue.read(buf, at).tag(tag).submit()
                }
            };
            std::thread::scope(|scope| scope.spawn(submit).join()).unwrap().unwrap();
        }
        for _ in 0..16 {
            let done = done(&mut rig.queue);
            let part = &expected[done.tag() as usize * PART..][..PART];
            assert!(done.result().unwrap() == PART as u64 && bytes_of(done) == part);
        }
    }
    assert!(rig.on_disk() == expected);
}

fn a_true_fault_is_reported_though_each_poll_has_a_thread_of_its_own(driver: &'static str) {
    let mut rig = Rig::new(driver);
    let (file, page) = (rig.file(&[7; 100], BOTH), rustix::param::page_size());
    let arena = rdmem::Transports::open("shm").unwrap().arena().build().unwrap();
    let buf = arena.heap().unwrap().alloc(page, page).unwrap();
    let start = buf.as_ptr().cast();
    // SAFETY: the page is the buffer's, and only the kernel touches it until it is open again.
    let protect = |access| unsafe { mprotect(start, page, access) }.unwrap();
    protect(MprotectFlags::empty());
    rig.queue.read(buf, file.at(0)).submit().unwrap();
    let mut poll = || {
        std::thread::sleep(std::time::Duration::from_millis(1));
        std::thread::scope(|scope| scope.spawn(|| rig.queue.poll()).join()).unwrap()
    };
    let Some(rdmem::Event::Done(done)) = (0..10_000).find_map(|_| poll()) else {
        panic!("the read has not ended")
    };
    protect(MprotectFlags::READ | MprotectFlags::WRITE);
    assert_eq!(done.result().unwrap_err().os_code(), Some(libc::EFAULT));
}
