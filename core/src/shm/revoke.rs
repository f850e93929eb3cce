//! Proves that peers have left a window, or a connection, that has been shut.

use super::{ShmDriver, System};
use crate::direct::Door;
use crate::driver::WindowSlot;

/// One of our own windows.
#[derive(Clone, Copy, Default)]
pub(super) struct Exposed {
    pub(super) key: usize,
    pub(super) segment: u64,
    /// The driver's count of shuttings when the gate was shut.
    pub(super) shut_at: Option<u64>,
    /// The peers of all links below this one have been seen outside since then.
    pub(super) links_cleared: usize,
}

impl<S: System> ShmDriver<S> {
    /// Shuts a window if it is open, and gives something once every peer has left it.
    pub(super) fn advance_revoke(&mut self, window: WindowSlot) -> Option<()> {
        let slot = window.index();
        let Exposed { key, segment, shut_at, links_cleared } = *self.windows.get(slot)?;
        if shut_at.is_none() {
            Door::shut_gate(&self.listing(window)?.gate);
            self.shuttings += 1;
        }
        let shut_at = *self.windows.get_mut(slot)?.shut_at.get_or_insert(self.shuttings);
        let mut links = links_cleared..self.links.len();
        if let Some(inside) = links.find(|&link| !self.has_left(link, Some((slot, key)), shut_at)) {
            self.windows.get_mut(slot)?.links_cleared = inside;
            return None;
        }
        self.segments.leave(segment);
        Some(())
    }

    /// Whether the peer of link `index` is outside `window` (its slot and key), or all windows,
    /// and can never enter again. They were shut when the count of shuttings was `shut_at`.
    pub(super) fn has_left(
        &mut self,
        index: usize,
        window: Option<(usize, usize)>,
        shut_at: u64,
    ) -> bool {
        let Some(link) = self.link(index).filter(|link| !link.left) else { return true };
        let door = &link.inbox.door.0;
        if shut_at > self.barrier_at && door.needs_barrier(window.map(|(slot, _)| slot)) {
            // The next poll pays, once for everything that has been shut by then.
            self.barrier_wanted = true;
            return false;
        }
        let inside = door.inside();
        inside == 0 || window.is_some_and(|(_, key)| inside != key)
    }

    #[cold]
    pub(super) fn pay_for_barrier(&mut self) {
        self.barrier_wanted = false;
        if self.system.barrier() {
            self.barrier_at = self.shuttings;
        }
    }
}
