//! Two processes each put a greeting into the other's window, then get it back.
#![forbid(unsafe_code)]

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

use std::time::Duration;

use anyhow::Result;
use rdmem::{Event, Rights, Transports};
use rdmem_examples::Partner;

const LIMIT: Duration = Duration::from_secs(10);
const PUT: u64 = 1;
const GET: u64 = 2;

fn main() -> Result<()> {
    let mut other = Partner::either()?;
    let name = if other.started_by_us() { "first " } else { "second" };

    let net = Transports::open("auto")?;
    let pool = net.arena().build()?.pool(4096).build()?;
    let mut queue = net.queue().build()?;

    let (peer, address) = queue.endpoint()?;
    queue.connect(peer, &other.swap(&address)?)?;
    let inbox = queue.expose(pool.alloc()?, Rights::READ | Rights::WRITE)?;
    let remote = queue.import(peer, &other.swap(inbox.token())?)?;

    let (mut buf, greeting) = (pool.alloc()?, format!("hello from the {name}"));
    let len = greeting.len();
    buf.bytes_mut()?[..len].copy_from_slice(greeting.as_bytes());
    queue.put(buf, remote.at(0)).range(..len).notify(len as u32).tag(PUT).submit()?;

    // Our put, our get, and the other's notification.
    for _ in 0..3 {
        match queue.wait(LIMIT)? {
            Event::Done(done) if done.tag() == PUT => {
                done.result()?;
                queue.get(pool.alloc()?, remote.at(0)).range(..len).tag(GET).submit()?;
            }
            Event::Done(mut done) => {
                let len = done.result()? as usize;
                let buf = done.take_buf().expect("a get hands its buffer back");
                println!("{name} got back: {}", String::from_utf8_lossy(&buf.bytes()?[..len]));
            }
            Event::Notified { value, .. } => {
                let mut text = vec![0; value as usize];
                inbox.read_at(0, &mut text)?;
                println!("{name} received: {}", String::from_utf8_lossy(&text));
            }
            other => anyhow::bail!("unexpected {other:?}"),
        }
    }
    // Keep the window open until the other has finished with it.
    other.swap(b"").map(drop)
}
