//! Proves that peers have left a window, or a connection, that has been shut.
#![deny(unsafe_code)]

use super::{ShmDriver, System};

/// One of our own windows.
#[derive(Default)]
pub(super) struct Exposed {
    pub(super) key: usize,
    pub(super) segment: u64,
    /// The driver's count of shuttings when the gate was shut.
    pub(super) shut_at: Option<u64>,
    /// The peers of all links below this one have been seen outside since then.
    pub(super) links_cleared: usize,
}

impl<S: System> ShmDriver<S> {
    /// Whether the peer of link `index` is outside `window` (its slot and key), or all windows,
    /// and can never enter again. They were shut when the count of shuttings was `shut_at`.
    pub(super) fn has_left(
        &mut self,
        index: usize,
        window: Option<(usize, usize)>,
        shut_at: u64,
    ) -> bool {
        let Some(link) = self.links[index].as_ref().filter(|link| !link.left) else { return true };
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
