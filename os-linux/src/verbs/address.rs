//! The bytes that connect a queue pair, and the path that they come to.
//!
//! `docs/formats.md` gives the layout.

use std::net::Ipv6Addr;

use ibverbs_sys::{ibv_ah_attr, ibv_gid, ibv_global_route};
use rdmem_core::Result;
use rdmem_core::driver::Section;
use rdmem_core::internal::ensure;

use super::Route;

const ETHERNET: u8 = 1;
const NEEDS_ROUTING_HEADER: u8 = 2;

/// One rail's part of an address.
pub(super) struct End {
    pub(super) number: u32,
    pub(super) first_packet: u32,
    lid: u16,
    pub(super) mtu_bytes: u16,
    pub(super) reads: u8,
    flags: u8,
    gid: Ipv6Addr,
}

impl End {
    const BYTES: usize = 30;

    pub(super) fn ours(route: &Route, number: u32, first_packet: u32) -> Self {
        Self {
            number,
            first_packet,
            lid: route.port.lid,
            mtu_bytes: route.mtu_bytes as u16,
            reads: route.nic().domain.max_reads(),
            flags: u8::from(route.port.is_ethernet) * ETHERNET
                + u8::from(route.port.needs_routing_header) * NEEDS_ROUTING_HEADER,
            gid: route.gid.address,
        }
    }

    pub(super) fn write(&self, section: &mut Section<'_>) -> Result<()> {
        let parts: [&[u8]; 6] = [
            &self.number.to_le_bytes(),
            &self.first_packet.to_le_bytes(),
            &self.lid.to_le_bytes(),
            &self.mtu_bytes.to_le_bytes(),
            &[self.reads, self.flags],
            &self.gid.octets(),
        ];
        parts.into_iter().try_for_each(|part| section.write(part))
    }

    pub(super) fn read(bytes: &[u8; Self::BYTES]) -> Self {
        let [n0, n1, n2, _, p0, p1, p2, _, l0, l1, m0, m1, reads, flags, gid @ ..] = *bytes;
        Self {
            number: u32::from_le_bytes([n0, n1, n2, 0]),
            first_packet: u32::from_le_bytes([p0, p1, p2, 0]),
            lid: u16::from_le_bytes([l0, l1]),
            mtu_bytes: u16::from_le_bytes([m0, m1]),
            reads,
            flags,
            gid: gid.into(),
        }
    }

    /// The path to this end from our own.
    pub(super) fn path_from(&self, route: &Route) -> Result<ibv_ah_attr> {
        let is_v4 = |gid: Ipv6Addr| gid.to_ipv4_mapped().is_some();
        ensure!(
            route.port.is_ethernet == (self.flags & ETHERNET != 0)
                && is_v4(route.gid.address) == is_v4(self.gid),
            Unreachable,
            "the two ports differ: one is InfiniBand and the other RoCE, or one GID is IPv4 and the \
             other not; name the device and `gid=` on both sides"
        );
        let subnet = |gid: Ipv6Addr| gid.to_bits() >> 64;
        let is_global = route.port.needs_routing_header
            || self.flags & NEEDS_ROUTING_HEADER != 0
            || subnet(route.gid.address) != subnet(self.gid);
        Ok(ibv_ah_attr {
            grh: ibv_global_route {
                dgid: ibv_gid { raw: self.gid.octets() },
                flow_label: 0,
                sgid_index: route.gid.index,
                hop_limit: 255,
                traffic_class: route.settings.traffic_class,
            },
            dlid: self.lid,
            sl: route.settings.service_level,
            is_global: is_global.into(),
            port_num: route.port.number,
            ..Default::default()
        })
    }
}
