//! The queue pairs that lead to one peer, and the address bytes that connect them.
//!
//! `docs/formats.md` gives the layout. There is a reliable one for each rail, and a datagram one on
//! the first rail for greetings.

use std::ffi::c_int;
use std::net::Ipv6Addr;
use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys::ibv_qp_attr_mask as Mask;
use ibverbs_sys::ibv_qp_state::*;
use ibverbs_sys::*;
use rdmem_core::driver::Section;
use rdmem_core::nic::{GREETING_DEPTH, RECEIVE_DEPTH, SEND_DEPTH};
use rdmem_core::{Queue, Result, Rights, ensure, error};
use rustix::io::Errno;

use super::Route;
use super::errors::{locking, made, status};
use super::nic::Domain;
use super::requests::Shortcut;
use crate::os::{OrError, random};

const ETHERNET: u8 = 1;
const NEEDS_ROUTING_HEADER: u8 = 2;
/// The most reads and atomics in flight that an address can state.
const MAX_READS: c_int = 128;

pub(super) type PostSend =
    unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int;

pub(crate) struct Endpoint {
    /// For the first of `pairs`.
    pub(super) shortcut: Shortcut,
    pub(super) pairs: Vec<QueuePair>,
    pub(super) greeter: Option<QueuePair>,
    /// The way to the peer's greeter, with its number and key.
    pub(super) greeted: Option<(NonNull<ibv_ah>, u32, u32)>,
    domain: Arc<Domain>,
}

// SAFETY: libibverbs lets any thread use its objects.
unsafe impl Send for Endpoint {}

pub(super) struct QueuePair {
    pub(super) raw: NonNull<ibv_qp>,
    pub(super) post_send: PostSend,
    pub(super) domain: Arc<Domain>,
    first_packet: u32,
}

/// One rail's part of an address.
struct End {
    number: u32,
    first_packet: u32,
    lid: u16,
    mtu_bytes: u16,
    reads: u8,
    flags: u8,
    gid: Ipv6Addr,
}

impl End {
    const BYTES: usize = 30;

    fn write(&self, section: &mut Section<'_>) -> Result<()> {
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

    fn read(bytes: &[u8; Self::BYTES]) -> Self {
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
    fn path_from(&self, route: &Route) -> Result<ibv_ah_attr> {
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
                traffic_class: route.rail.traffic_class,
            },
            dlid: self.lid,
            sl: route.rail.service_level,
            is_global: is_global.into(),
            port_num: route.port.number,
            ..Default::default()
        })
    }
}

impl QueuePair {
    /// Also gives the inline room that was granted.
    fn new(
        route: &Route,
        queue: NonNull<ibv_cq>,
        kind: ibv_qp_type::Type,
        cap: ibv_qp_cap,
    ) -> Result<(Self, usize)> {
        let domain = &route.nic().domain;
        let (post_send, first_packet) =
            (domain.operations().post_send, u32::from_ne_bytes(random()?) >> 8);
        let post_send =
            post_send.ok_or(error!(Unsupported, "the RDMA device cannot send; name another"))?;
        let (send_cq, recv_cq) = (queue.as_ptr(), queue.as_ptr());
        let mut wish =
            ibv_qp_init_attr { send_cq, recv_cq, cap, qp_type: kind, ..Default::default() };
        // No query gives the inline limit, so we ask for less until the device agrees.
        let raw = loop {
            // SAFETY: the domain and the completion queue are live, and of one context.
            match made(unsafe { (domain.library.ibv_create_qp)(domain.pd.as_ptr(), &raw mut wish) })
            {
                Err(Errno::INVAL) if wish.cap.max_inline_data > 0 => {
                    wish.cap = ibv_qp_cap {
                        max_inline_data: wish.cap.max_inline_data.saturating_sub(16),
                        ..cap
                    };
                }
                raw => break raw,
            }
        };
        let failed = error!(
            Device,
            "the NIC cannot make a queue pair: {os}; have fewer peers, or name another device"
        );
        let raw = locking(raw, 128 * cap.max_send_wr as usize, failed)?;
        let granted = wish.cap.max_inline_data.min(cap.max_inline_data) as usize;
        Ok((Self { raw, post_send, domain: Arc::clone(domain), first_packet }, granted))
    }

    fn number(&self) -> u32 {
        // SAFETY: it is live.
        unsafe { (*self.raw.as_ptr()).qp_num }
    }

    pub(super) fn enter(
        &self,
        state: ibv_qp_state::Type,
        mut attr: ibv_qp_attr,
        mask: Mask,
    ) -> Result<()> {
        let mask = (mask | Mask::IBV_QP_STATE).0 as c_int;
        attr.qp_state = state;
        // SAFETY: it is live, and the kernel checks the attributes.
        no_path(status(unsafe {
            (self.domain.library.ibv_modify_qp)(self.raw.as_ptr(), &raw mut attr, mask)
        }))
    }

    /// Hands the queue pair back if the device keeps it.
    fn destroy(self) -> Option<Self> {
        // SAFETY: it is ours, and is not used again if this succeeds. We read no asynchronous event.
        let is_gone = !self.domain.is_inherited()
            && unsafe { (self.domain.library.ibv_destroy_qp)(self.raw.as_ptr()) } == 0;
        (!is_gone).then_some(self)
    }
}

fn no_path<T>(result: Result<T, Errno>) -> Result<T> {
    let error = match result {
        Err(Errno::TIMEDOUT | Errno::NETUNREACH | Errno::HOSTUNREACH | Errno::NODEV) => error!(
            Unreachable,
            "the NIC finds no path to the peer's GID: {os}; check that the two addresses reach each \
             other, or choose others with `gid=`"
        ),
        _ => error!(
            Device,
            "the NIC refused a connection's settings: {os}; check that the port is up and still has \
             its GID, and make a new endpoint"
        ),
    };
    result.or_error(error)
}

impl Endpoint {
    /// Makes the queue pairs, and writes their address. Also gives the first one's inline room.
    pub(super) fn open(
        routes: &[Route],
        queues: &[NonNull<ibv_cq>],
        address: &mut Section<'_>,
    ) -> Result<(Self, usize)> {
        let cap = |sends: usize, receives: usize, inline_bytes: usize| ibv_qp_cap {
            max_send_wr: sends as u32,
            max_recv_wr: receives as u32,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: inline_bytes as u32,
        };
        let reliable = |rail: usize, cap| {
            QueuePair::new(&routes[rail], queues[rail], ibv_qp_type::IBV_QPT_RC, cap)
        };
        let (first, inline_bytes) =
            reliable(0, cap(SEND_DEPTH, RECEIVE_DEPTH, Queue::MAX_SMALL_PUT_BYTES))?;
        let (shortcut, domain) = (Shortcut::new(&first), Arc::clone(&first.domain));
        let mut this = Self { shortcut, pairs: vec![first], greeter: None, greeted: None, domain };
        for rail in 1..routes.len() {
            this.pairs.push(reliable(rail, cap(SEND_DEPTH, 1, 0))?.0);
        }
        let greeter = QueuePair::new(
            &routes[0],
            queues[0],
            ibv_qp_type::IBV_QPT_UD,
            cap(GREETING_DEPTH, 1, 0),
        )?;
        let greeter = this.greeter.insert(greeter.0);
        // A key with the top bit is privileged.
        let (qkey, port_num) = (u32::from_ne_bytes(random()?) >> 1, routes[0].port.number);
        let (attr, at_port) = (
            ibv_qp_attr { qkey, port_num, ..Default::default() },
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT,
        );
        greeter.enter(IBV_QPS_INIT, attr, at_port | Mask::IBV_QP_QKEY)?;
        greeter.enter(IBV_QPS_RTR, attr, Mask(0))?;
        greeter.enter(IBV_QPS_RTS, attr, Mask::IBV_QP_SQ_PSN)?;
        address.write([greeter.number(), qkey].map(u32::to_le_bytes).as_flattened())?;

        for (pair, route @ Route { port, .. }) in this.pairs.iter().zip(routes) {
            let qp_access_flags = pair.domain.remote_access(Rights::all());
            let attr = ibv_qp_attr { qp_access_flags, port_num: port.number, ..Default::default() };
            pair.enter(IBV_QPS_INIT, attr, at_port | Mask::IBV_QP_ACCESS_FLAGS)?;
            let end = End {
                number: pair.number(),
                first_packet: pair.first_packet,
                lid: port.lid,
                mtu_bytes: route.mtu_bytes as u16,
                reads: pair.domain.limits.max_qp_rd_atom.clamp(1, MAX_READS) as u8,
                flags: u8::from(port.is_ethernet) * ETHERNET
                    + u8::from(port.needs_routing_header) * NEEDS_ROUTING_HEADER,
                gid: route.gid.address,
            };
            end.write(address)?;
        }
        Ok((this, inline_bytes))
    }

    /// Connects one queue pair for each route.
    pub(super) fn connect(&mut self, routes: &[Route], address: &[u8]) -> Result<()> {
        self.domain.check_ours()?;
        let malformed =
            error!(Malformed, "the address's part for verbs is damaged; carry it unchanged");
        let (&[n0, n1, n2, _, qkey @ ..], ends) =
            address.split_first_chunk::<8>().ok_or(malformed)?;
        let ends = ends.as_chunks().0.get(..routes.len()).ok_or(malformed)?.iter().map(End::read);
        // Nothing changes until every rail has passed its checks.
        let settings = ends.zip(routes).zip(&self.pairs).map(|((end, route), pair)| {
            let mtu_bytes = route.mtu_bytes.min(end.mtu_bytes.into());
            let limits = &pair.domain.limits;
            Ok(ibv_qp_attr {
                ah_attr: end.path_from(route)?,
                path_mtu: (mtu_bytes / 256).checked_ilog2().ok_or(malformed)? + IBV_MTU_256,
                dest_qp_num: end.number,
                rq_psn: end.first_packet,
                sq_psn: pair.first_packet,
                max_dest_rd_atomic: limits.max_qp_rd_atom.clamp(1, MAX_READS) as u8,
                max_rd_atomic: limits.max_qp_init_rd_atom.min(end.reads.into()).max(1) as u8,
                timeout: route.timeout_code,
                retry_cnt: route.rail.retries,
                // Credits see to it that a receive is there, once the peer has greeted us.
                min_rnr_timer: 12,
                rnr_retry: 6,
                ..Default::default()
            })
        });
        let settings = settings.collect::<Result<Vec<_>>>()?;
        ensure!(
            self.greeted.is_none(),
            InvalidInput,
            "an earlier `connect` has spoilt this endpoint; disconnect it, and make a new one"
        );
        let (create, mut path) = (self.domain.library.ibv_create_ah, settings[0].ah_attr);
        // SAFETY: the domain is live.
        let way = no_path(made(unsafe { create(self.domain.pd.as_ptr(), &raw mut path) }))?;
        self.greeted = Some((way, u32::from_le_bytes([n0, n1, n2, 0]), u32::from_le_bytes(qkey)));
        let receiving = Mask::IBV_QP_AV
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | Mask::IBV_QP_MIN_RNR_TIMER;
        let sending = Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC
            | Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY;
        self.pairs.iter().zip(settings).try_for_each(|(pair, attr)| {
            pair.enter(IBV_QPS_RTR, attr, receiving)?;
            pair.enter(IBV_QPS_RTS, attr, sending)
        })
    }

    /// Returns whether the greeter has gone.
    pub(super) fn end_greetings(&mut self) -> bool {
        self.greeter = self.greeter.take().and_then(QueuePair::destroy);
        if let Some((way, ..)) = self.greeted.take_if(|_| self.greeter.is_none()) {
            // SAFETY: it is ours, and the only queue pair that named it has gone.
            unsafe { (self.domain.library.ibv_destroy_ah)(way.as_ptr()) };
        }
        self.greeter.is_none()
    }

    /// Returns whether every queue pair has gone. Nothing may be posted after a call.
    pub(super) fn destroy(&mut self) -> bool {
        self.pairs = self.pairs.drain(..).filter_map(QueuePair::destroy).collect();
        self.end_greetings() && self.pairs.is_empty()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.destroy();
    }
}
