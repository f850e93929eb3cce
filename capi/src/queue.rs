//! Queues, and what they remember about requests and peers on C's behalf.
#![expect(unsafe_code)]

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use rdmem::QueueBuilder;

use crate::args::SetUnlessZero;
use crate::event::News;
use crate::growable;
use crate::handle::create;
use crate::launch::Flight;
use crate::net::Net;
use crate::object::{Object, OneThread};
use crate::query::*;
use crate::status::{Result, call, require};
use crate::tickets::Tickets;
use crate::{rdmem_net, rdmem_peer, rdmem_queue, rdmem_status};

const DEFAULT_DEPTH: usize = 128;

/// How long `rdmem_destroy` waits for peers and devices.
pub(crate) const DESTROY_LIMIT: Duration = Duration::from_secs(1);

/// The settings of a queue. Each can be up to 1,048,576.
#[repr(C)]
#[derive(Debug)]
pub struct rdmem_queue_options {
    /// The sizeof of this struct.
    pub size: usize,
    /// The requests that can be unfinished or uncollected. The default is 128.
    pub depth: usize,
    /// The pieces in flight to one peer or file. The default is 128.
    pub pieces_in_flight: usize,
    /// The most peers. The default is 64.
    pub max_peers: usize,
    /// The most windows and rings of your own. The default is 1,024.
    pub max_windows: usize,
    /// The most of the peers' windows and rings. The default is 4,096.
    pub max_remotes: usize,
    /// The most open files. The default is 64.
    pub max_files: usize,
    /// The pieces of a batch that one read or write merges. The default, and the most, is 1,024.
    pub max_segments: usize,
}

pub(crate) struct Queue {
    pub(crate) state: OneThread<State>,
    _net: Arc<Net>,
}

pub(crate) struct State {
    pub(crate) queue: rdmem::Queue,
    pub(crate) depth: usize,
    /// The requests whose completion is still in `queue`. Each one's number here is its tag there.
    pub(crate) flights: Tickets<Flight>,
    /// What arrived while `rdmem_destroy` waited for a revoke.
    pub(crate) backlog: VecDeque<News>,
    /// By `Peer::index`.
    pub(crate) peers: Vec<Option<Endpoint>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Endpoint {
    pub(crate) peer: rdmem::Peer,
    pub(crate) handle: rdmem_peer,
    pub(crate) tag: u64,
}

impl State {
    fn pending(&self) -> usize {
        self.flights.len() + self.backlog.iter().filter(|news| news.is_completion()).count()
    }
}

impl Object for Queue {
    fn check_idle(&self) -> Result {
        let pending = self.state.enter()?.pending();
        require!(
            pending == 0,
            RDMEM_IN_USE,
            "the queue has {} requests whose completion has not been collected; poll or wait first",
            pending
        );
        Ok(())
    }

    fn end(self: Arc<Self>) -> Result {
        let close = |this: Self| this.state.into_inner().queue.close(DESTROY_LIMIT);
        Ok(Arc::into_inner(self).map_or(Ok(()), close)?)
    }

    fn number(&self, what: u32) -> Result<Option<usize>> {
        let state = self.state.enter()?;
        Ok(match what {
            RDMEM_PENDING => Some(state.pending()),
            RDMEM_WAIT_HANDLE => state.queue.wait_handle().map(|handle| handle.0 as usize),
            _ => None,
        })
    }
}

/// Makes a queue for transfers over a net's transports, and for files. It has no thread: work moves
/// when you submit, poll or wait. Its peers, remotes, windows, rings and files belong to it.
///
/// Threads: any. From then on, one thread at a time uses the queue and all that belongs to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_queue_create(
    net: rdmem_net,
    options: *const rdmem_queue_options,
    queue: Option<&mut MaybeUninit<rdmem_queue>>,
) -> rdmem_status {
    let make = |_| {
        // SAFETY: the header's rules; and any bytes are valid options.
        let (net, options) = (net.share("net")?, unsafe { growable::options(options) }?);
        let depth = if options.depth == 0 { DEFAULT_DEPTH } else { options.depth };
        let queue = (net.0.queue().depth(depth))
            .set(QueueBuilder::pieces_in_flight, options.pieces_in_flight)
            .set(QueueBuilder::max_peers, options.max_peers)
            .set(QueueBuilder::max_windows, options.max_windows)
            .set(QueueBuilder::max_remotes, options.max_remotes)
            .set(QueueBuilder::max_files, options.max_files)
            .set(QueueBuilder::max_segments, options.max_segments)
            .build()?;
        let (flights, (backlog, peers)) = (Tickets::new(depth), Default::default());
        Ok(Queue {
            state: OneThread::new(State { queue, depth, flights, backlog, peers }),
            _net: net,
        })
    };
    call(|| create("queue", queue, make))
}
