//! One queue pair: making it, changing its state, and ending it.
#![expect(unsafe_code)]

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys::ibv_qp_attr_mask as Mask;
use ibverbs_sys::*;
use rdmem_core::Result;
use rdmem_core::internal::error;
use rustix::io::Errno;

use super::Route;
use super::domain::Domain;
use super::errors::{locking, made, no_path, status};
use crate::os::random;

pub(super) type PostSend =
    unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int;

pub(super) struct QueuePair {
    pub(super) raw: NonNull<ibv_qp>,
    pub(super) post_send: PostSend,
    pub(super) domain: Arc<Domain>,
    pub(super) first_packet: u32,
}

impl QueuePair {
    /// Also gives the inline room that was granted.
    pub(super) fn new(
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
        let create = |max_inline_data| {
            let cap = ibv_qp_cap { max_inline_data, ..cap };
            let mut wish =
                ibv_qp_init_attr { send_cq, recv_cq, cap, qp_type: kind, ..Default::default() };
            // SAFETY: the domain and the completion queue are live, and of one context.
            let raw = unsafe { (domain.library.ibv_create_qp)(domain.pd.as_ptr(), &raw mut wish) };
            made(raw).map(|raw| (raw, wish.cap.max_inline_data))
        };
        // No query gives the inline limit, so we ask for less until the device agrees.
        let wishes = (1..=cap.max_inline_data).rev().step_by(16).chain([0]);
        let created = wishes.map(create).find(|it| *it != Err(Errno::INVAL));
        let failed = error!(
            Device,
            "the NIC cannot make a queue pair: {os}; have fewer peers, or name another device"
        );
        let (raw, granted) =
            locking(created.unwrap_or(Err(Errno::INVAL)), 128 * cap.max_send_wr as usize, failed)?;
        let granted = granted.min(cap.max_inline_data) as usize;
        Ok((Self { raw, post_send, domain: Arc::clone(domain), first_packet }, granted))
    }

    pub(super) fn number(&self) -> u32 {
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
    pub(super) fn destroy(self) -> Option<Self> {
        // SAFETY: it is ours, and is not used again if this succeeds. We read no asynchronous event.
        let is_gone = !self.domain.is_inherited()
            && unsafe { (self.domain.library.ibv_destroy_qp)(self.raw.as_ptr()) } == 0;
        (!is_gone).then_some(self)
    }
}
