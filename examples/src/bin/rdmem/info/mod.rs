//! `rdmem info`: what this machine offers, and the remedy for what it lacks.

mod devices;
mod limits;
mod tables;

use std::io::{self, Write};

use anyhow::{Context, Result};
use rdmem::{
    Arena, ArenaBuilder, METADATA, Machine, MemoryKind, PageSize, Pages, Placement,
    PlacementReport, Transports, Wish::Require,
};
use serde::Serialize;

const HOW_TO_VERIFY: &str = if cfg!(windows) {
    "allow `QueryWorkingSetEx`"
} else {
    "mount `/proc`, and allow `move_pages` on a kernel with NUMA"
};
/// A larger page is not worth taking, and zeroing, just to see that it can be had.
const MAX_TRIAL_BYTES: usize = 32 << 20;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Print one JSON object.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Info {
    nodes: Vec<Node>,
    kinds: Vec<Kind>,
    page_sizes: Vec<Size>,
    transports: Vec<devices::Transport>,
    devices: Vec<devices::Device>,
    limits: Vec<limits::Limit>,
}

#[derive(Serialize)]
struct Node {
    id: u32,
    capacity_bytes: u64,
    bandwidth_mb_s: Option<u32>,
    latency_ns: Option<u32>,
    distance: u32,
    has_cpus: bool,
    is_allowed: bool,
}

#[derive(Serialize)]
struct Kind {
    name: String,
    nodes: Vec<u32>,
    problem: Option<String>,
}

#[derive(Serialize)]
struct Size {
    name: String,
    page_bytes: Option<usize>,
    free_pages: Option<u64>,
    problem: Option<String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let info = gather(&Transports::open("shm")?);
    let text =
        if options.json { serde_json::to_string_pretty(&info)? } else { tables::tables(&info) };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output; check where it leads"),
    }
}

fn gather(net: &Transports) -> Info {
    use MemoryKind::{HighBandwidth, HighCapacity, Interleaved, LowLatency};
    use PageSize::{Base, Huge1GiB, Huge2MiB, Transparent};
    let nodes = Machine::new().nodes().map(|node| Node {
        id: node.id,
        capacity_bytes: node.capacity_bytes,
        bandwidth_mb_s: node.bandwidth_mb_s,
        latency_ns: node.latency_ns,
        distance: node.distance,
        has_cpus: node.has_cpus,
        is_allowed: node.is_allowed,
    });
    Info {
        nodes: nodes.collect(),
        kinds: [MemoryKind::Default, HighBandwidth, LowLatency, HighCapacity, Interleaved]
            .map(kind)
            .into(),
        page_sizes: [Base, Transparent, Huge2MiB, Huge1GiB].map(|it| size(net, it)).into(),
        transports: devices::transports(),
        devices: devices::devices(),
        limits: limits::all(),
    }
}

/// Commits one page, since only trying shows what a container allows.
fn trial(builder: ArenaBuilder<Pages>, page_bytes: usize) -> rdmem::Result<PlacementReport> {
    let arena = builder.max_bytes(page_bytes).build()?;
    let _pool = arena.pool(page_bytes).first_blocks(1).build()?;
    Ok(arena.placement_report())
}

fn kind(kind: MemoryKind) -> Kind {
    let (name, nodes) = (kind.to_string(), Machine::new().choose(&kind).unwrap_or_default());
    let builder = Arena::builder(METADATA, Pages::private());
    let tried = Machine::new().page_bytes(PageSize::Base).and_then(|page_bytes| {
        trial(builder.placement(Placement::default().kind(Require(kind))), page_bytes)
    });
    let problem = match tried {
        Ok(report) if report.unverified_bytes > 0 => {
            Some(format!("reports say \"unverified\"; {HOW_TO_VERIFY}"))
        }
        tried => tried.err().map(|error| error.to_string()),
    };
    Kind { name, nodes: nodes.iter().collect(), problem }
}

fn size(net: &Transports, size: PageSize) -> Size {
    let (page_bytes, free_pages) =
        (Machine::new().page_bytes(size), Machine::new().free_pages(size));
    let tried = page_bytes.and_then(|bytes| {
        if bytes > MAX_TRIAL_BYTES && free_pages != Some(0) {
            return Ok(());
        }
        trial(net.arena().placement(Placement::default().pages(Require(size))), bytes).map(drop)
    });
    let problem = tried.err().map(|error| error.to_string());
    Size { name: size.to_string(), page_bytes: page_bytes.ok(), free_pages, problem }
}
