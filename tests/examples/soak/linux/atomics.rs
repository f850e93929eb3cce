//! Atomics whose every result is known, so that one which is lost or repeated shows in the next.

use super::ledger::Work;
use super::link::{Link, Session};
use super::stock::GUARD_BYTES;
use super::tally::Tally;
use super::worker::Worker;

/// Our 16 bits of the word that all a worker's peers add to. No sum carries out of them.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Unknown,
    BeingFetched,
    /// What it holds after our last addition.
    Holds(u16),
}

impl Worker {
    fn field_shift(&self) -> u32 {
        self.member.number as u32 * u16::BITS
    }

    pub(super) fn fetch_add(&mut self, link: &mut Link) -> Option<()> {
        let (far, new) = (link.far.as_mut()?, self.rng.u16(..));
        let (old, addend);
        (old, addend, far.field) = match far.field {
            Field::Unknown => (None, 0, Field::BeingFetched),
            Field::BeingFetched => return None,
            Field::Holds(old) => {
                (Some(old), u64::from(new).wrapping_sub(old.into()), Field::Holds(new))
            }
        };
        let addend = (addend << u32::from(self.member.plants("atomic"))) << self.field_shift();
        let terms = self.terms(Some(link.session));
        let submitted = terms.on(self.queue.fetch_add(far.contended.at(0), addend)).submit();
        self.enter(terms, Work::FetchAdd(old), submitted.map_err(|error| (error, Vec::new())));
        Some(())
    }

    pub(super) fn finish_fetch_add(
        &mut self,
        session: Option<Session>,
        old: Option<u16>,
        word: Option<u64>,
    ) {
        let found = word.map(|word| (word >> self.field_shift()) as u16);
        let link = self.links.iter_mut().flatten().find(|link| Some(link.session) == session);
        if let Some(far) = link.and_then(|link| link.far.as_mut()).filter(|_| old.is_none()) {
            far.field = found.map_or(Field::Unknown, Field::Holds);
        }
        if let Some((found, old)) = found.zip(old) {
            assert_eq!(found, old, "a wrong result of a fetch-add");
            self.desk.count(Tally::FetchAdds);
        }
    }

    /// One in four expects a wrong value, and must change nothing.
    pub(super) fn compare_swap(&mut self, link: &mut Link) -> Option<()> {
        let (far, new) = (link.far.as_mut()?, self.rng.u64(..));
        let (old, expected) = (far.word, far.word ^ u64::from(self.rng.u8(..4) == 0));
        far.word = if expected == old { new } else { old };
        let (terms, word) = (self.terms(Some(link.session)), far.mail.at(GUARD_BYTES as u64));
        let submitted = terms.on(self.queue.compare_swap(word, expected, new)).submit();
        self.enter(terms, Work::CompareSwap(old), submitted.map_err(|error| (error, Vec::new())));
        Some(())
    }

    pub(super) fn finish_compare_swap(&self, old: u64, found: Option<u64>) {
        if let Some(found) = found {
            assert_eq!(found, old, "a wrong result of a compare-and-swap");
            self.desk.count(Tally::CompareSwaps);
        }
    }
}
