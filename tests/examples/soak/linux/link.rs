//! Connects two workers through files, and ends their connection.

use std::collections::VecDeque;
use std::path::PathBuf;

use rdmem_linux::{Buf, Error, Peer, Remote, Rights, Ring, Window};
use rdmem_tests::pattern;

use super::area::{Area, AreaHandle, Place};
use super::atomics::Field;
use super::board::Word;
use super::leases::Borrowed;
use super::ledger::Work;
use super::letters::MAIL_BYTES;
use super::messages::{RING_SLOT_BYTES, RING_SLOTS};
use super::stock::{GUARD_BYTES, Receipt};
use super::tally::Tally;
use super::worker::Worker;

/// Names one connection of a worker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Session {
    pub(super) other: usize,
    round: u64,
}

/// Our end of a connection.
pub(super) struct Link {
    pub(super) session: Session,
    pub(super) peer: Peer,
    data: (Window, Receipt),
    pub(super) mail: (Window, Receipt),
    pub(super) ring: Ring,
    /// Messages that wait for room in the ring.
    pub(super) outbox: VecDeque<Vec<u8>>,
    /// Whether the other has yet to return our last lease.
    pub(super) is_lending: bool,
    pub(super) lent: Option<(Window, Receipt)>,
    pub(super) borrowed: Option<Borrowed>,
    /// The other's end, once we have connected to it.
    pub(super) far: Option<Far>,
}

pub(super) struct Far {
    pub(super) data: AreaHandle,
    pub(super) mail: Remote,
    pub(super) contended: Remote,
    pub(super) field: Field,
    /// What the word at the start of its mail holds after our last compare-and-swap.
    pub(super) word: u64,
}

/// What a seed that both ends know is for.
#[derive(Clone, Copy, Hash)]
pub(super) enum Topic {
    Data,
    Mail,
    Letter(u64),
    Message(u64),
}

impl Worker {
    /// A seed for bytes that the member `author` makes in this session.
    pub(super) fn seed(&self, session: Session, author: usize, topic: Topic) -> u64 {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let pair = session.other + self.member.number;
        BuildHasherDefault::<DefaultHasher>::new().hash_one((
            self.thread,
            pair,
            session.round,
            author,
            topic,
        ))
    }

    fn round(&self, other: usize) -> &'static Word {
        self.member.board.round(self.thread, self.member.number, other)
    }

    /// Whether either end has hung up, or is being killed.
    pub(super) fn is_over(&self, session: Session) -> bool {
        self.round(session.other).get() != session.round
    }

    fn greeting_file(&self, from: usize, to: usize) -> PathBuf {
        self.member.folder.join(format!("greeting-{}-{from}-{to}", self.thread))
    }

    /// Takes the next step towards a connection, unless there is one.
    pub(super) fn tend_link(&mut self, other: usize) {
        self.links[other] = match self.links[other].take() {
            None => self.open(other),
            Some(link) if link.far.is_some() => Some(link),
            Some(link) if self.is_over(link.session) => return self.end(link),
            Some(mut link) => match self.connect(&mut link) {
                Ok(()) => Some(link),
                Err(error) => {
                    // Nothing listens any more at the address of one who has left.
                    assert!(self.is_over(link.session), "cannot connect: {error:?}");
                    return self.end(link);
                }
            },
        };
    }

    fn open(&mut self, other: usize) -> Option<Link> {
        let (session, me) = (Session { other, round: self.round(other).get() }, self.member.number);
        session.round.is_multiple_of(2).then_some(())?;
        for stream in [&self.desk.letters[other], &self.desk.messages[other]] {
            stream.sent.set(0);
            stream.read.set(0);
        }
        let data_bytes = Area::bytes_for(self.member.settings.slot_bytes);
        let mut expose = |topic, bytes, rights| {
            let (buf, receipt) = self.stock.on_heap(bytes, self.seed(session, me, topic));
            (self.queue.expose(buf, rights | Rights::WRITE).unwrap(), receipt)
        };
        let (data, mail) = (
            expose(Topic::Data, data_bytes, Rights::READ),
            expose(Topic::Mail, MAIL_BYTES, Rights::ATOMIC),
        );
        let buf =
            self.member.heap.alloc(Ring::buf_bytes(RING_SLOTS, RING_SLOT_BYTES), RING_SLOT_BYTES);
        let ring = self.queue.ring(buf.unwrap(), RING_SLOT_BYTES).unwrap();
        let (peer, address) = self.queue.endpoint().unwrap();

        let mut greeting = session.round.to_le_bytes().to_vec();
        let parts: [&[u8]; 5] =
            [&address, data.0.token(), mail.0.token(), self.contended.token(), ring.token()];
        for part in parts {
            greeting.extend((part.len() as u16).to_le_bytes().iter().chain(part));
        }
        let file = self.greeting_file(me, other);
        std::fs::write(file.with_extension("new"), greeting).unwrap();
        std::fs::rename(file.with_extension("new"), file).unwrap();
        let (outbox, is_lending, lent, borrowed, far) = Default::default();
        Some(Link { session, peer, data, mail, ring, outbox, is_lending, lent, borrowed, far })
    }

    /// Does nothing until the other has greeted us in this round.
    fn connect(&mut self, link: &mut Link) -> Result<(), Error> {
        let (Link { session, peer, .. }, me) = (&*link, self.member.number);
        let (session, peer) = (*session, *peer);
        let greeting = std::fs::read(self.greeting_file(session.other, me)).unwrap_or_default();
        let Some(mut rest) = greeting.strip_prefix(&session.round.to_le_bytes()) else {
            return Ok(());
        };
        let [address, data, mail, contended, ring] = std::array::from_fn(|_| {
            let len = u16::from_le_bytes(rest.split_off(..2).unwrap().try_into().unwrap());
            rest.split_off(..usize::from(len)).unwrap()
        });
        self.queue.connect(peer, address)?;
        let [data, mail, contended] =
            [data, mail, contended].map(|token| self.queue.import(peer, token));
        let (data, mail, contended) = (data?, mail?, contended?);
        link.ring.connect(&mut self.queue, peer, ring)?;
        let contents = |topic, remote: Remote| {
            pattern(self.seed(session, session.other, topic), remote.len() as usize)
        };
        let word =
            u64::from_ne_bytes(*contents(Topic::Mail, mail)[GUARD_BYTES..].first_chunk().unwrap());
        let data = Area::holding(Place::Window(data), contents(Topic::Data, data));
        link.far = Some(Far { data, mail, contended, field: Field::Unknown, word });
        self.desk.count(Tally::Connections);
        Ok(())
    }

    pub(super) fn on_peer_lost(&mut self, link: Link, error: Error) {
        self.excuse(error, Some(link.session), false);
        self.desk.count(if self.is_over(link.session) {
            Tally::LossesReported
        } else {
            Tally::Breaks
        });
        self.end(link);
    }

    /// Ends a link, whatever either side is in the middle of.
    pub(super) fn end(&mut self, link: Link) {
        let Link { session, peer, data, mail, lent, .. } = link;
        self.round(session.other).replace(session.round, session.round + 2);
        let revokes_first = self.rng.bool();
        if !revokes_first {
            self.queue.disconnect(peer).unwrap();
        }
        self.revoke(data, true);
        self.revoke(mail, true);
        lent.into_iter().for_each(|lent| self.revoke(lent, false));
        if revokes_first {
            self.queue.disconnect(peer).unwrap();
        }
    }

    pub(super) fn revoke(&mut self, (window, receipt): (Window, Receipt), is_open: bool) {
        let terms = self.hasty_terms(None);
        let ticket = terms.on(self.queue.revoke(window)).submit().unwrap();
        self.enter(terms, Work::Revoke(receipt, is_open), Ok(ticket));
    }

    pub(super) fn finish_revoke(&mut self, buf: Buf, mut receipt: Receipt, is_open: bool) {
        if is_open {
            receipt.accept(&buf, GUARD_BYTES..buf.len() - GUARD_BYTES);
        }
        self.stock.take_back(buf, receipt, true);
        self.desk.count(Tally::Revokes);
    }
}
