//! rdmem's side of the instruction count, beside `loop.c`: `small_puts DEVICE PUTS slice|buf`.

use std::hint::black_box;

use rdmem_linux::mock::connect;
use rdmem_linux::{Event, Result, Rights, Transports};
use rdmem_tests::flush;

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().collect();
    let (net, puts) = (Transports::open(&format!("verbs:{}", args[1]))?, args[2].parse().unwrap());
    let pool = net.arena().build()?.pool(4096).build()?;
    let (mut queue, mut target) = (net.queue().build()?, net.queue().build()?);
    let (peer, _) = connect(&mut queue, &mut target)?;
    let window = target.expose(pool.alloc()?, Rights::WRITE)?;
    let remote = black_box(queue.import(peer, window.token())?);
    flush(&mut queue, peer);
    if args[3] == "slice" {
        for sent in 0u64..puts {
            queue.put_small(&sent.to_ne_bytes(), remote.at(sent % 512 * 8))?;
        }
    } else {
        let mut bufs = (0..64).map(|_| pool.alloc()).collect::<Result<Vec<_>>>()?;
        for sent in 0..puts {
            while bufs.is_empty() {
                while let Some(Event::Done(mut done)) = queue.poll() {
                    done.result()?;
                    bufs.extend(done.take_buf());
                }
            }
            queue.put(bufs.pop().unwrap(), remote.at(sent % 512 * 8)).range(..8).submit()?;
        }
    }
    queue.transport(peer).map(drop)
}
