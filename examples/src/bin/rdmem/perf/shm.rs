//! The shared-memory workloads, between two processes that each expose 1 MiB.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use rdmem_examples::Partner;
use rdmem_linux::{Pool, Queue, Remote, Rights, Target, Transports, Window};

use super::Sample;
use super::timing::{BATCH, Cpus, measure, pin};
use crate::link::{Link, with_second};

const WINDOW_BYTES: usize = 1 << 20;
const COPIES: usize = 16;
/// Ends the ping-pong.
const LAST: u64 = u64::MAX;

fn set_up(other: &mut Partner) -> Result<(Link, Pool, Window, Remote)> {
    let net = Transports::open("shm")?;
    let pool = net.arena().build()?.pool(WINDOW_BYTES).build()?;
    let mut link = Link::new(&net, other)?;
    let window = link.queue.expose(pool.alloc()?, Rights::READ | Rights::WRITE)?;
    let remote = link.queue.import(link.peer, &other.swap(window.token())?)?;
    Ok((link, pool, window, remote))
}

#[inline(always)]
fn put_word(queue: &mut Queue, to: Target, word: u64) -> Result<()> {
    queue.put_small(&word.to_ne_bytes(), to)?;
    black_box(queue);
    Ok(())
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

pub(super) fn round(cpus: Cpus) -> Result<Vec<Sample>> {
    with_second(Partner::start(["second", "pong", &cpus.0[1].to_string()])?, |second| {
        let (mut link, pool, window, remote) = set_up(second)?;
        let (inbox, to, mut serial) = (window.atomic_u64(0)?, remote.at(0), 0);
        let latency = measure(|| {
            for _ in 0..BATCH / 2 {
                put_word(&mut link.queue, to, serial + 1)?;
                serial = next_word(&mut link, inbox, serial)?;
            }
            Ok(BATCH)
        })?;
        put_word(&mut link.queue, to, LAST)?;
        next_word(&mut link, inbox, serial)?;
        let small = measure(|| {
            (0..BATCH as u64)
                .try_for_each(|word| put_word(&mut link.queue, to, word))
                .map(|()| BATCH)
        })?;

        let mut slot = Some(pool.alloc()?);
        let mut large = |put: bool, before: u8| {
            slot.as_mut().context("the buffer is lost")?.bytes_mut()?.fill(before);
            measure(|| {
                for _ in 0..COPIES {
                    let buf = slot.take().context("the buffer is lost")?;
                    if put { link.queue.put(buf, to) } else { link.queue.get(buf, to) }.submit()?;
                    slot = black_box(link.completion()?.take_buf());
                }
                Ok(COPIES)
            })
        };
        let (put, get) = (large(true, 0x5a)?, large(false, 0)?);
        let buf = slot.context("the buffer is lost")?;
        ensure!(
            buf.bytes()?.iter().all(|&byte| byte == 0x5a),
            "wrong data; report this as a fault in rdmem"
        );

        let results = [
            ("put-8-latency", latency, "ns"),
            ("put-8-rate", 1e3 / small, "M/s"),
            ("put-1m", WINDOW_BYTES as f64 / put, "GB/s"),
            ("get-1m", WINDOW_BYTES as f64 / get, "GB/s"),
        ];
        Ok(results
            .map(|(workload, value, unit)| Sample { workload, peer: "rdmem", value, unit })
            .into())
    })
}

/// The second process: echoes each word, then sleeps until it is ended.
pub(crate) fn pong(first: &mut Partner, cpu: usize) -> Result<()> {
    pin(cpu)?;
    let (mut link, _pool, window, remote) = set_up(first)?;
    let (inbox, to, mut word) = (window.atomic_u64(0)?, remote.at(0), 0);
    while word != LAST {
        word = next_word(&mut link, inbox, word)?;
        put_word(&mut link.queue, to, word)?;
    }
    Ok(link.notification().map(drop)?)
}
