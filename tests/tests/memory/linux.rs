use rdmem::{Arena, ErrorKind::*, METADATA, Pages};
use rdmem_tests::assert_error;
use rdmem_tests::process::{alone, open_descriptors, status_kib};
use rustix::process::{Resource, Rlimit, setrlimit};

#[test]
fn trimmed_pages_go_back_to_the_kernel_and_return_zeroed() {
    alone(|| {
        let descriptors = open_descriptors();
        for pages in [Pages::private(), Pages::shared()] {
            let pool =
                Arena::builder(METADATA, pages).build().unwrap().pool(256 << 20).build().unwrap();
            pool.alloc().unwrap().bytes_mut().unwrap().fill(1);
            let before = status_kib("VmRSS:");
            assert_eq!(pool.trim(), 256 << 20);
            assert!(before - status_kib("VmRSS:") > 250 << 10);
            assert!(
                pool.alloc().unwrap().bytes().unwrap().iter().step_by(4096).all(|&byte| byte == 0)
            );
        }
        assert_eq!(open_descriptors(), descriptors);
    });
}

#[test]
fn more_than_the_machine_has_is_an_error_and_not_the_oom_killer() {
    for pages in [Pages::private(), Pages::shared()] {
        let arena = Arena::builder(METADATA, pages)
            .max_bytes(32 << 40)
            .region_bytes(1 << 30)
            .build()
            .unwrap();
        assert_error(
            arena.pool(32 << 40).build().unwrap().alloc(),
            OutOfMemory,
            &["35184372088832", "to spare"],
        );
        assert_eq!(arena.stats().committed_bytes, 0);
    }
}

#[test]
fn limits_on_the_process_give_errors_that_name_them() {
    alone(|| {
        let limit = |resource, current| {
            setrlimit(resource, Rlimit { current: Some(current), maximum: Some(current) }).unwrap()
        };
        let arena = |pages, bytes| Arena::builder(METADATA, pages).max_bytes(bytes).build();
        limit(Resource::Fsize, 1 << 30);
        assert_error(arena(Pages::shared(), 2 << 30), OutOfMemory, &["1073741824", "ulimit -f"]);
        limit(Resource::As, 8 << 30);
        assert_error(arena(Pages::private(), 16 << 30), OutOfMemory, &["17179869184", "ulimit -v"]);
        limit(Resource::Nofile, 3);
        assert_error(arena(Pages::shared(), 1 << 20), Exhausted, &["3 file", "ulimit -n"]);
    });
}

#[test]
fn locked_pages_count_as_locked_until_they_are_trimmed() {
    alone(|| {
        for pages in [Pages::private(), Pages::shared()] {
            let arena = Arena::builder(METADATA, pages.locked()).region_bytes(64 << 10);
            let pool = arena.build().unwrap().pool(64 << 10).build().unwrap();
            pool.alloc().unwrap().bytes_mut().unwrap().fill(1);
            assert_eq!(status_kib("VmLck:"), 64);
            assert_eq!((pool.trim(), status_kib("VmLck:")), (64 << 10, 0));
            assert!(pool.alloc().unwrap().bytes().unwrap() == [0; 64 << 10]);
        }
    });
}

#[test]
fn a_sparse_table_of_bookkeeping_is_never_filled_in_with_huge_pages() {
    const BYTES: usize = 2 << 20;
    let (layout, mut resident) =
        (std::alloc::Layout::from_size_align(BYTES, BYTES).unwrap(), [0; BYTES / 4096]);
    let start = METADATA.reserve(layout).unwrap();
    // SAFETY: the reservation is ours until it is released, and `resident` has a byte for each page.
    unsafe {
        METADATA.commit(start, BYTES).unwrap();
        start.write_volatile(1);
        // `MADV_COLLAPSE` does now what the kernel may do at any time.
        libc::madvise(start.as_ptr().cast(), BYTES, 25);
        assert_eq!(libc::mincore(start.as_ptr().cast(), BYTES, resident.as_mut_ptr()), 0);
        METADATA.release(start, layout);
    }
    assert_eq!(resident.iter().filter(|&page| page & 1 != 0).count(), 1);
}
