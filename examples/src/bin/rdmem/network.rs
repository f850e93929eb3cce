//! The options that say how two processes find and reach each other.

use anyhow::{Result, ensure};
use rdmem::{ErrorKind, Transports};
use rdmem_examples::Partner;

#[derive(clap::Args)]
pub(crate) struct Network {
    /// The transports: auto, shm, verbs, or a list with settings, such as verbs:mlx5_0:gid=3.
    /// On Windows, nd or verbs is NetworkDirect, and a device is named by its IP address.
    #[arg(long, value_name = "TRANSPORTS", value_parser = transports)]
    via: Option<String>,
    /// Use verbs on this device. Several names, with commas between, make several rails.
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    device: Vec<String>,
    /// As --device, for the second process on this host. The default is the first one's.
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with_all = ["listen", "connect"])]
    peer_device: Vec<String>,
    /// Be the second process: wait at this HOST:PORT for one that has the secret in RDMEM_SECRET,
    /// or else the secret that this prints.
    #[arg(long, value_name = "ADDR", conflicts_with = "connect")]
    pub(crate) listen: Option<String>,
    /// Have the process that listens at this HOST:PORT be the second. Set RDMEM_SECRET to its secret.
    #[arg(long, value_name = "ADDR")]
    pub(crate) connect: Option<String>,
}

/// A text that is right, but that this machine cannot serve, is no wrong call.
fn transports(text: &str) -> Result<String, rdmem::Error> {
    match Transports::open(text) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Err(error),
        _ => Ok(text.to_owned()),
    }
}

/// The transport for a device's name.
pub(crate) fn on_device(name: &str) -> String {
    match name.trim().parse::<std::net::Ipv6Addr>() {
        Ok(address) => format!("verbs:[{address}]"),
        Err(_) => format!("verbs:{name}"),
    }
}

impl Network {
    pub(crate) fn is_default(&self) -> bool {
        self.via.is_none() && self.device.is_empty() && self.peer_device.is_empty()
    }

    pub(crate) fn check(&self) -> Result<()> {
        let is_bare =
            |via: &String| ["verbs", "nd"].iter().any(|it| via.trim().eq_ignore_ascii_case(it));
        let is_plain = self.via.as_ref().is_none_or(is_bare);
        ensure!(
            is_plain || (self.device.is_empty() && self.peer_device.is_empty()),
            "a device goes only with `--via verbs`; leave one out, or write `--via verbs:NAME`"
        );
        Ok(())
    }

    /// Opens the transports of the first or the second process, or else `default`.
    pub(crate) fn open(&self, is_second: bool, default: &str) -> Result<Transports> {
        let names = if is_second && !self.peer_device.is_empty() {
            &self.peer_device
        } else {
            &self.device
        };
        let rails: Vec<_> = names.iter().map(|name| on_device(name)).collect();
        let default = match default {
            _ if !self.peer_device.is_empty() => "verbs",
            // On one host a NIC would carry nothing, and yet have to lock every buffer.
            "auto" if self.listen.is_none() && self.connect.is_none() => "shm",
            _ => default,
        };
        let via = self.via.as_deref().unwrap_or(default);
        Ok(Transports::open(&if rails.is_empty() { via.to_owned() } else { rails.join(",") })?)
    }

    /// The second process: one that listens for `job`, or a new one with our own arguments.
    pub(crate) fn second(&self, job: &str) -> Result<Partner> {
        match &self.connect {
            Some(address) => Partner::call(address, job),
            None => {
                Partner::start(["second".into()].into_iter().chain(std::env::args_os().skip(1)))
            }
        }
    }
}

/// Waits for the first process, plays the second, and tells the first of any failure.
pub(crate) fn serve<T>(
    address: &str,
    job: &str,
    play: impl FnOnce(&mut Partner) -> Result<T>,
) -> Result<T> {
    let mut first = Partner::listen(address, job)?;
    play(&mut first).inspect_err(|error| first.fail(error))
}
