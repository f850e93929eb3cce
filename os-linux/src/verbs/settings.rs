//! Reads a rail's settings from text, such as `port=2:timeout=1s`. `docs/verbs.md` describes them.

use std::time::Duration;

use rdmem_core::Result;
use rdmem_core::internal::{ensure, error};
use rdmem_core::nic::{CONNECT_LIMIT, STALL_LIMIT};

/// The timeout of code `n` is this times `1 << n`.
const TIMEOUT_UNIT: Duration = Duration::from_nanos(4096);

/// `None` leaves the choice to the port.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) port: Option<u8>,
    pub(super) gid_index: Option<u8>,
    pub(super) mtu_bytes: Option<u32>,
    timeout: Duration,
    pub(super) retries: u8,
    pub(super) service_level: u8,
    pub(super) traffic_class: u8,
    pub(super) connect_limit: Duration,
    pub(super) stall_limit: Duration,
}

impl Settings {
    pub(super) const DEFAULT: Self = Self {
        port: None,
        gid_index: None,
        mtu_bytes: None,
        timeout: Duration::from_millis(250),
        retries: 6,
        service_level: 0,
        traffic_class: 0,
        connect_limit: CONNECT_LIMIT,
        stall_limit: STALL_LIMIT,
    };

    /// Takes each one's name and value.
    pub(super) fn parse<'a>(settings: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut this = Self::DEFAULT;
        for (place, (name, value)) in (1..).zip(settings) {
            this.set(name, value).ok_or(error!(
                InvalidInput,
                "setting {} after `verbs:` is unknown or out of range; write `port=1`, `gid=3`, \
                 `mtu=1024`, `timeout=250ms`, `retries=6`, `sl=0`, `tc=106`, `connect=2m` or \
                 `stall=30s`, with colons between",
                place
            ))?;
        }
        ensure!(
            this.retries <= 7 && this.service_level <= 15,
            InvalidInput,
            "a rail cannot have {} retries and service level {}; the most are 7 and 15",
            this.retries,
            this.service_level
        );
        Ok(this)
    }

    fn set(&mut self, name: &str, value: &str) -> Option<()> {
        let (number, time) = (|| value.parse().ok(), || humantime::parse_duration(value).ok());
        let size = || parse_size::Config::new().with_binary().parse_size(value).ok();
        match name {
            "port" => self.port = Some(number()?),
            "gid" => self.gid_index = Some(number()?),
            "mtu" => self.mtu_bytes = Some(size()?.try_into().ok()?),
            "timeout" => self.timeout = time()?,
            "retries" => self.retries = number()?,
            "sl" => self.service_level = number()?,
            "tc" => self.traffic_class = number()?,
            "connect" => self.connect_limit = time()?,
            "stall" => self.stall_limit = time()?,
            _ => return None,
        }
        Some(())
    }

    /// Never zero, which would mean no timeout.
    pub(super) fn timeout_code(&self) -> Result<u8> {
        (1..32).find(|code| TIMEOUT_UNIT * (1 << code) >= self.timeout).ok_or(error!(
            InvalidInput,
            "a timeout of {} seconds is too long; the most is 2 hours",
            self.timeout.as_secs()
        ))
    }
}
