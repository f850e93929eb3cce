//! What the shared-memory driver needs from an operating system.
#![expect(unsafe_code)]

use core::ptr::NonNull;

use crate::driver::{PeerSlot, Section, WaitHandle};
use crate::{Error, Result, Sharing};

/// The system calls behind the driver. None of them blocks, except `barrier`.
///
/// # Safety
///
/// - A mapping is aligned to a page. What `Mapping::back` has succeeded for, and all of one from
///   `create`, stays accessible until it is dropped, whatever any peer does. It can be written if it came from `create`, or from `map` with `writable`.
/// - `News::Gone` means that the peer will never touch our memory again.
/// - When `barrier` returns true, every thread of every process has executed a full fence since
///   it was called.
pub unsafe trait System: Send + 'static {
    /// A piece of memory that can be passed to another process.
    type Object: Send;
    /// An object, mapped whole.
    type Mapping: Mapping;

    /// Makes zeroed memory, which peers can write to only if `writable`.
    fn create(&mut self, bytes: usize, writable: bool) -> Result<(Self::Object, Self::Mapping)>;

    /// Takes a reference of its own to an arena's memory.
    ///
    /// # Safety
    ///
    /// The source that gave `sharing` is alive.
    unsafe fn adopt(&mut self, sharing: Sharing) -> Result<Self::Object>;

    /// Maps what a peer has sent.
    fn map(&mut self, object: &Self::Object, writable: bool) -> Result<Self::Mapping>;

    /// Makes an endpoint that one peer can connect to.
    fn listen(&mut self, peer: PeerSlot, address: &mut Section<'_>) -> Result<()>;

    /// Connects to the peer's endpoint. `send` works at once, and `news` once the peer has connected.
    fn connect(&mut self, peer: PeerSlot, address: &[u8]) -> Result<()>;

    /// Passes an object to the peer. False means: try again later.
    fn send(&mut self, peer: PeerSlot, label: u64, object: &Self::Object) -> Result<bool>;

    /// Copies all of `local` to `address` in the peer's process, or from there unless `put`.
    ///
    /// # Safety
    ///
    /// `local` is the caller's to read, or to write unless `put`. The peer has exposed the rest.
    unsafe fn copy(
        &mut self,
        _peer: PeerSlot,
        _local: *mut [u8],
        _address: usize,
        _put: bool,
    ) -> Result<()> {
        Err(crate::error!(
            Unsupported,
            "this system cannot copy between processes; expose shared pages"
        ))
    }

    /// Makes the peer's wait handle ready.
    fn wake(&mut self, peer: PeerSlot);

    /// The next thing that has happened, if any has.
    fn news(&mut self) -> Option<(PeerSlot, News<Self::Object>)>;

    /// Ends an endpoint. The peer gets `News::Gone`.
    fn close(&mut self, peer: PeerSlot);

    /// Ready while `news` has anything to say.
    fn wait_handle(&self) -> Option<WaitHandle>;

    /// The time, without a system call. A coarse reading is cheaper and may lag by a few ms.
    fn now_ns(&self, coarse: bool) -> u64;

    /// Whether `barrier` can be expected to work.
    fn has_barrier(&self) -> bool;

    /// Makes every processor fence.
    fn barrier(&mut self) -> bool;

    /// True in a forked child, which must leave its parent's connections alone.
    fn is_inherited(&self) -> bool;
}

/// Memory that is unmapped when this is dropped.
pub trait Mapping: Send + Sync + 'static {
    /// All of it.
    fn memory(&self) -> NonNull<[u8]>;

    /// Makes sure that there is memory behind a range of it, where a hole would not read as zeros.
    fn back(&self, _offset: usize, _bytes: usize) -> Result<()> {
        Ok(())
    }
}

/// Something that a peer did.
#[derive(Debug)]
pub enum News<O> {
    /// It sent an object with a label.
    Object(u64, O),
    /// It woke us, or did something else that needs no answer.
    Nothing,
    /// The connection is of no more use, though the peer may still be running.
    Broken(Error),
    /// It has died or closed its end.
    Gone,
}
