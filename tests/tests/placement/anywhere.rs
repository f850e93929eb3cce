//! What holds on any machine, with or without NUMA and huge pages.

use rdmem::mock::{MockDevice, MockSource};
use rdmem::{
    Arena, DeviceHandle, ErrorKind::*, Folder, METADATA, Machine, MemoryKind, PageSize, Pages,
    Placement, Rights, Transports, Wish::Prefer,
};
use rdmem_tests::process::{Other, alone, open_descriptors};
use rdmem_tests::{Pair, Transport, assert_error, contents, done, filled, pattern};

use crate::*;

#[test]
fn without_high_bandwidth_memory_require_fails_and_prefer_says_so() {
    alone(|| {
        // A machine that does have some is told that it has none.
        name_hbw_nodes(None);
        name_hbw_nodes(Machine::new().choose(&MemoryKind::HighBandwidth).ok().map(|_| ""));
        for pages in PAGES {
            assert_error(builder(pages(), "hbm").build(), Unsupported, &["MEMKIND_HBW_NODES"]);
            let arena = arena(pages(), "prefer-hbm");
            let (blocks, outcome) = take(&arena.pool(MIB).build().unwrap(), 4);
            outcome.unwrap();
            assert_intact(&blocks);
            let report = arena.placement_report();
            assert_error(failure(report.kind_fallback), Unsupported, &["MEMKIND_HBW_NODES"]);
            assert!(report.pages_fallback.is_none() && report.to_string().contains("fell back"));
        }
    });
}

#[test]
fn a_malformed_variable_is_an_error_even_for_a_preference() {
    alone(|| {
        name_hbw_nodes(Some("1-"));
        assert_error(builder(Pages::private(), "prefer-hbm").build(), InvalidInput, &["1-3,5"]);
    });
}

#[test]
fn a_report_accounts_for_what_is_committed_and_no_more() {
    for pages in PAGES {
        let arena = arena(pages(), "base");
        let pool = arena.pool(2 * MIB).build().unwrap();
        let mut blocks = take(&pool, 3).0;
        blocks.remove(1);
        pool.trim();
        let report = arena.placement_report();
        let on_nodes: usize = report.nodes().map(|(_, bytes)| bytes).sum();
        assert_eq!([report.committed_bytes, on_nodes + report.unverified_bytes], [4 * MIB; 2]);
        assert_eq!((report.base_page_bytes, report.transparent_page_bytes), (4 * MIB, 0));
        assert!(!report.to_string().contains("fell back"), "{report}");
    }
}

#[test]
fn without_transparent_huge_pages_require_fails_and_prefer_says_so() {
    alone(|| {
        #[cfg(target_os = "linux")]
        rustix::thread::disable_transparent_huge_pages(true).unwrap();
        for pages in PAGES {
            let required = builder(pages(), "thp").build().and_then(|arena| block(&arena, MIB));
            assert!(required.unwrap_err().to_string().contains("transparent huge pages"));
            let arena = arena(pages(), "prefer-thp");
            let _buf = block(&arena, MIB).unwrap();
            let report = arena.placement_report();
            assert!(report.pages_fallback.is_some() && report.kind_fallback.is_none());
            assert_eq!(report.base_page_bytes, report.committed_bytes);
        }
    });
}

#[test]
fn a_page_that_is_larger_than_a_region_can_only_be_preferred() {
    let small = DeviceHandle::new(METADATA, MockDevice::new().max_bytes(MIB)).unwrap();
    let limits: [&dyn Fn(ArenaBuilder<Pages>) -> ArenaBuilder<Pages>; 3] =
        [&|it| it.max_bytes(MIB), &|it| it.region_bytes(MIB), &|it| it.device(&small)];
    for limit in limits {
        assert!(limit(builder(Pages::private(), "2m")).build().is_err());
        let arena = limit(builder(Pages::private(), "prefer-2m")).build().unwrap();
        assert_eq!((block(&arena, MIB).unwrap().len(), arena.stats().region_bytes), (MIB, MIB));
        assert!(arena.placement_report().pages_fallback.is_some());
    }
}

#[test]
fn a_source_that_cannot_place_refuses_what_is_required_and_reports_what_is_preferred() {
    let build = |text: &str| {
        let builder = Arena::builder(METADATA, MockSource::new()).max_bytes(MIB);
        builder.placement(text.parse().unwrap()).build()
    };
    for text in ["hbm", "prefer-hbm,base"] {
        assert_error(build(text), Unsupported, &["cannot place"]);
    }
    let arena = build("prefer-2m").unwrap();
    let _buf = block(&arena, 64).unwrap();
    let report = arena.placement_report();
    assert_error(failure(report.pages_fallback), Unsupported, &["cannot place"]);
    assert_eq!((report.kind_fallback.is_none(), report.unverified_bytes), (true, MIB));
}

#[test]
fn placed_pages_refuse_a_second_reservation() {
    use rdmem::Source;
    let (folder, layout) = (tempfile::tempdir().unwrap(), std::alloc::Layout::new::<[u8; MIB]>());
    for mut pages in PAGES.map(|pages| pages()) {
        pages.place(&file_in(&folder).parse().unwrap(), MIB).unwrap();
        let start = pages.reserve(layout).unwrap();
        assert_error(pages.reserve(layout), InvalidInput, &["one arena"]);
        // SAFETY: it was reserved so, and is unused.
        unsafe { pages.release(start, layout) };
    }
}

#[test]
fn a_file_backed_arena_has_no_name_and_gives_back_what_is_trimmed() {
    alone(|| {
        let (folder, descriptors) = (tempfile::tempdir().unwrap(), open_descriptors());
        for pages in PAGES {
            let arena = builder(pages(), &file_in(&folder)).max_bytes(64 * MIB).build().unwrap();
            let pool = arena.pool(2 * MIB).build().unwrap();
            let (blocks, outcome) = take(&pool, 3);
            outcome.unwrap();
            assert_intact(&blocks);
            assert_eq!(verified(&arena).file_bytes, 6 * MIB);
            if cfg!(target_os = "linux") {
                let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
                assert!(maps.contains(folder.path().file_name().unwrap().to_str().unwrap()));
                assert_eq!(folder.path().read_dir().unwrap().count(), 0);
            }
            drop(blocks);
            assert_eq!((pool.trim(), arena.placement_report().file_bytes), (6 * MIB, 0));
            let again = [(); 3].map(|()| pool.alloc().unwrap());
            assert!(again.iter().all(|buf| buf.bytes().unwrap().iter().all(|&byte| byte == 0)));
        }
        assert_eq!(
            (open_descriptors(), folder.path().read_dir().unwrap().count()),
            (descriptors, 0)
        );
    });
}

#[test]
fn a_file_backed_buffer_can_be_sent_from_but_not_exposed() {
    let (folder, mut pair) = (tempfile::tempdir().unwrap(), Pair::new(Transport::Shm));
    let net = Transports::open("shm").unwrap();
    let arena = net.arena().placement(file_in(&folder).parse().unwrap()).max_bytes(8 * MIB);
    let pool = arena.build().unwrap().pool(4096).build().unwrap();
    let refused = pair.target.expose(pool.alloc().unwrap(), Rights::WRITE);
    assert_error(refused, Unsupported, &["cannot map this buffer"]);
    let (window, remote) = pair.window(4096, Rights::WRITE);
    pair.sender.put(filled(&pool, 1), remote.at(0)).submit().unwrap();
    done(&mut pair.sender).result().unwrap();
    assert_eq!(contents(&window), pattern(1, 4096));
}

#[test]
fn a_folder_that_cannot_hold_the_file_is_an_error_or_a_fallback() {
    alone(|| {
        let folder = tempfile::tempdir().unwrap();
        let absent = if cfg!(windows) { "(os error 3)" } else { "No such file" };
        let missing = format!("{}/missing", file_in(&folder));
        assert_error(builder(Pages::private(), &missing).build(), System, &[absent]);
        let arena = arena(Pages::private(), &format!("prefer-{missing}"));
        let _buf = block(&arena, MIB).unwrap();
        assert_error(failure(arena.placement_report().kind_fallback), System, &[absent]);

        let file = Prefer(MemoryKind::File(Folder::new(".").unwrap()));
        let both = Placement::default().kind(file).pages(Prefer(PageSize::Base));
        assert_error(
            builder(Pages::private(), "").placement(both).build(),
            InvalidInput,
            &["both"],
        );
    });
}

#[test]
fn another_process_reaches_windows_in_placed_arenas() {
    let mut other = Other::start(reverser);
    let pools = ["prefer-interleaved,base", "prefer-low-latency,prefer-thp", "prefer-2m"]
        .map(|text| arena(Pages::shared(), text).pool(MIB).build().unwrap());
    assert_peer_reaches(&mut other, &pools, 3);
}
