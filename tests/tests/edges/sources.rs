//! What an arena asks of its source.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::ptr::NonNull;

use rdmem::internal::{Host, Sharing};
use rdmem::mock::METADATA;
use rdmem::{
    Arena, Device, DeviceHandle, Error, ErrorKind, LocalKey, PlacementReport, Registration,
    RemoteKey, Result, Source, Span,
};

use crate::clock::Common;

#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) reservations: BTreeMap<usize, Layout>,
    pub(crate) pauses: usize,
    pub(crate) host: Option<&'static dyn Host>,
    /// Makes it answer every question otherwise than the default does.
    is_odd: bool,
}

/// Memory of the global allocator, with a list of what is reserved.
pub(crate) type Spy = Common<Notes>;

pub(crate) fn spy() -> &'static Spy {
    Box::leak(Box::default())
}

// SAFETY: the mock's metadata does the work.
unsafe impl Source for Spy {
    fn page_bytes(&self) -> usize {
        4096
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        let note = |start: &NonNull<u8>| self.get().reservations.insert(start.addr().get(), layout);
        METADATA.reserve(layout).inspect(|start| _ = note(start))
    }

    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: our caller has the same duties.
        unsafe { METADATA.commit(start, bytes) }
    }

    unsafe fn decommit(&self, _: NonNull<u8>, _: usize) {}

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        assert_eq!(self.get().reservations.remove(&start.addr().get()), Some(layout));
        // SAFETY: our caller has the same duties.
        unsafe { METADATA.release(start, layout) }
    }

    fn cpu_can_access(&self) -> bool {
        !self.get().is_odd
    }

    fn gives_chunks(&self) -> bool {
        self.get().is_odd
    }

    fn confirm(&self, _: NonNull<u8>, _: usize) -> Result<()> {
        let error = Error::new(ErrorKind::OutOfMemory, "it has moved");
        if self.get().is_odd { Err(error) } else { Ok(()) }
    }

    fn locate(&self, _: NonNull<u8>, bytes: usize, report: &mut PlacementReport) {
        report.verify(Some(3), bytes);
    }

    fn sharing(&self, _: NonNull<u8>) -> Option<Sharing> {
        self.get().is_odd.then_some(Sharing { handle: -1, id: 8 })
    }

    fn device_object(&self, _: NonNull<u8>) -> Option<(isize, u64)> {
        Some((7, 9))
    }

    /// The tests that use it have one thread, which would wait for ever.
    fn pause(&self) {
        let mut notes = self.get();
        notes.pauses += 1;
        assert!(notes.is_odd, "it waits for a lock");
    }

    fn set_nested(&self, is_nested: bool) -> bool {
        rdmem::METADATA.set_nested(is_nested)
    }

    fn host(&self) -> Option<&'static dyn Host> {
        self.get().host
    }
}

#[test]
fn a_borrowed_source_answers_as_its_owner_does() {
    let (owner, address) = (spy(), NonNull::dangling());
    owner.get().is_odd = true;
    owner.get().host = rdmem::METADATA.host();
    let borrowed: &dyn Source = &owner;
    assert!(!borrowed.cpu_can_access() && borrowed.gives_chunks() && borrowed.host().is_some());
    assert_eq!((borrowed.page_bytes(), borrowed.sharing(address).unwrap().id), (4096, 8));
    assert!(borrowed.confirm(address, 1).is_err());
    borrowed.pause();
    assert_eq!(owner.get().pauses, 1);

    let (real, borrowed): (&dyn Source, &dyn Source) = (rdmem::METADATA, &rdmem::METADATA);
    let answers = [borrowed.set_nested(true), borrowed.set_nested(true), real.set_nested(false)];
    assert_eq!(answers, [false, true, true]);
}

#[test]
fn a_device_learns_the_sources_object_and_a_report_its_node() {
    struct Checking;
    // SAFETY: it never touches memory.
    unsafe impl Device for Checking {
        unsafe fn register(&self, span: &Span) -> Result<Registration> {
            assert_eq!(span.object, Some((7, 9)));
            Ok(Registration::new(LocalKey(1), RemoteKey(2), 3))
        }

        unsafe fn deregister(&self, _: Registration) -> Result<()> {
            Ok(())
        }
    }
    let device = DeviceHandle::new(METADATA, Checking).unwrap();
    let arena = Arena::builder(METADATA, spy()).max_bytes(8192).region_bytes(4096);
    let arena = arena.device(&device).build().unwrap();
    let _pool = arena.pool(4096).first_blocks(1).build().unwrap();
    let report = arena.placement_report();
    assert_eq!(report.to_string(), "8192 bytes, 8192 on node 3");
    assert_eq!(format!("{report:?}"), report.to_string());
}

#[test]
fn each_region_of_a_long_chunk_is_found_and_the_chunk_goes_back_with_its_layout() {
    let source = spy();
    source.get().is_odd = true;
    let arena = Arena::builder(METADATA, source).max_bytes(1 << 20).region_bytes(4096);
    let arena = arena.build().unwrap();
    let pool = arena.pool(3 * 4096).build().unwrap();
    let bufs = [(); 2].map(|()| pool.alloc().unwrap());
    for (buf, offset) in bufs.iter().flat_map(|buf| [1, 4096, 12287].map(|offset| (buf, offset))) {
        let number = |offset| arena.byte_number(buf.as_ptr().wrapping_add(offset)).unwrap();
        assert_eq!(number(offset), number(0) + offset);
    }
    assert_eq!(pool.stats().committed_bytes, 6 * 4096);
    drop(bufs);
    assert_eq!(pool.trim(), 6 * 4096);
    assert!(source.get().reservations.is_empty());
}

#[test]
fn an_arena_ends_at_its_last_byte() {
    let arena = Arena::builder(METADATA, spy()).max_bytes(8192).region_bytes(4096);
    let arena = arena.build().unwrap();
    let buf = arena.pool(8192).build().unwrap().alloc().unwrap();
    let number = |offset| arena.byte_number(buf.as_ptr().wrapping_offset(offset));
    assert_eq!([-1, 0, 8191, 8192].map(number), [None, Some(0), Some(8191), None]);
}

#[test]
fn a_thread_is_marked_as_nested_no_longer_than_a_growth_lasts() {
    let arena = Arena::builder(rdmem::METADATA, spy()).max_bytes(4096).build().unwrap();
    drop(arena.pool(64).first_blocks(1).build().unwrap());
    assert!(!rdmem::METADATA.set_nested(false));
}
