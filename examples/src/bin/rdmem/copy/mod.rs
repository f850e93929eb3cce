//! `rdmem copy`: file → pooled blocks → put to a second process → file.
//!
//! The second process exposes a window of `SLOTS` blocks, which the first fills in turn. Each put's
//! notification gives its length, and a notification back frees the slot. A length of 0 says that
//! the whole source has been read, and only then does the copy take the destination's name.

mod destination;

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rdmem_examples::Partner;
use rdmem_linux::{Arena, MemoryKind, PageSize, Placement, Rights, Transports, Wish};

use crate::link::{Link, with_second};
use crate::network::{Network, serve};
use destination::{Destination, Order};

const BLOCK_BYTES: usize = 512 << 10;
const SLOTS: usize = 4;
const JOB: &str = "rdmem copy 1";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The file to read. With --listen, the file to write.
    src: PathBuf,
    /// The file to write, or a folder to write it in. It changes only if the whole copy succeeds.
    #[arg(required_unless_present_any = ["listen", "connect"], conflicts_with_all = ["listen", "connect"])]
    dst: Option<PathBuf>,
    #[command(flatten)]
    network: Network,
    /// Where the blocks lie: default, hbm, prefer-hbm, or any other placement, such as node=1,thp.
    #[arg(long, default_value = "default", value_name = "PLACEMENT")]
    memory: Placement,
    /// Require pages of 2 MiB.
    #[arg(long)]
    huge: bool,
}

impl Options {
    pub(crate) fn check(&self) -> Result<()> {
        self.placement().and_then(|_| self.network.check())
    }

    /// What `--memory` and `--huge` ask for together.
    fn placement(&self) -> Result<Placement> {
        let huge = if self.huge { "2m" } else { "" };
        format!("{huge},{}", self.memory).parse().ok().context(
            "`--huge` requires pages of 2 MiB, and `--memory` asks for others; leave one out",
        )
    }
}

/// An arena with room for all the slots, and for one page of any size.
fn arena(net: &Transports, placement: Placement) -> Result<Arena> {
    let builder = match placement.pages.wanted() {
        PageSize::Any | PageSize::Base | PageSize::Huge2MiB => {
            net.arena().max_bytes(SLOTS * BLOCK_BYTES)
        }
        _ => net.arena(),
    };
    Ok(builder.placement(placement).build()?)
}

/// A line for each preference that the arena has not met.
fn fallbacks(arena: &Arena) -> String {
    let report = arena.placement_report();
    let causes = [("other memory", report.kind_fallback), ("other pages", report.pages_fallback)];
    let line =
        |(used, cause): (_, Option<_>)| Some(format!("rdmem: fell back to {used}: {}\n", cause?));
    causes.into_iter().filter_map(line).collect()
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let Some(address) = &options.network.listen else { return first(options) };
    // Nothing that the sender says has a bearing on which file this is.
    let destination = Destination::open(Order::of_listener(&options.src)?)?;
    let (net, is_file) = (options.network.open(true, "auto")?, destination.is_file());
    let bytes = serve(address, JOB, |first| receive(first, options, &net, destination))?;
    report(bytes, is_file);
    Ok(())
}

/// The copy is complete, whether or not anyone is there to read this.
fn report(bytes: u64, may_print: bool) {
    may_print.then(|| writeln!(io::stdout(), "copied {bytes} bytes").ok());
}

fn first(options: &Options) -> Result<()> {
    let cannot_read =
        || format!("cannot read {:?}; check the path and its permissions", options.src);
    let mut source = File::open(&options.src).with_context(cannot_read)?;
    let before = source.metadata().with_context(cannot_read)?;
    ensure!(!before.is_dir(), "{:?} is a folder; name a file", options.src);
    let resolve = |dst| destination::resolve(&options.src, &before, dst);
    let path = options.dst.as_deref().map(resolve).transpose()?;
    let net = options.network.open(false, "auto")?;

    let (bytes, notes) = with_second(options.network.second(JOB)?, |second| {
        if let Some(path) = &path {
            second.swap(&Order::new(path, &before).to_bytes())?;
        }
        let arena = arena(&net, options.placement()?)?;
        let pool = arena.pool(BLOCK_BYTES).first_blocks(1).build()?;
        let mut link = Link::new(&net, second)?;
        let remote = link.queue.import(link.peer, &second.swap(b"")?)?;

        let (bar, mut bytes) = (progress_bar(&before)?, 0);
        for block in 0.. {
            let mut buf = pool.alloc()?;
            let len = fill(&mut source, buf.bytes_mut()?).with_context(cannot_read)?;
            if len == 0 {
                break;
            }
            if block >= SLOTS {
                link.notification()?;
            }
            let slot = remote.at((block % SLOTS * BLOCK_BYTES) as u64);
            link.queue.put(buf, slot).range(..len).notify(len as u32).submit()?;
            bytes += link.completion()?.bytes();
            bar.set_position(bytes);
        }
        let after = source.metadata().with_context(cannot_read)?;
        ensure!(
            !before.is_file()
                || (before.len(), before.modified().ok()) == (after.len(), after.modified().ok()),
            "{:?} changed while it was being read; copy it when nothing is writing to it",
            options.src
        );
        link.notify(0)?;
        second.swap(&bytes.to_le_bytes())?;
        // The answer comes once the file is in place.
        let theirs = String::from_utf8_lossy(&second.swap(b"")?).into_owned();
        let ours = fallbacks(&arena);
        let new = theirs.split_inclusive('\n').filter(|line| !ours.contains(line));
        Ok((bytes, [ours.as_str()].into_iter().chain(new).collect::<String>()))
    })?;
    write!(io::stderr(), "{notes}").ok();
    report(bytes, path.is_none_or(|path| path.is_file()));
    Ok(())
}

/// Draws only if standard error is a terminal.
fn progress_bar(source: &Metadata) -> Result<ProgressBar> {
    let (bar, template) = match source.len() {
        0 => (ProgressBar::no_length(), "{spinner} {binary_bytes} {binary_bytes_per_sec}"),
        len => (
            ProgressBar::new(len),
            "{wide_bar} {binary_bytes}/{binary_total_bytes} {binary_bytes_per_sec} {eta}",
        ),
    };
    Ok(bar
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear))
}

/// Reads until the block is full or the file ends.
fn fill(source: &mut File, block: &mut [u8]) -> io::Result<usize> {
    let mut len = 0;
    while len < block.len() {
        match source.read(&mut block[len..]) {
            Ok(0) => break,
            Ok(more) => len += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(len)
}

pub(crate) fn second(first: &mut Partner, options: &Options) -> Result<()> {
    let destination = Destination::open(Order::from_bytes(&first.swap(b"")?)?)?;
    receive(first, options, &options.network.open(true, "auto")?, destination).map(drop)
}

/// Returns the bytes written.
fn receive(
    first: &mut Partner,
    options: &Options,
    net: &Transports,
    mut destination: Destination,
) -> Result<u64> {
    let mut placement = options.placement()?;
    // No peer maps a file, so only the first process's blocks can lie in one.
    if let MemoryKind::File(_) = placement.kind.wanted() {
        placement.kind = Wish::default();
    }
    let arena = arena(net, placement)?;
    let pool = arena.pool(SLOTS * BLOCK_BYTES).first_blocks(1).build()?;
    let mut link = Link::new(net, first)?;
    let window = link.queue.expose(pool.alloc()?, Rights::WRITE)?;
    first.swap(window.token())?;

    let (mut block, mut bytes) = (vec![0; BLOCK_BYTES], 0);
    for slot in (0..SLOTS).cycle() {
        let len = link.notification()? as usize;
        if len == 0 {
            break;
        }
        let block = block
            .get_mut(..len)
            .context("a block is longer than its slot; report this as a fault in rdmem")?;
        window.read_at(slot * BLOCK_BYTES, block)?;
        link.notify(0)?;
        destination.write(block)?;
        bytes += len as u64;
    }
    ensure!(
        first.swap(b"")? == bytes.to_le_bytes(),
        "only {bytes} bytes arrived; report this as a fault in rdmem"
    );
    destination.commit()?;
    first.swap(fallbacks(&arena).as_bytes()).map(|_| bytes)
}
