//! `rdmem perf`: runs sections of workloads in rounds, and prints each one's median and range.

mod arena;
#[allow(unsafe_code)]
mod cache;
mod cpus;
mod dice;
mod file;
mod heap;
mod pool;
mod ring;
mod round;
mod sweep;
mod system;
mod transfers;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rdmem::Transports;
use rdmem_examples::Partner;

use crate::link::with_second;
use crate::network::{Network, serve};
use cpus::Cpus;
use round::{Round, Sample};

const JOB: &str = "rdmem perf 2";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to time. The default is pool, heap, cache and shm.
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
    /// Time nothing, and run one batch of each workload for callgrind to count.
    #[arg(long, hide = true)]
    count: bool,
    #[command(flatten, next_help_heading = "For verbs")]
    network: Network,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Allocating and freeing blocks, with a magazine (rdmem) and without (rdmem-shared).
    Pool,
    /// Replacing buffers of random sizes.
    Heap,
    /// Hits in the registration cache, in explicit mode (rdmem) and, on Linux, watched (rdmem-watched).
    Cache,
    /// Puts and gets between two processes over shared memory.
    Shm,
    /// The same over a NIC, between two local devices or two hosts.
    Verbs,
    /// Direct and cached reads of a large file.
    File,
    /// Puts and gets of 8 bytes to 256 MiB over shared memory, and of scattered pieces.
    Sweep,
    /// Messages through a ring over shared memory.
    Ring,
    /// Setting up 8 GiB, on one thread and on two.
    Arena,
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
        let repeat = |workloads: &mut dyn FnMut(&mut Round) -> Result<()>| {
            let rounds = (0..options.rounds.get()).map(|_| Round::new(cpus, options.count));
            rounds.map(|mut round| workloads(&mut round).map(|()| round.samples)).collect()
        };
        let rounds: Result<Vec<_>> = match section {
            Pool => repeat(&mut pool::round),
            Heap => repeat(&mut heap::round),
            Cache => repeat(&mut cache::round),
            Arena => repeat(&mut arena::round),
            File => {
                let file = file::open(options.file.as_deref())?;
                // The driver's threads, and the kernel's, take their CPUs from this one.
                cpus.on_both(|| repeat(&mut |round| file::round(round, &file, &options.files)))
            }
            Shm | Verbs | Sweep | Ring => {
                let net = options.transports(section == Verbs, false)?;
                with_second(options.network.second(JOB)?, |second| {
                    let order = [section as u16, cpus.0[1] as u16].map(u16::to_le_bytes);
                    let rounds = repeat(&mut |round| {
                        second.swap(order.as_flattened())?;
                        match section {
                            Sweep => sweep::round(round, second, &net),
                            Ring => ring::round(round, second, &net),
                            _ => transfers::round(round, second, &net, section == Verbs),
                        }
                    })?;
                    second.swap(b"").map(|_| rounds)
                })
            }
        };
        print(section, &rounds?)?;
    }
    Ok(())
}

/// The second process. Before each round it is told the section, and its CPU.
pub(crate) fn second(first: &mut Partner, options: &Options) -> Result<()> {
    while let [section, _, low, high] = first.swap(b"")?[..] {
        if options.network.listen.is_none() {
            cpus::pin(u16::from_le_bytes([low, high]).into())?;
        }
        let section = Section::value_variants().get(usize::from(section)).copied();
        let net = options.transports(section == Some(Section::Verbs), true)?;
        match section {
            Some(Section::Sweep) => sweep::lend(first, &net),
            Some(Section::Ring) => ring::echo(first, &net),
            _ => transfers::pong(first, &net),
        }?;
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
