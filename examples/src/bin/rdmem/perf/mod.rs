//! `rdmem perf`: runs sections of workloads in rounds, and prints each one's median and range.

mod cache;
mod file;
mod heap;
mod pool;
mod timing;
mod transfers;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rdmem_examples::Partner;
use rdmem_linux::Transports;

use crate::link::with_second;
use crate::network::{Network, serve};
use timing::Cpus;

const JOB: &str = "rdmem perf 1";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to time. The default is all but verbs and file.
    #[arg(value_enum, ignore_case = true)]
    sections: Vec<Section>,
    /// How many times to run each workload.
    #[arg(long, default_value = "5", value_parser = |text: &str| text.trim().parse::<NonZeroUsize>())]
    rounds: NonZeroUsize,
    /// The two CPUs to run on, as in 0,1. The default is the first two that are allowed.
    #[arg(long)]
    cpus: Option<Cpus>,
    /// For the section file: what to read. The default is a new 1 GiB in the current folder.
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// For the section file: the driver.
    #[arg(long, default_value = "auto", value_parser = crate::copy::driver)]
    files: String,
    #[command(flatten, next_help_heading = "For verbs")]
    network: Network,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Allocating and freeing blocks, with a magazine (rdmem) and without (rdmem-shared).
    Pool,
    /// Replacing buffers of random sizes.
    Heap,
    /// Hits in the registration cache, in explicit mode (rdmem) and watched (rdmem-watched).
    Cache,
    /// Puts and gets between two processes over shared memory.
    Shm,
    /// The same over a NIC, between two local devices or two hosts.
    Verbs,
    /// Direct and cached reads of a large file.
    File,
}

/// One measurement.
struct Sample {
    workload: &'static str,
    peer: &'static str,
    value: f64,
    unit: &'static str,
}

impl Options {
    pub(crate) fn check(&self) -> Result<()> {
        let Network { listen, connect, .. } = &self.network;
        ensure!(
            (listen.is_none() && connect.is_none()) || self.sections == [Section::Verbs],
            "two hosts can time only verbs; name that section alone"
        );
        ensure!(
            self.network.is_default() || self.sections.contains(&Section::Verbs),
            "a transport or a device applies only to the section `verbs`; name that too"
        );
        self.network.check()
    }

    fn transports(&self, is_verbs: bool, is_second: bool) -> Result<Transports> {
        if is_verbs { self.network.open(is_second, "verbs") } else { Ok(Transports::open("shm")?) }
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    use Section::*;
    let cpus = Cpus::choose(options.cpus)?;
    if let Some(address) = &options.network.listen {
        options.transports(true, true)?;
        return serve(address, JOB, |first| second(first, options));
    }
    let all = options.sections.is_empty();
    for &section in if all { &[Pool, Heap, Cache, Shm] } else { &options.sections[..] } {
        let repeat = |round: &mut dyn FnMut() -> Result<Vec<Sample>>| {
            (0..options.rounds.get()).map(|_| round()).collect::<Result<Vec<_>>>()
        };
        let rounds = match section {
            Pool => repeat(&mut || pool::round(cpus)),
            Heap => repeat(&mut || heap::round(cpus)),
            Cache => repeat(&mut || cache::round(cpus)),
            File => {
                let file = file::open(options.file.as_deref())?;
                // The driver's threads, and the kernel's, take their CPUs from this one.
                cpus.on_both(|| repeat(&mut || file::round(&file, &options.files)))
            }
            Shm | Verbs => {
                let net = options.transports(section == Verbs, false)?;
                with_second(options.network.second(JOB)?, |second| {
                    let order = [usize::from(section == Verbs), cpus.0[1]]
                        .map(|it| (it as u16).to_le_bytes());
                    let rounds = repeat(&mut || {
                        second.swap(order.as_flattened())?;
                        transfers::round(second, &net, section == Verbs)
                    })?;
                    second.swap(b"").map(|_| rounds)
                })
            }
        };
        print(section, &rounds?)?;
    }
    Ok(())
}

/// The second process. Before each round it is told whether that is over verbs, and its CPU.
pub(crate) fn second(first: &mut Partner, options: &Options) -> Result<()> {
    while let [is_verbs, _, low, high] = first.swap(b"")?[..] {
        if options.network.listen.is_none() {
            timing::pin(u16::from_le_bytes([low, high]).into())?;
        }
        transfers::pong(first, &options.transports(is_verbs != 0, true)?)?;
    }
    Ok(())
}

fn print(section: Section, rounds: &[Vec<Sample>]) -> Result<()> {
    let name = section.to_possible_value().context("the section has no name")?;
    for (index, Sample { workload, peer, unit, .. }) in rounds[0].iter().enumerate() {
        let mut values: Vec<_> = rounds.iter().map(|round| round[index].value).collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        let [median, min, max] = [median, values[0], values[last]].map(three_digits);
        let name = name.get_name();
        writeln!(std::io::stdout(), "{name}\t{workload}\t{peer}\t{median}\t{min}\t{max}\t{unit}")?;
    }
    Ok(())
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}
