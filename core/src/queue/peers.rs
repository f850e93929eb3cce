//! Opens, connects and closes endpoints.

use super::{Engine, Lane, Queue};
use crate::driver::{DriverInfo, PeerSlot, disconnected};
use crate::meta::Id;
use crate::wire::{Parsed, Writer};
use crate::{Address, Error, ErrorKind, Result, ensure, error};

pub(super) const NOT_CONNECTED: Error = Error::new(
    ErrorKind::InvalidInput,
    "this endpoint is not connected; call `connect` with the peer's address first",
);

/// Names one endpoint of a queue, and so the process at its other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    index: u32,
    stamp: u64,
}

impl Peer {
    /// A number below the queue's `max_peers`, to index your own table with. It is reused after
    /// a disconnect.
    pub fn index(self) -> usize {
        self.index as usize
    }
}

impl Engine {
    pub(super) fn peer(&self, lane: Id<Lane>) -> Peer {
        Peer { index: lane.index() as u32, stamp: self.lanes[lane].stamp }
    }

    #[inline]
    pub(super) fn lane(&self, peer: Peer) -> Result<Id<Lane>> {
        let is_live = |&id: &Id<Lane>| {
            self.lanes[id].stamp == peer.stamp && self.lanes[id].is_open_endpoint()
        };
        self.lanes.id(peer.index()).filter(is_live).ok_or(error!(
            WrongOwner,
            "this peer has been disconnected, or belongs to another queue; make a new endpoint"
        ))
    }

    /// Fails unless the lane can take work.
    #[inline(always)]
    pub(super) fn check_connected(&self, lane: Id<Lane>) -> Result<()> {
        match &self.lanes[lane] {
            Lane { lost: Some(error), .. } => Err(*error),
            Lane { driver: Some(_), .. } => Ok(()),
            Lane { driver: None, .. } => Err(NOT_CONNECTED),
        }
    }
}

impl Queue {
    /// Makes an endpoint for one peer, and the address that the peer needs to connect to it.
    pub fn endpoint(&mut self) -> Result<(Peer, Address)> {
        let id = self.engine.lanes.take().ok_or(error!(
            Exhausted,
            "the queue has all its {} endpoints; disconnect one and poll, or raise `max_peers`",
            self.engine.lanes.capacity()
        ))?;
        self.engine.lanes[id] = Lane { stamp: self.next_stamp(), ..Lane::default() };
        let (peer, mut address) = (self.engine.peer(id), Writer::address(self.name));
        for (index, transport) in
            self.transports.iter_mut().enumerate().filter(|(_, it)| !it.info.for_files)
        {
            let opened = address.section(transport.info.id, |section| {
                transport.driver.open(PeerSlot(peer.index), section)
            });
            if let Err(error) = opened {
                self.close_lane(id);
                return Err(error);
            }
            self.engine.lanes[id].open_drivers |= 1 << index;
        }
        Ok((peer, address.into_address()))
    }

    /// Connects an endpoint to the one with this address, which must connect to ours in turn.
    ///
    /// It never blocks. You can import and submit at once; the work starts when both sides have
    /// called this. Of the transports that reach the peer, the one of highest priority is used.
    pub fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        self.connect_among(peer, address, |_| true)
    }

    /// As [`connect`](Self::connect), over the transport of this name and no other. The peer must
    /// choose the same. Letter case and surrounding spaces do not matter.
    pub fn connect_via(&mut self, peer: Peer, address: &[u8], transport: &str) -> Result<()> {
        let is_named = |name: &str| name.eq_ignore_ascii_case(transport.trim());
        ensure!(
            self.transports.iter().any(|it| !it.info.for_files && is_named(it.info.name)),
            Unsupported,
            "the queue has no transport of that name; open it, or name one that it has"
        );
        self.connect_among(peer, address, is_named)
    }

    fn connect_among(
        &mut self,
        peer: Peer,
        address: &[u8],
        allowed: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let id = self.engine.lane(peer)?;
        let address = Parsed::address(address)?;
        ensure!(
            self.engine.lanes[id].driver.is_none(),
            InvalidInput,
            "this endpoint is connected already; make a new endpoint for each peer"
        );
        let slot = PeerSlot(peer.index);
        let mut first_failure = None;
        for (index, transport) in self.transports.iter_mut().enumerate() {
            let section = address.section(transport.info.id);
            let Some(section) =
                section.filter(|_| !transport.info.for_files && allowed(transport.info.name))
            else {
                continue;
            };
            match transport.driver.connect(slot, section) {
                Err(error) if error.kind() == ErrorKind::Unreachable => {
                    first_failure.get_or_insert(error);
                }
                Err(error) => return Err(error),
                Ok(()) => {
                    let lane = &mut self.engine.lanes[id];
                    (lane.driver, lane.peer_queue) = (Some(index), address.queue);
                    lane.max_piece_bytes = transport.info.max_piece_bytes;
                    lane.keeps_order = transport.info.keeps_order;
                    transport.peers += 1;
                    let others = lane.open_drivers & !(1 << index);
                    let unclosed = self.retain_drivers(others, |driver| driver.close(slot));
                    self.engine.lanes[id].open_drivers = unclosed | 1 << index;
                    return self.check_atomics_mix(0).inspect_err(|_| self.close_lane(id));
                }
            }
        }
        Err(first_failure.unwrap_or(error!(
            Unreachable,
            "the peer's queue and this one have no transport in common; open the same on both"
        )))
    }

    /// The name of the transport that leads to a peer, such as `"shm"`, or why none does.
    pub fn transport(&self, peer: Peer) -> Result<&'static str> {
        Ok(self.info_of(self.engine.lane(peer)?)?.name)
    }

    /// Whether the transport to a peer has [`fetch_add`](Self::fetch_add) and
    /// [`compare_swap`](Self::compare_swap). NetworkDirect has neither.
    pub fn has_atomics(&self, peer: Peer) -> Result<bool> {
        Ok(self.info_of(self.engine.lane(peer)?)?.atomics)
    }

    /// What is known of the driver of a lane that can take work.
    #[inline]
    pub(super) fn info_of(&self, lane: Id<Lane>) -> Result<&DriverInfo> {
        self.engine.check_connected(lane)?;
        let transport = self.engine.lanes[lane].driver.and_then(|it| self.transports.get(it));
        transport.map(|it| &it.info).ok_or(NOT_CONNECTED)
    }

    /// Ends a connection, and releases the peer's windows. The peer gets `PeerLost`.
    ///
    /// Unfinished requests complete with an error, so flush first if they matter.
    pub fn disconnect(&mut self, peer: Peer) -> Result<()> {
        self.engine.lane(peer).map(|lane| self.close_lane(lane))
    }

    /// Fails if two transports could each act on one word with atomics that ignore the other's.
    pub(super) fn check_atomics_mix(&self, more_windows: usize) -> Result<()> {
        let used = || self.transports.iter().filter(|it| it.peers > 0 && it.info.atomics);
        ensure!(
            self.atomic_windows + more_windows == 0
                || used().count() < 2
                || used().all(|it| it.info.atomics_mix),
            Unsupported,
            "this NIC's atomics are not atomic with those of peers over shared memory; give a \
             queue that has windows for atomics one transport for all its peers"
        );
        Ok(())
    }

    pub(super) fn close_lane(&mut self, id: Id<Lane>) {
        if let Some(transport) = self.engine.lanes[id].transport(&mut self.transports) {
            transport.peers -= 1;
        }
        self.engine.lanes[id].closing = true;
        self.engine.lose(id, disconnected());
        while let Some(import) = self.engine.lanes[id].imports.first {
            self.release_import(import);
        }
        self.restart_retries();
        self.engine.list(id);
        self.unlist_if_idle(id);
    }

    /// Returns true once nothing names a closing lane, and no driver has it open.
    pub(super) fn advance_close(&mut self, id: Id<Lane>) -> bool {
        if self.engine.lanes[id].file.is_some() && self.engine.lanes[id].holds > 0 {
            return false;
        }
        let (slot, open) = (PeerSlot(id.index() as u32), self.engine.lanes[id].open_drivers);
        let open = self.retain_drivers(open, |driver| driver.close(slot));
        self.engine.lanes[id].open_drivers = open;
        open == 0 && self.engine.lanes[id].holds == 0
    }
}
