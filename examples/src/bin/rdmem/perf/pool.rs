//! The pool workloads, on 4,096 blocks of 4 KiB.

use std::hint::{black_box, spin_loop};

use anyhow::Result;
use rdmem_linux::{Arena, Buf, METADATA, Magazine, Pages, Pool};

use super::Sample;
use super::timing::{BATCH, Cpus, measure};

const BLOCKS: usize = 4096;
const BURST: usize = 64;
const RING: usize = 1024;

/// One thread's way of using the pool.
trait Access: Sized + Send {
    const PEER: &str;

    fn new(pool: &Pool) -> Result<Self>;
    fn alloc(&mut self) -> rdmem_linux::Result<Buf>;
    fn free(&mut self, buf: Buf) -> rdmem_linux::Result<()>;

    /// Each operation is followed by a compiler barrier, so that none is folded into the next.
    #[inline(always)]
    fn take(&mut self) -> Result<Buf> {
        let buf = self.alloc()?;
        black_box(buf.as_ptr());
        Ok(buf)
    }

    #[inline(always)]
    fn give(&mut self, buf: Buf) -> Result<()> {
        self.free(buf)?;
        black_box(&mut *self);
        Ok(())
    }
}

impl Access for Magazine {
    const PEER: &str = "rdmem";

    fn new(pool: &Pool) -> Result<Self> {
        Ok(pool.magazine(256)?)
    }

    #[inline(always)]
    fn alloc(&mut self) -> rdmem_linux::Result<Buf> {
        Magazine::alloc(self)
    }

    #[inline(always)]
    fn free(&mut self, buf: Buf) -> rdmem_linux::Result<()> {
        Ok(Magazine::free(self, buf)?)
    }
}

impl Access for Pool {
    const PEER: &str = "rdmem-shared";

    fn new(pool: &Pool) -> Result<Self> {
        Ok(pool.clone())
    }

    #[inline(always)]
    fn alloc(&mut self) -> rdmem_linux::Result<Buf> {
        Pool::alloc(self)
    }

    #[inline(always)]
    fn free(&mut self, buf: Buf) -> rdmem_linux::Result<()> {
        drop(buf);
        Ok(())
    }
}

pub(super) fn round(cpus: Cpus) -> Result<Vec<Sample>> {
    Ok([workloads::<Magazine>(cpus)?, workloads::<Pool>(cpus)?].into_iter().flatten().collect())
}

fn workloads<A: Access>(cpus: Cpus) -> Result<[Sample; 4]> {
    let arena = Arena::builder(METADATA, Pages::private()).build()?;
    let pool = arena.pool(4096).first_blocks(BLOCKS).max_blocks(BLOCKS).build()?;
    let results = [
        ("pair", measure(pair(A::new(&pool)?))?),
        ("burst", measure(burst(A::new(&pool)?))?),
        ("pair-2t", cpus.measure_two(|| A::new(&pool).map(pair))?),
        ("cross", cross(cpus, A::new(&pool)?, A::new(&pool)?)?),
    ];
    Ok(results.map(|(workload, value)| Sample { workload, peer: A::PEER, value, unit: "ns" }))
}

fn pair(mut access: impl Access) -> impl FnMut() -> Result<usize> {
    move || {
        for _ in 0..BATCH {
            let buf = access.take()?;
            access.give(buf)?;
        }
        Ok(BATCH)
    }
}

fn burst(mut access: impl Access) -> impl FnMut() -> Result<usize> {
    let mut held = Vec::with_capacity(BURST);
    move || {
        for _ in 0..BATCH / BURST {
            for _ in 0..BURST {
                held.push(access.take()?);
            }
            for buf in held.drain(..) {
                access.give(buf)?;
            }
        }
        Ok(BATCH)
    }
}

/// One thread allocates and the other frees, through a ring that moves a burst at a time.
fn cross<A: Access>(cpus: Cpus, mut allocator: A, mut freer: A) -> Result<f64> {
    let (mut producer, mut consumer) = rtrb::RingBuffer::new(RING);
    let produce = move || {
        for _ in 0..BATCH / BURST {
            let mut failure = None;
            loop {
                if let Ok(room) = producer.write_chunk_uninit(BURST) {
                    room.fill_from_iter(std::iter::from_fn(|| {
                        allocator.take().map_err(|error| failure = Some(error)).ok()
                    }));
                    break;
                }
                anyhow::ensure!(!producer.is_abandoned(), "the freeing thread has stopped");
            }
            failure.map_or(Ok(()), Err)?;
        }
        Ok(BATCH)
    };
    let consume = move || loop {
        match consumer.read_chunk(BURST).ok() {
            Some(bufs) => bufs.into_iter().try_for_each(|buf| freer.give(buf))?,
            None => spin_loop(),
        }
        if consumer.is_abandoned() {
            return Ok(());
        }
    };
    cpus.both(|| measure(produce), consume).map(|(nanoseconds, ())| nanoseconds)
}
