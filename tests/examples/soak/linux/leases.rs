//! Short-lived windows in any sort of memory. The owner revokes one when it is returned, or
//! without warning while the borrower is using it.

use std::rc::Rc;

use rdmem_linux::{Remote, Rights};
use rdmem_tests::pattern;

use super::area::{Area, AreaHandle, Place, SLOTS};
use super::link::Link;
use super::messages::{LEASE_OFFER, LEASE_RETURN};
use super::stock::random_size;
use super::worker::Worker;

pub(super) struct Borrowed {
    remote: Remote,
    area: AreaHandle,
    uses_left: usize,
}

impl Worker {
    pub(super) fn lend_or_recall(&mut self, link: &mut Link) -> Option<()> {
        if link.is_lending {
            // Over a NIC this is apt to end the connection.
            let odds = if self.member.settings.is_verbs { 100 } else { 2 };
            let lent = link.lent.take_if(|_| self.rng.u8(..odds) == 0)?;
            self.revoke(lent, false);
            return Some(());
        }
        let slot_bytes = random_size(&mut self.rng, self.member.settings.slot_bytes / SLOTS);
        let seed = self.rng.u64(..);
        let (buf, receipt) = self.stock.any(Area::bytes_for(slot_bytes), seed);
        let window = self.queue.expose(buf, Rights::READ | Rights::WRITE).unwrap();
        link.outbox.push_back([&[LEASE_OFFER][..], &seed.to_le_bytes(), window.token()].concat());
        (link.is_lending, link.lent) = (true, Some((window, receipt)));
        Some(())
    }

    pub(super) fn on_lease_returned(&mut self, link: &mut Link) {
        assert!(std::mem::take(&mut link.is_lending));
        link.lent.take().into_iter().for_each(|lent| self.revoke(lent, false));
    }

    pub(super) fn borrow(&mut self, link: &mut Link, offer: &[u8]) {
        let (seed, token) = offer.split_first_chunk().unwrap();
        match self.queue.import(link.peer, token) {
            Ok(remote) => {
                let bytes = pattern(u64::from_le_bytes(*seed), remote.len() as usize);
                let area = Area::holding(Place::Lease(remote), bytes);
                link.borrowed =
                    Some(Borrowed { remote, area, uses_left: random_size(&mut self.rng, 32) });
            }
            Err(error) => {
                self.excuse(error, Some(link.session), true);
                link.outbox.push_back(vec![LEASE_RETURN]);
            }
        }
    }

    pub(super) fn use_lease(&mut self, link: &mut Link) -> Option<()> {
        let borrowed = link.borrowed.as_mut()?;
        if borrowed.uses_left > 0 {
            borrowed.uses_left -= 1;
            return self.transfer(&borrowed.area, Some(link.session));
        }
        let finished = link.borrowed.take_if(|it| Rc::strong_count(&it.area) == 1)?;
        self.queue.release(finished.remote).unwrap();
        link.outbox.push_back(vec![LEASE_RETURN]);
        Some(())
    }
}
