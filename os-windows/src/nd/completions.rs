//! A completion queue, and its way of ending a sleep.
#![expect(unsafe_code)]

use std::sync::Arc;

use rdmem_core::Result;
use rdmem_core::internal::error;
use rdmem_core::nic::Completion;

use super::errors::making;
use super::nic::Opened;
use super::pending::Pending;
use super::spi::{self, CompletionQueue, Object, Outcome, This, call};
use crate::event::Event;

pub(super) struct Completions {
    queue: Object<CompletionQueue>,
    /// Only ever a call of `queue`'s.
    notice: Pending,
    _nic: Arc<Opened>,
}

impl Completions {
    pub(super) fn new(nic: &Arc<Opened>, depth: u32, bell: &Arc<Event>) -> Result<Self> {
        // SAFETY: the queue is new. No processor is named for its interrupts.
        let queue = unsafe {
            Object::new(
                |it, out| call!(nic.adapter => create_completion_queue(it, nic.file(), depth, 0, 0, out)),
            )
        };
        let failed = error!(
            Device,
            "the NIC cannot make a completion queue of {}: {os}; lower `max_peers`", depth
        );
        Ok(Self {
            queue: making(queue, failed)?,
            notice: Pending::new(Arc::clone(bell)),
            _nic: Arc::clone(nic),
        })
    }

    pub(super) fn this(&self) -> This {
        self.queue.this()
    }

    /// Gives fewer than `into` holds only if it has left none.
    #[inline]
    pub(super) fn poll(&mut self, into: &mut [Completion]) -> usize {
        let (mut outcomes, mut count) = ([Outcome::default(); 32], 0);
        for some in into.chunks_mut(outcomes.len()) {
            // SAFETY: the room is within the array, and `&mut self` keeps polls apart.
            let taken =
                unsafe { call!(self.queue => results(outcomes.as_mut_ptr(), some.len() as u32)) }
                    as usize;
            for (done, it) in some.iter_mut().zip(&outcomes).take(taken) {
                *done = Completion { id: it.context, status: it.status, bytes: it.bytes };
            }
            count += taken.min(some.len());
            if taken < some.len() {
                break;
            }
        }
        count
    }

    /// Has the next completion ring the bell, which this may silence. False means that it failed.
    pub(super) fn arm(&mut self) -> bool {
        // SAFETY: the record outlasts the call, since `drop` waits for that.
        self.is_armed()
            || matches!(
                self.notice.start(|it| unsafe { call!(self.queue => notify(spi::NOTIFY_ANY, it)) }),
                spi::SUCCESS | spi::PENDING
            )
    }

    pub(super) fn is_armed(&mut self) -> bool {
        // SAFETY: see the field.
        unsafe { self.notice.collect(&self.queue, false) };
        self.notice.is_pending()
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        // SAFETY: see the field.
        unsafe { self.notice.cancel(&self.queue) };
    }
}
