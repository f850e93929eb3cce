//! What the manual's blocks take for granted, and what must hold after each. A comment that names a
//! page and a number is replaced by that block.

// windows.md 1

use std::time::Duration;

use rdmem::mock::{MockNet, MockWaiter};
use rdmem::*;

const LIMIT: Duration = Duration::from_secs(60);

// heap.md 2

/// A queue that is its own peer.
struct Scene {
    net: Transports,
    pool: Pool,
    queue: Queue,
    window: Window,
    remote: Remote,
}

impl Scene {
    fn new() -> Result<Self> {
        let net = Transports::open("shm")?;
        let (arena, mut queue) = (net.arena().build()?, net.queue().build()?);
        let (peer, address) = queue.endpoint()?;
        queue.connect(peer, &address)?;
        let window = queue.expose(arena.heap()?.alloc_zeroed(1 << 20, 64)?, Rights::all())?;
        let remote = queue.import(peer, window.token())?;
        Ok(Self { pool: arena.pool(4096).build()?, net, queue, window, remote })
    }
}

fn moved_bytes(queue: &mut Queue) -> Result<u64> {
    let Event::Done(done) = queue.wait(LIMIT)? else { panic!("a completion was due") };
    done.result()
}

fn readme() -> Result<()> {
    let (swap, mut first_bytes) = (<[u8]>::to_vec, [0; 8]);
    // README.md 1
    queue.wait(LIMIT)?;
    inbox.read_at(0, &mut first_bytes)?;
    assert_eq!(first_bytes, [7; 8]);
    Ok(())
}

fn memory() -> Result<()> {
    // memory.md 1
    assert_eq!(budget.pinned_bytes(), 512 * 4096);
    Ok(())
}

fn heap() -> Result<()> {
    let Scene { net, mut queue, remote, window: _window, .. } = Scene::new()?;
    // heap.md 1
    assert_eq!(moved_bytes(&mut queue)?, 300_000);
    Ok(())
}

fn placement() -> Result<()> {
    let net = Transports::open("shm")?;
    // placement.md 1
    assert_eq!((buf.len(), arena.placement_report().committed_bytes), (4096, 2 << 20));
    Ok(())
}

fn cache() -> Result<()> {
    let (data, mut arrived) = (*b"the user's own", [0; 14]);
    let Scene { net, mut queue, remote, window, .. } = Scene::new()?;
    let budget = Budget::new(METADATA, 1 << 20)?;
    // cache.md 1
    moved_bytes(&mut queue)?;
    window.read_at(0, &mut arrived)?;
    assert_eq!(arrived, data);
    Ok(())
}

fn batch() -> Result<()> {
    let Scene { pool, mut queue, remote, window: _window, .. } = Scene::new()?;
    // transfers.md 1
    assert_eq!(moved_bytes(&mut queue)?, 1024);
    Ok(())
}

fn files() -> Result<()> {
    let Scene { pool, mut queue, .. } = Scene::new()?;
    std::fs::write("data.bin", [1; 16_384]).unwrap();
    let mut batch = queue.batch(1, 1)?;
    let zeros = batch.add(pool.alloc()?)?;
    batch.push(zeros, 0..2, 0)?;
    // files.md 1
    assert_eq!((done.result()?, moved_bytes(&mut queue)?), (2, 4096));
    assert_eq!(std::fs::read("data.bin").unwrap()[..3], [0, 0, 1]);
    Ok(())
}

fn mock() -> Result<()> {
    let net = MockNet::new();
    // extending.md 1
    assert_eq!(queue.pending(), 0);
    Ok(())
}

fn bare_metal() -> Result<()> {
    let (bookkeeping, memory) = (vec![0; BOOKKEEPING].leak(), vec![0; MEMORY].leak());
    // bare-metal.md 1
    assert_eq!(pool.stats().free_blocks, 64);
    Ok(())
}

/// The loop has no end, so its first event ends the program.
fn event_loop() -> Result<()> {
    let Scene { pool, mut queue, remote, window: _window, .. } = Scene::new()?;
    queue.put(pool.alloc()?, remote.at(0)).submit()?;
    let handle = |event| {
        assert!(matches!(event, Event::Done(done) if done.result().is_ok()));
        println!("every block has run");
        std::process::exit(0);
    };
    // transfers.md 2
}

fn main() -> Result<()> {
    let all = [readme, memory, heap, placement, cache, batch, files, mock, bare_metal, event_loop];
    all.iter().try_for_each(|run| run())
}
