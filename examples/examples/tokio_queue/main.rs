//! In each of two processes, tokio tasks share one queue to put blocks and get them back.
#![deny(unsafe_code)]

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

mod async_queue;
#[allow(unsafe_code)]
mod readiness;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_queue::AsyncQueue;
use rdmem::{Event, Pool, Rights, Target, Transports};
use rdmem_examples::Partner;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

const TASKS: usize = 8;
const BLOCK_BYTES: usize = 4096;
const LIMIT: Duration = Duration::from_secs(10);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // `Partner` blocks, so it is used only while no task is running.
    let mut other = Partner::either()?;
    let net = Transports::open("auto")?;
    let arena = net.arena().build()?;
    let pool = arena.pool(BLOCK_BYTES).build()?;
    let mut queue = net.queue().build()?;
    let peer = other.connect(&mut queue)?;
    let inbox = arena.pool(TASKS * BLOCK_BYTES).build()?.alloc()?;
    let inbox = queue.expose(inbox, Rights::READ | Rights::WRITE)?;
    let remote = queue.import(peer, &other.swap(inbox.token())?)?;

    let queue = Arc::new(AsyncQueue::new(queue));
    let (sender, mut events) = mpsc::unbounded_channel();
    let work = async {
        let mut tasks = JoinSet::new();
        for task in 0..TASKS {
            let place = remote.at((task * BLOCK_BYTES) as u64);
            tasks.spawn(round_trip(queue.clone(), pool.clone(), place, task as u8 + 1));
        }
        tasks.join_all().await.into_iter().collect::<Result<()>>()?;
        queue.request(|queue| queue.notify(peer, TASKS as u32).submit()).await?.result()?;
        match events.recv().await {
            Some(Event::Notified { value, .. }) => Ok(value),
            other => bail!("unexpected {other:?}"),
        }
    };
    let theirs = tokio::select! {
        Err(error) = queue.drive(|event| drop(sender.send(event))) => return Err(error),
        theirs = timeout(LIMIT, work) => theirs.context("the other process is too slow")??,
    };
    if other.started_by_us() {
        println!("{TASKS} tasks here and {theirs} there got their blocks back");
    }
    other.swap(b"").map(drop)
}

async fn round_trip(queue: Arc<AsyncQueue>, pool: Pool, place: Target, byte: u8) -> Result<()> {
    let (mut out, back) = (pool.alloc()?, pool.alloc()?);
    out.bytes_mut()?.fill(byte);
    queue.request(|queue| queue.put(out, place).submit()).await?.result()?;
    let mut done = queue.request(|queue| queue.get(back, place).submit()).await?;
    done.result()?;
    let back = done.take_buf().expect("a get hands its buffer back");
    ensure!(back.bytes()? == [byte; BLOCK_BYTES], "block {byte} came back changed");
    Ok(())
}
