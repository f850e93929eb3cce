//! Carries answers from other threads to a driver's `poll`, and wakes its queue.

use std::sync::Mutex;

use rdmem_core::Result;
use rdmem_core::driver::WaitHandle;

use crate::lock;

/// Something that is ready from when it is rung until it is silenced.
pub trait Bell: Send + Sync + Sized + 'static {
    /// Makes a silent one.
    fn new() -> Result<Self>;
    /// Makes the wait handle ready.
    fn ring(&self);
    /// Undoes `ring`.
    fn silence(&self);
    /// What a queue can watch.
    fn wait_handle(&self) -> WaitHandle;
}

/// Answers that wait for a driver's `poll`.
#[derive(Debug)]
pub struct Mailbox<T, B> {
    /// The answers, and whether the queue is about to sleep.
    state: Mutex<(Vec<T>, bool)>,
    /// Rung by the first answer after `arm`.
    pub bell: B,
}

impl<T, B: Bell> Mailbox<T, B> {
    /// It allocates again only for more answers than this.
    pub fn new(capacity: usize) -> Result<Self> {
        Ok(Self { state: Mutex::new((Vec::with_capacity(capacity), false)), bell: B::new()? })
    }

    /// Adds an answer, from any thread.
    pub fn post(&self, answer: T) {
        let mut state = lock(&self.state);
        state.0.push(answer);
        let is_armed = std::mem::take(&mut state.1);
        drop(state);
        if is_armed {
            self.bell.ring();
        }
    }

    /// Empties it, oldest first.
    pub fn take_all(&self, mut take: impl FnMut(T)) {
        lock(&self.state).0.drain(..).for_each(&mut take);
    }

    /// The queue is about to poll once more and then sleep.
    pub fn arm(&self) {
        lock(&self.state).1 = true;
    }

    /// A ring that comes after this only ends the next sleep early.
    pub fn disarm(&self) {
        lock(&self.state).1 = false;
        self.bell.silence();
    }
}
