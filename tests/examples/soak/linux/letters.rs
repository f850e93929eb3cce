//! Numbered puts with a notification. The target must hear of each once and in order, and must
//! then find its bytes.

use fastrand::Rng;
use rdmem_linux::Queue;
use rdmem_tests::pattern;

use super::ledger::Work;
use super::link::{Link, Topic};
use super::stock::{GUARD_BYTES, assert_same, random_size};
use super::tally::Tally;
use super::worker::Worker;

const BOXES: u64 = 8;
const BOX_BYTES: usize = 4096;
/// A word for compare-and-swap comes first.
const BOXES_AT: usize = GUARD_BYTES + 8;
pub(super) const MAIL_BYTES: usize = BOXES_AT + BOXES as usize * BOX_BYTES + GUARD_BYTES;

/// Where the letter goes, and its length, which is whole words of its seed's pattern.
fn place(number: u64, seed: u64) -> (usize, usize) {
    let words = random_size(&mut Rng::with_seed(seed), BOX_BYTES / 8);
    (BOXES_AT + (number % BOXES) as usize * BOX_BYTES, 8 * words)
}

impl Worker {
    pub(super) fn send_letter(&mut self, link: &mut Link) -> Option<()> {
        let (session, me, mail) = (link.session, self.member.number, link.far.as_ref()?.mail);
        let sent = &self.desk.letters[session.other].sent;
        let number = sent.get();
        (number < self.desk_of(session.other).letters[me].read.get() + BOXES).then_some(())?;
        sent.add(1);
        if self.member.plants("letter") && number == 3 {
            return Some(());
        }
        let seed = self.seed(session, me, Topic::Letter(number));
        let ((at, bytes), terms) = (place(number, seed), self.terms(Some(session)));
        let to = mail.at(at as u64);
        if bytes <= Queue::MAX_SMALL_PUT_BYTES && self.rng.bool() {
            let put = self.queue.put_small(&pattern(seed, bytes), to);
            let submitted =
                put.and_then(|()| terms.on(self.queue.notify(link.peer, number as u32)).submit());
            self.enter(terms, Work::Letter(None), submitted.map_err(|error| (error, Vec::new())));
        } else {
            let (buf, receipt) = self.stock.any(bytes, seed);
            let submitted =
                terms.on(self.queue.put(buf, to)).range(..bytes).notify(number as u32).submit();
            self.enter(
                terms,
                Work::Letter(Some(receipt)),
                submitted.map_err(|it| (it.error, vec![it.value])),
            );
        }
        Some(())
    }

    pub(super) fn on_notified(&self, link: &Link, value: u32) {
        let (session, read) = (link.session, &self.desk.letters[link.session.other].read);
        assert_eq!(value, read.get() as u32, "a notification was lost or repeated");
        let seed = self.seed(session, session.other, Topic::Letter(read.get()));
        let (at, bytes) = place(read.get(), seed);
        let mut found = vec![0; bytes];
        link.mail.0.read_at(at, &mut found).unwrap();
        assert_same("a put with a notification", &found, &pattern(seed, bytes));
        read.add(1);
        self.desk.count(Tally::Notifications);
    }
}
