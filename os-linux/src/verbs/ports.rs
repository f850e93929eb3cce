//! A device's ports and their GIDs, and which GID is best.
#![expect(unsafe_code)]

use std::net::Ipv6Addr;

use ibverbs_sys::*;
use rdmem_core::Result;
use rdmem_core::internal::error;

use super::Nic;
use super::errors::status;
use crate::os::OrError;

/// `IBV_QPF_GRH_REQUIRED`, which the bindings lack.
const GRH_REQUIRED: u8 = 1;

/// A port as it was when it was queried.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Port {
    /// Counts from 1.
    pub number: u8,
    /// Whether it can carry traffic.
    pub is_active: bool,
    /// True for RoCE, and false for InfiniBand.
    pub is_ethernet: bool,
    /// Its address on InfiniBand.
    pub lid: u16,
    /// The active MTU.
    pub mtu_bytes: u32,
    /// The longest message. Longer requests are cut.
    pub max_message_bytes: u32,
    /// The entries of its GID table that are in use.
    pub gids: Vec<Gid>,
    pub(super) needs_routing_header: bool,
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gid {
    /// Its place in the table.
    pub index: u8,
    /// The GID. RoCE has an IPv4 address in its mapped form.
    pub address: Ipv6Addr,
    /// The protocol that it stands for.
    pub kind: GidKind,
}

/// The protocol of a GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GidKind {
    /// InfiniBand.
    InfiniBand,
    /// RoCE within one Ethernet.
    RoceV1,
    /// RoCE over UDP, which routers pass on.
    RoceV2,
}

impl Port {
    /// The GID that is used by default: RoCE v2 with a routable IPv4 address, then with a routable
    /// IPv6 one, then any other RoCE v2, and then the first.
    pub fn best_gid(&self) -> Option<Gid> {
        let rank = |gid: &Gid| match gid.address.to_ipv4_mapped() {
            _ if gid.kind != GidKind::RoceV2 => 3,
            Some(v4) if !v4.is_link_local() && !v4.is_loopback() => 0,
            None if !gid.address.is_unicast_link_local() && !gid.address.is_loopback() => 1,
            Some(_) | None => 2,
        };
        self.gids.iter().copied().min_by_key(rank)
    }
}

impl Nic {
    /// The device's ports as they are now.
    pub fn ports(&self) -> Result<Vec<Port>> {
        self.domain.check_ours()?;
        (1..=self.domain.limits.phys_port_cnt).map(|number| self.port(number)).collect()
    }

    fn port(&self, number: u8) -> Result<Port> {
        let (library, context) = (self.domain.library, self.domain.context.as_ptr());
        let mut port = ibv_port_attr::default();
        // SAFETY: the context is open, and the call fills the first part of the structure.
        status(unsafe { (library.ibv_query_port)(context, number, (&raw mut port).cast()) })
            .or_error(error!(Device, "cannot query port {}: {os}; see the kernel's log", number))?;
        // A table has holes, and an address can name only its first 256 entries.
        let gid = |index: u8| {
            let (mut entry, bytes) = (ibv_gid_entry::default(), size_of::<ibv_gid_entry>());
            let query = library._ibv_query_gid_ex;
            // SAFETY: the context is open, and the entry has that size. Any bytes are a GID.
            let address = unsafe {
                status(query(context, number.into(), index.into(), &raw mut entry, 0, bytes))
                    .ok()?;
                Ipv6Addr::from(entry.gid.raw)
            };
            let kind = match entry.gid_type {
                IBV_GID_TYPE_ROCE_V2 => GidKind::RoceV2,
                IBV_GID_TYPE_ROCE_V1 => GidKind::RoceV1,
                _ => GidKind::InfiniBand,
            };
            // An unused entry of InfiniBand has only the subnet's prefix.
            (address.to_bits() as u64 != 0).then_some(Gid { index, address, kind })
        };
        let is_ethernet = u32::from(port.link_layer) == IBV_LINK_LAYER_ETHERNET;
        Ok(Port {
            number,
            is_active: port.state == ibv_port_state::IBV_PORT_ACTIVE,
            is_ethernet,
            lid: port.lid,
            mtu_bytes: 128 << port.active_mtu.clamp(IBV_MTU_256, IBV_MTU_4096),
            max_message_bytes: port.max_msg_sz,
            gids: (0..=u8::MAX).take(port.gid_tbl_len as usize).filter_map(gid).collect(),
            needs_routing_header: is_ethernet || port.flags & GRH_REQUIRED != 0,
        })
    }
}
