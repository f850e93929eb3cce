//! The workloads of shared memory and of verbs, between two processes that each expose 1 MiB.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use rdmem_examples::Partner;
use rdmem_linux::{Buf, Error, ErrorKind, Pool, Queue, Remote, Rights, Target, Transports, Window};

use super::Sample;
use super::timing::{BATCH, measure};
use crate::link::Link;

const WINDOW_BYTES: usize = 1 << 20;
const COPIES: usize = 16;
/// The round trips between two readings of the clock, over a NIC.
const NIC_TRIPS: usize = 64;
/// The long transfers in flight over a NIC, which would otherwise idle between them.
const NIC_DEPTH: usize = 4;
/// Ends the ping-pong.
const LAST: u64 = u64::MAX;

fn set_up(other: &mut Partner, net: &Transports) -> Result<(Link, Pool, Window, Remote)> {
    let pool = net.arena().build()?.pool(WINDOW_BYTES).build()?;
    let mut link = Link::new(net, other)?;
    let window = link.queue.expose(pool.alloc()?, Rights::READ | Rights::WRITE)?;
    let remote = link.queue.import(link.peer, &other.swap(window.token())?)?;
    link.flush()?;
    Ok((link, pool, window, remote))
}

#[inline(always)]
fn put_word(queue: &mut Queue, to: Target, word: u64) -> Result<()> {
    while let Err(error) = queue.put_small(&word.to_ne_bytes(), to) {
        unless_full(error)?;
    }
    black_box(queue);
    Ok(())
}

/// A NIC's queue may be full for a moment, and trying again makes progress.
#[cold]
fn unless_full(error: Error) -> Result<()> {
    if error.kind() == ErrorKind::Full { Ok(()) } else { Err(error.into()) }
}

/// Spins until the inbox has another word than `old`, looking up now and then for a dead peer.
#[inline(always)]
fn next_word(link: &mut Link, inbox: &AtomicU64, old: u64) -> Result<u64> {
    loop {
        for _ in 0..1 << 20 {
            // Acquire has no partner: the word itself is all the data.
            let word = inbox.load(Ordering::Acquire);
            if word != old {
                return Ok(word);
            }
        }
        link.queue.poll();
        link.queue.transport(link.peer)?;
    }
}

/// Nanoseconds for each put or get of the whole window, with all of `bufs` in flight.
fn long_transfers(link: &mut Link, bufs: &mut Vec<Buf>, to: Target, put: bool) -> Result<f64> {
    let depth = bufs.len();
    measure(|| {
        for copy in 0..COPIES + depth {
            if copy >= depth {
                bufs.extend(black_box(link.completion()?.take_buf()));
            }
            if copy < COPIES {
                let buf = bufs.pop().context("a buffer is lost")?;
                if put { link.queue.put(buf, to) } else { link.queue.get(buf, to) }.submit()?;
            }
        }
        Ok(COPIES)
    })
}

pub(super) fn round(second: &mut Partner, net: &Transports, is_nic: bool) -> Result<Vec<Sample>> {
    let (mut link, pool, window, remote) = set_up(second, net)?;
    let (inbox, to, mut serial) = (window.atomic_u64(0)?, remote.at(0), 0);
    let (trips, depth) = if is_nic { (NIC_TRIPS, NIC_DEPTH) } else { (BATCH / 2, 1) };
    let latency = measure(|| {
        for _ in 0..trips {
            put_word(&mut link.queue, to, serial + 1)?;
            serial = next_word(&mut link, inbox, serial)?;
        }
        Ok(2 * trips)
    })?;
    put_word(&mut link.queue, to, LAST)?;
    next_word(&mut link, inbox, serial)?;
    let small = measure(|| {
        (0..BATCH as u64).try_for_each(|word| put_word(&mut link.queue, to, word)).map(|()| BATCH)
    })?;
    while link.queue.pending() > 0 {
        link.queue.poll();
    }
    link.flush()?;

    let mut bufs = (0..depth).map(|_| pool.alloc()).collect::<Result<Vec<_>, _>>()?;
    let mut long = |put: bool, before: u8| {
        bufs.iter_mut().try_for_each(|buf| buf.bytes_mut().map(|bytes| bytes.fill(before)))?;
        long_transfers(&mut link, &mut bufs, to, put)
    };
    let (put, get) = (long(true, 0x5a)?, long(false, 0)?);
    ensure!(
        bufs.iter().all(|buf| buf.bytes().is_ok_and(|bytes| bytes.iter().all(|&it| it == 0x5a))),
        "wrong data; report this as a fault in rdmem"
    );
    link.notify(0)?;
    second.swap(b"")?;

    let results = [
        ("put-8-latency", latency, "ns"),
        ("put-8-rate", 1e3 / small, "M/s"),
        ("put-1m", WINDOW_BYTES as f64 / put, "GB/s"),
        ("get-1m", WINDOW_BYTES as f64 / get, "GB/s"),
    ];
    Ok(results
        .map(|(workload, value, unit)| Sample { workload, peer: "rdmem", value, unit })
        .into())
}

/// The second process: echoes each word, then sleeps until the round ends.
pub(super) fn pong(first: &mut Partner, net: &Transports) -> Result<()> {
    let (mut link, _pool, window, remote) = set_up(first, net)?;
    let (inbox, to, mut word) = (window.atomic_u64(0)?, remote.at(0), 0);
    while word != LAST {
        word = next_word(&mut link, inbox, word)?;
        put_word(&mut link.queue, to, word)?;
    }
    link.notification()?;
    first.swap(b"").map(drop)
}
