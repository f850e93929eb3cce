//! `rdmem perf`: runs sections of workloads in rounds, and prints each one's median and range.

mod cache;
mod heap;
mod pool;
mod shm;
mod timing;

use std::io::Write;
use std::num::NonZeroUsize;

use anyhow::Result;
use clap::ValueEnum;

pub(crate) use shm::pong;
use timing::Cpus;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to time. The default is everything.
    #[arg(value_enum, ignore_case = true)]
    sections: Vec<Section>,
    /// How many times to run each workload.
    #[arg(long, default_value = "5", value_parser = |text: &str| text.trim().parse::<NonZeroUsize>())]
    rounds: NonZeroUsize,
    /// The two CPUs to run on, as in 0,1. The default is the first two that are allowed.
    #[arg(long)]
    cpus: Option<Cpus>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Section {
    /// Allocating and freeing blocks, with a magazine (rdmem) and without (rdmem-shared).
    Pool,
    /// Replacing buffers of random sizes.
    Heap,
    /// Hits in the registration cache, in explicit mode (rdmem) and watched (rdmem-watched).
    Cache,
    /// Puts and gets between two processes over shared memory.
    Shm,
}

/// Runs each workload of a section once.
type Round = fn(Cpus) -> Result<Vec<Sample>>;

/// One measurement.
struct Sample {
    workload: &'static str,
    peer: &'static str,
    value: f64,
    unit: &'static str,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let cpus = Cpus::choose(options.cpus)?;
    let all = options.sections.is_empty();
    for section in if all { Section::value_variants() } else { &options.sections } {
        let (name, round): (_, Round) = match section {
            Section::Pool => ("pool", pool::round),
            Section::Heap => ("heap", heap::round),
            Section::Cache => ("cache", cache::round),
            Section::Shm => ("shm", shm::round),
        };
        let rounds = (0..options.rounds.get()).map(|_| round(cpus)).collect::<Result<Vec<_>>>()?;
        for (index, Sample { workload, peer, unit, .. }) in rounds[0].iter().enumerate() {
            let mut values: Vec<_> = rounds.iter().map(|round| round[index].value).collect();
            values.sort_by(f64::total_cmp);
            let last = values.len() - 1;
            let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
            let [median, min, max] = [median, values[0], values[last]].map(three_digits);
            writeln!(
                std::io::stdout(),
                "{name}\t{workload}\t{peer}\t{median}\t{min}\t{max}\t{unit}"
            )?;
        }
    }
    Ok(())
}

fn three_digits(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 10.0) + usize::from(value < 100.0))
}
