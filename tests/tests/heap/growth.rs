use std::time::{Duration, Instant};

use rdmem_linux::{Arena, METADATA};

use crate::sources::NoAccess;

#[test]
fn the_gaps_between_aligned_chunks_do_not_slow_growth() {
    const ALIGN: usize = 64 << 20;
    let heap = Arena::builder(METADATA, NoAccess::default()).max_bytes(64 << 30);
    let heap = heap.region_bytes(METADATA.page_bytes()).build().unwrap().heap().unwrap();
    let start = Instant::now();
    let bufs = Vec::from_iter(std::iter::from_fn(|| {
        assert!(start.elapsed() < Duration::from_secs(20));
        heap.alloc(1, ALIGN).ok()
    }));
    assert_eq!(bufs.len(), 1024);
}
