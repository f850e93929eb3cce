//! Requests as C writes them, and the calls that start and cancel them.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;

use crate::args::{array, check_flags};
use crate::event::{Destination, News};
use crate::exposed::revoke;
use crate::growable::Theirs;
use crate::launch::{Flight, Launch, Started};
use crate::peer::Remote;
use crate::rdmem_status::RDMEM_WRONG_OWNER;
use crate::status::{Failure, Result, call};
use crate::{rdmem_event, rdmem_handle, rdmem_queue, rdmem_remote, rdmem_status};

/// An op: copies the local side into a remote. It completes when the target's side has the bytes.
/// A notification or a flush after it says that the target's CPU can see them.
pub const RDMEM_PUT: u32 = 1;
/// An op: fills the local side from a remote.
pub const RDMEM_GET: u32 = 2;
/// An op: adds `value` to an aligned 64-bit word of a remote, after all earlier requests to its peer.
pub const RDMEM_FETCH_ADD: u32 = 3;
/// An op: as that, but sets the word to `value` if it is `expected`.
pub const RDMEM_COMPARE_SWAP: u32 = 4;
/// An op: gives a peer RDMEM_EVENT_NOTIFIED with `value`, after all earlier requests to it.
pub const RDMEM_NOTIFY: u32 = 5;
/// An op: completes when a peer's CPU can see all before it, and reports the errors of small puts.
pub const RDMEM_FLUSH: u32 = 6;
/// An op: fills the local side from a file. Reaching its end gives a short count, and no error.
pub const RDMEM_FILE_READ: u32 = 7;
/// An op: writes the local side to a file.
pub const RDMEM_FILE_WRITE: u32 = 8;
/// An op: does fsync, after all earlier requests to the file and before any later one.
pub const RDMEM_SYNC: u32 = 9;
/// An op: as that, with fdatasync.
pub const RDMEM_SYNC_DATA: u32 = 10;
/// An op: destroys the window or ring that is `owner`, and completes with its block once no peer
/// can touch it. It has no target, and cannot be cancelled or given to rdmem_run.
pub const RDMEM_REVOKE: u32 = 11;

/// A flag of a put or a get: give the peer RDMEM_EVENT_NOTIFIED with `value` once the bytes have moved.
pub const RDMEM_THEN_NOTIFY: u32 = 256;

/// A request. Puts, gets, reads and writes may finish in any order.
#[repr(C)]
#[derive(Debug)]
pub struct rdmem_request {
    /// The sizeof of this struct.
    pub size: usize,
    /// What to do, such as RDMEM_PUT.
    pub op: u32,
    /// RDMEM_THEN_NOTIFY.
    pub flags: u32,
    /// The local side of a put, a get, a read or a write: the pool, heap or reader of `block`; or
    /// a window, which can be in many requests at once; or a batch, which has its own ranges.
    pub owner: rdmem_handle,
    /// It is lent until the completion has been collected. Null for a window or a batch.
    pub block: *mut c_void,
    /// Where the bytes start in the block or the window.
    pub offset: usize,
    /// How many to move.
    pub bytes: usize,
    /// The remote, peer or file.
    pub target: rdmem_handle,
    /// Where the bytes or the word start in the remote or the file.
    pub target_offset: u64,
    /// An atomic's operand, or the 32 bits of a notification.
    pub value: u64,
    /// What a compare-and-swap compares with.
    pub expected: u64,
    /// Your own number, which comes back in the request's events.
    pub tag: u64,
    /// Unless this is 0, nothing more of the request starts once that long has passed.
    pub deadline_ns: u64,
}

/// # Safety
///
/// The header's rules.
#[inline]
unsafe fn read(request: *const rdmem_request) -> Result<rdmem_request> {
    // SAFETY: the caller's duty; and any bytes are a valid request.
    unsafe { Theirs::new("request", request)?.read() }
}

/// Starts a request, which then gives exactly one RDMEM_EVENT_DONE. If the call fails, there is no
/// event and nothing is lent. `ticket` may be null; it is for rdmem_cancel.
///
/// Threads: the queue's, which must also be that of a reader or a batch in the request. A window
/// can be the local side on any queue, and on several threads at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_submit(
    queue: rdmem_queue,
    request: *const rdmem_request,
    ticket: Option<&mut MaybeUninit<u64>>,
) -> rdmem_status {
    call(|| {
        // SAFETY: the header's rules.
        let (queue, request) = (queue.get("queue")?, &unsafe { read(request) }?);
        let number = if request.op == RDMEM_REVOKE {
            check_flags(request.flags, 0)?;
            revoke(queue, request.owner, request.tag, request.deadline_ns)?
        } else {
            let state = &mut *queue.state.enter()?;
            // SAFETY: the header's rules.
            let (started, held) = unsafe { Launch { state, request, waits: false }.start() }?;
            let Started::Submitted(ticket) = started else { unreachable!("it did not wait") };
            state.flights.insert(Flight { ticket, tag: request.tag, held })
        };
        ticket.map(|ticket| ticket.write(number));
        Ok(())
    })
}

/// Starts a request, sleeps until it has completed, and returns what it came to. Other events stay
/// in the queue. `event` may be null; it gets the completion, unless the request was refused.
///
/// Threads: as for rdmem_submit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_run(
    queue: rdmem_queue,
    request: *const rdmem_request,
    event: *mut rdmem_event,
) -> rdmem_status {
    call(|| {
        let state = &mut *queue.get("queue")?.state.enter()?;
        // SAFETY: the header's rules.
        let (request, event) = unsafe {
            (&read(request)?, (!event.is_null()).then(|| Destination::new(event)).transpose()?)
        };
        // SAFETY: the header's rules.
        let (started, held) = unsafe { Launch { state, request, waits: true }.start() }?;
        let Started::Finished(mut done) = started else { unreachable!("it waited") };
        let news = News::completion(&mut done, 0, request.tag, held);
        event.inspect(|event| event.write(&news));
        news.failure.map_or(Ok(()), Err)
    })
}

/// Starts nothing more of a request. It still completes, with RDMEM_CANCELLED if any of it was left
/// undone. Once its completion has been collected, the ticket gives RDMEM_WRONG_OWNER.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_cancel(queue: rdmem_queue, ticket: u64) -> rdmem_status {
    call(|| {
        let state = &mut *queue.get("queue")?.state.enter()?;
        if let Some(flight) = state.flights.get(ticket) {
            state.queue.cancel(flight.ticket);
        } else if !state
            .backlog
            .iter()
            .any(|news| news.is_completion() && news.event.ticket == ticket)
        {
            let text = "the queue has no request with this ticket; cancel before you collect it";
            return Err(Failure::new(RDMEM_WRONG_OWNER, text));
        }
        Ok(())
    })
}

/// Puts up to 64 bytes from any memory, which is free again on return. There is no completion: a
/// later failure is reported by the next flush, and fails any notification before that.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_put_small(
    remote: rdmem_remote,
    target_offset: u64,
    from: *const c_void,
    bytes: usize,
) -> rdmem_status {
    call(|| {
        let Remote { remote, queue, .. } = remote.get("remote")?;
        // SAFETY: by the header's rules, `from` has that many bytes.
        let from = unsafe { array("from", from.cast::<u8>(), bytes)?.as_ref() };
        Ok(queue.state.enter()?.queue.put_small(from, remote.at(target_offset))?)
    })
}
