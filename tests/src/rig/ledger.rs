//! What the stand-ins have lent out and not had back.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use rdmem::Rights;

const GUARD: [u8; 64] = [0xa5; 64];

/// Zeroed memory between guard bytes, which are checked when it is freed.
#[derive(Debug)]
pub struct Block {
    whole: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it only owns an allocation, and lends no reference to it.
unsafe impl Send for Block {}
// SAFETY: as for `Send`.
unsafe impl Sync for Block {}

impl Block {
    /// Allocates one.
    pub fn new(bytes: usize, align: usize) -> Arc<Self> {
        let align = align.max(GUARD.len());
        let layout = Layout::from_size_align(align + bytes + GUARD.len(), align).unwrap();
        // SAFETY: the size is not zero.
        let this = Self { whole: NonNull::new(unsafe { alloc_zeroed(layout) }).unwrap(), layout };
        // SAFETY: both guards lie in the allocation.
        this.guards().into_iter().for_each(|guard| unsafe { guard.write(GUARD) });
        Arc::new(this)
    }

    /// The bytes between the guards.
    pub fn memory(&self) -> NonNull<[u8]> {
        let bytes = self.layout.size() - self.layout.align() - GUARD.len();
        // SAFETY: the allocation is longer than its alignment.
        NonNull::slice_from_raw_parts(unsafe { self.whole.add(self.layout.align()) }, bytes)
    }

    fn guards(&self) -> [*mut [u8; 64]; 2] {
        let ends = [self.layout.align(), self.layout.size()];
        ends.map(|end| self.whole.as_ptr().wrapping_add(end - GUARD.len()).cast())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: both guards lie in the allocation, which is ours and is not used again.
        let guards = unsafe {
            let guards = self.guards().map(|guard| guard.read());
            dealloc(self.whole.as_ptr(), self.layout);
            guards
        };
        assert!(guards == [GUARD; 2] || std::thread::panicking(), "a guard was overwritten");
    }
}

/// A live registration.
#[derive(Clone, Debug)]
pub struct Registered {
    /// The first byte.
    pub start: NonNull<u8>,
    /// The length.
    pub bytes: usize,
    /// The number by which the device knows the first byte.
    pub address: u64,
    /// What peers may do.
    pub rights: Rights,
    /// Whether the device has refused to end it.
    pub is_stuck: bool,
}

impl Registered {
    /// Its addresses in this process.
    pub fn range(&self) -> Range<usize> {
        self.start.addr().get()..self.start.addr().get() + self.bytes
    }
}

/// The books. Memory is listed by the address of its first byte.
#[derive(Debug, Default)]
pub struct Ledger {
    /// Reservations of metadata.
    pub metadata: BTreeMap<usize, Arc<Block>>,
    /// Reservations of arenas.
    pub reservations: BTreeMap<usize, Arc<Block>>,
    /// The lengths of their committed ranges.
    pub commits: BTreeMap<usize, usize>,
    /// By local key.
    pub registrations: BTreeMap<u32, Registered>,
    /// The windows that a driver has exposed and not revoked, once for each driver.
    pub windows: Vec<Range<usize>>,
    /// The names of the live [`Tally`]s.
    pub tallies: Vec<&'static str>,
    pub(super) last_key: u32,
}

/// The sums of a [`Ledger`].
#[derive(Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "they are the ledger's")]
pub struct Sums {
    pub metadata: usize,
    pub reservations: usize,
    pub committed_bytes: usize,
    pub registrations: usize,
    pub windows: usize,
    pub tallies: Vec<&'static str>,
}

thread_local! {
    static LEDGER: RefCell<Ledger> = RefCell::default();
}

pub(super) fn reset() {
    LEDGER.take();
}

/// Opens the books.
pub fn with<T>(visit: impl FnOnce(&mut Ledger) -> T) -> T {
    LEDGER.with_borrow_mut(visit)
}

/// All that is out now.
pub fn sums() -> Sums {
    with(|ledger| Sums {
        metadata: ledger.metadata.len(),
        reservations: ledger.reservations.len(),
        committed_bytes: ledger.commits.values().sum(),
        registrations: ledger.registrations.len(),
        windows: ledger.windows.len(),
        tallies: ledger.tallies.clone(),
    })
}

impl Ledger {
    /// Whether a peer can reach any of these addresses.
    pub fn is_open(&self, range: &Range<usize>) -> bool {
        let open = self.registrations.values().filter(|it| !it.rights.is_empty());
        open.map(Registered::range).chain(self.windows.clone()).any(|it| overlap(&it, range))
    }

    pub(super) fn assert_unused(&self, start: NonNull<u8>, bytes: usize) {
        let range = start.addr().get()..start.addr().get() + bytes;
        let is_registered = self.registrations.values().any(|it| overlap(&it.range(), &range));
        let is_used = is_registered || self.is_open(&range);
        assert!(!is_used || std::thread::panicking(), "a device still has memory that was freed");
    }
}

pub(super) fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

/// Stands in the ledger for something that must be dropped, such as an endpoint or a mapping.
#[derive(Debug)]
pub struct Tally(&'static str);

impl Tally {
    /// Enters it.
    pub fn new(name: &'static str) -> Self {
        with(|ledger| ledger.tallies.insert(ledger.tallies.partition_point(|&it| it < name), name));
        Self(name)
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        with(|Ledger { tallies, .. }| tallies.binary_search(&self.0).map(|at| tallies.remove(at)))
            .ok();
    }
}
