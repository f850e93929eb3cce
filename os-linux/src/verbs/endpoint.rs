//! The queue pairs that lead to one peer: a reliable one for each rail, and a datagram one on the
//! first rail for greetings.
#![expect(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys::ibv_qp_attr_mask as Mask;
use ibverbs_sys::ibv_qp_state::*;
use ibverbs_sys::*;
use rdmem_core::driver::Section;
use rdmem_core::internal::{ensure, error};
use rdmem_core::nic::{GREETING_DEPTH, RECEIVE_DEPTH, SEND_DEPTH};
use rdmem_core::{Queue, Result, Rights};

use super::Route;
use super::address::End;
use super::domain::Domain;
use super::errors::{made, no_path};
use super::pair::QueuePair;
use super::requests::Shortcut;
use crate::os::random;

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

impl Endpoint {
    /// Makes the queue pairs, and writes their address. Also gives the first one's inline room.
    pub(super) fn open(
        routes: &[Route],
        queues: &[NonNull<ibv_cq>],
        splits_reads: bool,
        address: &mut Section<'_>,
    ) -> Result<(Self, usize)> {
        let cap = |sends: usize, receives: usize, inline_bytes: usize| ibv_qp_cap {
            max_send_wr: sends as u32,
            max_recv_wr: receives as u32,
            max_send_sge: 1 + u32::from(splits_reads),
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
            End::ours(route, pair.number(), pair.first_packet).write(address)?;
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
                max_dest_rd_atomic: pair.domain.max_reads(),
                max_rd_atomic: limits.max_qp_init_rd_atom.min(end.reads.into()).max(1) as u8,
                timeout: route.timeout_code,
                retry_cnt: route.settings.retries,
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
