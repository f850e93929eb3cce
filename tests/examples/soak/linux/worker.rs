//! One thread with one queue: it draws operations, collects events, and comes to rest when asked.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rdmem_linux::{ErrorKind, Event, FileMode, OpenFile, Peer, Queue, QueueExt, Rights, Window};
use rdmem_tests::pattern;

use super::area::{Area, AreaHandle, Place};
use super::board::Desk;
use super::ledger::{Ledger, Work};
use super::link::Link;
use super::member::Member;
use super::settings::MAX_MEMBERS;
use super::stock::Stock;
use super::tally::Tally;

/// With this bound, a stopped peer cannot fill the queue.
const REQUESTS_PER_LINK: usize = 24;
/// A worker hangs up on a peer about this often.
const HANG_UP_MS: u64 = 5000;

pub(super) struct Worker {
    pub(super) member: &'static Member,
    pub(super) thread: usize,
    pub(super) desk: &'static Desk,
    pub(super) rng: Rng,
    pub(super) queue: Queue,
    pub(super) stock: Stock,
    pub(super) ledger: Ledger,
    pub(super) links: [Option<Link>; MAX_MEMBERS],
    /// One word that all the peers add to.
    pub(super) contended: Window,
    file: AreaHandle,
    next_hang_up: Instant,
}

fn file_path(member: &Member, thread: usize) -> PathBuf {
    member.folder.join(format!("file-{}-{thread}", member.number))
}

fn open_file(queue: &mut Queue, member: &Member, thread: usize) -> OpenFile {
    let path = file_path(member, thread);
    let file = queue.file(&path).mode(FileMode::READ | FileMode::WRITE);
    file.via(if thread == 1 { "threads" } else { "uring" }).open().unwrap()
}

impl Worker {
    pub(super) fn new(member: &'static Member, thread: usize, mut rng: Rng) -> Self {
        // With few pieces in flight, cancels and deadlines meet requests that are half done.
        let queue = member.net.queue().depth(1 << 14).pieces_in_flight(4 << (2 * thread));
        let mut queue = queue.build().unwrap();
        let contended = queue.expose(member.lasting.alloc().unwrap(), Rights::ATOMIC).unwrap();
        let bytes = pattern(rng.u64(..), Area::bytes_for(member.settings.slot_bytes));
        // A killed member's writes may still be landing in the old file.
        std::fs::remove_file(file_path(member, thread)).ok();
        std::fs::write(file_path(member, thread), &bytes).unwrap();
        let file = Area::holding(Place::File(open_file(&mut queue, member, thread)), bytes);
        let desk = &member.board.desks[member.number][thread];
        let (stock, next_hang_up) = (Stock::new(member, desk, rng.fork()), Instant::now());
        let (ledger, links) = Default::default();
        Self {
            member,
            thread,
            desk,
            rng,
            queue,
            stock,
            ledger,
            links,
            contended,
            file,
            next_hang_up,
        }
    }

    /// The desk of the worker at the other end of a link.
    pub(super) fn desk_of(&self, other: usize) -> &'static Desk {
        &self.member.board.desks[other][self.thread]
    }

    pub(super) fn run(mut self) {
        let Member { number, settings, board, .. } = self.member;
        loop {
            if let rest @ 1.. = board.rest.get() {
                self.rest(rest);
            }
            (0..settings.members).filter(|it| it != number).for_each(|other| self.tend_link(other));
            let started = (0..self.rng.u8(1..16)).filter_map(|_| self.act()).count();
            self.tend_rings();
            self.collect(if started == 0 { Duration::from_millis(2) } else { Duration::ZERO });
        }
    }

    /// Starts something at random, or returns `None` if that cannot be done now.
    fn act(&mut self) -> Option<()> {
        match self.rng.u16(..400) {
            0 => self.stock.trim(),
            1 if self.member.settings.plant != Some("idle") => return self.sync_or_reopen(),
            2..12 => self.cancel(false),
            12..40 => return self.transfer(&self.file.clone(), None),
            _ => {
                let other = self.rng.usize(..self.member.settings.members);
                let mut link = self.links[other].take_if(|link| link.far.is_some())?;
                if Instant::now() > self.next_hang_up {
                    self.next_hang_up =
                        Instant::now() + Duration::from_millis(self.rng.u64(..2 * HANG_UP_MS));
                    self.desk.count(Tally::HangUps);
                    self.end(link);
                    return Some(());
                }
                let acted = self.act_on(&mut link);
                self.links[other] = Some(link);
                return acted;
            }
        }
        None
    }

    fn act_on(&mut self, link: &mut Link) -> Option<()> {
        let (session, data) = (link.session, &link.far.as_ref()?.data);
        (self.ledger.count(Some(session)) < REQUESTS_PER_LINK).then_some(())?;
        match self.rng.u8(..24) {
            0..8 => self.transfer(data, Some(session)),
            8..10 => self.put_small(data, session),
            10..13 => self.flush(data, session),
            13 => self.fetch_add(link),
            14 => self.compare_swap(link),
            15..18 => self.send_letter(link),
            18 => self.chatter(link),
            19 => self.lend_or_recall(link),
            _ => self.use_lease(link),
        }
    }

    fn sync_or_reopen(&mut self) -> Option<()> {
        let Place::File(file) = self.file.borrow().place else { return None };
        if self.rng.u8(..4) == 0 {
            let terms = self.terms(None);
            let ticket = terms.on(self.queue.sync_data(file)).submit().unwrap();
            self.enter(terms, Work::Sync, Ok(ticket));
        } else if Rc::strong_count(&self.file) == 1 && self.ledger.count(None) == 0 {
            self.queue.close_file(file).unwrap();
            self.file.borrow_mut().place =
                Place::File(open_file(&mut self.queue, self.member, self.thread));
            self.desk.count(Tally::Reopenings);
        }
        Some(())
    }

    fn tend_rings(&mut self) {
        for other in 0..self.links.len() {
            if let Some(mut link) = self.links[other].take_if(|link| link.far.is_some()) {
                self.tend_ring(&mut link);
                self.links[other] = Some(link);
            }
        }
    }

    /// Handles every event, and sleeps for up to `limit` if there is none.
    fn collect(&mut self, limit: Duration) {
        let mut next = match limit.is_zero() {
            true => self.queue.poll(),
            false => self
                .queue
                .wait(limit)
                .inspect_err(|it| assert_eq!(it.kind(), ErrorKind::TimedOut))
                .ok(),
        };
        while let Some(event) = next {
            self.on_event(event);
            next = self.queue.poll();
        }
    }

    fn on_event(&mut self, event: Event) {
        // An event that was waiting when we hung up names a peer that has no link any more.
        let place = |peer: Peer| {
            self.links.iter().position(|it| it.as_ref().is_some_and(|it| it.peer == peer))
        };
        match event {
            Event::Done(done) if done.tag() == 500 && self.member.plants("lost") => {}
            Event::Done(_) if self.member.plants("hang") => loop {
                std::thread::park();
            },
            Event::Done(mut done) => {
                self.on_done(&mut done);
                if self.member.plants("twice") {
                    self.on_done(&mut done);
                }
            }
            Event::Overdue { ticket, tag, .. } => self.on_overdue(ticket, tag),
            Event::Notified { peer, value, .. } => {
                if let Some(link) = place(peer).and_then(|it| self.links[it].as_ref()) {
                    self.on_notified(link, value);
                }
            }
            Event::PeerLost { peer, error, .. } => {
                if let Some(link) = place(peer).and_then(|it| self.links[it].take()) {
                    self.on_peer_lost(link, error);
                }
            }
            Event::Ring { .. } => {}
            other => panic!("{other:?}"),
        }
    }

    /// Whether each end has read all that the other has sent.
    fn is_drained(&self, link: &Link) -> bool {
        let (me, other) = (self.member.number, link.session.other);
        let (ours, theirs) = (self.desk, self.desk_of(other));
        [(&ours.letters[other], &theirs.letters[me]), (&ours.messages[other], &theirs.messages[me])]
            .iter()
            .all(|(a, b)| a.sent.get() == b.read.get() && b.sent.get() == a.read.get())
    }

    /// Starts nothing more until every request has completed and every link has ended. A link that
    /// the other has ended stays until the queue reports that.
    fn rest(&mut self, number: u64) {
        let start = Instant::now();
        while self.ledger.len() > 0 || self.links.iter().any(Option::is_some) {
            if start.elapsed() > self.member.settings.patience {
                assert_eq!(self.ledger.len(), 0, "requests never completed: {:?}", self.queue);
                let link = self.links.iter().flatten().next().unwrap();
                assert!(!self.is_over(link.session), "the loss of a peer was never reported");
                panic!("a notification or a message never arrived in {:?}", link.session);
            }
            self.tend_rings();
            self.collect(Duration::from_millis(2));
            for other in 0..self.links.len() {
                let Some(link) = &self.links[other] else { continue };
                let is_quiet = self.ledger.count(Some(link.session)) == 0 && self.is_drained(link);
                if link.far.is_none() || is_quiet && !self.is_over(link.session) {
                    self.links[other].take().into_iter().for_each(|link| self.end(link));
                }
            }
        }
        self.stock.free_all();
        self.desk.rested.set(number);
        while self.member.board.rest.get() == number {
            self.collect(Duration::from_millis(10));
        }
        assert_eq!(self.queue.pending(), 0, "the queue has requests that the ledger has not");
    }
}
