//! Imports peers' windows, and checks each request against them.

use super::peers::NOT_CONNECTED;
use super::records::Import;
use super::{Engine, Lane, Peer, Queue, Transport};
use crate::driver::{Claim, RemoteSlot};
use crate::meta::Id;
use crate::window::check_range;
use crate::wire::Parsed;
use crate::{Result, Rights, ensure, error};

/// Names a peer's window, in the queue that imported it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    start: Target,
    key: u64,
    bytes: u64,
    rights: Rights,
    peer: Peer,
}

/// A place in a peer's window. Its range is checked when it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub(super) index: u32,
    pub(super) stamp: u64,
    pub(super) offset: u64,
}

impl Remote {
    /// The place `offset` bytes into the window.
    #[inline]
    pub fn at(&self, offset: u64) -> Target {
        Target { offset, ..self.start }
    }

    /// The window's key.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// The window's length in bytes.
    #[expect(clippy::len_without_is_empty, reason = "no window is empty")]
    pub fn len(&self) -> u64 {
        self.bytes
    }

    /// What we may do to it.
    pub fn rights(&self) -> Rights {
        self.rights
    }

    /// Whose it is.
    pub fn peer(&self) -> Peer {
        self.peer
    }
}

impl Engine {
    #[inline]
    pub(super) fn import(&self, target: Target) -> Result<(Id<Import>, Id<Lane>)> {
        self.find_import(target).ok_or(error!(
            WrongOwner,
            "this remote window was released or disconnected, or belongs to another queue; \
             import its token here"
        ))
    }

    #[inline(always)]
    pub(super) fn find_import(&self, target: Target) -> Option<(Id<Import>, Id<Lane>)> {
        let id = self.imports.id(target.index as usize)?;
        let import = Some(&self.imports[id]).filter(|it| it.stamp == target.stamp)?;
        Some((id, import.lane?))
    }

    /// Checks that a request may do `needed` to `bytes` at the target.
    #[inline]
    pub(super) fn admit(
        &self,
        target: Target,
        bytes: u64,
        needed: Rights,
    ) -> Result<(Id<Import>, Id<Lane>)> {
        let (id, lane) = self.import(target)?;
        let import = &self.imports[id];
        if !import.rights.contains(needed) {
            return Err(match needed {
                Rights::READ => error!(Denied, "a get needs a window exposed with `Rights::READ`"),
                Rights::WRITE => {
                    error!(Denied, "a put needs a window exposed with `Rights::WRITE`")
                }
                _ => error!(Denied, "an atomic needs a window exposed with `Rights::ATOMIC`"),
            });
        }
        check_range(target.offset, bytes, import.bytes)?;
        self.check_connected(lane)?;
        Ok((id, lane))
    }
}

impl Queue {
    /// Takes the token of one of `peer`'s windows, to put into it and get from it.
    pub fn import(&mut self, peer: Peer, token: &[u8]) -> Result<Remote> {
        let lane = self.engine.lane(peer)?;
        let token @ Parsed { key, bytes, rights, .. } = Parsed::token(token)?;
        self.engine.check_connected(lane)?;
        let stamp = self.next_stamp();
        let transport = self.engine.lanes[lane].transport(&mut self.transports);
        let Transport { driver, info, .. } = transport.ok_or(NOT_CONNECTED)?;
        ensure!(
            token.queue == self.engine.lanes[lane].peer_queue,
            WrongOwner,
            "the token comes from another queue than this peer's; import it with the right peer"
        );
        let section = token.section(info.id).ok_or(error!(
            Unsupported,
            "the peer's transport cannot reach this window; \
             its owner must take the buffer from an arena that the transport made"
        ))?;
        let id = self.engine.imports.take().ok_or(error!(
            Exhausted,
            "the queue has all its {} remote windows; release one or raise `max_remotes`",
            self.engine.imports.capacity()
        ))?;
        let index = id.index() as u32;
        let peer_slot = crate::driver::PeerSlot(lane.index() as u32);
        let claim = Claim { slot: RemoteSlot(index), peer: peer_slot, key, bytes, rights };
        driver.import(&claim, section).inspect_err(|_| self.engine.imports.give(id))?;

        let Engine { imports, lanes, .. } = &mut self.engine;
        let poster = driver.poster(claim.slot).filter(|_| rights.contains(Rights::WRITE));
        imports[id] =
            Import { stamp, bytes, rights, poster, lane: Some(lane), ..Import::default() };
        imports.append(&mut lanes[lane].imports, id);
        lanes[lane].holds += 1;
        Ok(Remote { start: Target { index, stamp, offset: 0 }, key, bytes, rights, peer })
    }

    /// Frees the place of an imported window. Requests already submitted to it go on.
    pub fn release(&mut self, remote: Remote) -> Result<()> {
        self.engine.import(remote.start).map(|(id, _)| self.release_import(id))
    }

    pub(super) fn release_import(&mut self, id: Id<Import>) {
        let Engine { imports, lanes, retired, .. } = &mut self.engine;
        (imports[id].stamp, imports[id].unfenced_limit, imports[id].poster) = (0, 0, None);
        if let Some(lane) = imports[id].lane {
            imports.unlink(&mut lanes[lane].imports, id);
            if let Some(direct) = imports[id].direct.take()
                && let Some(transport) = lanes[lane].transport(&mut self.transports)
            {
                transport.driver.retire(direct);
            }
        }
        if imports[id].jobs == 0 {
            imports.append(retired, id);
            self.forget_retired_imports();
        }
    }

    pub(super) fn forget_retired_imports(&mut self) {
        let Engine { imports, lanes, retired, .. } = &mut self.engine;
        while let Some(id) = imports.pop(retired) {
            if let Some(lane) = imports[id].lane.take()
                && let Some(transport) = lanes[lane].transport(&mut self.transports)
            {
                transport.driver.release(RemoteSlot(id.index() as u32));
                lanes[lane].holds -= 1;
            }
            imports.give(id);
        }
    }
}
