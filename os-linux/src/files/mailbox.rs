//! Carries answers from other threads to a driver's `poll`, and wakes its queue.
#![deny(unsafe_code)]

use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rdmem_core::Result;
use rdmem_core::driver::WaitHandle;
use rustix::event::{EventfdFlags, eventfd};

use crate::epoll::{cannot_wait, handle_of};
use crate::os::OrError;

/// No holder of these locks leaves its value half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Mailbox<T> {
    /// The answers, and whether the queue is about to sleep.
    state: Mutex<(Vec<T>, bool)>,
    bell: OwnedFd,
}

impl<T> Mailbox<T> {
    pub(super) fn new(capacity: usize) -> Result<Self> {
        let bell =
            eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).or_error(cannot_wait())?;
        Ok(Self { state: Mutex::new((Vec::with_capacity(capacity), false)), bell })
    }

    pub(super) fn post(&self, answer: T) {
        let mut state = lock(&self.state);
        state.0.push(answer);
        let is_armed = std::mem::take(&mut state.1);
        drop(state);
        if is_armed {
            rustix::io::write(&self.bell, &1u64.to_ne_bytes()).ok();
        }
    }

    pub(super) fn take_all(&self, mut take: impl FnMut(T)) {
        lock(&self.state).0.drain(..).for_each(&mut take);
    }

    pub(super) fn wait_handle(&self) -> WaitHandle {
        handle_of(&self.bell)
    }

    pub(super) fn arm(&self) {
        lock(&self.state).1 = true;
    }

    /// A ring that comes after this only ends the next sleep early.
    pub(super) fn disarm(&self) {
        lock(&self.state).1 = false;
        rustix::io::read(&self.bell, &mut [0; 8]).ok();
    }
}
