//! What a window and a ring share: a lent block, and an end by revoking.
#![expect(unsafe_code)]

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use rdmem::{Buf, Refused, Window};

use crate::handle::wrong_type;
use crate::launch::{Flight, Held, with_deadline};
use crate::lender::Loan;
use crate::object::Object;
use crate::queue::{DESTROY_LIMIT, Queue, State};
use crate::rdmem_handle;
use crate::rdmem_status::{RDMEM_LEAKED, RDMEM_TIMED_OUT};
use crate::ring::Ring;
use crate::status::{Failure, Result, require};

/// A window or a ring.
pub(crate) trait Exposure: Send + Sync + 'static {
    fn into_window(self) -> Window;
    fn number(&self, what: u32) -> Result<Option<usize>>;
}

pub(crate) struct Exposed<T> {
    pub(crate) inner: T,
    pub(crate) queue: Arc<Queue>,
    loan: Loan,
}

impl<T> Exposed<T> {
    pub(crate) fn new(
        queue: Arc<Queue>,
        lend: impl FnOnce() -> Result<(Loan, Buf)>,
        expose: impl FnOnce(&mut rdmem::Queue, Buf) -> Result<T, Refused<Option<Buf>>>,
    ) -> Result<Self> {
        let mut state = queue.state.enter()?;
        let (loan, buf) = lend()?;
        let exposed = expose(&mut state.queue, buf);
        drop(state);
        match exposed {
            Ok(inner) => Ok(Self { inner, queue, loan }),
            Err(Refused { error, value, .. }) => {
                let (failure, is_back) = (Failure::from(error), !loan.end(value).is_null());
                Err(if is_back { failure } else { failure.with_status(RDMEM_LEAKED) })
            }
        }
    }
}

impl<T: Exposure> Exposed<T> {
    /// Starts to revoke a window that has passed `check_idle`, and returns the request's ticket.
    fn revoke(self, state: &mut State, tag: u64, deadline_ns: u64) -> Result<u64> {
        let request = state.queue.revoke(self.inner.into_window());
        match with_deadline(request, deadline_ns).tag(state.flights.next()).submit() {
            Ok(ticket) => {
                Ok(state.flights.insert(Flight { ticket, tag, held: Held::Block(self.loan) }))
            }
            Err(refused) => {
                self.loan.end(None);
                Err(refused.error.into())
            }
        }
    }
}

impl<T: Exposure> Object for Exposed<T> {
    /// A revoke cannot be refused after this, which matters because a ring cannot be put back.
    fn check_idle(&self) -> Result {
        let state = self.queue.state.enter()?;
        require!(
            state.queue.pending() < state.depth,
            RDMEM_FULL,
            "all {} places of the queue are taken, and a revoke needs one; poll, or raise `depth`",
            state.depth
        );
        Ok(())
    }

    fn end(self: Arc<Self>) -> Result {
        let Some(this) = Arc::into_inner(self) else { return Ok(()) };
        let (queue, end) = (this.queue.clone(), Instant::now() + DESTROY_LIMIT);
        let mut state = queue.state.enter()?;
        let ticket = this.revoke(&mut state, 0, 0)?;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            let Ok(event) = state.queue.wait(left) else { break };
            match state.translate(event) {
                Some(news) if news.event.ticket == ticket => {
                    return news.failure.map_or(Ok(()), Err);
                }
                other => state.backlog.extend(other),
            }
        }
        let text =
            "a peer is still in the window after a second; its block comes back with an event";
        Err(Failure::new(RDMEM_TIMED_OUT, text))
    }

    fn number(&self, what: u32) -> Result<Option<usize>> {
        self.inner.number(what)
    }
}

/// Starts to revoke the window or ring that is `owner`, and returns the request's ticket.
pub(crate) fn revoke(
    queue: &Queue,
    owner: rdmem_handle,
    tag: u64,
    deadline_ns: u64,
) -> Result<u64> {
    fn revoke_as<T: Exposure>(
        queue: &Queue,
        owner: rdmem_handle,
        tag: u64,
        deadline_ns: u64,
    ) -> Result<u64> {
        require!(
            std::ptr::eq(queue, &*owner.get_as::<Exposed<T>>("owner")?.queue),
            RDMEM_WRONG_OWNER,
            "this window or ring belongs to another queue; use the queue that made it"
        );
        // SAFETY: the borrow above has ended, and by the header's rules no other call has one.
        let object: Arc<dyn Any + Send + Sync> = unsafe { owner.retire("owner") }?;
        let exposed = object.downcast::<Exposed<T>>().ok().and_then(Arc::into_inner);
        exposed.ok_or_else(|| wrong_type("owner"))?.revoke(
            &mut *queue.state.enter()?,
            tag,
            deadline_ns,
        )
    }
    match owner.get_as::<Exposed<Ring>>("owner") {
        Ok(_) => revoke_as::<Ring>(queue, owner, tag, deadline_ns),
        Err(_) => revoke_as::<Window>(queue, owner, tag, deadline_ns),
    }
}
