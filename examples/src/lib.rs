//! Starts a second process, or meets one over TCP, and swaps bytes with it. It serves the examples
//! and the `rdmem` command, and is not stable.
//!
//! rdmem does not care how addresses and tokens travel. A real runtime would use its launcher.
//!
//! ```standalone_crate
//! // The program starts itself again, so both processes run these lines.
//! let mut other = rdmem_examples::Partner::either()?;
//! let (ours, theirs) = if other.started_by_us() { ("ping", "pong") } else { ("pong", "ping") };
//! assert_eq!(other.swap(ours.as_bytes())?, theirs.as_bytes());
//! # anyhow::Ok(())
//! ```
#![deny(unsafe_code)]

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

mod channel;
mod hosts;

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rdmem::{Peer, Queue};

use channel::Channel;

/// Marks a message as a failure, whose text follows.
const FAILURE: u32 = 1 << 31;
const MAX_MESSAGE_BYTES: u32 = 64 << 10;
const CLEARING_LIMIT: Duration = Duration::from_secs(2);

/// The other process of a pair. Dropping the first one's `Partner` ends the second.
#[derive(Debug)]
pub struct Partner {
    socket: Box<dyn Channel>,
    child: Option<Child>,
}

impl Partner {
    /// Runs this program again with `args`. It must then call [`first`](Self::first).
    pub fn start(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Self> {
        let start = || {
            let (socket, theirs) = channel::pair()?;
            let child = Command::new(std::env::current_exe()?).args(args).stdin(theirs).spawn()?;
            std::io::Result::Ok(Self { socket: Box::new(socket), child: Some(child) })
        };
        start()
            .context("cannot start a second process; check the limits on processes and open files")
    }

    /// The process that started this one.
    pub fn first() -> Result<Self> {
        Ok(Self { socket: Box::new(channel::standard_input()?), child: None })
    }

    /// For a program that plays both parts: starts the second process, unless this is it.
    pub fn either() -> Result<Self> {
        match std::env::args_os().nth(1) {
            Some(role) if role == "second" => Self::first(),
            _ => Self::start(["second"]),
        }
    }

    /// Whether this process started the other.
    pub fn started_by_us(&self) -> bool {
        self.child.is_some()
    }

    /// Sends `ours`, and returns what the other process passed to its own call.
    pub fn swap(&mut self, ours: &[u8]) -> Result<Vec<u8>> {
        // If it has gone, reading tells why.
        self.send(0, ours).ok();
        self.receive()
    }

    /// Connects a new endpoint of `queue` to one of the other process's.
    pub fn connect(&mut self, queue: &mut Queue) -> Result<Peer> {
        let (peer, address) = queue.endpoint()?;
        let theirs = self.swap(&address)?;
        queue.connect(peer, &theirs).map_err(|error| match error.kind() {
            // It may have ended. If not, it has the same error or passes ours back.
            rdmem::ErrorKind::Unreachable => {
                self.fail(&error.into());
                self.last_words()
            }
            _ => error.into(),
        })?;
        Ok(peer)
    }

    /// Tells the other process why this one is giving up. One that we started gets a moment to
    /// clear up, since a kill could catch it with a file that is not yet marked for deletion.
    pub fn fail(&mut self, error: &anyhow::Error) {
        self.send(FAILURE, format!("{error:#}").as_bytes()).ok();
        let (start, Some(child)) = (Instant::now(), &mut self.child) else { return };
        while matches!(child.try_wait(), Ok(None)) && start.elapsed() < CLEARING_LIMIT {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Why the other process ended, once it is known to have.
    pub fn last_words(&mut self) -> anyhow::Error {
        loop {
            if let Err(error) = self.receive() {
                return error;
            }
        }
    }

    fn send(&mut self, mark: u32, bytes: &[u8]) -> std::io::Result<()> {
        self.socket.write_all(&[&(bytes.len() as u32 | mark).to_le_bytes(), bytes].concat())
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        let (mut header, mut bytes) = ([0; 4], Vec::new());
        self.socket.read_exact(&mut header).map_err(|_| {
            match self.child.as_mut().map(Child::wait) {
                Some(Ok(status)) => anyhow!(
                    "the second process ended early ({status}); check its limits and try again"
                ),
                _ => anyhow!("the other process ended early; try again"),
            }
        })?;
        let header = u32::from_le_bytes(header);
        ensure!(
            header & !FAILURE <= MAX_MESSAGE_BYTES,
            "the other process is not rdmem; check the address"
        );
        bytes.resize((header & !FAILURE) as usize, 0);
        self.socket.read_exact(&mut bytes).context("the other process ended early; try again")?;
        if header & FAILURE != 0 {
            bail!("{}", String::from_utf8_lossy(&bytes).replace(char::is_control, " "));
        }
        Ok(bytes)
    }
}

impl Drop for Partner {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}
