//! Peers, and the windows that they have exposed.
#![expect(unsafe_code)]

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::Arc;

use crate::args::{out, text};
use crate::handle::create;
use crate::object::Object;
use crate::query::*;
use crate::queue::{Endpoint, Queue};
use crate::status::{Result, call};
use crate::{rdmem_peer, rdmem_queue, rdmem_remote, rdmem_status};

/// What a peer needs to connect to one endpoint. Carry its bytes there however you like.
#[repr(C)]
#[derive(Debug)]
pub struct rdmem_address {
    /// The same on every system.
    pub bytes: [u8; 512],
}

/// What a peer needs to reach one window or ring. Carry its bytes there however you like.
#[repr(C)]
#[derive(Debug)]
pub struct rdmem_token {
    /// The same on every system.
    pub bytes: [u8; 256],
}

const _: () = assert!(size_of::<rdmem_address>() == rdmem::Address::MAX_BYTES);
const _: () = assert!(size_of::<rdmem_token>() == rdmem::Token::MAX_BYTES);

pub(crate) fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|place| bytes.get(place).copied().unwrap_or_default())
}

pub(crate) struct Peer {
    pub(crate) peer: rdmem::Peer,
    handle: rdmem_peer,
    queue: Arc<Queue>,
}

impl Object for Peer {
    fn end(self: Arc<Self>) -> Result {
        let mut state = self.queue.state.enter()?;
        state.peers[self.peer.index()].take_if(|endpoint| endpoint.peer == self.peer);
        state.backlog.retain(|news| !news.event.peer.is(self.handle));
        // It fails only if a refused `connect` has closed the endpoint already.
        state.queue.disconnect(self.peer).ok();
        Ok(())
    }

    fn number(&self, what: u32) -> Result<Option<usize>> {
        let has_atomics = || Ok(self.queue.state.enter()?.queue.has_atomics(self.peer)?.into());
        (what == RDMEM_HAS_ATOMICS).then(has_atomics).transpose()
    }

    fn describe(&self) -> Result<String> {
        Ok(self.queue.state.enter()?.queue.transport(self.peer)?.to_owned())
    }
}

pub(crate) struct Remote {
    pub(crate) remote: rdmem::Remote,
    pub(crate) queue: Arc<Queue>,
    _peer: Arc<Peer>,
}

impl Object for Remote {
    fn end(self: Arc<Self>) -> Result {
        Ok(self.queue.state.enter()?.queue.release(self.remote)?)
    }

    fn number(&self, what: u32) -> Result<Option<usize>> {
        Ok(match what {
            RDMEM_LENGTH => Some(self.remote.len() as usize),
            RDMEM_RIGHTS => Some(self.remote.rights().bits().into()),
            _ => None,
        })
    }
}

/// Makes an endpoint for one peer, and the address with which that peer connects to it, once.
/// `tag`, such as the peer's rank, comes back in the events that it causes.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_peer_create(
    queue: rdmem_queue,
    tag: u64,
    address: Option<&mut MaybeUninit<rdmem_address>>,
    peer: Option<&mut MaybeUninit<rdmem_peer>>,
) -> rdmem_status {
    let make = |handle| {
        let (queue, address) = (queue.share("queue")?, out("address", address)?);
        let mut state = queue.state.enter()?;
        let (peer, bytes) = state.queue.endpoint()?;
        let places = state.peers.len().max(peer.index() + 1);
        state.peers.resize(places, None);
        state.peers[peer.index()] = Some(Endpoint { peer, handle, tag });
        address.write(rdmem_address { bytes: padded(&bytes) });
        drop(state);
        Ok(Peer { peer, handle, queue })
    };
    call(|| create("peer", peer, make))
}

/// Connects an endpoint to the one with this address, which must connect to ours in turn. It never
/// blocks, and you can import and submit at once. `transport` is null for the best that reaches
/// the peer, or a name such as "verbs" that both sides pass.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_peer_connect(
    peer: rdmem_peer,
    address: Option<&rdmem_address>,
    transport: *const c_char,
) -> rdmem_status {
    call(|| {
        let (Peer { peer, queue, .. }, address) =
            (peer.get("peer")?, &out("address", address)?.bytes);
        let queue = &mut queue.state.enter()?.queue;
        // SAFETY: the header's rules.
        Ok(match unsafe { text("transport", transport) }? {
            Some(transport) => queue.connect_via(*peer, address, transport),
            None => queue.connect(*peer, address),
        }?)
    })
}

/// Takes the token of one of a peer's windows, to make it the target of requests.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_remote_import(
    peer: rdmem_peer,
    token: Option<&rdmem_token>,
    remote: Option<&mut MaybeUninit<rdmem_remote>>,
) -> rdmem_status {
    let import = |_| {
        let peer = peer.share("peer")?;
        let remote =
            peer.queue.state.enter()?.queue.import(peer.peer, &out("token", token)?.bytes)?;
        Ok(Remote { remote, queue: peer.queue.clone(), _peer: peer })
    };
    call(|| create("remote", remote, import))
}
