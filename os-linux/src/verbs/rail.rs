//! The settings of one port's connections, and their defaults.

use std::fmt;
use std::time::Duration;

use rdmem_core::{Result, ensure, error};

use super::{Gid, Nic, Port};

/// The timeout of code `n` is this times `1 << n`.
const TIMEOUT_UNIT: Duration = Duration::from_nanos(4096);

/// A NIC's port to connect through. With several rails, long requests are spread over them.
///
/// Each rail connects to the peer's rail in the same place of its list.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rail {
    pub(super) nic: Nic,
    port: Option<u8>,
    gid_index: Option<u8>,
    mtu_bytes: Option<u32>,
    timeout: Duration,
    pub(super) retries: u8,
    pub(super) service_level: u8,
    pub(super) traffic_class: u8,
    pub(super) connect_limit: Duration,
    pub(super) stall_limit: Duration,
}

/// A rail whose choices have been made and checked.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub(super) rail: Rail,
    pub(super) port: Port,
    pub(super) gid: Gid,
    pub(super) mtu_bytes: u32,
    /// Never zero, which would mean no timeout.
    pub(super) timeout_code: u8,
}

impl Rail {
    /// The NIC's first active port, with the defaults.
    pub fn new(nic: &Nic) -> Self {
        Self {
            nic: nic.clone(),
            port: None,
            gid_index: None,
            mtu_bytes: None,
            timeout: Duration::from_millis(250),
            retries: 6,
            service_level: 0,
            traffic_class: 0,
            connect_limit: rdmem_core::nic::CONNECT_LIMIT,
            stall_limit: rdmem_core::nic::STALL_LIMIT,
        }
    }

    /// The port's number, from 1.
    pub fn port(self, number: u8) -> Self {
        Self { port: Some(number), ..self }
    }

    /// The entry of the GID table. The default is [`Port::best_gid`].
    pub fn gid_index(self, index: u8) -> Self {
        Self { gid_index: Some(index), ..self }
    }

    /// The largest MTU to use: a power of two from 256 to the port's, which is the default. A
    /// connection takes the smaller of its two ends'.
    pub fn mtu_bytes(self, bytes: u32) -> Self {
        Self { mtu_bytes: Some(bytes), ..self }
    }

    /// How long to wait for an acknowledgement before sending again, up to 2 hours. It is rounded
    /// up to 4.096 µs times a power of two. The default is 250 ms.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How often to send again before the peer counts as lost: up to 7, which Soft-RoCE takes to
    /// mean for ever. The default is 6.
    pub fn retries(self, retries: u8) -> Self {
        Self { retries, ..self }
    }

    /// The service level, up to 15. The default is 0.
    pub fn service_level(self, level: u8) -> Self {
        Self { service_level: level, ..self }
    }

    /// The traffic class: on RoCE v2, the IP header's DSCP and ECN bits. The default is 0.
    pub fn traffic_class(self, class: u8) -> Self {
        Self { traffic_class: class, ..self }
    }

    /// How long after your `connect` the peer may call its own. The default is 2 minutes. The
    /// first rail's counts for all.
    pub fn connect_limit(self, limit: Duration) -> Self {
        Self { connect_limit: limit, ..self }
    }

    /// How long the NIC may complete nothing before the peer counts as lost. The default is 30
    /// seconds. The first rail's counts for all.
    pub fn stall_limit(self, limit: Duration) -> Self {
        Self { stall_limit: limit, ..self }
    }

    pub(crate) fn route(self) -> Result<Route> {
        ensure!(
            self.nic.domain.has_infiniband_transport(),
            Unsupported,
            "the RDMA device is neither InfiniBand nor RoCE; name another"
        );
        ensure!(
            self.retries <= 7 && self.service_level <= 15,
            InvalidInput,
            "a rail cannot have {} retries and service level {}; the most are 7 and 15",
            self.retries,
            self.service_level
        );
        let timeout_code = (1..32).find(|code| TIMEOUT_UNIT * (1 << code) >= self.timeout);
        let timeout_code = timeout_code.ok_or(error!(
            InvalidInput,
            "a timeout of {} seconds is too long; the most is 2 hours",
            self.timeout.as_secs()
        ))?;
        let port = self.choose_port()?;
        let gid = match self.gid_index {
            Some(index) => port.gids.iter().copied().find(|gid| gid.index == index).ok_or(error!(
                InvalidInput,
                "port {} has no GID at index {}; `rdmem info` lists them", port.number, index
            )),
            None => port.best_gid().ok_or(error!(
                Unsupported,
                "port {} has no GID; give its network interface an IP address", port.number
            )),
        }?;
        let mtu_bytes = self.mtu_bytes.unwrap_or(port.mtu_bytes);
        ensure!(
            mtu_bytes.is_power_of_two() && (256..=port.mtu_bytes).contains(&mtu_bytes),
            InvalidInput,
            "port {} cannot have an MTU of {}; use a power of two from 256 to {}",
            port.number,
            mtu_bytes,
            port.mtu_bytes
        );
        Ok(Route { rail: self, port, gid, mtu_bytes, timeout_code })
    }

    fn choose_port(&self) -> Result<Port> {
        let mut ports = self.nic.ports()?;
        let count = ports.len();
        ports.retain(|port| self.port.is_none_or(|number| number == port.number));
        let port = ports.into_iter().min_by_key(|port| !port.is_active).ok_or(error!(
            InvalidInput,
            "the RDMA device has no port {}; its ports go from 1 to {}",
            self.port.unwrap_or(1),
            count
        ))?;
        ensure!(
            port.is_active,
            Unsupported,
            "port {} of the RDMA device is down; check its cable, and bring its network interface \
             up or start the subnet manager",
            port.number
        );
        Ok(port)
    }
}

impl Route {
    /// The first active port of InfiniBand, or else of RoCE, or why the first device is of no use.
    pub(crate) fn best() -> Result<Self> {
        let routes = Nic::names()?.into_iter().map(|name| Rail::new(&Nic::open(&name)?).route());
        let rank = |route: &Result<Self>| route.as_ref().map_or(2, |it| it.port.is_ethernet.into());
        routes.min_by_key(rank).unwrap_or(Err(error!(Unsupported, "there is no RDMA device")))
    }

    pub(crate) fn nic(&self) -> &Nic {
        &self.rail.nic
    }
}

/// The text that makes the same choices of path.
impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, port, gid) = (self.nic().name(), self.port.number, self.gid.index);
        write!(f, "verbs:{name}:port={port}:gid={gid}:mtu={}", self.mtu_bytes)
    }
}
