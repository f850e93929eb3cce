//! The endpoints of a shared-memory driver, by their slots.

use std::ops::{Deref, DerefMut};

use rdmem_core::Result;
use rdmem_core::driver::PeerSlot;
use rdmem_core::internal::error;

/// As a slice, it has each endpoint at its slot's index.
#[derive(Debug)]
pub struct Endpoints<E>(Vec<Option<E>>);

impl<E> Endpoints<E> {
    /// Gives a slot its endpoint.
    pub fn insert(&mut self, peer: PeerSlot, endpoint: E) {
        self.0.resize_with(self.0.len().max(peer.index() + 1), || None);
        self.0[peer.index()] = Some(endpoint);
    }

    /// The slot's endpoint, if it has one.
    pub fn of(&mut self, peer: PeerSlot) -> Result<&mut E> {
        let endpoint = self.0.get_mut(peer.index()).and_then(Option::as_mut);
        endpoint.ok_or(error!(InvalidInput, "the endpoint is closed; make a new one"))
    }

    /// Empties a slot.
    pub fn remove(&mut self, peer: PeerSlot) -> Option<E> {
        self.0.get_mut(peer.index())?.take()
    }
}

impl<E> Default for Endpoints<E> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<E> Deref for Endpoints<E> {
    type Target = [Option<E>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<E> DerefMut for Endpoints<E> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
