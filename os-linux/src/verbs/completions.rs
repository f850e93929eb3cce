//! One rail's completion queues, and the channel that announces them.
//!
//! Each queue serves a group of endpoints, and has an entry for all that they can have posted, so
//! it cannot overrun even if everything is flushed.
#![expect(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ibverbs_sys::*;
use rdmem_core::Result;
use rdmem_core::internal::{ensure, error};
use rdmem_core::nic::Completion;

use super::domain::Domain;
use super::errors::{locking, made};
use crate::os::OrError;
use crate::waiter::cannot_wait;

/// A larger group would lock much memory for peers that may never come.
const MAX_GROUP: usize = 256;
const BATCH: usize = 32;

pub(super) struct Completions {
    domain: Arc<Domain>,
    channel: NonNull<ibv_comp_channel>,
    entries_per_peer: usize,
    group: usize,
    queues: Vec<NonNull<ibv_cq>>,
    batch: [ibv_wc; BATCH],
}

impl Completions {
    pub(super) fn new(domain: &Arc<Domain>, peers: usize, entries_per_peer: usize) -> Result<Self> {
        domain.check_ours()?;
        let most = domain.limits.max_cqe as usize / entries_per_peer;
        // SAFETY: the context is open.
        let channel = unsafe { (domain.library.ibv_create_comp_channel)(domain.context.as_ptr()) };
        let this = Self {
            channel: made(channel).or_error(cannot_wait())?,
            domain: Arc::clone(domain),
            entries_per_peer,
            group: peers.min(most).clamp(1, MAX_GROUP),
            queues: Vec::new(),
            batch: Default::default(),
        };
        rustix::io::ioctl_fionbio(this.fd(), true).or_error(cannot_wait())?;
        Ok(this)
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel, and so its descriptor, lasts as long as we do.
        unsafe { BorrowedFd::borrow_raw(self.channel.as_ref().fd) }
    }

    /// The queue for an endpoint, which is made if it is the first of its group.
    pub(super) fn queue_for(&mut self, peer: usize) -> Result<NonNull<ibv_cq>> {
        while self.queues.len() <= peer / self.group {
            let (context, entries) =
                (self.domain.context.as_ptr(), self.group * self.entries_per_peer);
            let create = self.domain.library.ibv_create_cq;
            // SAFETY: the context is open, and the channel is its own.
            let queue =
                unsafe { create(context, entries as _, ptr::null_mut(), self.channel.as_ptr(), 0) };
            let failed = error!(
                Device,
                "the NIC cannot make a completion queue of {} entries: {os}; lower `max_peers`",
                entries
            );
            self.queues.push(locking(made(queue), 64 * entries, failed)?);
        }
        Ok(self.queues[peer / self.group])
    }

    /// Fills `into`, starting with queue `turn`. It gives fewer only if it has left none.
    #[inline]
    pub(super) fn poll(&mut self, into: &mut [Completion], turn: usize) -> Result<usize> {
        let (batch, mut count) = (&mut self.batch, 0);
        let (early, late) = self.queues.split_at(turn.checked_rem(self.queues.len()).unwrap_or(0));
        for queue in late.iter().chain(early) {
            loop {
                let wanted = (into.len() - count).min(BATCH);
                if wanted == 0 {
                    return Ok(count);
                }
                // SAFETY: the queue is live, and `batch` has room for that many.
                let got = unsafe {
                    let poll = self.domain.operations().poll_cq;
                    poll.map_or(-1, |poll| poll(queue.as_ptr(), wanted as _, batch.as_mut_ptr()))
                };
                ensure!(
                    got >= 0,
                    Device,
                    "a completion queue of the NIC has failed; see the kernel's log"
                );
                for done in &batch[..got as usize] {
                    let status = done.error().map_or(0, |(status, _)| status);
                    into[count] = Completion { id: done.wr_id(), status, bytes: done.len() as u32 };
                    count += 1;
                }
                if (got as usize) < wanted {
                    break;
                }
            }
        }
        Ok(count)
    }

    pub(super) fn arm(&self) -> bool {
        let notify = self.domain.operations().req_notify_cq;
        // SAFETY: the queue is live.
        self.queues
            .iter()
            .all(|it| notify.is_some_and(|notify| unsafe { notify(it.as_ptr(), 0) } == 0))
    }

    /// Each event is acknowledged at once, or destroying its queue would wait for ever.
    pub(super) fn take_events(&self) {
        let (library, mut queue, mut context) =
            (self.domain.library, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live and does not block, and an event names one of our queues.
        unsafe {
            while (library.ibv_get_cq_event)(
                self.channel.as_ptr(),
                &raw mut queue,
                &raw mut context,
            ) == 0
            {
                (library.ibv_ack_cq_events)(queue, 1);
            }
        }
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        if self.domain.is_inherited() {
            return;
        }
        // SAFETY: they are ours. Each call fails, and changes nothing, while its object is in use.
        unsafe {
            self.queues.iter().for_each(|it| _ = (self.domain.library.ibv_destroy_cq)(it.as_ptr()));
            (self.domain.library.ibv_destroy_comp_channel)(self.channel.as_ptr());
        }
    }
}
