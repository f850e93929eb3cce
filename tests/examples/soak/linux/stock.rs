//! A worker's buffers: drawn from every sort of memory, and watched for a while after they return.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;
use rdmem_linux::{Access, Buf, CacheReader, ErrorKind, Magazine};
use rdmem_tests::pattern;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::board::Desk;
use super::member::Member;
use super::tally::Tally;

/// The bytes at each end of a buffer that no request names.
pub(super) const GUARD_BYTES: usize = 64;

const POISON: u8 = 0xdd;
const QUARANTINED_BUFS: usize = 12;
const IDLE_MAPPINGS: usize = 16;

/// Pages that rdmem did not allocate.
pub(super) struct Mapping {
    address: usize,
    bytes: usize,
}

impl Mapping {
    fn new(bytes: usize) -> Self {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the system chooses the address.
        let start =
            unsafe { mmap_anonymous(std::ptr::null_mut(), bytes, rights, MapFlags::PRIVATE) };
        Self { address: start.unwrap().expose_provenance(), bytes }
    }

    fn at(&self, offset: usize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address + offset)
    }

    pub(super) fn unmap(self, member: &Member) {
        if !member.is_watched {
            member.cache.invalidate(self.at(0), self.bytes);
        }
        // SAFETY: the pages are ours, and `Stock::free` has dropped the only buffer in them.
        unsafe { munmap(self.at(0).cast(), self.bytes) }.unwrap();
    }
}

/// What we know of a buffer while the queue has it.
pub(super) struct Receipt {
    /// What it must hold when it comes back.
    pub(super) expected: Vec<u8>,
    address: usize,
    mapping: Option<Mapping>,
}

impl Receipt {
    /// Accepts whatever a part of the buffer holds now.
    pub(super) fn accept(&mut self, buf: &Buf, part: Range<usize>) {
        self.expected[part.clone()].copy_from_slice(&buf.bytes().unwrap()[part]);
    }
}

pub(super) struct Stock {
    member: &'static Member,
    desk: &'static Desk,
    rng: Rng,
    magazine: Magazine,
    reader: CacheReader,
    /// Revoked buffers are rarer, and so stay longer in a line of their own.
    quarantines: [VecDeque<(Buf, Receipt)>; 2],
}

/// Sizes from 1 to `most`, about as many in each power of two.
pub(super) fn random_size(rng: &mut Rng, most: usize) -> usize {
    let limit = 2 << rng.u32(..=most.ilog2());
    rng.usize(1..=most.min(limit))
}

#[track_caller]
pub(super) fn assert_same(what: &str, found: &[u8], expected: &[u8]) {
    assert_eq!(found.len(), expected.len(), "the length of {what}");
    if found != expected {
        let wrong: Vec<_> = (0..found.len()).filter(|&at| found[at] != expected[at]).collect();
        let (first, last, count) = (wrong[0], wrong[wrong.len() - 1], wrong.len());
        let (is, not, len) = (found[first], expected[first], found.len());
        panic!("wrong bytes in {what}: {count} from {first} ({is}, not {not}) to {last} of {len}");
    }
}

impl Stock {
    pub(super) fn new(member: &'static Member, desk: &'static Desk, rng: Rng) -> Self {
        let (magazine, reader) = (member.pools[0].magazine(8), member.cache.reader());
        let (magazine, reader) = (magazine.unwrap(), reader.unwrap());
        Self { member, desk, rng, magazine, reader, quarantines: Default::default() }
    }

    /// A buffer of at least `bytes`, full of the seed's pattern.
    pub(super) fn any(&mut self, bytes: usize, seed: u64) -> (Buf, Receipt) {
        let pool = self.member.pools.iter().find(|pool| pool.block_bytes() >= bytes);
        let (tally, buf, mapping) = match (self.rng.u8(..8), pool) {
            (0, _) if let Some((buf, mapping)) = self.look_up(bytes) => {
                (Tally::CacheBufs, buf, Some(mapping))
            }
            (1, _) => {
                let (heap, first) = (&self.member.heap, random_size(&mut self.rng, 2 * bytes));
                let (mut buf, receipt) = self.on_heap(first, !seed);
                heap.realloc(&mut buf, bytes).unwrap();
                let kept = ..first.min(bytes);
                assert_same(
                    "a resized buffer",
                    &buf.bytes().unwrap()[kept],
                    &receipt.expected[kept],
                );
                (Tally::Reallocations, buf, None)
            }
            (2 | 3, _) if bytes <= self.member.pools[0].block_bytes() => {
                (Tally::MagazineBufs, self.magazine.alloc().unwrap(), None)
            }
            (2..6, Some(pool)) => (Tally::PoolBufs, pool.alloc().unwrap(), None),
            _ => return self.on_heap(bytes, seed),
        };
        self.desk.count(tally);
        fill(buf, seed, mapping)
    }

    /// A buffer of exactly `bytes`, full of the seed's pattern.
    pub(super) fn on_heap(&mut self, bytes: usize, seed: u64) -> (Buf, Receipt) {
        let align = 8 << self.rng.u32(..11);
        let buf = self.member.heap.alloc(bytes, align).unwrap();
        assert!(buf.as_ptr().addr().is_multiple_of(align));
        self.desk.count(Tally::HeapBufs);
        fill(buf, seed, None)
    }

    /// `None` if every entry of the cache is in use.
    fn look_up(&mut self, bytes: usize) -> Option<(Buf, Mapping)> {
        let idle = self.member.mappings.lock().unwrap().pop();
        let mapping = idle.unwrap_or_else(|| Mapping::new(2 * self.member.settings.slot_bytes));
        let start = mapping.at(random_size(&mut self.rng, mapping.bytes - bytes));
        // SAFETY: the range lies in the mapping, which nothing else uses until `free` has dropped
        // the buffer. `Mapping::unmap` invalidates it.
        match unsafe { self.reader.lookup(start, bytes, Access::READ | Access::WRITE) } {
            Ok(buf) => Some((buf, mapping)),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}");
                mapping.unmap(self.member);
                None
            }
        }
    }

    /// Checks a buffer that the queue has handed back. From now on nothing may write to it.
    pub(super) fn take_back(&mut self, mut buf: Buf, mut receipt: Receipt, was_window: bool) {
        assert_eq!(buf.as_ptr().addr(), receipt.address, "another buffer has come back");
        let what = if was_window { "a revoked window" } else { "a request's buffer" };
        assert_same(what, buf.bytes().unwrap(), &receipt.expected);
        self.desk.tally(Tally::CheckedBytes).add(buf.len() as u64);
        receipt.expected.fill(POISON);
        buf.bytes_mut().unwrap().fill(POISON);
        if was_window && self.member.plants("late") {
            buf.bytes_mut().unwrap()[GUARD_BYTES] = 0;
        }
        let line = &mut self.quarantines[usize::from(was_window)];
        line.push_back((buf, receipt));
        if line.len() > QUARANTINED_BUFS
            && let Some((buf, receipt)) = line.pop_front()
        {
            self.free(buf, receipt);
        }
    }

    fn free(&mut self, buf: Buf, receipt: Receipt) {
        assert_same("a buffer that had come back", buf.bytes().unwrap(), &receipt.expected);
        // It refuses all but its own pool's, which are then dropped.
        self.magazine.free(buf).ok();
        let Some(mapping) = receipt.mapping else { return };
        let mut idle = self.member.mappings.lock().unwrap();
        if idle.len() < IDLE_MAPPINGS && self.rng.u8(..8) > 0 {
            return idle.push(mapping);
        }
        drop(idle);
        mapping.unmap(self.member);
        self.desk.count(Tally::Unmappings);
    }

    pub(super) fn trim(&mut self) {
        match self.rng.u8(..5) {
            0 => _ = self.member.arena.trim(),
            1 => _ = self.member.cache.trim(),
            2 => _ = self.member.heap.trim(),
            3 => self.magazine.drain(),
            _ => _ = self.member.pools[self.rng.usize(..2)].trim(),
        }
        self.desk.count(Tally::Trims);
    }

    pub(super) fn free_all(&mut self) {
        for (buf, receipt) in std::mem::take(&mut self.quarantines).into_iter().flatten() {
            self.free(buf, receipt);
        }
        self.magazine.drain();
    }
}

fn fill(mut buf: Buf, seed: u64, mapping: Option<Mapping>) -> (Buf, Receipt) {
    let (expected, address) = (pattern(seed, buf.len()), buf.as_ptr().addr());
    buf.bytes_mut().unwrap().copy_from_slice(&expected);
    (buf, Receipt { expected, address, mapping })
}
