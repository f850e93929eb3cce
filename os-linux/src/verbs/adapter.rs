//! What the core's NIC driver calls.
#![expect(unsafe_code)]

use std::os::fd::OwnedFd;
use std::time::Duration;

use ibverbs_sys::*;
use rdmem_core::driver::{PeerSlot, Section, WaitHandle};
use rdmem_core::nic::{
    Adapter, Completion, GREETING_BYTES, GREETING_DEPTH, Order, Place, RECEIVE_DEPTH, SEND_DEPTH,
    Traits,
};
use rdmem_core::{DeviceHandle, Error, Registration, Result, Span};
use rustix::event::epoll;
use rustix::time::{ClockId, clock_gettime};

use super::Route;
use super::completions::Completions;
use super::endpoint::Endpoint;
use super::errors::of_completion;
use super::requests::{Request, segment};
use crate::os::OrError;
use crate::waiter::{cannot_wait, handle_of};

pub(crate) struct Verbs {
    /// There is at least one.
    routes: Vec<Route>,
    devices: Vec<DeviceHandle>,
    completions: Vec<Completions>,
    chains: Vec<Vec<Request>>,
    /// Watches every rail's channel.
    set: OwnedFd,
    /// Changes which completion queue is asked first, so that a busy one starves no other.
    turn: usize,
}

// SAFETY: the requests' pointers are set just before each post, and libibverbs lets any thread use
// its objects.
unsafe impl Send for Verbs {}

impl Verbs {
    /// There is at least one route, and no more than a queue has rails.
    pub(crate) fn new(routes: &[Route]) -> Result<Self> {
        Ok(Self {
            routes: routes.to_vec(),
            devices: routes.iter().map(|route| route.nic().device().clone()).collect(),
            completions: Vec::new(),
            chains: routes.iter().map(|_| Vec::with_capacity(SEND_DEPTH)).collect(),
            set: epoll::create(epoll::CreateFlags::CLOEXEC).or_error(cannot_wait())?,
            turn: 0,
        })
    }
}

// SAFETY: that is what verbs promises of reliable connections, of regions, and of a queue pair that
// has been destroyed.
unsafe impl Adapter for Verbs {
    type Endpoint = Endpoint;

    fn traits(&self) -> Traits {
        let first = &self.routes[0];
        let longest = self.routes.iter().map(|route| route.port.max_message_bytes as usize);
        Traits {
            name: "verbs",
            id: 2,
            max_message_bytes: longest.min().unwrap_or_default(),
            atomics: first.nic().domain.limits.atomic_cap != IBV_ATOMIC_NONE,
            atomics_mix: first.nic().domain.limits.atomic_cap == IBV_ATOMIC_GLOB,
            renames_memory: true,
            connect_limit: first.settings.connect_limit,
            stall_limit: first.settings.stall_limit,
        }
    }

    fn cuts_reads_short(&self) -> bool {
        const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;
        self.routes.iter().any(|route| route.nic().domain.limits.vendor_id == SOFT_ROCE_VENDOR)
    }

    fn devices(&self) -> &[DeviceHandle] {
        &self.devices
    }

    unsafe fn register(&self, rail: usize, span: &Span, address: u64) -> Result<Registration> {
        // SAFETY: our caller has the same duties.
        unsafe { self.routes[rail].nic().domain.register(span, address) }
    }

    fn attach(&mut self, peers: usize) -> Result<()> {
        for (rail, route) in self.routes.iter().enumerate() {
            let others = if rail == 0 { RECEIVE_DEPTH + GREETING_DEPTH + 1 } else { 0 };
            let completions = Completions::new(&route.nic().domain, peers, SEND_DEPTH + others)?;
            epoll::add(
                &self.set,
                completions.fd(),
                epoll::EventData::new_u64(0),
                epoll::EventFlags::IN,
            )
            .or_error(cannot_wait())?;
            self.completions.push(completions);
        }
        Ok(())
    }

    fn open(&mut self, peer: PeerSlot, address: &mut Section<'_>) -> Result<(Endpoint, usize)> {
        let queues = self.completions.iter_mut().map(|it| it.queue_for(peer.index()));
        let queues = queues.collect::<Result<Vec<_>>>()?;
        Endpoint::open(&self.routes, &queues, self.cuts_reads_short(), address)
    }

    fn connect(&mut self, endpoint: &mut Endpoint, rails: usize, address: &[u8]) -> Result<()> {
        endpoint.connect(&self.routes[..rails], address)
    }

    unsafe fn await_greeting(&mut self, endpoint: &Endpoint, id: u64, into: Place) -> Result<()> {
        // SAFETY: our caller has the same duties.
        endpoint.greeter.iter().try_for_each(|it| unsafe { it.receive(id, into, GREETING_BYTES) })
    }

    unsafe fn greet(&mut self, endpoint: &Endpoint, id: u64, from: Place) -> Result<()> {
        let (Some(greeter), Some((way, number, key))) = (&endpoint.greeter, endpoint.greeted)
        else {
            return Ok(());
        };
        let mut work = ibv_send_wr {
            wr_id: id,
            num_sge: 1,
            opcode: ibv_wr_opcode::IBV_WR_SEND,
            ..Default::default()
        };
        (work.wr.ud.ah, work.wr.ud.remote_qpn, work.wr.ud.remote_qkey) =
            (way.as_ptr(), number, key);
        // SAFETY: our caller has the same duties.
        unsafe { greeter.send(&mut [Request { work, segments: [segment(from, 8); 2] }]) }
    }

    fn end_greetings(&mut self, endpoint: &mut Endpoint) {
        endpoint.end_greetings();
    }

    unsafe fn receive(&mut self, endpoint: &Endpoint, id: u64, into: Place) -> Result<()> {
        // SAFETY: our caller has the same duties.
        endpoint.pairs.iter().take(1).try_for_each(|it| unsafe { it.receive(id, into, 8) })
    }

    #[inline]
    fn chain(&mut self, rail: usize, order: Order) {
        self.chains[rail].push(Request::new(order));
    }

    #[inline]
    unsafe fn post(&mut self, endpoint: &Endpoint, rail: usize) -> Result<()> {
        // SAFETY: our caller has the same duties.
        let posted = unsafe { endpoint.pairs[rail].send(&mut self.chains[rail]) };
        self.chains[rail].clear();
        posted
    }

    #[inline(always)]
    unsafe fn post_inline(
        endpoint: &mut Endpoint,
        id: u64,
        bytes: &[u8],
        to: Place,
        signal: bool,
    ) -> bool {
        // SAFETY: our caller has the same duty.
        unsafe { endpoint.shortcut.post(id, bytes, to, signal) }
    }

    fn failure(status: u32) -> Option<Error> {
        of_completion(status)
    }

    #[inline]
    fn poll(&mut self, into: &mut [Completion]) -> Result<usize> {
        let (rails, mut count) = (self.completions.len(), 0);
        for rail in 0..rails {
            count += self.completions[(rail + self.turn) % rails]
                .poll(&mut into[count..], self.turn / rails)?;
        }
        self.turn += usize::from(count == into.len());
        Ok(count)
    }

    fn halt(&mut self, endpoint: &Endpoint) {
        for pair in &endpoint.pairs {
            // If this fails, destroying it still stops it.
            pair.enter(ibv_qp_state::IBV_QPS_ERR, ibv_qp_attr::default(), ibv_qp_attr_mask(0)).ok();
        }
    }

    fn destroy(&mut self, endpoint: &mut Endpoint) -> bool {
        endpoint.destroy()
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        Some(handle_of(&self.set))
    }

    fn arm(&mut self) -> bool {
        self.completions.iter().all(Completions::arm)
    }

    fn disarm(&mut self) {
        self.completions.iter().for_each(Completions::take_events);
    }

    #[inline]
    fn now(&self) -> Duration {
        clock_gettime(ClockId::MonotonicCoarse).try_into().unwrap_or_default()
    }

    #[inline]
    fn is_inherited(&self) -> bool {
        self.routes[0].nic().domain.is_inherited()
    }
}
