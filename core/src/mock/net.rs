//! The network between mock drivers: their endpoints and windows, and the moving of bytes.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;

use spin::mutex::SpinMutex;

use super::MockControl;
use crate::driver::{Op, Piece};
use crate::{Error, Result, Rights, Span, ensure, error, racy};

/// Joins the drivers that it makes. Clones are the same network.
#[derive(Clone, Default)]
pub struct MockNet(pub(super) Arc<SpinMutex<Fabric>>);

#[derive(Default)]
pub(super) struct Fabric {
    pub(super) endpoints: BTreeMap<u64, Endpoint>,
    pub(super) windows: BTreeMap<u64, (u64, Span)>,
    last_name: u64,
}

// SAFETY: a listed window stays valid, for any thread, until it is removed under the same lock.
unsafe impl Send for Fabric {}

pub(super) struct Endpoint {
    pub(super) owner: MockControl,
    pub(super) connected_to: Option<u64>,
    pub(super) notifications: VecDeque<u32>,
    pub(super) signalled: bool,
}

impl MockNet {
    /// A network with nobody on it.
    pub fn new() -> Self {
        Self::default()
    }
}

debug_fields!(MockNet: |this| { endpoints: this.0.lock().endpoints.len() });

pub(super) fn peer_gone() -> Error {
    error!(PeerLost, "the mock peer has died or disconnected; connect to a new one")
}

impl Fabric {
    pub(super) fn next_name(&mut self) -> u64 {
        self.last_name += 1;
        self.last_name
    }

    /// The endpoint that `name` is connected to, or `None` until that has connected in turn.
    pub(super) fn other_end(&mut self, name: u64) -> Result<Option<&mut Endpoint>> {
        let Some(other) = self.endpoints.get(&name).ok_or(peer_gone())?.connected_to else {
            return Ok(None);
        };
        let is_alive = |other: &&mut Endpoint| !other.owner.0.lock().faults.dead;
        let other = self.endpoints.get_mut(&other).filter(is_alive).ok_or(peer_gone())?;
        Ok((other.connected_to == Some(name)).then_some(other))
    }

    /// Does `bytes` of a piece from endpoint `name`, on a window's name and key. Returns what an
    /// atomic found.
    ///
    /// # Safety
    ///
    /// The piece has not been finished, and has at least `bytes`.
    pub(super) unsafe fn perform(
        &mut self,
        name: u64,
        window: (u64, u64),
        piece: &Piece,
        bytes: usize,
    ) -> Result<Option<u64>> {
        self.other_end(name)?;
        // SAFETY: the caller's duty.
        let local = unsafe { piece.local_for_cpu() }?;
        let place = |needed, bytes, align| self.place(window, needed, piece.offset(), bytes, align);
        // SAFETY: `place` checked the remote range and its alignment in a live window, and the
        // piece's request owns the local range.
        unsafe {
            match piece.op() {
                Op::Put => racy::copy(local, place(Rights::WRITE, bytes, 1)?, bytes),
                Op::Get => racy::copy(place(Rights::READ, bytes, 1)?, local, bytes),
                Op::Signal(value) => racy::set_flag(place(Rights::WRITE, 4, 4)?, value),
                Op::FetchAdd(addend) => {
                    return Ok(Some(update(place(Rights::ATOMIC, 8, 8)?, |old| {
                        old.wrapping_add(addend)
                    })));
                }
                Op::CompareSwap { expected, new } => {
                    let swap = |old| if old == expected { new } else { old };
                    return Ok(Some(update(place(Rights::ATOMIC, 8, 8)?, swap)));
                }
                Op::Flush | Op::Notify(_) => {}
                Op::Read | Op::Write | Op::Sync | Op::SyncData => return Err(Op::NOT_FOR_PEERS),
            }
        }
        match (piece.op(), self.other_end(name)?) {
            (Op::Notify(value), Some(other)) => other.notifications.push_back(value),
            (Op::Signal(_), Some(other)) => other.signalled = true,
            _ => {}
        }
        Ok(None)
    }

    /// Checks an access as a NIC would, whatever the token claimed.
    fn place(
        &self,
        (name, key): (u64, u64),
        needed: Rights,
        offset: u64,
        bytes: usize,
        align: usize,
    ) -> Result<*mut u8> {
        let window = self.windows.get(&name).filter(|(own_key, _)| *own_key == key);
        let (_, span) = window
            .ok_or(error!(Revoked, "the mock window has been revoked; ask for a new token"))?;
        ensure!(
            span.remote_rights.contains(needed),
            Denied,
            "the mock window lacks a right; expose it with more"
        );
        crate::window::check_range(offset, bytes as u64, span.bytes as u64)?;
        let at = span.start.as_ptr().wrapping_add(offset as usize);
        ensure!(
            at.addr().is_multiple_of(align),
            InvalidInput,
            "the word is not aligned to {} bytes",
            align
        );
        Ok(at)
    }
}

/// # Safety
///
/// `word` is aligned and accessible.
#[cfg(target_has_atomic = "64")]
unsafe fn update(word: *mut u8, change: impl Fn(u64) -> u64) -> u64 {
    use core::sync::atomic::{AtomicU64, Ordering::SeqCst};
    // SAFETY: the caller's duty.
    let word = unsafe { AtomicU64::from_ptr(word.cast()) };
    // SeqCst pairs with whatever the window's owner does through `Window::atomic_u64`.
    word.fetch_update(SeqCst, SeqCst, |old| Some(change(old))).unwrap_or_else(|old| old)
}

/// Here a window lends no atomic word, so the fabric's lock is enough.
///
/// # Safety
///
/// `word` is aligned and accessible.
#[cfg(not(target_has_atomic = "64"))]
unsafe fn update(word: *mut u8, change: impl FnOnce(u64) -> u64) -> u64 {
    // SAFETY: the caller's duty.
    unsafe {
        let old = word.cast::<u64>().read_volatile();
        word.cast::<u64>().write_volatile(change(old));
        old
    }
}
