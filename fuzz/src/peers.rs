//! Two queues at work, while a third hand writes wherever a peer can.
//!
//! Over shared memory that is the mailboxes, the listings and the rings, between calls and within
//! them; and it sends memory of any size under any label. Over a NIC it is the control pages and the
//! rings, and it sends any message. Neither queue may panic, hang, touch other memory, complete a
//! request other than once, or keep anything when its peer has gone.

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};
use std::ptr::NonNull;
use std::time::Duration;

use rdmem::shm::News;
use rdmem::{DeviceHandle, Event, Peer, Pool, Queue, Remote, Rights, Ring, Ticket, Token, Window};

use crate::input::Input;
use crate::rig::ledger::{self, Block};
use crate::rig::source::{Memory, PAGE};
use crate::rig::{TICK, adapter, system};
use crate::sides::{BLOCK, Transport, on_rig, pool, queue};

/// Most scripts start with these steps: each side exposes, imports, and connects its ring.
const OPENING: [u8; 10] = [20, 0, 21, 0, 24, 0, 25, 1, 48, 49];

/// Bytes to be written to one of the places that `control_memory` lists.
struct Scribble {
    place: usize,
    offset: usize,
    bytes: usize,
    value: u64,
}

thread_local! {
    /// What happens at each of the driver's next calls of its system.
    static WITHIN_CALLS: RefCell<VecDeque<Option<Scribble>>> = RefCell::default();
}

fn control_memory() -> Vec<NonNull<[u8]>> {
    let mut places: Vec<_> = system::with(|office| {
        office.sent.iter().filter(|it| it.1 < 64).map(|it| it.2.memory()).collect()
    });
    ledger::with(|ledger| {
        let is_page = |it: &&ledger::Registered| ledger.metadata.contains_key(&it.range().start);
        let pages = ledger.registrations.values().filter(is_page);
        places.extend(pages.map(|it| NonNull::slice_from_raw_parts(it.start, it.bytes)));
    });
    places
}

impl Scribble {
    fn new(input: &mut Input<'_>) -> Self {
        // These are where the words of a mailbox and of a listing lie.
        let offset = match input.byte() {
            word @ 0..64 => 4 * usize::from(word),
            word @ 64..96 => 1152 + 128 * usize::from(word % 4),
            word @ 96..128 => 1664 + 4 * usize::from(word % 32),
            128.. => input.below(PAGE),
        };
        Self { place: input.below(16), offset, bytes: 1 << input.below(4), value: input.edge() }
    }

    fn write_to(&self, memory: NonNull<[u8]>) {
        for (at, byte) in (self.offset..memory.len()).zip(&self.value.to_le_bytes()[..self.bytes]) {
            // SAFETY: it lies in live memory that a peer may write to, and nobody is reading it now.
            unsafe { memory.cast::<u8>().add(at).write_volatile(*byte) };
        }
    }

    fn write(&self) {
        let places = control_memory();
        places.get(self.place % places.len().max(1)).inspect(|&&it| self.write_to(it));
    }
}

struct Side {
    queue: Queue,
    peer: Peer,
    shared: Pool,
    private: Pool,
    windows: Vec<Window>,
    remotes: Vec<Remote>,
    ring: Ring,
    ring_memory: NonNull<[u8]>,
    out: HashSet<Ticket>,
}

impl Side {
    fn note(&mut self, event: Option<Event>) -> bool {
        if let Some(Event::Done(done)) = &event {
            assert!(self.out.remove(&done.ticket()), "a request completed twice");
        }
        event.is_some()
    }

    fn wait(&mut self) -> bool {
        let event = self.queue.wait(TICK).ok();
        self.note(event)
    }

    fn request(&mut self, choice: u8, input: &mut Input<'_>) -> Option<Ticket> {
        let (queue, peer) = (&mut self.queue, self.peer);
        let mut place =
            || Some(self.remotes.get(input.below(self.remotes.len().max(1)))?.at(input.edge()));
        match choice {
            0 => queue
                .put(self.private.alloc().ok()?, place()?)
                .range(..input.below(BLOCK + 1))
                .submit()
                .ok(),
            1 => queue.put(self.private.alloc().ok()?, place()?).notify(1).submit().ok(),
            2 => queue
                .get(self.private.alloc().ok()?, place()?)
                .range(input.below(BLOCK)..)
                .submit()
                .ok(),
            3 => queue.put_small(&[0xee; 64], place()?).ok().and(None),
            4 => queue.put_small(&[0xee; 8], place()?).ok().and(None),
            5 => queue.fetch_add(place()?, 1).submit().ok(),
            6 => queue.compare_swap(place()?, 0, 1).deadline(TICK).submit().ok(),
            7 => queue.flush(peer).submit().ok(),
            8 => queue.notify(peer, 1).submit().ok(),
            _ => queue.revoke(self.windows.pop()?).submit().ok(),
        }
    }

    /// Chance alone seldom writes a slot that the ring will take.
    fn take_a_forged_message(&mut self, input: &mut Input<'_>) {
        let (number, length) = (1 + input.below(4), input.edge());
        let (offset, value) = (64 * (1 + (number - 1) % 3), number as u64 | length << 32);
        Scribble { place: 0, offset, bytes: 8, value }.write_to(self.ring_memory);
        self.step(16, &mut Vec::new(), input);
    }

    /// Changes a field of a listing, and then uses both ends of each window that can be imported.
    fn follow_a_forged_listing(&mut self, tokens: &[Token], input: &mut Input<'_>) {
        let offset = 64 * input.below(4) + [8, 8, 8, 0, 16, 24, 32][input.below(7)];
        let value = if input.below(2) == 0 { input.below(2 * PAGE) as u64 } else { input.edge() };
        let scribble = Scribble { place: 0, offset, bytes: 8, value };
        system::with(|office| {
            office
                .sent
                .iter()
                .filter(|it| it.1 == 1)
                .for_each(|it| scribble.write_to(it.2.memory()));
        });
        for token in tokens.iter().take(2) {
            let Ok(remote) = self.queue.import(self.peer, token) else { continue };
            for offset in [0, remote.len() - 8] {
                let _ = self.queue.put_small(&[0xee; 8], remote.at(offset));
            }
            self.queue.release(remote).unwrap();
        }
    }

    fn step(&mut self, choice: u8, tokens: &mut Vec<Token>, input: &mut Input<'_>) {
        match choice {
            0..10 => {
                self.request(choice, input).into_iter().for_each(|it| assert!(self.out.insert(it)))
            }
            10 => {
                let rights = Rights::from_bits_truncate(!input.byte());
                let exposed =
                    self.shared.alloc().ok().and_then(|it| self.queue.expose(it, rights).ok());
                self.windows.extend(exposed.inspect(|it| tokens.insert(0, it.token().clone())));
            }
            11 => drop(self.windows.pop()),
            12 => {
                let token = tokens.get(input.below(4));
                self.remotes.extend(token.and_then(|it| self.queue.import(self.peer, it).ok()));
            }
            13 => _ = self.remotes.pop().map(|it| self.queue.release(it)),
            14 => _ = self.ring.try_send(&mut self.queue, &[0xee; 56][..input.below(57)]),
            15 => _ = self.ring.send(&mut self.queue, b"patient", TICK),
            16 => {
                let received = self.ring.recv(&mut self.queue, &mut [0; 64], Duration::ZERO);
                assert!(received.unwrap_or(0) <= self.ring.max_message_bytes());
            }
            17 => {
                let event = self.queue.poll();
                self.note(event);
            }
            18 => _ = self.wait(),
            19 => _ = self.queue.arm(),
            20 => {
                _ = self
                    .out
                    .iter()
                    .min_by_key(|it| format!("{it:?}"))
                    .map(|&it| self.queue.cancel(it))
            }
            21 => {
                // Enough to fill a mailbox, or to use a NIC's credit up.
                for _ in 0..input.byte().saturating_sub(249) as usize * 45 {
                    self.out.extend(self.queue.notify(self.peer, 2).submit());
                    let event = self.queue.poll();
                    self.note(event);
                }
            }
            22 if input.byte() > 200 => _ = self.queue.disconnect(self.peer),
            _ => Scribble::new(input).write_to(self.ring_memory),
        }
    }
}

fn misbehave(transport: Transport, choice: u8, name: u8, input: &mut Input<'_>) {
    match (choice, transport) {
        (0..4, _) => Scribble::new(input).write(),
        (4..6, Transport::Shm) => WITHIN_CALLS.with_borrow_mut(|later| {
            later.extend((0..input.below(4)).map(|_| None));
            later.push_back(Some(Scribble::new(input)));
        }),
        (_, Transport::Shm) => {
            let (label, block) = (input.edge(), Block::new(input.below(2 * PAGE), PAGE));
            system::with(|office| {
                office.sent.push((name, label, block.clone()));
                if let Some(news) = office.news.get_mut(&name) {
                    news.push_front(News::Object(label, block));
                }
            });
        }
        (_, Transport::Nic) => {
            let message = (input.below(7) as u64 | input.edge() << 32).to_le_bytes();
            let (length, times) = (
                if choice == 4 { input.below(9) } else { 8 },
                1 << input.below(36).saturating_sub(27),
            );
            adapter::with(|it| (0..times).for_each(|_| _ = it.deliver(name, &message[..length])));
        }
    }
}

fn meet(devices: &[DeviceHandle]) -> [Side; 2] {
    let mut queues = [1, 2].map(|seed| queue(seed, devices));
    let [(first, ours), (second, theirs)] = queues.each_mut().map(|it| it.endpoint().unwrap());
    let mut ends = [(first, theirs), (second, ours)].into_iter();
    queues.map(|mut queue| {
        let (peer, address) = ends.next().unwrap();
        queue.connect(peer, &address).unwrap();
        let [shared, private] = [Memory::shared(), Memory::Private].map(|it| pool(it, devices));
        let buf = shared.alloc().unwrap();
        let ring_memory = NonNull::slice_from_raw_parts(NonNull::new(buf.as_ptr()).unwrap(), BLOCK);
        let (ring, (windows, remotes, out)) = (queue.ring(buf, 64).unwrap(), Default::default());
        Side { queue, peer, shared, private, windows, remotes, ring, ring_memory, out }
    })
}

pub fn run(transport: Transport, bytes: &[u8]) {
    on_rig(transport, |devices| {
        let script =
            [if bytes.len().is_multiple_of(4) { &[] } else { &OPENING[..] }, bytes].concat();
        let (input, mut sides, mut tokens) = (&mut Input(&script), meet(devices), Vec::new());
        let canaries = sides.each_ref().map(|side| side.private.alloc().unwrap());
        let within_a_call =
            || _ = WITHIN_CALLS.with_borrow_mut(|it| it.pop_front()).flatten().map(|it| it.write());
        system::with(|office| office.meanwhile = Some(within_a_call));
        while !input.0.is_empty() {
            let choice = input.byte();
            let (side, choice) = (usize::from(choice & 1), (choice >> 1) % 36);
            match choice {
                0..24 => sides[side].step(choice, &mut tokens, input),
                24 => {
                    let token = sides[1 - side].ring.token().clone();
                    let Side { ring, queue, peer, .. } = &mut sides[side];
                    let _ = ring.connect(queue, *peer, &token);
                }
                33 => sides[side].take_a_forged_message(input),
                34.. => sides[side].follow_a_forged_listing(&tokens, input),
                _ => misbehave(transport, choice - 25, side as u8 + 1, input),
            }
        }
        WITHIN_CALLS.take();
        part(sides);
        assert!(canaries.iter().all(|it| it.bytes().unwrap() == [0; BLOCK]));
    });
}

/// Each hears that the other has died, which is all that can clear a peer that claims to be inside.
fn part(mut sides: [Side; 2]) {
    system::with(|office| office.news.values_mut().for_each(|it| it.push_back(News::Gone)));
    for side in &mut sides {
        let _ = side.queue.disconnect(side.peer);
        for _ in 0..8 {
            while side.wait() {}
            if side.queue.pending() == 0 {
                break;
            }
        }
        assert!(side.out.is_empty() && side.queue.pending() == 0);
    }
    sides.into_iter().for_each(|side| side.queue.close(Duration::from_secs(1)).unwrap());
}
