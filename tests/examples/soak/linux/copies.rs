//! Puts, gets, writes and reads of an [`Area`], in every form, and the flushes between them.

use std::ops::Range;

use rdmem_linux::{Batch, Buf, Local, LocalMut, Refused, Ticket};
use rdmem_tests::pattern;

use super::area::{AreaHandle, Place, SLOTS, State};
use super::ledger::{Refusal, Terms, Work};
use super::link::Session;
use super::stock::{GUARD_BYTES, Receipt, random_size};
use super::tally::Tally;
use super::worker::Worker;

const MAX_PIECES: usize = 48;

struct Piece {
    buf: usize,
    local: Range<usize>,
    /// The offset in the area.
    at: usize,
}

pub(super) struct Transfer {
    pub(super) area: AreaHandle,
    slot: usize,
    is_outward: bool,
    tally: Tally,
    pieces: Vec<Piece>,
    receipts: Vec<Receipt>,
}

/// The buffers of a batch, in the order in which they were added.
pub(super) fn unpack(mut batch: Batch) -> Vec<Buf> {
    let mut bufs: Vec<_> = std::iter::from_fn(|| batch.pop()).collect();
    bufs.reverse();
    bufs
}

fn refusal<L>(bufs: impl FnOnce(L) -> Vec<Buf>) -> impl FnOnce(Refused<L>) -> Refusal {
    |refused| (refused.error, bufs(refused.value))
}

impl Worker {
    /// Starts a random transfer, if the area has an idle slot.
    pub(super) fn transfer(&mut self, area: &AreaHandle, session: Option<Session>) -> Option<()> {
        let slot = area.borrow_mut().claim(&mut self.rng)?;
        let model = area.borrow();
        let (place, is_torn) = (model.place, model.is_torn(slot));
        let (is_outward, is_batch) =
            (!is_torn && self.rng.bool(), !is_torn && self.rng.u8(..3) == 0);
        let range = if is_torn { model.range(slot) } else { self.part_of(model.range(slot)) };
        let (pieces, ends) = self.cut(range, is_batch);
        let (mut bufs, mut receipts): (Vec<_>, Vec<_>) =
            ends.iter().map(|end| self.stock.any(end + GUARD_BYTES, self.rng.u64(..))).unzip();
        if is_outward && matches!(place, Place::Lease(_)) {
            for Piece { buf, local, at } in &pieces {
                let same = &model.bytes[*at..][..local.len()];
                bufs[*buf].bytes_mut().unwrap()[local.clone()].copy_from_slice(same);
                receipts[*buf].accept(&bufs[*buf], local.clone());
            }
        }
        drop(model);

        let terms = self.hasty_terms(session);
        let is_file = matches!(place, Place::File(_));
        let is_shared = is_outward && !is_batch && !is_file && self.rng.u8(..4) == 0;
        let (whole, at) = (Some(pieces[0].local.clone()), pieces[0].at);
        let submitted = if is_batch {
            let batch = self.pack(bufs, &pieces);
            self.submit(batch, None, (place, 0), terms, is_outward).map_err(refusal(unpack))
        } else if is_shared {
            let submitted =
                self.submit_outward(bufs.remove(0).share().unwrap(), whole, (place, at), terms);
            submitted
                .map_err(refusal(|it: rdmem_linux::SharedBuf| vec![it.try_into_buf().unwrap()]))
        } else {
            self.submit(bufs.remove(0), whole, (place, at), terms, is_outward)
                .map_err(refusal(|it| vec![it]))
        };
        let tally = match (is_file, is_outward, is_batch) {
            _ if is_shared => Tally::SharedPuts,
            (false, true, false) => Tally::Puts,
            (false, true, true) => Tally::BatchPuts,
            (false, false, false) => Tally::Gets,
            (false, false, true) => Tally::BatchGets,
            (true, true, false) => Tally::Writes,
            (true, true, true) => Tally::BatchWrites,
            (true, false, false) => Tally::Reads,
            (true, false, true) => Tally::BatchReads,
        };
        let transfer = Transfer { area: area.clone(), slot, is_outward, tally, pieces, receipts };
        self.enter(terms, Work::Transfer(transfer), submitted);
        if self.rng.u8(..12) == 0 {
            self.cancel(true);
        }
        Some(())
    }

    fn part_of(&mut self, range: Range<usize>) -> Range<usize> {
        let bytes = random_size(&mut self.rng, range.len());
        let start = self.rng.usize(range.start..=range.end - bytes);
        start..start + bytes
    }

    /// Spreads a range over buffers. Also returns where the last piece in each of them ends.
    fn cut(&mut self, range: Range<usize>, is_batch: bool) -> (Vec<Piece>, Vec<usize>) {
        let rng = &mut self.rng;
        let (bufs, count) =
            if is_batch { (rng.usize(1..=3), rng.usize(1..=MAX_PIECES)) } else { (1, 1) };
        let mut cuts: Vec<_> = (1..count).map(|_| rng.usize(range.clone())).collect();
        cuts.extend([range.start, range.end]);
        cuts.sort_unstable();
        let (mut pieces, mut ends) = (Vec::new(), vec![GUARD_BYTES; bufs]);
        for pair in cuts.windows(2) {
            // Pieces with no gap between them are merged.
            let (buf, gap) = (rng.usize(..bufs), if rng.bool() { 0 } else { rng.usize(..64) });
            let start = ends[buf] + gap;
            ends[buf] = start + pair[1] - pair[0];
            pieces.push(Piece { buf, local: start..ends[buf], at: pair[0] });
        }
        if rng.bool() {
            rng.shuffle(&mut pieces);
            pieces.truncate(rng.usize(1..=count));
        }
        (pieces, ends)
    }

    fn pack(&self, bufs: Vec<Buf>, pieces: &[Piece]) -> Batch {
        let mut batch = self.queue.batch(bufs.len(), pieces.len()).unwrap();
        let names: Vec<_> = bufs.into_iter().map(|buf| batch.add(buf).unwrap()).collect();
        for Piece { buf, local, at } in pieces {
            batch.push(names[*buf], local.clone(), *at as u64).unwrap();
        }
        batch
    }

    fn submit<L: LocalMut>(
        &mut self,
        local: L,
        range: Option<Range<usize>>,
        (place, at): (Place, usize),
        terms: Terms,
        is_outward: bool,
    ) -> Result<Ticket, Refused<L>> {
        let request = match place {
            _ if is_outward => return self.submit_outward(local, range, (place, at), terms),
            Place::Window(it) | Place::Lease(it) => self.queue.get(local, it.at(at as u64)),
            Place::File(file) => self.queue.read(local, file.at(at as u64)),
        };
        range.into_iter().fold(terms.on(request), |it, range| it.range(range)).submit()
    }

    fn submit_outward<L: Local>(
        &mut self,
        local: L,
        range: Option<Range<usize>>,
        (place, at): (Place, usize),
        terms: Terms,
    ) -> Result<Ticket, Refused<L>> {
        let request = match place {
            Place::Window(it) | Place::Lease(it) => self.queue.put(local, it.at(at as u64)),
            Place::File(file) => self.queue.write(local, file.at(at as u64)),
        };
        range.into_iter().fold(terms.on(request), |it, range| it.range(range)).submit()
    }

    pub(super) fn finish_transfer(
        &mut self,
        transfer: Transfer,
        moved: Option<u64>,
        mut bufs: Vec<Buf>,
    ) {
        let Transfer { area, slot, is_outward, tally, pieces, mut receipts } = transfer;
        assert_eq!(bufs.len(), receipts.len(), "the buffers that have come back");
        let area = &mut *area.borrow_mut();
        match moved {
            Some(moved) => {
                assert_eq!(moved, pieces.iter().map(|piece| piece.local.len() as u64).sum());
                self.desk.count(tally);
            }
            None if is_outward => area.tear(slot),
            None => {}
        }
        for Piece { buf, local, at } in pieces {
            let (buf, receipt) = (&mut bufs[buf], &mut receipts[buf]);
            let before = &receipt.expected[local.clone()];
            if is_outward {
                area.bytes[at..][..local.len()].copy_from_slice(before);
                continue;
            }
            if self.member.plants("byte") && local.len() > 1000 {
                buf.bytes_mut().unwrap()[local.end - 1] ^= 1;
            }
            let found = &buf.bytes().unwrap()[local.clone()];
            assert!(
                moved.is_none() || found.last_chunk::<16>().is_none_or(|it| !before.ends_with(it)),
                "a transfer has succeeded without filling its buffer, as one over Soft-RoCE can \
                 when packets are lost"
            );
            area.check(slot, at, found, moved.is_none().then_some(before));
            receipt.accept(buf, local);
        }
        let needs_flush = is_outward && matches!(area.place, Place::Window(_));
        area.states[slot] = if needs_flush { State::Unflushed } else { State::Idle };
        for (buf, receipt) in bufs.into_iter().zip(receipts) {
            self.stock.take_back(buf, receipt, false);
        }
    }

    /// Puts a run of small pieces into a slot.
    pub(super) fn put_small(&mut self, area: &AreaHandle, session: Session) -> Option<()> {
        let area = &mut *area.borrow_mut();
        let (Place::Window(remote), slot) = (area.place, area.claim(&mut self.rng)?) else {
            return None;
        };
        area.states[slot] = State::Unflushed;
        (!area.is_torn(slot)).then_some(())?;
        let Range { start: mut at, end } = self.part_of(area.range(slot));
        if self.member.plants("guard") {
            self.queue.put_small(b"stray", remote.at(0)).ok();
        }
        // Over shared memory, it takes many accesses before a sender stops fencing.
        for _ in 0..if self.member.settings.is_verbs { 16 } else { 256 } {
            let bytes = pattern(self.rng.u64(..), self.rng.usize(1..=64).min(end - at));
            if let Err(error) = self.queue.put_small(&bytes, remote.at(at as u64)) {
                self.excuse(error, Some(session), false);
                // It may have been put all the same, so the slot is of no more use.
                area.states[slot] = State::Busy;
                break;
            }
            self.desk.count(Tally::SmallPuts);
            area.bytes[at..][..bytes.len()].copy_from_slice(&bytes);
            at += bytes.len();
            if at == end {
                break;
            }
        }
        Some(())
    }

    pub(super) fn flush(&mut self, area: &AreaHandle, session: Session) -> Option<()> {
        let mut model = area.borrow_mut();
        let Place::Window(remote) = model.place else { return None };
        let slots: Vec<_> = (0..SLOTS).filter(|&it| model.states[it] == State::Unflushed).collect();
        slots.first()?;
        slots.iter().for_each(|&slot| model.states[slot] = State::Busy);
        drop(model);
        let terms = self.hasty_terms(Some(session));
        let submitted = terms.on(self.queue.flush(remote.peer())).submit();
        self.enter(
            terms,
            Work::Flush(area.clone(), slots),
            submitted.map_err(|it| (it, Vec::new())),
        );
        Some(())
    }

    pub(super) fn finish_flush(&self, area: &AreaHandle, slots: &[usize], has_succeeded: bool) {
        let state = if has_succeeded { State::Idle } else { State::Unflushed };
        slots.iter().for_each(|&slot| area.borrow_mut().states[slot] = state);
        self.desk.tally(Tally::Flushes).add(has_succeeded.into());
    }
}
