//! `rdmem copy`: file → pooled blocks → put to a second process → file.
//!
//! The copy takes the destination's name only once both sides agree on its length.

mod destination;
mod options;
mod pipeline;
mod source;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rdmem::{Arena, MemoryKind, PageSize, Placement, Pool, Rights, Transports, Wish};
use rdmem_examples::Partner;

use crate::link::{Link, with_second};
use crate::network::serve;
use destination::{Destination, Order};
use options::is_ime;
pub(crate) use options::{Options, driver};
use pipeline::{BLOCK_BYTES, SLOTS};
use source::Source;

const JOB: &str = "rdmem copy 1";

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

/// All its blocks are made at once, and are aligned for direct I/O.
fn pool(arena: &Arena, block_bytes: usize) -> Result<Pool> {
    let blocks = SLOTS * BLOCK_BYTES / block_bytes;
    Ok(arena
        .pool(block_bytes)
        .align(BLOCK_BYTES)
        .first_blocks(blocks)
        .max_blocks(blocks)
        .build()?)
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
    let source = Source::open(&options.src)?;
    let resolve = |dst| destination::resolve(&source, dst);
    let path = options.dst.as_deref().map(resolve).transpose()?;
    let net = options.network.open(false, "auto")?;

    let (bytes, notes) = with_second(options.network.second(JOB)?, |second| {
        if let Some(path) = &path {
            second.swap(&Order::new(path, source.before.as_ref()).to_bytes())?;
        }
        let arena = arena(&net, options.placement()?)?;
        let pool = pool(&arena, BLOCK_BYTES)?;
        let mut link = Link::new(&net, second)?;
        let (bar, mut ours) = (progress_bar(source.len())?, fallbacks(&arena));
        // Before the swap, after which the second process makes an `ime:` file.
        let file = source.give_to(&mut link.queue, options, &mut ours)?;
        let remote = link.queue.import(link.peer, &second.swap(b"")?)?;
        let (cannot_read, progress) = (|| source.cannot_read(), |bytes| bar.set_position(bytes));
        let bytes = pipeline::send(&mut link, file, &pool, remote, cannot_read, progress)?;
        source.check_unchanged()?;
        link.notify(0)?;
        second.swap(&bytes.to_le_bytes())?;
        // The answer comes once the file is in place.
        let theirs = String::from_utf8_lossy(&second.swap(b"")?)
            .replace(|it: char| it.is_control() && it != '\n', " ");
        let new = theirs.split_inclusive('\n').filter(|line| !ours.contains(line));
        Ok((bytes, [ours.as_str()].into_iter().chain(new).collect::<String>()))
    })?;
    write!(io::stderr(), "{notes}").ok();
    report(bytes, path.is_none_or(|it| is_ime(&it) || (!system::is_device(&it) && it.is_file())));
    Ok(())
}

/// Draws only if standard error is a terminal.
fn progress_bar(len: u64) -> Result<ProgressBar> {
    let (bar, template) = match len {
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

pub(crate) fn second(first: &mut Partner, options: &Options) -> Result<()> {
    let destination = Destination::open(Order::from_bytes(&first.swap(b"")?)?)?;
    receive(first, options, &options.network.open(true, "auto")?, destination).map(drop)
}

/// Returns the bytes written.
fn receive(
    first: &mut Partner,
    options: &Options,
    net: &Transports,
    destination: Destination,
) -> Result<u64> {
    let mut placement = options.placement()?;
    // No peer maps a file, so only the first process's blocks can lie in one.
    if let MemoryKind::File(_) = placement.kind.wanted() {
        placement.kind = Wish::default();
    }
    let arena = arena(net, placement)?;
    let pool = pool(&arena, SLOTS * BLOCK_BYTES)?;
    let mut link = Link::new(net, first)?;
    let window = link.queue.expose(pool.alloc()?, Rights::WRITE)?;
    first.swap(window.token())?;

    let mut notes = fallbacks(&arena);
    let file = destination.give_to(&mut link.queue, options, &mut notes)?;
    let bytes = pipeline::receive(&mut link, file, &window, || destination.cannot_write())?;
    ensure!(
        first.swap(b"")? == bytes.to_le_bytes(),
        "only {bytes} bytes arrived; report this as a fault in rdmem"
    );
    destination.commit(&mut link.queue, file, bytes)?;
    first.swap(notes.as_bytes()).map(|_| bytes)
}
