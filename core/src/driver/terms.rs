//! What a queue and a driver tell each other about themselves, and about windows.

use core::ptr::NonNull;

use crate::{Buf, Rights, Span};

/// What a queue needs to know about a driver.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DriverInfo {
    /// What [`Queue::transport`](crate::Queue::transport) shows.
    pub name: &'static str,
    /// Marks the driver's part of addresses and tokens. rdmem keeps those below 1,024 for itself.
    pub id: u16,
    /// Of the drivers that reach a peer or a file, the highest wins. Shared memory has 100,
    /// a NIC 50, and the default is 0.
    pub priority: u8,
    /// The most bytes that a piece may have. The default is 1 MiB.
    pub max_piece_bytes: usize,
    /// Whether it does fetch-add and compare-and-swap. The default is false.
    pub atomics: bool,
    /// Whether it opens files instead of reaching peers. The default is false.
    pub for_files: bool,
    /// Whether its atomics are atomic with those of the CPU, and so of other drivers.
    pub(crate) atomics_mix: bool,
    /// Whether it is offered each piece at once, and itself keeps the order that `Op` promises.
    /// It then finishes no piece short, and puts back only the last that it took, or a get that
    /// nothing but puts and gets has followed.
    pub(crate) keeps_order: bool,
}

impl DriverInfo {
    /// The defaults. Set the other fields afterwards.
    pub const fn new(name: &'static str, id: u16) -> Self {
        Self {
            name,
            id,
            priority: 0,
            max_piece_bytes: 1 << 20,
            atomics: false,
            for_files: false,
            atomics_mix: true,
            keeps_order: false,
        }
    }
}

/// The sizes of a queue. Every slot number is less than the size of its kind.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Capacity {
    /// Endpoints.
    pub peers: usize,
    /// Files. Their slots follow those of the endpoints.
    pub files: usize,
    /// The queue's own windows.
    pub windows: usize,
    /// Peers' windows.
    pub remotes: usize,
    /// Pieces that can be unfinished at once.
    pub pieces: usize,
    /// Those of one file.
    pub pieces_per_file: usize,
    /// The segments of a file's piece.
    pub segments: usize,
}

macro_rules! slot {
    ($($(#[$doc:meta])+ $name:ident;)+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) u32);

        impl $name {
            /// A small number to index a table with. The queue reuses it once it is free.
            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    )+};
}

slot! {
    /// Names an endpoint or a file to a driver.
    PeerSlot;
    /// Names one of the queue's own windows to a driver.
    WindowSlot;
    /// Names a peer's window to a driver.
    RemoteSlot;
}

/// A window that is being exposed.
#[derive(Debug)]
pub struct Exposure<'a> {
    pub(crate) slot: WindowSlot,
    pub(crate) key: u64,
    pub(crate) rights: Rights,
    pub(crate) buf: &'a Buf,
}

impl Exposure<'_> {
    /// The name that `revoke` will be given.
    pub fn slot(&self) -> WindowSlot {
        self.slot
    }

    /// The key that peers will claim. It is never zero.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// The memory, and what peers may do to it.
    pub fn span(&self) -> Span {
        let writable = self.buf.origin().check_writable().is_ok();
        let span = Span::new(self.start(), self.buf.len(), self.rights, writable);
        self.buf.origin().arena().map_or(span, |arena| span.in_source(arena.source()))
    }

    /// False for memory that only a device can address.
    pub fn cpu_can_access(&self) -> bool {
        self.buf.check_cpu_access(false).is_ok()
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        self.buf.extent().start
    }
}

/// What a token says about a peer's window. Anyone can make up a token, so trust none of it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Claim {
    /// The name that pieces and `release` will use.
    pub slot: RemoteSlot,
    /// Whose window it is.
    pub peer: PeerSlot,
    /// Its key.
    pub key: u64,
    /// Its length. The queue keeps every piece within this.
    pub bytes: u64,
    /// Its rights. The queue keeps every piece within these.
    pub rights: Rights,
}
