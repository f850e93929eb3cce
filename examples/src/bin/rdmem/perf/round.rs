//! Times batches of operations, or runs them for callgrind to count, and keeps the results.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::cpus::Cpus;

/// The operations between two readings of the clock, for all but the largest.
pub(super) const BATCH: usize = 4096;
pub(super) const TIMED: Duration = Duration::from_millis(200);
const TAIL_SAMPLES: usize = 1 << 18;

/// Does some operations, and says how many.
pub(super) trait Work: FnMut() -> Result<usize> {}

impl<F: FnMut() -> Result<usize>> Work for F {}

#[derive(Clone, Copy)]
pub(super) enum Unit {
    Nanoseconds,
    MillionsPerSecond,
    /// Of operations that each move this many bytes.
    Bandwidth(usize),
}

pub(super) struct Sample {
    pub(super) workload: String,
    pub(super) peer: &'static str,
    pub(super) value: f64,
    pub(super) unit: &'static str,
}

/// One measurement of each workload of a section.
pub(super) struct Round {
    pub(super) cpus: Cpus,
    /// Workloads that spin have no steady count, and are left out while this is set.
    pub(super) is_counting: bool,
    pub(super) peer: &'static str,
    /// A quarter as long again goes to warming up.
    pub(super) timed: Duration,
    pub(super) samples: Vec<Sample>,
}

impl Round {
    pub(super) fn new(cpus: Cpus, is_counting: bool) -> Self {
        Self { cpus, is_counting, peer: "rdmem", timed: TIMED, samples: Vec::new() }
    }

    pub(super) fn record(&mut self, workload: &str, value: f64, unit: &'static str) {
        self.samples.push(Sample { workload: workload.into(), peer: self.peer, value, unit });
    }

    pub(super) fn measure(
        &mut self,
        workload: &str,
        unit: Unit,
        mut work: impl Work,
    ) -> Result<()> {
        repeat(&mut work, if self.is_counting { Duration::ZERO } else { self.timed / 4 })?;
        if self.is_counting {
            let mut operations = Ok(0);
            counted(&mut || operations = repeat(&mut work, Duration::ZERO).map(|it| it.0));
            return operations.map(|count| self.record(workload, count as f64, "operations"));
        }
        let (_, ns) = repeat(&mut work, self.timed)?;
        match unit {
            Unit::Nanoseconds => self.record(workload, ns, "ns"),
            Unit::MillionsPerSecond => self.record(workload, 1e3 / ns, "M/s"),
            Unit::Bandwidth(bytes) => self.record(workload, bytes as f64 / ns, "GB/s"),
        }
        Ok(())
    }

    /// Nanoseconds per operation on two threads at once, each with the work that `make` gives it.
    /// It is the harmonic mean, so starving one thread gains nothing.
    pub(super) fn measure_two<W: Work>(
        &mut self,
        workload: &str,
        make: impl Fn() -> Result<W> + Sync,
    ) -> Result<()> {
        if self.is_counting {
            return Ok(());
        }
        let (start, timed) = (Barrier::new(2), self.timed);
        let run = || {
            let warmed = make().and_then(|mut work| repeat(&mut work, timed / 4).map(|_| work));
            start.wait();
            repeat(&mut warmed?, timed)
        };
        let ((_, a), (_, b)) = self.cpus.both(run, run)?;
        self.record(workload, 2.0 / (1.0 / a + 1.0 / b), "ns");
        Ok(())
    }

    /// `sample` times one allocation, which includes one reading of the clock.
    pub(super) fn measure_tail(&mut self, sample: impl FnMut() -> Result<Duration>) -> Result<()> {
        if self.is_counting {
            return Ok(());
        }
        let samples = std::iter::repeat_with(sample).take(TAIL_SAMPLES);
        let mut times = samples.collect::<Result<Vec<_>>>()?;
        let (_, time, _) = times.select_nth_unstable(TAIL_SAMPLES - TAIL_SAMPLES / 1000);
        self.record("alloc-p99.9", time.as_nanos() as f64, "ns");
        Ok(())
    }
}

/// callgrind is told to count what runs inside the function of this name.
#[inline(never)]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
fn counted(work: &mut dyn FnMut()) {
    work();
    // Without this the call would be a jump, and the function would seem to have ended.
    std::hint::black_box(());
}

/// The operations done, and the nanoseconds for each.
#[inline(never)]
fn repeat(work: &mut impl Work, duration: Duration) -> Result<(usize, f64)> {
    let (start, mut operations) = (Instant::now(), 0);
    loop {
        operations += work()?;
        let elapsed = start.elapsed();
        if elapsed >= duration {
            return Ok((operations, elapsed.as_secs_f64() * 1e9 / operations as f64));
        }
    }
}
