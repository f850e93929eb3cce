//! Chooses the device, the port and the GID of one rail.

use std::fmt;

use rdmem_core::Result;
use rdmem_core::internal::{ensure, error};
use rdmem_os_common::rail_words;

use super::settings::Settings;
use super::{Gid, Nic, Port};

/// A rail whose choices have been made and checked.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    nic: Nic,
    pub(super) settings: Settings,
    pub(super) port: Port,
    pub(super) gid: Gid,
    pub(super) mtu_bytes: u32,
    pub(super) timeout_code: u8,
}

impl Route {
    /// Takes what followed `verbs:`, in lower case. Unless it is `given` a NIC, a device that
    /// `earlier` has is shared with it.
    pub(crate) fn parse(text: &str, given: Option<&Nic>, earlier: &[Self]) -> Result<Self> {
        let (device, settings) = rail_words(text);
        let is_named = |nic: &&Nic| device.is_none_or(|it| nic.name().eq_ignore_ascii_case(it));
        let nic = match (given, device) {
            (Some(_), _) => given.filter(is_named).cloned().ok_or(error!(
                InvalidInput,
                "rail {} names another device than the NIC that it is given; leave the name out",
                earlier.len() + 1
            ))?,
            (None, Some(name)) => {
                let same = earlier.iter().map(Self::nic).find(is_named);
                same.cloned().map_or_else(|| Nic::open(name), Ok)?
            }
            (None, None) => Self::best()?.nic,
        };
        Self::new(nic, Settings::parse(settings)?)
    }

    /// The first active port of InfiniBand, or else of RoCE, or why the first device is of no use.
    fn best() -> Result<Self> {
        let route = |name: String| Self::new(Nic::open(&name)?, Settings::DEFAULT);
        let rank = |route: &Result<Self>| route.as_ref().map_or(2, |it| it.port.is_ethernet.into());
        let best = Nic::names()?.into_iter().map(route).min_by_key(rank);
        best.unwrap_or(Err(error!(Unsupported, "there is no RDMA device")))
    }

    fn new(nic: Nic, settings: Settings) -> Result<Self> {
        ensure!(
            nic.domain.has_infiniband_transport(),
            Unsupported,
            "the RDMA device is neither InfiniBand nor RoCE; name another"
        );
        let (timeout_code, port) = (settings.timeout_code()?, choose_port(&nic, settings.port)?);
        let gid = match settings.gid_index {
            Some(index) => port.gids.iter().copied().find(|gid| gid.index == index).ok_or(error!(
                InvalidInput,
                "port {} has no GID at index {}; `rdmem info` lists them", port.number, index
            )),
            None => port.best_gid().ok_or(error!(
                Unsupported,
                "port {} has no GID; give its network interface an IP address", port.number
            )),
        }?;
        let mtu_bytes = settings.mtu_bytes.unwrap_or(port.mtu_bytes);
        ensure!(
            mtu_bytes.is_power_of_two() && (256..=port.mtu_bytes).contains(&mtu_bytes),
            InvalidInput,
            "port {} cannot have an MTU of {}; use a power of two from 256 to {}",
            port.number,
            mtu_bytes,
            port.mtu_bytes
        );
        Ok(Self { nic, settings, port, gid, mtu_bytes, timeout_code })
    }

    pub(crate) fn nic(&self) -> &Nic {
        &self.nic
    }
}

fn choose_port(nic: &Nic, wanted: Option<u8>) -> Result<Port> {
    let mut ports = nic.ports()?;
    let count = ports.len();
    ports.retain(|port| wanted.is_none_or(|number| number == port.number));
    let port = ports.into_iter().min_by_key(|port| !port.is_active).ok_or(error!(
        InvalidInput,
        "the RDMA device has no port {}; its ports go from 1 to {}",
        wanted.unwrap_or(1),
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

/// The text that makes the same choices of path.
impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, port, gid) = (self.nic().name(), self.port.number, self.gid.index);
        write!(f, "verbs:{name}:port={port}:gid={gid}:mtu={}", self.mtu_bytes)
    }
}
