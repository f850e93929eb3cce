//! Turns C's one struct for a request into the queue's calls.
#![expect(unsafe_code)]

use std::any::Any;
use std::sync::Arc;

use rdmem::{Access, Done, LocalMut, Refused, Request, Ticket, Window};

use crate::args::{check_flags, limit};
use crate::batch::Batch;
use crate::exposed::Exposed;
use crate::file::File;
use crate::lender::Loan;
use crate::object::Object;
use crate::peer::{Peer, Remote};
use crate::queue::State;
use crate::rdmem_status::RDMEM_INVALID_INPUT;
use crate::request::*;
use crate::status::{Failure, Result, require};

/// A request that is under way.
pub(crate) struct Flight {
    pub(crate) ticket: Ticket,
    pub(crate) tag: u64,
    pub(crate) held: Held,
}

/// What a request keeps from being freed or destroyed.
pub(crate) enum Held {
    Nothing,
    Block(Loan),
    Window(#[expect(dead_code, reason = "it is only held")] Arc<dyn Object>),
    Batch(Arc<Batch>),
}

pub(crate) enum Started {
    Submitted(Ticket),
    Finished(Done),
}

/// One request on its way into a queue.
pub(crate) struct Launch<'a> {
    pub(crate) state: &'a mut State,
    pub(crate) request: &'a rdmem_request,
    pub(crate) waits: bool,
}

#[inline]
pub(crate) fn with_deadline<L>(request: Request<'_, L>, nanoseconds: u64) -> Request<'_, L> {
    if nanoseconds == 0 { request } else { request.deadline(limit(nanoseconds)) }
}

/// Where a request with a local side goes.
#[derive(Clone, Copy)]
enum Transfer {
    Put(rdmem::Target),
    Get(rdmem::Target),
    Read(rdmem::FileTarget),
    Write(rdmem::FileTarget),
}

impl rdmem_request {
    #[inline(always)]
    fn in_window(&self) -> Result<rdmem::Target> {
        Ok(self.target.get_as::<Remote>("target")?.remote.at(self.target_offset))
    }

    fn peer(&self) -> Result<rdmem::Peer> {
        Ok(self.target.get_as::<Peer>("target")?.peer)
    }

    fn file(&self) -> Result<rdmem::OpenFile> {
        Ok(self.target.get_as::<File>("target")?.file)
    }

    #[inline]
    fn notification(&self) -> Result<u32> {
        u32::try_from(self.value).map_err(|_| {
            let text = "a notification cannot carry {}; keep `value` within 32 bits";
            Failure::new(RDMEM_INVALID_INPUT, text).with([self.value as usize])
        })
    }
}

impl Launch<'_> {
    /// # Safety
    ///
    /// The request's block is as the header demands.
    #[inline(always)]
    pub(crate) unsafe fn start(&mut self) -> Result<(Started, Held)> {
        let request = self.request;
        let known_flags =
            if matches!(request.op, RDMEM_PUT | RDMEM_GET) { RDMEM_THEN_NOTIFY } else { 0 };
        check_flags(request.flags, known_flags)?;
        let transfer = match request.op {
            RDMEM_PUT => Transfer::Put(request.in_window()?),
            RDMEM_GET => Transfer::Get(request.in_window()?),
            RDMEM_FILE_READ => Transfer::Read(request.file()?.at(request.target_offset)),
            RDMEM_FILE_WRITE => Transfer::Write(request.file()?.at(request.target_offset)),
            _ => return Ok((self.start_bare()?, Held::Nothing)),
        };
        let notify = (request.flags != 0).then(|| request.notification()).transpose()?;
        // A sum that overflows fails the check of the range.
        let range = request.offset..request.offset.saturating_add(request.bytes);
        let object = request.owner.object("owner")?;
        let owner: &dyn Any = &**object;
        if let Some(window) = owner.downcast_ref::<Exposed<Window>>() {
            require!(
                request.block.is_null(),
                RDMEM_INVALID_INPUT,
                "a window takes no `block`; leave it null, and choose its bytes with `offset`"
            );
            let held = Held::Window(object.clone());
            let started = self.transfer(&window.inner, transfer, Some(range), notify);
            return Ok((started.map_err(|refused| refused.error)?, held));
        }
        if let Some(batch) = owner.downcast_ref::<Batch>() {
            require!(
                request.block.is_null() && range == (0..0),
                RDMEM_INVALID_INPUT,
                "a batch takes no `block`, `offset` or `bytes`; leave them zero"
            );
            let held = Held::Batch(request.owner.share_as("owner")?);
            let started = self.transfer(batch.take()?, transfer, None, notify);
            return started.map(|it| (it, held)).map_err(|Refused { error, value, .. }| {
                batch.put_back(Some(value));
                error.into()
            });
        }
        let fills = matches!(transfer, Transfer::Get(_) | Transfer::Read(_));
        let access = if fills { Access::WRITE } else { Access::READ };
        // SAFETY: our caller has the same duties.
        let (loan, buf) =
            unsafe { Loan::new(request.owner, request.block, range.end.max(1), access) }?;
        match self.transfer(buf, transfer, Some(range), notify) {
            Ok(started) => Ok((started, Held::Block(loan))),
            Err(Refused { error, value, .. }) => {
                loan.end(Some(value));
                Err(error.into())
            }
        }
    }

    #[inline(always)]
    fn transfer<L: LocalMut>(
        &mut self,
        local: L,
        transfer: Transfer,
        range: Option<std::ops::Range<usize>>,
        notify: Option<u32>,
    ) -> Result<Started, Refused<L>> {
        let State { queue, flights, .. } = &mut *self.state;
        let mut request = match transfer {
            Transfer::Put(to) => queue.put(local, to),
            Transfer::Get(from) => queue.get(local, from),
            Transfer::Read(from) => queue.read(local, from),
            Transfer::Write(to) => queue.write(local, to),
        };
        if let Some(range) = range {
            request = request.range(range);
        }
        if let Some(value) = notify {
            request = request.notify(value);
        }
        let request = with_deadline(request, self.request.deadline_ns).tag(flights.next());
        if self.waits {
            request.run().map(Started::Finished)
        } else {
            request.submit().map(Started::Submitted)
        }
    }

    fn start_bare(&mut self) -> Result<Started> {
        let (State { queue, flights, .. }, given) = (&mut *self.state, self.request);
        let request = match given.op {
            RDMEM_FETCH_ADD => queue.fetch_add(given.in_window()?, given.value),
            RDMEM_COMPARE_SWAP => {
                queue.compare_swap(given.in_window()?, given.expected, given.value)
            }
            RDMEM_NOTIFY => queue.notify(given.peer()?, given.notification()?),
            RDMEM_FLUSH => queue.flush(given.peer()?),
            RDMEM_SYNC => queue.sync(given.file()?),
            RDMEM_SYNC_DATA => queue.sync_data(given.file()?),
            op => {
                let text = "this call has no op {}; set one such as RDMEM_PUT, \
                            and give RDMEM_REVOKE only to `rdmem_submit`";
                return Err(Failure::new(RDMEM_INVALID_INPUT, text).with([op as usize]));
            }
        };
        let request = with_deadline(request, given.deadline_ns).tag(flights.next());
        Ok(if self.waits {
            Started::Finished(request.run()?)
        } else {
            Started::Submitted(request.submit()?)
        })
    }
}
