//! Makes any call of a driver fail, and enters what the driver has open in the ledger.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::time::Duration;

use rdmem::driver::{
    Capacity, Claim, Driver, DriverInfo, Exposure, FileName, PeerSlot, PieceId, RemoteSlot,
    Reports, Section, WaitHandle, WindowSlot, Work,
};
use rdmem::{FileInfo, FileMode, Result};

use super::ledger::{self, Tally};
use super::plan::admit;

/// A driver whose slots stay in the ledger unless the queue ends them.
#[derive(Debug)]
pub struct Faulty<D> {
    inner: D,
    peers: BTreeMap<PeerSlot, ManuallyDrop<Tally>>,
    remotes: BTreeMap<RemoteSlot, ManuallyDrop<Tally>>,
    windows: BTreeMap<WindowSlot, Range<usize>>,
}

impl<D> Faulty<D> {
    /// Wraps a driver.
    pub fn new(inner: D) -> Self {
        Self { inner, peers: BTreeMap::new(), remotes: BTreeMap::new(), windows: BTreeMap::new() }
    }
}

fn enter<K: Ord>(slots: &mut BTreeMap<K, ManuallyDrop<Tally>>, slot: K, name: &'static str) {
    assert!(
        slots.insert(slot, ManuallyDrop::new(Tally::new(name))).is_none(),
        "a live {name}'s slot"
    );
}

fn strike<K: Ord>(slots: &mut BTreeMap<K, ManuallyDrop<Tally>>, slot: K) {
    ManuallyDrop::into_inner(slots.remove(&slot).expect("a live slot"));
}

// SAFETY: it touches no memory, and says that `inner` has let go of something only when that does.
unsafe impl<D: Driver> Driver for Faulty<D> {
    fn info(&self) -> DriverInfo {
        self.inner.info()
    }

    fn attach(&mut self, capacity: &Capacity) -> Result<()> {
        admit("attach").and_then(|()| self.inner.attach(capacity))
    }

    fn open(&mut self, peer: PeerSlot, address: &mut Section<'_>) -> Result<()> {
        admit("open")?;
        self.inner.open(peer, address).map(|()| enter(&mut self.peers, peer, "endpoint"))
    }

    fn connect(&mut self, peer: PeerSlot, address: &[u8]) -> Result<()> {
        admit("connect").and_then(|()| self.inner.connect(peer, address))
    }

    fn open_file(
        &mut self,
        slot: PeerSlot,
        name: FileName<'_>,
        mode: FileMode,
    ) -> Result<Option<FileInfo>> {
        admit("open file")?;
        Ok(self
            .inner
            .open_file(slot, name, mode)?
            .inspect(|_| enter(&mut self.peers, slot, "file")))
    }

    fn close(&mut self, peer: PeerSlot) -> bool {
        let is_closed = admit("close").is_ok() && self.inner.close(peer);
        is_closed.then(|| strike(&mut self.peers, peer)).is_some()
    }

    fn expose(&mut self, window: &Exposure<'_>, token: &mut Section<'_>) -> Result<()> {
        admit("expose").and_then(|()| self.inner.expose(window, token))?;
        let start = window.span().start.addr().get();
        let range = start..start + window.span().bytes;
        assert_eq!(self.windows.insert(window.slot(), range.clone()), None);
        ledger::with(|ledger| ledger.windows.push(range));
        Ok(())
    }

    fn revoke(&mut self, window: WindowSlot) -> bool {
        let is_revoked = admit("revoke").is_ok() && self.inner.revoke(window);
        if is_revoked {
            let range = self.windows.remove(&window).expect("a live slot");
            ledger::with(|it| {
                it.windows.remove(it.windows.iter().position(|it| *it == range).unwrap())
            });
        }
        is_revoked
    }

    fn import(&mut self, claim: &Claim, token: &[u8]) -> Result<()> {
        admit("import")?;
        self.inner.import(claim, token).map(|()| enter(&mut self.remotes, claim.slot, "remote"))
    }

    fn release(&mut self, remote: RemoteSlot) {
        strike(&mut self.remotes, remote);
        self.inner.release(remote);
    }

    /// Fails the first piece, or has it offered again with the rest.
    fn start(&mut self, work: &mut Work<'_>) {
        if let Some(piece) = work.next() {
            match admit("piece") {
                Ok(()) => work.reports().put_back(piece.id()),
                Err(error) => work.reports().finish(piece.id(), Err(error)),
            }
        }
        self.inner.start(work);
    }

    fn cancel(&mut self, piece: PieceId) {
        self.inner.cancel(piece);
    }

    /// It can lose its endpoints, or report nothing.
    fn poll(&mut self, reports: &mut Reports<'_>) {
        for &peer in self.peers.keys() {
            admit("keep").unwrap_or_else(|error| reports.lost(peer, error));
        }
        if self.peers.is_empty() || admit("poll").is_ok() {
            self.inner.poll(reports);
        }
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        self.inner.wait_handle()
    }

    /// It always lets the queue sleep, or a failing `poll` would stop the clock.
    fn arm(&mut self) -> Option<Duration> {
        self.inner.arm().map(|nap| nap.max(Duration::from_micros(1)))
    }

    fn disarm(&mut self) {
        self.inner.disarm();
    }
}
