//! Builds work requests, and posts them.
#![expect(unsafe_code)]

use std::ptr::{self, NonNull};

use ibverbs_sys::ibv_send_flags as Flags;
use ibverbs_sys::ibv_wr_opcode::*;
use ibverbs_sys::*;
use rdmem_core::Result;
use rdmem_core::nic::{Order, Place, Verb};
use rdmem_os_common::errors::cannot_post;

use super::errors::status;
use super::pair::{PostSend, QueuePair};
use crate::os::OrError;

/// A work request with its segments. Only a split read uses the second.
#[derive(Default)]
pub(super) struct Request {
    pub(super) work: ibv_send_wr,
    pub(super) segments: [ibv_sge; 2],
}

pub(super) fn segment(place: Place, bytes: u32) -> ibv_sge {
    ibv_sge { addr: place.address, length: bytes, lkey: place.key }
}

impl Request {
    #[inline]
    pub(super) fn new(order: Order) -> Self {
        let flag = |wanted: bool, flag: Flags| u32::from(wanted) * flag.0;
        let mut work = ibv_send_wr {
            wr_id: order.id,
            num_sge: 1,
            send_flags: flag(order.inline, Flags::IBV_SEND_INLINE)
                | flag(order.signal, Flags::IBV_SEND_SIGNALED),
            ..Default::default()
        };
        let mut segments = [segment(order.local, order.bytes), ibv_sge::default()];
        let (opcode, operands) = match order.verb {
            Verb::Write => (IBV_WR_RDMA_WRITE, None),
            Verb::Read => (IBV_WR_RDMA_READ, None),
            Verb::SplitRead(tail, bytes) => {
                segments[0].length -= u32::from(bytes);
                (segments[1], work.num_sge) = (segment(tail, bytes.into()), 2);
                (IBV_WR_RDMA_READ, None)
            }
            Verb::Send => (IBV_WR_SEND, None),
            Verb::FetchAdd(addend) => (IBV_WR_ATOMIC_FETCH_AND_ADD, Some((addend, 0))),
            Verb::CompareSwap(expected, new) => (IBV_WR_ATOMIC_CMP_AND_SWP, Some((expected, new))),
        };
        let Place { address, key } = order.remote;
        work.opcode = opcode;
        if let Some((first, second)) = operands {
            (work.wr.atomic.remote_addr, work.wr.atomic.rkey) = (address, key);
            (work.wr.atomic.compare_add, work.wr.atomic.swap) = (first, second);
        } else {
            (work.wr.rdma.remote_addr, work.wr.rdma.rkey) = (address, key);
        }
        Self { work, segments }
    }
}

impl QueuePair {
    /// Links the requests, signals the last, and posts them with one call.
    ///
    /// # Safety
    ///
    /// As for `Adapter::post`.
    #[inline]
    pub(super) unsafe fn send(&self, requests: &mut [Request]) -> Result<()> {
        let Some(last) = requests.last_mut() else { return Ok(()) };
        last.work.send_flags |= Flags::IBV_SEND_SIGNALED.0;
        let mut next = ptr::null_mut();
        for request in requests.iter_mut().rev() {
            (request.work.sg_list, request.work.next) = (request.segments.as_mut_ptr(), next);
            next = &raw mut request.work;
        }
        // SAFETY: the queue pair and the list are live, and the caller vouches for the memory.
        status(unsafe { (self.post_send)(self.raw.as_ptr(), next, &mut ptr::null_mut()) })
            .or_error(cannot_post())
    }

    /// # Safety
    ///
    /// As for `Adapter::receive`.
    pub(super) unsafe fn receive(&self, id: u64, into: Place, bytes: usize) -> Result<()> {
        let mut segment = segment(into, bytes as u32);
        let mut work =
            ibv_recv_wr { wr_id: id, next: ptr::null_mut(), sg_list: &raw mut segment, num_sge: 1 };
        let post = self.domain.operations().post_recv;
        // SAFETY: the queue pair and the request are live, and the caller vouches for the memory.
        let code = post.map_or(libc::ENOSYS, |post| unsafe {
            post(self.raw.as_ptr(), &raw mut work, &mut ptr::null_mut())
        });
        status(code).or_error(cannot_post())
    }
}

/// All that a small put needs, with a request of which most fields never change.
pub(super) struct Shortcut {
    pair: NonNull<ibv_qp>,
    post_send: PostSend,
    request: Request,
    refused: *mut ibv_send_wr,
}

impl Shortcut {
    pub(super) fn new(pair: &QueuePair) -> Self {
        let mut request = Request::default();
        (request.work.opcode, request.work.num_sge) = (IBV_WR_RDMA_WRITE, 1);
        Self { pair: pair.raw, post_send: pair.post_send, request, refused: ptr::null_mut() }
    }

    /// # Safety
    ///
    /// The queue pair has not been destroyed.
    #[inline(always)]
    pub(super) unsafe fn post(&mut self, id: u64, bytes: &[u8], to: Place, signal: bool) -> bool {
        let Self { pair, post_send, request: Request { work, segments: [segment, _] }, refused } =
            self;
        (segment.addr, segment.length) =
            (bytes.as_ptr().expose_provenance() as u64, bytes.len() as u32);
        (work.wr_id, work.sg_list) = (id, segment);
        work.send_flags =
            Flags::IBV_SEND_INLINE.0 | (u32::from(signal) * Flags::IBV_SEND_SIGNALED.0);
        (work.wr.rdma.remote_addr, work.wr.rdma.rkey) = (to.address, to.key);
        // SAFETY: the queue pair is live, and an inline write copies the bytes now.
        unsafe { post_send(pair.as_ptr(), work, refused) == 0 }
    }
}
