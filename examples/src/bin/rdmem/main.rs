//! The `rdmem` command.
#![deny(unsafe_code)]

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

mod check;
mod copy;
mod info;
mod link;
mod network;
mod perf;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand, error::ErrorKind};
use rdmem_examples::Partner;

/// Moves data between two processes through pooled, registered memory.
///
/// With no command, it starts a second process, puts and gets, checks every byte and prints the
/// rates.
#[derive(Parser)]
#[command(name = "rdmem", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Show memory nodes and kinds, page sizes, RDMA devices and limits, with a remedy for each problem.
    Info(info::Options),
    /// Copy a file by putting it to a second process, which writes it.
    Copy(Box<copy::Options>),
    /// Time rdmem. Prints: section, workload, peer, median, min, max, unit.
    Perf(Box<perf::Options>),
    #[command(hide = true, subcommand)]
    Second(Role),
}

/// What the second process does.
#[derive(Subcommand)]
enum Role {
    Check,
    Copy(Box<copy::Options>),
    Perf(Box<perf::Options>),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        None => check::first(),
        Some(Command::Info(options)) => info::run(&options),
        Some(Command::Copy(options)) => {
            options.check().map_or_else(wrong_call, |()| copy::run(&options))
        }
        Some(Command::Perf(options)) => {
            options.check().map_or_else(wrong_call, |()| perf::run(&options))
        }
        Some(Command::Second(role)) => return second(role),
    };
    result.map_or_else(
        |error| {
            writeln!(std::io::stderr(), "rdmem: {error:#}").ok();
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn wrong_call(error: anyhow::Error) -> Result<()> {
    Cli::command().error(ErrorKind::ArgumentConflict, error).exit()
}

/// Plays a role, and leaves the printing of any failure to the first process.
fn second(role: Role) -> ExitCode {
    let play = |first: &mut Partner| -> Result<()> {
        match role {
            Role::Check => check::second(first),
            Role::Copy(options) => copy::second(first, &options),
            Role::Perf(options) => perf::second(first, &options),
        }
    };
    match Partner::first()
        .and_then(|mut first| play(&mut first).inspect_err(|error| first.fail(error)))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}
