//! Sources and a device that keep the ledger, and that hold their caller to its side of the contract.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rdmem::internal::Sharing;
use rdmem::{Device, LocalKey, Metadata, Registration, RemoteKey, Result, Source, Span};

use super::ledger::{self, Block, Registered, overlap};
use super::plan::admit;

/// The size of every source's pages.
pub const PAGE: usize = 4096;

/// The rig's metadata.
pub static METADATA: Metadata = &Bookkeeping;

struct Bookkeeping;

fn reserve(layout: Layout) -> (NonNull<u8>, Arc<Block>) {
    let block = Block::new(layout.size(), layout.align());
    (block.memory().cast(), block)
}

// SAFETY: each reservation is a zeroed block of its own, which the ledger keeps until `release`.
unsafe impl Source for Bookkeeping {
    fn page_bytes(&self) -> usize {
        PAGE
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        admit("reserve metadata")?;
        let (start, block) = reserve(layout);
        ledger::with(|ledger| ledger.metadata.insert(start.addr().get(), block));
        Ok(start)
    }

    unsafe fn commit(&self, _: NonNull<u8>, _: usize) -> Result<()> {
        admit("commit metadata")
    }

    unsafe fn decommit(&self, _: NonNull<u8>, _: usize) {
        panic!("metadata is released without a decommit");
    }

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        ledger::with(|ledger| {
            ledger.assert_unused(start, layout.size());
            assert_eq!(
                ledger.metadata.remove(&start.addr().get()).unwrap().memory().len(),
                layout.size()
            );
        });
    }
}

/// The memory of an arena.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    /// One range, which peers cannot map.
    Private,
    /// One range, which [`Letters`](super::system::Letters) can send to peers.
    Shared(u64),
    /// Separate chunks.
    Chunks,
}

impl Memory {
    /// Shared memory with an id of its own.
    pub fn shared() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        // Relaxed, with no partner: it guards nothing.
        Self::Shared(MADE.fetch_add(1, Ordering::Relaxed))
    }
}

// SAFETY: each reservation is a block of its own, which the ledger keeps until `release`, and
// `commit` zeroes its range.
unsafe impl Source for Memory {
    fn page_bytes(&self) -> usize {
        PAGE
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        admit("reserve")?;
        let (start, block) = reserve(layout);
        ledger::with(|ledger| ledger.reservations.insert(start.addr().get(), block));
        Ok(start)
    }

    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        admit("commit")?;
        let range = start.addr().get()..start.addr().get() + bytes;
        ledger::with(|ledger| {
            assert!(!ledger.commits.iter().any(|(&at, len)| overlap(&(at..at + len), &range)));
            ledger.commits.insert(range.start, bytes);
        });
        // SAFETY: the caller has reserved the range, and nothing uses it yet.
        unsafe { start.write_bytes(0, bytes) };
        Ok(())
    }

    unsafe fn decommit(&self, start: NonNull<u8>, bytes: usize) {
        ledger::with(|ledger| {
            ledger.assert_unused(start, bytes);
            assert_eq!(ledger.commits.remove(&start.addr().get()), Some(bytes));
        });
        // SAFETY: it is still allocated, and no longer used.
        unsafe { start.write_bytes(0xdd, bytes) };
    }

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        let range = start.addr().get()..start.addr().get() + layout.size();
        ledger::with(|ledger| {
            ledger.assert_unused(start, layout.size());
            assert_eq!(
                ledger.reservations.remove(&range.start).unwrap().memory().len(),
                range.len()
            );
            ledger.commits.retain(|at, _| !range.contains(at));
        });
    }

    fn gives_chunks(&self) -> bool {
        *self == Self::Chunks
    }

    unsafe fn zero(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: the range is committed, and the caller's alone.
        admit("zero").map(|()| unsafe { start.write_bytes(0, bytes) })
    }

    unsafe fn copy(&self, from: NonNull<u8>, to: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: the ranges are committed, disjoint and the caller's alone.
        admit("copy").map(|()| unsafe { to.copy_from_nonoverlapping(from, bytes) })
    }

    fn confirm(&self, _: NonNull<u8>, _: usize) -> Result<()> {
        admit("confirm")
    }

    /// The handle is the reservation's place in the ledger.
    fn sharing(&self, address: NonNull<u8>) -> Option<Sharing> {
        let Self::Shared(id) = *self else { return None };
        let start = ledger::with(|it| {
            it.reservations.range(..=address.addr().get()).last().map(|it| *it.0)
        });
        Some(Sharing { handle: start? as isize, id })
    }
}

/// A device. Local keys count from 1 across all of them, and a remote key is its local one's complement.
#[derive(Debug)]
pub struct Card;

impl Card {
    pub(super) fn register_as(span: &Span, address: u64) -> Result<Registration> {
        admit("register")?;
        let Span { start, bytes, remote_rights: rights, .. } = *span;
        ledger::with(|ledger| {
            ledger.last_key += 1;
            let key = ledger.last_key;
            let registered = Registered { start, bytes, address, rights, is_stuck: false };
            ledger.registrations.insert(key, registered);
            Ok(Registration::new(LocalKey(key), RemoteKey(!key), 0))
        })
    }
}

// SAFETY: memory is touched only by the rig's adapter, which looks each key up in the ledger.
unsafe impl Device for Card {
    unsafe fn register(&self, span: &Span) -> Result<Registration> {
        Self::register_as(span, span.start.addr().get() as u64)
    }

    unsafe fn deregister(&self, registration: Registration) -> Result<()> {
        let (key, admitted) = (registration.local_key.0, admit("deregister"));
        ledger::with(|ledger| {
            let registered = ledger.registrations.remove(&key).expect("a live registration");
            if admitted.is_err() {
                ledger.registrations.insert(key, Registered { is_stuck: true, ..registered });
            }
        });
        admitted
    }
}
