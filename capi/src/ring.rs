//! Rings of short messages.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;

use rdmem::{Access, Window};

use crate::args::{array, limit, out};
use crate::exposed::{Exposed, Exposure};
use crate::handle::create;
use crate::lender::Loan;
use crate::object::OneThread;
use crate::rdmem_status::RDMEM_TIMED_OUT;
use crate::status::{Failure, Result, call};
use crate::{RDMEM_LENGTH, rdmem_handle, rdmem_peer, rdmem_queue, rdmem_ring};
use crate::{rdmem_status, rdmem_token};

pub(crate) type Ring = OneThread<rdmem::Ring>;

impl Exposure for Ring {
    fn into_window(self) -> Window {
        self.into_inner().into_window()
    }

    fn number(&self, what: u32) -> Result<Option<usize>> {
        Ok((what == RDMEM_LENGTH).then_some(self.enter()?.max_message_bytes()))
    }
}

#[inline]
fn with(
    ring: rdmem_ring,
    body: impl FnOnce(&mut rdmem::Ring, &mut rdmem::Queue) -> Result,
) -> rdmem_status {
    call(|| {
        let ring = ring.get("ring")?;
        body(&mut *ring.inner.enter()?, &mut ring.queue.state.enter()?.queue)
    })
}

/// Makes one end of a two-way channel of messages, which arrive once and in order. `slot_bytes` is
/// a power of two from 16, and a message is at least 8 bytes shorter. The block is aligned to a slot
/// and has 2n + 1 of them, for n unread messages each way. It is lent as to rdmem_window_create.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_ring_create(
    queue: rdmem_queue,
    owner: rdmem_handle,
    block: *mut c_void,
    bytes: usize,
    slot_bytes: usize,
    ring: Option<&mut MaybeUninit<rdmem_ring>>,
) -> rdmem_status {
    // SAFETY: the header's rules.
    let lend = || unsafe { Loan::exact(owner, block, bytes, Access::WRITE) };
    let expose = |queue: &mut rdmem::Queue, buf| queue.ring(buf, slot_bytes).map(OneThread::new);
    let make = |_| Exposed::new(queue.share("queue")?, lend, expose);
    call(|| create("ring", ring, make))
}

/// Joins this end to the peer's, which has the same shape and this token. It never blocks.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_ring_connect(
    ring: rdmem_ring,
    peer: rdmem_peer,
    token: Option<&rdmem_token>,
) -> rdmem_status {
    with(ring, |ring, queue| {
        Ok(ring.connect(queue, peer.get("peer")?.peer, &out("token", token)?.bytes)?)
    })
}

/// Sends a message from any memory, which is free again on return, and sleeps for up to `limit_ns`
/// until there is room. With a limit of 0, no room is RDMEM_FULL. Poll or flush after the last.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_ring_send(
    ring: rdmem_ring,
    message: *const c_void,
    bytes: usize,
    limit_ns: u64,
) -> rdmem_status {
    with(ring, |ring, queue| {
        // SAFETY: by the header's rules, `message` has that many bytes.
        let message = unsafe { array("message", message.cast::<u8>(), bytes)?.as_ref() };
        Ok(match limit_ns {
            0 => ring.try_send(queue, message),
            _ => ring.send(queue, message, limit(limit_ns)),
        }?)
    })
}

/// Copies the next message into `room_bytes` at `into`, and sleeps for up to `limit_ns` until there
/// is one. A message that does not fit stays in the ring.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_ring_recv(
    ring: rdmem_ring,
    into: *mut c_void,
    room_bytes: usize,
    limit_ns: u64,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> rdmem_status {
    with(ring, |ring, queue| {
        // SAFETY: by the header's rules, `into` has that much room. The ring only writes to it.
        let into = unsafe { array("into", into.cast::<u8>(), room_bytes)?.as_mut() };
        let bytes = out("bytes", bytes)?;
        let none =
            || Failure::new(RDMEM_TIMED_OUT, "the ring has no message yet; ask again, or wait");
        bytes.write(match limit_ns {
            0 => ring.try_recv(queue, into)?.ok_or_else(none)?,
            _ => ring.recv(queue, into, limit(limit_ns))?,
        });
        Ok(())
    })
}
