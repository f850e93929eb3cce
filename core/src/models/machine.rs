//! A machine for the shared-memory driver, on which "processes" are loom's threads.

use core::ptr::NonNull;
use core::time::Duration;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::vec;

use super::atomic::{Ordering, barrier};
use super::memory::{METADATA, Pages};
use crate::driver::{PeerSlot, Section, WaitHandle, Waiter};
use crate::mock::{MockSource, connect};
use crate::shm::{Mapping, News, ShmDriver, System};
use crate::{Arena, Peer, Pool, Queue, Result, Sharing};

const ARENA_BYTES: usize = 4096;
/// A sleep of this length ends only with a wake-up. A shorter one ends at once.
const FOR_EVER: Duration = Duration::from_secs(3600);

/// Two connected queues, each with its name for the other, and a pool of shareable blocks.
pub(super) fn boot(block_bytes: usize) -> ([(Queue, Peer); 2], Pool) {
    boot_with(block_bytes, false)
}

/// As `boot`. With a barrier, a sender fences only on its first visit to a window.
pub(super) fn boot_with(block_bytes: usize, has_barrier: bool) -> ([(Queue, Peer); 2], Pool) {
    let ports = Arc::new([Port::default(), Port::default()]);
    let [mut first, mut second] = [0, 1].map(|side| {
        let process = || Process { ports: Arc::clone(&ports), side, has_barrier };
        let builder = Queue::builder(METADATA, process())
            .driver(ShmDriver::new(METADATA, process()).unwrap());
        builder
            .depth(4)
            .pieces_in_flight(2)
            .max_peers(1)
            .max_windows(2)
            .max_remotes(2)
            .build()
            .unwrap()
    });
    let (to_second, to_first) = connect(&mut first, &mut second).unwrap();
    let arena = Arena::builder(METADATA, Pages::new(&MockSource::new())).max_bytes(ARENA_BYTES);
    let pool = arena.build().unwrap().pool(block_bytes).max_blocks(2).build().unwrap();
    ([(first, to_second), (second, to_first)], pool)
}

#[derive(Default)]
struct Port {
    objects: Mutex<VecDeque<(u64, Memory)>>,
    /// loom reports a deadlock if a sleeper is never woken.
    woken: loom::sync::Mutex<bool>,
    bell: loom::sync::Condvar,
}

struct Process {
    ports: Arc<[Port; 2]>,
    side: usize,
    has_barrier: bool,
}

#[derive(Clone, Copy)]
#[repr(align(128))]
struct Line(#[expect(dead_code)] [u8; 128]);

#[derive(Clone)]
struct Memory(NonNull<[u8]>, #[expect(dead_code)] Arc<vec::Vec<Line>>);

// SAFETY: it only keeps memory alive.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Mapping for Memory {
    fn memory(&self) -> NonNull<[u8]> {
        self.0
    }
}

// SAFETY: memory lives as long as a clone or its arena does; no peer is said to have gone; and
// `barrier` pairs with every compiler fence.
unsafe impl System for Process {
    type Object = Memory;
    type Mapping = Memory;

    fn create(&mut self, bytes: usize, _: bool) -> Result<(Memory, Memory)> {
        let mut lines = vec![Line([0; 128]); bytes.div_ceil(128)];
        let start = NonNull::new(lines.as_mut_ptr()).unwrap().cast();
        let memory = Memory(NonNull::slice_from_raw_parts(start, bytes), Arc::new(lines));
        Ok((memory.clone(), memory))
    }

    unsafe fn adopt(&mut self, sharing: Sharing) -> Result<Memory> {
        let start = NonNull::new(sharing.handle as *mut u8).unwrap();
        Ok(Memory(NonNull::slice_from_raw_parts(start, ARENA_BYTES), Arc::default()))
    }

    fn map(&mut self, object: &Memory, _: bool) -> Result<Memory> {
        Ok(object.clone())
    }

    fn listen(&mut self, _: PeerSlot, _: &mut Section<'_>) -> Result<()> {
        Ok(())
    }

    fn connect(&mut self, _: PeerSlot, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, _: PeerSlot, label: u64, object: &Memory) -> Result<bool> {
        self.ports[1 - self.side].objects.lock().unwrap().push_back((label, object.clone()));
        Ok(true)
    }

    fn wake(&mut self, _: PeerSlot) {
        let port = &self.ports[1 - self.side];
        *port.woken.lock().unwrap() = true;
        port.bell.notify_one();
    }

    fn news(&mut self) -> Option<(PeerSlot, News<Memory>)> {
        let (label, object) = self.ports[self.side].objects.lock().unwrap().pop_front()?;
        Some((PeerSlot(0), News::Object(label, object)))
    }

    fn close(&mut self, _: PeerSlot) {}

    fn wait_handle(&self) -> Option<WaitHandle> {
        None
    }

    fn now_ns(&self, _: bool) -> u64 {
        0
    }

    fn has_barrier(&self) -> bool {
        self.has_barrier
    }

    fn barrier(&mut self) -> bool {
        barrier(Ordering::SeqCst);
        true
    }

    fn is_inherited(&self) -> bool {
        false
    }
}

impl Waiter for Process {
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn sleep(&mut self, limit: Duration) -> Result<()> {
        if limit < FOR_EVER {
            loom::thread::yield_now();
            return Ok(());
        }
        let port = &self.ports[self.side];
        let mut woken = port.woken.lock().unwrap();
        while !core::mem::take(&mut *woken) {
            woken = port.bell.wait(woken).unwrap();
        }
        Ok(())
    }
}
