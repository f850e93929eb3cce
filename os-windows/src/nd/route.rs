//! An adapter and its settings, as a text such as `192.0.2.1:stall=1m` names them.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use rdmem_core::Result;
use rdmem_core::internal::error;
use rdmem_core::nic::{CONNECT_LIMIT, STALL_LIMIT};
use rdmem_os_common::rail_words;

use super::Nic;

#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub(crate) nic: Nic,
    pub(super) connect_limit: Duration,
    pub(super) stall_limit: Duration,
}

impl Route {
    /// Takes what followed `nd:`, in lower case.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let (device, settings) = rail_words(text);
        let address = device.map(str::parse).transpose().map_err(|_| {
            error!(
                InvalidInput,
                "a NetworkDirect adapter is named by its IP address; write `nd:192.0.2.1` or \
                 `nd:[2001:db8::1]`, or `nd` for the first"
            )
        })?;
        let (mut connect_limit, mut stall_limit) = (CONNECT_LIMIT, STALL_LIMIT);
        for (place, (name, value)) in (1..).zip(settings) {
            match (name, humantime::parse_duration(value)) {
                ("connect", Ok(limit)) => connect_limit = limit,
                ("stall", Ok(limit)) => stall_limit = limit,
                _ => {
                    return Err(error!(
                        InvalidInput,
                        "setting {} after `nd:` is unknown or out of range; write `connect=2m` or \
                         `stall=30s`, with colons between",
                        place
                    ));
                }
            }
        }
        Ok(Self { nic: Nic::find(address)?, connect_limit, stall_limit })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nic.address() {
            IpAddr::V4(address) => write!(f, "nd:{address}"),
            IpAddr::V6(address) => write!(f, "nd:[{address}]"),
        }
    }
}
