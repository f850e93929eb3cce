//! Pins threads to two CPUs, and times batches of operations on them.

use std::str::FromStr;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use core_affinity::CoreId;

const WARM_UP: Duration = Duration::from_millis(50);
const TIMED: Duration = Duration::from_millis(200);

/// The operations between two readings of the clock, for all but the largest.
pub(super) const BATCH: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Cpus(pub(super) [usize; 2]);

impl FromStr for Cpus {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |(a, b): (&str, &str)| Some([a.trim().parse().ok()?, b.trim().parse().ok()?]);
        let cpus = text.split_once(',').and_then(parse).filter(|[a, b]| a != b);
        cpus.map(Self).context("name two different CPUs, as in 0,1")
    }
}

impl Cpus {
    /// Takes the user's choice or the first two allowed, and pins this thread to the first.
    pub(super) fn choose(asked: Option<Self>) -> Result<Self> {
        let first_two =
            || Some(Self(core_affinity::get_core_ids()?.first_chunk()?.map(|core| core.id)));
        let cpus = asked
            .or_else(first_two)
            .context("the workloads need two CPUs, and this process has one; allow it more")?;
        pin(cpus.0[1]).and_then(|()| pin(cpus.0[0])).map(|()| cpus)
    }

    /// Lets this thread use either CPU while it does `work`.
    pub(super) fn on_both<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut set = rustix::thread::CpuSet::new();
        self.0.into_iter().for_each(|cpu| set.set(cpu));
        rustix::thread::sched_setaffinity(None, &set)?;
        work().and_then(|result| pin(self.0[0]).map(|()| result))
    }

    /// Runs `second` on a thread on the second CPU, while this thread runs `first`.
    pub(super) fn both<A, B: Send>(
        self,
        first: impl FnOnce() -> Result<A>,
        second: impl FnOnce() -> Result<B> + Send,
    ) -> Result<(A, B)> {
        std::thread::scope(|scope| {
            let second = std::thread::Builder::new().spawn_scoped(scope, || {
                let pinned = pin(self.0[1]);
                second().and_then(|result| pinned.map(|()| result))
            })?;
            let first = first();
            Ok((first?, second.join().map_err(|_| anyhow!("a thread panicked"))??))
        })
    }

    /// Nanoseconds per operation on two threads at once, each with a batch that `make` gives it.
    /// It is the harmonic mean, so starving one thread gains nothing.
    pub(super) fn measure_two<B: FnMut() -> Result<usize>>(
        self,
        make: impl Fn() -> Result<B> + Sync,
    ) -> Result<f64> {
        let start = Barrier::new(2);
        let run = || {
            let warmed = make().and_then(|mut batch| repeat(&mut batch, WARM_UP).map(|_| batch));
            start.wait();
            repeat(&mut warmed?, TIMED)
        };
        self.both(run, run).map(|(a, b)| 2.0 / (1.0 / a + 1.0 / b))
    }
}

/// SplitMix64, so that the choices are the same as in the peers' harness.
pub(super) struct Dice(pub(super) u64);

impl Dice {
    #[inline(always)]
    pub(super) fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mix = |z: u64, (shift, factor): (u32, u64)| (z ^ z >> shift).wrapping_mul(factor);
        [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)]
            .into_iter()
            .fold(self.0, mix)
    }

    /// The high half of a roll, scaled to below `bound`.
    #[inline(always)]
    pub(super) fn below(roll: u64, bound: usize) -> usize {
        (((roll >> 32) * bound as u64) >> 32) as usize
    }
}

pub(super) fn pin(cpu: usize) -> Result<()> {
    // The system's sets of CPUs have room for 1,024.
    ensure!(
        cpu < 1024 && core_affinity::set_for_current(CoreId { id: cpu }),
        "cannot run on CPU {cpu}; choose another with --cpus"
    );
    Ok(())
}

/// Nanoseconds per operation. `batch` does some operations, and says how many.
pub(super) fn measure(mut batch: impl FnMut() -> Result<usize>) -> Result<f64> {
    repeat(&mut batch, WARM_UP)?;
    repeat(&mut batch, TIMED)
}

#[inline(never)]
fn repeat(batch: &mut impl FnMut() -> Result<usize>, duration: Duration) -> Result<f64> {
    let (start, mut operations) = (Instant::now(), 0);
    loop {
        operations += batch()?;
        let elapsed = start.elapsed();
        if elapsed >= duration {
            return Ok(elapsed.as_secs_f64() * 1e9 / operations as f64);
        }
    }
}
