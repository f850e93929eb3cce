//! A device that can call a read successful without its last packets, as Soft-RoCE can.

use rdmem::nic::Verb::{Read, Send, SplitRead};
use rdmem::{Remote, Window};
use rdmem_tests::contents;

use super::adapter::{Posted, REFUSED, word_at};
use super::{Bench, shapes};
use crate::clock::NOTHING;

fn forgetful(rails: usize) -> Bench {
    let mut bench = Bench::new(rails, |traits| {
        (traits.name, traits.renames_memory) = ("forgetful", false);
    });
    bench.connect();
    bench.hear_greeting();
    assert_eq!((bench.news(), bench.finish()).1, NOTHING);
    bench
}

fn pattern(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|at| (at % 251 + 1) as u8).collect()
}

fn filled(bench: &mut Bench, bytes: &[u8]) -> (Window, Remote) {
    let (window, remote) = bench.window(bytes.len());
    window.write_at(0, bytes).unwrap();
    (window, remote)
}

/// Copies the first `arrived` bytes of a read, in order, as the device would.
fn arrive(Posted { order, .. }: &Posted, arrived: usize) {
    let (tail, head_bytes) = match order.verb {
        SplitRead(tail, bytes) => (tail, order.bytes as usize - usize::from(bytes)),
        Read => (order.local, order.bytes as usize),
        other => panic!("{other:?} is no read"),
    };
    let [from, head, tail] = [order.remote, order.local, tail].map(|it| word_at::<u8>(it).cast());
    let head_bytes = head_bytes.min(arrived);
    // SAFETY: a posted read's bytes are the device's to use, and the window has its own address.
    unsafe {
        std::ptr::copy::<u8>(from, head, head_bytes);
        std::ptr::copy(from.add(head_bytes), tail, arrived - head_bytes);
    }
}

fn finish_whole(bench: &mut Bench) -> Vec<String> {
    let posted = bench.posted();
    posted.iter().for_each(|it| arrive(it, it.order.bytes as usize));
    bench.complete(&posted)
}

#[test]
fn a_read_that_succeeds_without_its_end_is_done_again_before_its_notification() {
    for bytes in [1, 7, 8, 9, 256, 257, 1027, 5000] {
        let mut bench = forgetful(1);
        let (_window, remote) = filled(&mut bench, &pattern(bytes));
        let (local, _) = filled(&mut bench, &vec![0; bytes + 1]);
        bench.queue.get(&local, remote.at(0)).range(..bytes).notify(1).submit().unwrap();
        for arrived in [0, (bytes - 1) / 256 * 256, bytes] {
            let posted = bench.posted();
            assert_eq!(Vec::from_iter(posted.iter().map(|it| it.order.bytes)), [bytes as u32]);
            arrive(&posted[0], arrived);
            assert_eq!(bench.complete(&posted), NOTHING);
        }
        assert_eq!(contents(&local), [pattern(bytes), vec![0]].concat());
        let posted = bench.posted();
        assert_eq!(shapes(&posted), [(0, Send, 8)]);
        assert_eq!(bench.complete(&posted), [format!("done {bytes}")]);
    }
}

#[test]
fn a_get_that_is_in_flight_or_fails_writes_nothing_of_its_own() {
    let mut bench = forgetful(1);
    let ((local, _), (_window, remote)) = (filled(&mut bench, &[7; 100]), bench.window(100));
    bench.queue.get(&local, remote.at(0)).submit().unwrap();
    assert_eq!(contents(&local), [7; 100]);
    let id = bench.posted()[0].order.id;
    bench.wire.get().complete(id, REFUSED);
    assert!(bench.news()[0].starts_with("failed"));
    assert_eq!(contents(&local), [7; 100]);
}

#[test]
fn a_get_within_one_window_is_done_once_and_moves_only_the_windows_bytes() {
    for shift in [0, 3, 64] {
        let (mut bench, before) = (forgetful(1), pattern(4096));
        let (window, remote) = filled(&mut bench, &before);
        bench.queue.get(&window, remote.at(shift as u64)).range(..4000).submit().unwrap();
        assert_eq!(finish_whole(&mut bench), ["done 4000"]);
        assert_eq!(contents(&window), [&before[shift..][..4000], &before[4000..]].concat());
    }
}

#[test]
fn a_piece_that_overlaps_a_short_read_does_not_hide_it() {
    let mut bench = forgetful(1);
    let (_window, remote) = filled(&mut bench, &pattern(8192));
    let mut batch = bench.queue.batch(1, 2).unwrap();
    let buf = batch.add(bench.heap.alloc(8192, 8).unwrap()).unwrap();
    batch.push(buf, 0..4096, 0).unwrap();
    batch.push(buf, 4000..8192, 4000).unwrap();
    bench.queue.get(batch, remote.at(0)).submit().unwrap();
    let posted = bench.posted();
    arrive(&posted[0], 1024);
    arrive(&posted[1], 4192);
    assert_eq!(bench.complete(&posted), NOTHING);
    assert_eq!(finish_whole(&mut bench), ["done 8288"]);
}

#[test]
fn reads_on_two_rails_have_words_of_their_own_whatever_their_numbers() {
    const HALF: usize = 256 << 10;
    let (mut bench, before) = (forgetful(2), pattern(2 * HALF));
    let (_window, remote) = filled(&mut bench, &before);
    // The greeting has put the first rail ahead.
    let (local, _) = bench.window(2 * HALF);
    let mut words = [Vec::new(), Vec::new()];
    for _ in 0..4 {
        local.write_at(0, &vec![0; 2 * HALF]).unwrap();
        bench.queue.get(&local, remote.at(0)).submit().unwrap();
        let posted = bench.posted();
        for read in &posted {
            let SplitRead(word, 8) = read.order.verb else { panic!("{read:?}") };
            words[read.rail].push(word.address);
            arrive(read, HALF);
        }
        assert_eq!(bench.complete(&posted), [format!("done {}", 2 * HALF)]);
        assert!(contents(&local) == before);
    }
    assert_eq!(words.each_ref().map(Vec::len), [4, 4]);
    assert!(words[0].iter().all(|word| !words[1].contains(word)));
}

#[test]
fn a_get_whose_end_never_comes_fails_and_the_link_goes_on() {
    let mut bench = forgetful(1);
    let (_window, remote) = filled(&mut bench, &pattern(100));
    bench.get(remote, 100);
    (0..1024).for_each(|_| assert_eq!(bench.finish(), NOTHING));
    assert_eq!(bench.finish(), ["failed Device"]);
    for short_reads in [0, 1] {
        bench.get(remote, 100);
        (0..short_reads).for_each(|_| assert_eq!(bench.finish(), NOTHING));
        assert_eq!(finish_whole(&mut bench), ["done 100"]);
    }
}

#[test]
fn common_values_are_not_taken_for_a_mark() {
    for byte in [0, 1, 0xff] {
        let mut bench = forgetful(1);
        let (_window, remote) = filled(&mut bench, &[byte; 8]);
        for _ in 0..300 {
            bench.get(remote, 8);
            assert_eq!(finish_whole(&mut bench), ["done 8"]);
        }
    }
}

#[test]
fn a_get_that_ends_in_any_one_byte_is_done_again_at_most_once() {
    let mut bench = forgetful(1);
    let (window, remote) = bench.window(1);
    let mut repeats = 0;
    for byte in (0..=u8::MAX).flat_map(|byte| [byte; 16]) {
        window.write_at(0, &[byte]).unwrap();
        bench.get(remote, 1);
        let mut news = finish_whole(&mut bench);
        if news.is_empty() {
            (news, repeats) = (finish_whole(&mut bench), repeats + 1);
        }
        assert_eq!(news, ["done 1"]);
    }
    // One byte matches its mark once in 256 times.
    assert!((1..64).contains(&repeats), "{repeats}");
}
