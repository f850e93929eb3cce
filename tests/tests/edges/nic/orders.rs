use rdmem::nic::SEND_DEPTH;
use rdmem::nic::Verb::{CompareSwap, Read, Send, Write};
use rdmem::{Event, LocalKey};

use super::adapter::{INLINE_BYTES, Posted, word_at};
use super::{Bench, shapes};
use crate::clock::NOTHING;

/// The shortest piece that any rail may get.
const LONG: u32 = 32 << 10;

#[test]
fn long_pieces_take_turns_on_the_rails_each_with_its_own_key() {
    let (mut bench, _window, remote) = Bench::open(2, 600 << 10);
    [LONG, LONG - 1, LONG, 600 << 10].into_iter().for_each(|it| bench.put(remote, it as usize));
    let mut posted = bench.posted();
    posted.sort_by_key(|it| it.rail);
    let lengths = [(0, LONG), (0, LONG - 1), (0, 256 << 10), (0, 88 << 10), (1, LONG)];
    let lengths = lengths.into_iter().chain([(1, 256 << 10)]);
    assert_eq!(shapes(&posted), Vec::from_iter(lengths.map(|(rail, bytes)| (rail, Write, bytes))));
    for Posted { rail, order, .. } in posted {
        let (key, start) = (LocalKey(order.local.key), word_at::<u8>(order.local));
        assert!(bench.devices[rail].covers(key, start.cast(), order.bytes as usize));
    }
}

#[test]
fn one_rail_takes_a_mebibyte_at_once_and_every_mebibyte_is_signalled() {
    let (mut bench, _window, remote) = Bench::open(1, 1 << 20);
    [1024, 400, 400, 400, 400].into_iter().for_each(|kib| bench.put(remote, kib << 10));
    let signals = Vec::from_iter(bench.posted().iter().map(|it| it.order.signal));
    assert_eq!(signals, [true, false, false, true, false]);
}

#[test]
fn a_notification_waits_until_the_other_rail_is_flushed_and_then_holds_that_rail_up() {
    let (mut bench, _window, remote) = Bench::open(2, LONG as usize);
    (0..2).for_each(|_| bench.put(remote, LONG as usize));
    assert_eq!(bench.finish(), ["done 32768"; 2]);
    bench.notify(1);
    bench.news();
    let probe = bench.posted();
    assert_eq!(shapes(&probe), [(1, Read, 8)]);
    (0..2).for_each(|_| bench.put(remote, LONG as usize));
    assert_eq!(bench.complete(&probe), NOTHING);
    let posted = bench.posted();
    assert_eq!(shapes(&posted), [(0, Send, 8), (0, Write, LONG)]);
    assert_eq!(bench.complete(&posted[..1]), ["done 0"]);
    assert_eq!(shapes(&bench.posted()), [(1, Write, LONG)]);
}

#[test]
fn a_notification_waits_for_gets_on_either_rail_and_for_no_later_put() {
    for last in [0, 1] {
        let (mut bench, _window, remote) = Bench::open(2, LONG as usize);
        (0..2).for_each(|_| bench.get(remote, LONG as usize));
        bench.put(remote, 100);
        bench.notify(1);
        let posted = bench.posted();
        assert_eq!(shapes(&posted), [(0, Read, LONG), (1, Read, LONG), (0, Write, 100)]);
        bench.complete(&[posted[1 - last]]);
        assert!(bench.posted().is_empty());
        bench.complete(&[posted[last]]);
        assert_eq!(shapes(&bench.posted()), [(0, Send, 8)]);
    }
}

#[test]
fn a_pulse_holds_a_notification_up_only_on_a_rail_that_had_work() {
    let works: [(fn(&mut Bench, _), _); 4] = [
        (|_, _| (), 1),
        (|it, remote| (0..2).for_each(|_| it.put(remote, LONG as usize)), 0),
        (|it, remote| (0..2).for_each(|_| (it.put(remote, LONG as usize), it.finish()).0), 0),
        (|it, remote| (0..2).for_each(|_| (it.finish(), it.get(remote, LONG as usize)).1), 0),
    ];
    for (work, sent) in works {
        let (mut bench, _window, remote) = Bench::open(2, LONG as usize);
        work(&mut bench, remote);
        bench.news_at(1000);
        bench.posted();
        bench.notify(1);
        assert_eq!(bench.posted().len(), sent);
    }
}

#[test]
fn pieces_leave_the_send_queue_room_for_the_longest_small_put_and_for_messages() {
    let (mut bench, _window, remote) = Bench::open(1, 100);
    (0..200).for_each(|_| bench.put(remote, 100));
    (0..50).for_each(|_| bench.queue.put_small(&[1; 64], remote.at(0)).unwrap());
    bench.news();
    assert_eq!(bench.posted().len(), 248);
    let (mut bench, _window, remote) = Bench::open(1, 100);
    (0..300).for_each(|_| bench.put(remote, 100));
    let posted = bench.posted();
    assert_eq!(posted.len(), SEND_DEPTH - 4 - 7);
    assert_eq!(posted.iter().filter(|it| it.order.signal).count(), 3);
    assert_eq!(bench.complete(&posted[9..10]).len(), 10);
    assert_eq!(bench.posted().len(), 10);
}

#[test]
fn what_fits_goes_inline_and_a_longer_small_put_goes_word_by_word() {
    let (mut bench, _window, remote) = Bench::open(1, 100);
    let start = bench.wire.get().last_address;
    bench.queue.put_small(&[1; INLINE_BYTES], remote.at(3)).unwrap();
    assert_eq!(bench.queue.pending(), 0);
    bench.queue.put_small(&[1; INLINE_BYTES + 1], remote.at(40)).unwrap();
    bench.put(remote, INLINE_BYTES);
    bench.put(remote, INLINE_BYTES + 1);
    bench.get(remote, 1);
    let view = |it: &Posted| (it.order.remote.address - start, it.order.bytes, it.order.inline);
    let small = [(3, 16, true), (40, 8, true), (48, 8, true), (56, 1, true)];
    let others = [(0, 16, true), (0, 17, false), (0, 1, false)];
    assert_eq!(Vec::from_iter(bench.posted().iter().map(view)), [&small[..], &others].concat());
}

#[test]
fn a_small_put_that_the_device_refuses_goes_the_ordinary_way_and_takes_one_place() {
    let (mut bench, _window, remote) = Bench::open(1, 8);
    bench.queue.put_small(&[1], remote.at(0)).unwrap();
    bench.wire.get().refuses = true;
    bench.queue.put_small(&[2], remote.at(0)).unwrap();
    let posted = bench.posted();
    assert_eq!((posted[1].order.id - posted[0].order.id, bench.queue.pending()), (1, 1));
}

#[test]
fn a_device_that_answers_atomics_in_swapped_bytes_is_found_out() {
    for order in [|word| word, u64::swap_bytes] {
        let mut bench = Bench::new(1, |traits| traits.atomics = true);
        bench.connect();
        bench.hear_greeting();
        bench.news();
        let (_window, remote) = bench.window(8);
        bench.queue.fetch_add(remote.at(0), 1).submit().unwrap();
        let [_, check, add] = bench.posted()[..] else { panic!() };
        assert!(check.order.verb == CompareSwap(0, 0) && !check.order.inline && !add.order.inline);
        // SAFETY: the words of posted atomics are the device's, and the peer's page is our own.
        unsafe {
            let word = |place| word_at::<u32>(place).cast::<u64>();
            word(check.order.local).write(order(word(check.order.remote).read()));
            word(add.order.local).write(order(5));
        }
        bench.wire.get().complete(add.order.id, 0);
        let Some(Event::Done(done)) = bench.queue.poll() else { panic!() };
        assert_eq!(done.fetched().unwrap(), 5);
    }
}

#[test]
fn a_window_hides_its_address_from_peers_where_the_device_allows() {
    for renames in [false, true] {
        let mut bench = Bench::new(1, |traits| traits.renames_memory = renames);
        bench.connect();
        for _ in 0..20 {
            let (window, remote) = bench.window(8);
            let (named, real) = (bench.wire.get().last_address, window.as_ptr().addr() as u64);
            assert_eq!((named % (1 << 30), named >> 62), (real % (1 << 30), 0));
            assert_eq!(named != real, renames);
            bench.queue.release(remote).unwrap();
            drop(window);
            bench.news();
        }
    }
}

#[test]
fn an_atomic_fails_if_either_nic_has_none_or_if_it_completes_with_no_answer() {
    for (ours, theirs) in [(true, false), (false, true), (true, true)] {
        let [mut bench, mut other] = [ours, theirs].map(|it| Bench::new(1, |nic| nic.atomics = it));
        bench.queue.connect(bench.peer, &other.address).unwrap();
        bench.hear_greeting();
        bench.news();
        assert_eq!(bench.posted().len(), 1 + usize::from(ours && theirs));
        let window = other.queue.expose(other.heap.alloc(8, 8).unwrap(), rdmem::Rights::ATOMIC);
        let remote = bench.queue.import(bench.peer, window.unwrap().token()).unwrap();
        assert_eq!(bench.queue.fetch_add(remote.at(0), 1).submit().is_ok(), ours);
        let failure = if theirs { "failed Device" } else { "failed Unsupported" };
        assert_eq!(bench.finish(), [failure][..usize::from(ours)]);
    }
}
