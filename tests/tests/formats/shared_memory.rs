//! The core's part of shared memory: tokens, rings and the control memory.

use std::sync::Arc;

use rdmem::shm::ShmDriver;
use rdmem::{ErrorKind, Event, Peer, Pool, Queue, Remote, Rights, Window};
use rdmem_tests::rig::ledger::Block;
use rdmem_tests::rig::plan::{self, Fault, Spread};
use rdmem_tests::rig::source::METADATA;
use rdmem_tests::rig::system::{self, Letters};
use rdmem_tests::rig::{self, TICK};
use rdmem_tests::{assert_error, contents};

use crate::{assert_matches, bytes, events, pool, queue};

/// The rig's own part of it is the one byte `01`.
const ADDRESS: &str = "52444d41 01 00 1900 35c8ed5c60c09cf3  0100 0100 01  9893e32e";
const ADDRESS_WITH_AN_UNKNOWN_SECTION: &str =
    "52444d41 01 00 2000 35c8ed5c60c09cf3  8403 0300 6e6577  0100 0100 01  794d9792";
const TOKEN: &str = "52444d54 01 07 2c00 35c8ed5c60c09cf3 0d3ea5bfdcbc1b4f 0010000000000000 \
                     0100 0400 01000000  e0221e02";
const RING_TOKEN: &str = "52444d54 01 02 3800 35c8ed5c60c09cf3 0c3ea5bfdcbc1b4f 0010000000000000 \
                          0000 0800 03000000 00020000  0100 0400 00000000  36cade3c";

struct Pair {
    target: Queue,
    sender: Queue,
    to_target: Peer,
    pool: Pool,
}

/// The sender is given `address`, and nothing else of the target's.
fn pair(address: &str) -> Pair {
    rig::reset();
    let [mut target, mut sender] =
        [1, 2].map(|seed| queue(seed, ShmDriver::new(METADATA, Letters::default()).unwrap()));
    let ((to_sender, written), (to_target, back)) =
        (target.endpoint().unwrap(), sender.endpoint().unwrap());
    assert_matches(&written, ADDRESS);
    sender.connect(to_target, &bytes(address)).unwrap();
    target.connect(to_sender, &back).unwrap();
    Pair { target, sender, to_target, pool: pool(4096, &[]) }
}

impl Pair {
    /// The second of two windows, which the sender knows only from `TOKEN`.
    fn window(&mut self) -> ([Window; 2], Remote) {
        let mut expose = |rights| self.target.expose(self.pool.alloc().unwrap(), rights).unwrap();
        let windows = [expose(Rights::READ), expose(Rights::all())];
        assert_matches(windows[1].token(), TOKEN);
        (windows, self.sender.import(self.to_target, &bytes(TOKEN)).unwrap())
    }
}

/// What the target has sent with this label.
fn sent(label: u64) -> Arc<Block> {
    let is_wanted = |it: &&(u8, u64, _)| (it.0, it.1) == (2, label);
    system::with(|office| office.sent.iter().find(is_wanted).unwrap().2.clone())
}

/// The offset and the value of each 4-byte word that is not zero.
fn words(block: &Block) -> Vec<(usize, u32)> {
    // SAFETY: only this thread uses the memory.
    let words = unsafe { block.memory().as_ref() }.as_chunks().0.iter();
    (0..).step_by(4).zip(words.map(|it| u32::from_le_bytes(*it))).filter(|it| it.1 != 0).collect()
}

fn write(block: &Block, offset: usize, text: &str) {
    let bytes = bytes(text);
    // SAFETY: only this thread uses the memory, and no call of a queue is under way.
    let memory = unsafe { block.memory().as_mut() };
    memory[offset..][..bytes.len()].copy_from_slice(&bytes);
}

#[test]
fn an_address_and_a_token_are_written_and_read_as_these_bytes() {
    for address in [ADDRESS, ADDRESS_WITH_AN_UNKNOWN_SECTION] {
        let mut pair = pair(address);
        let (windows, remote) = pair.window();
        assert_eq!((remote.len(), remote.rights()), (4096, Rights::all()));
        pair.sender.put_small(b"golden", remote.at(4090)).unwrap();
        assert_eq!(contents(&windows[1])[4090..], *b"golden");
    }
}

#[test]
fn a_rings_token_slots_and_credit_are_written_and_read_as_these_bytes() {
    let Pair { mut target, mut sender, to_target, pool } = pair(ADDRESS);
    let theirs = target.ring(pool.alloc().unwrap(), 512).unwrap();
    assert_matches(theirs.token(), RING_TOKEN);
    let (theirs, buf) = (theirs.into_window(), pool.alloc().unwrap());
    let (start, mut ours) = (buf.as_ptr(), sender.ring(buf, 512).unwrap());
    ours.connect(&mut sender, to_target, &bytes(RING_TOKEN)).unwrap();

    for message in [&b"one"[..], b"", b"three"] {
        ours.try_send(&mut sender, message).unwrap();
    }
    assert_matches(&contents(&theirs)[512..][..11], "01000000 03000000 6f6e65");
    assert_matches(&contents(&theirs)[1024..][..8], "02000000 00000000");
    assert_matches(&contents(&theirs)[1536..][..13], "03000000 05000000 7468726565");

    let write = |offset: usize, text| {
        // SAFETY: it lies in our ring's window, to which a peer may write at any time.
        unsafe { start.add(offset).copy_from(bytes(text).as_ptr(), bytes(text).len()) }
    };
    assert_error(ours.try_send(&mut sender, b"four"), ErrorKind::Full, &[]);
    write(0, "02000000");
    ours.try_send(&mut sender, b"four").unwrap();
    assert_matches(&contents(&theirs)[512..][..12], "04000000 04000000 666f7572");

    write(512, "01000000 02000000 6869");
    write(1024, "02000000 01000000 21");
    for expected in [&b"hi"[..], b"!"] {
        let into = &mut [0; 8];
        let length = ours.try_recv(&mut sender, into).unwrap().unwrap();
        assert_eq!(into[..length], *expected);
    }
    assert_matches(&contents(&theirs)[..4], "02000000");
}

#[test]
fn a_listing_is_written_and_read_as_these_bytes() {
    let mut pair = pair(ADDRESS);
    let (windows, _) = pair.window();
    let listings = sent(1);
    // SAFETY: only this thread uses the memory.
    let second = unsafe { listings.memory().as_ref() }[64..].to_vec();
    let text =
        "4000000000000000 0010000000000000 0010000000000000 07000000 00000000 0d3ea5bfdcbc1b4f";
    assert_matches(&second, &format!("{text} {}", "00".repeat(24)));
    assert_eq!(sent(0x40).memory().cast().as_ptr(), windows[0].as_ptr());

    write(&listings, 64 + 8, "1000000000000000");
    let moved = pair.sender.import(pair.to_target, &bytes(TOKEN)).unwrap();
    pair.sender.put_small(b"moved", moved.at(0)).unwrap();
    assert_eq!(contents(&windows[0])[16..21], *b"moved");
    write(&listings, 64 + 32, "0000000000000000");
    let done = pair.sender.fetch_add(moved.at(0), 1).run().unwrap();
    assert_error(done.result(), ErrorKind::Revoked, &[]);
}

#[test]
fn a_mailbox_is_written_as_these_words() {
    let mut pair = pair(ADDRESS);
    let (_windows, remote) = pair.window();
    let mailbox = sent(0);
    assert_eq!((mailbox.memory().len(), words(&mailbox)), (3712, vec![(12, 1)]));
    let before_notifications =
        || Vec::from_iter(words(&mailbox).into_iter().filter(|it| it.0 < 1664));

    for value in [0xa1, 0xa2] {
        pair.sender.notify(pair.to_target, value).run().unwrap();
    }
    assert_eq!(words(&mailbox), [(12, 1), (1664, 0xa1), (1668, 1), (1672, 0xa2), (1676, 2)]);
    for _ in 2..256 {
        pair.sender.notify(pair.to_target, 7).run().unwrap();
    }
    pair.sender.notify(pair.to_target, 0xa3).submit().unwrap();
    assert!(pair.sender.arm().unwrap());
    assert_eq!(before_notifications(), [(12, 1), (1536, 1)]);
    assert_eq!((events(&mut pair.target).len(), events(&mut pair.sender).len()), (256, 1));
    assert_eq!(words(&mailbox)[2..4], [(1664, 0xa3), (1668, 257)]);
    events(&mut pair.target);
    assert!(pair.target.arm().unwrap());
    assert_eq!(before_notifications(), [(12, 1), (1280, 256), (1408, 1)]);

    pair.target.poll();
    (0..1 << 17).for_each(|_| pair.sender.put_small(&[1], remote.at(0)).unwrap());
    assert_eq!(before_notifications(), [(12, 1), (20, 1), (1280, 256)]);
    pair.sender.disconnect(pair.to_target).unwrap();
    assert_eq!(before_notifications(), [(8, 1), (12, 1), (1280, 256)]);
}

#[test]
fn a_mailbox_is_read_as_these_words() {
    let mut pair = pair(ADDRESS);
    let ([_, window], _) = pair.window();
    let mailbox = sent(0);
    write(&mailbox, 1664, "44332211 01000000");
    assert!(matches!(events(&mut pair.target)[..], [Event::Notified { value: 0x1122_3344, .. }]));
    write(&mailbox, 1152, "01000000");
    assert!(matches!(events(&mut pair.target)[..], [Event::Ring { .. }]));

    // The sender is inside the window.
    write(&mailbox, 0, "0d3ea5bfdcbc1b4f");
    pair.target.revoke(window).submit().unwrap();
    assert_error(pair.target.wait(TICK), ErrorKind::TimedOut, &[]);
    // It says that it has left, but it does not fence in that window's bucket.
    write(&mailbox, 0, "0000000000000000");
    write(&mailbox, 20, "01000000");
    plan::set(Some(Fault { after: 0, spread: Spread::Alike, kind: ErrorKind::System }));
    assert!(pair.target.poll().is_none() && pair.target.poll().is_none());
    assert_eq!(plan::failed()[0], "barrier");
    plan::set(None);
    assert!(matches!(events(&mut pair.target)[..], [Event::Done(_)]));
}
