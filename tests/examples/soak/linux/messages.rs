//! Numbered messages over a link's ring: a checksum, a sort and a body.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rdmem_linux::{Error, ErrorKind};
use rdmem_tests::pattern;

use super::link::{Link, Topic};
use super::stock::random_size;
use super::tally::Tally;
use super::worker::Worker;

pub(super) const RING_SLOTS: usize = 8;
pub(super) const RING_SLOT_BYTES: usize = 512;

const CHATTER: u8 = 0;
pub(super) const LEASE_OFFER: u8 = 1;
pub(super) const LEASE_RETURN: u8 = 2;

impl Worker {
    /// It covers the message's number too.
    fn checksum(&self, link: &Link, author: usize, number: u64, message: &[u8]) -> [u8; 8] {
        let seed = self.seed(link.session, author, Topic::Message(number));
        BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, message)).to_le_bytes()
    }

    pub(super) fn chatter(&mut self, link: &mut Link) -> Option<()> {
        link.outbox.is_empty().then_some(())?;
        for _ in 0..random_size(&mut self.rng, RING_SLOTS) {
            let bytes = random_size(&mut self.rng, link.ring.max_message_bytes() - 8);
            let mut message = pattern(self.rng.u64(..), bytes);
            message[0] = CHATTER;
            link.outbox.push_back(message);
        }
        Some(())
    }

    /// Sends what waits, as far as there is room, and reads what has come.
    pub(super) fn tend_ring(&mut self, link: &mut Link) {
        for result in [self.send_messages(link), self.read_messages(link)] {
            if let Some(error) = result.err().filter(|error| error.kind() != ErrorKind::Full) {
                self.excuse(error, Some(link.session), false);
            }
        }
    }

    fn send_messages(&mut self, link: &mut Link) -> Result<(), Error> {
        let sent = &self.desk.messages[link.session.other].sent;
        while let Some(message) = link.outbox.front() {
            let checksum = self.checksum(link, self.member.number, sent.get(), message);
            if !(self.member.plants("message") && sent.get() == 3) {
                link.ring.try_send(&mut self.queue, &[&checksum, &message[..]].concat())?;
            }
            link.outbox.pop_front();
            sent.add(1);
        }
        Ok(())
    }

    fn read_messages(&mut self, link: &mut Link) -> Result<(), Error> {
        let (other, mut room) = (link.session.other, [0; RING_SLOT_BYTES]);
        let read = &self.desk.messages[other].read;
        while let Some(bytes) = link.ring.try_recv(&mut self.queue, &mut room)? {
            let (checksum, message) = room[..bytes].split_at(8);
            let expected = self.checksum(link, other, read.get(), message);
            assert!(checksum == expected, "message {} is damaged, lost or repeated", read.get());
            read.add(1);
            self.desk.count(Tally::Messages);
            match message[0] {
                LEASE_OFFER => self.borrow(link, &message[1..]),
                LEASE_RETURN => self.on_lease_returned(link),
                sort => assert_eq!(sort, CHATTER),
            }
        }
        Ok(())
    }
}
