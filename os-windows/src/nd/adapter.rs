//! What the core's NIC driver calls.
#![expect(unsafe_code)]

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdmem_core::driver::{PeerSlot, Section, WaitHandle};
use rdmem_core::internal::{ensure, error};
use rdmem_core::nic::{Adapter, Completion, Order, Place, RECEIVE_DEPTH, SEND_DEPTH, Traits, Verb};
use rdmem_core::{DeviceHandle, Error, Registration, Result, Span};
use rdmem_os_common::{Bell, lock};

use super::Route;
use super::completions::Completions;
use super::connection::{Connection, INITIATOR_DEPTH, PASSWORD_BYTES, inline_bytes};
use super::errors::of_completion;
use super::spi::Status;
use crate::event::{Event, cannot_wait};
use crate::os::{OrError, THIS_PROCESS, coarse_now, duplicate};
use crate::watch::Watch;

const DEPTH_PER_PEER: u32 = INITIATOR_DEPTH + RECEIVE_DEPTH as u32;
/// A queue with few peers should not pay for all that it may have.
const MAX_PEERS_PER_QUEUE: u32 = 64;

pub(crate) struct NetworkDirect {
    /// Each serves so many slots, and is made when the first of them is used.
    completions: Vec<Option<Completions>>,
    peers_per_queue: usize,
    /// Changes which is asked first, so that a busy one starves no other.
    turn: usize,
    chain: Vec<Order>,
    hang_ups: Arc<HangUps>,
    route: Route,
}

/// The connections that are over, though no completion may say so.
struct HangUps {
    waiting: Mutex<VecDeque<Completion>>,
    /// The completion queues ring it too.
    bell: Arc<Event>,
}

impl HangUps {
    fn post(&self, peer: PeerSlot, status: Status) {
        lock(&self.waiting).push_back(Completion::hang_up(peer, status));
        self.bell.ring();
    }
}

/// `None` once it is destroyed.
pub(crate) struct Endpoint(Option<Live>);

struct Live {
    /// Dropped first, so that no step runs later.
    stepper: Watch,
    connection: Arc<Mutex<Connection>>,
    greeting_id: std::cell::Cell<u64>,
}

impl Endpoint {
    #[inline]
    fn with<T>(&self, act: impl FnOnce(&mut Connection) -> T) -> Option<T> {
        self.0.as_ref().map(|live| act(&mut lock(&live.connection)))
    }
}

impl NetworkDirect {
    pub(crate) fn new(route: &Route) -> Result<Self> {
        let limits = &route.nic.opened.limits;
        let needs = [
            (limits.initiator_depth, INITIATOR_DEPTH),
            (limits.receive_depth, RECEIVE_DEPTH as u32),
            (limits.completion_depth, DEPTH_PER_PEER),
            (limits.caller_data_bytes, PASSWORD_BYTES as u32),
            (limits.inbound_reads.min(limits.outbound_reads), 1),
        ];
        if let Some((has, needed)) = needs.into_iter().find(|(has, needed)| has < needed) {
            return Err(error!(
                Unsupported,
                "the NIC's queues, reads or private data are limited to {}, and rdmem needs {}; use another adapter",
                has,
                needed
            ));
        }
        Ok(Self {
            completions: Vec::new(),
            peers_per_queue: (limits.completion_depth / DEPTH_PER_PEER).min(MAX_PEERS_PER_QUEUE)
                as usize,
            turn: 0,
            chain: Vec::with_capacity(SEND_DEPTH),
            hang_ups: Arc::new(HangUps {
                waiting: Mutex::default(),
                bell: Arc::new(Event::new()?),
            }),
            route: route.clone(),
        })
    }
}

/// `docs/formats.md` has the layout.
fn read_address(address: &[u8]) -> Option<(u128, SocketAddr)> {
    let (secret, rest) = address.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let ip = IpAddr::from(*rest.first_chunk::<16>()?).to_canonical();
    Some((u128::from_le_bytes(*secret), (ip, u16::from_le_bytes(*port)).into()))
}

// SAFETY: that is what NetworkDirect promises of a queue pair and of regions. `destroy` flushes the
// queue pair and releases its last reference, which ends it in the adapter.
unsafe impl Adapter for NetworkDirect {
    type Endpoint = Endpoint;

    fn traits(&self) -> Traits {
        Traits {
            name: "nd",
            id: 3,
            max_message_bytes: self.route.nic.opened.limits.transfer_bytes as usize,
            atomics: false,
            atomics_mix: true,
            renames_memory: false,
            connect_limit: self.route.connect_limit,
            stall_limit: self.route.stall_limit,
        }
    }

    fn devices(&self) -> &[DeviceHandle] {
        std::slice::from_ref(self.route.nic.device())
    }

    unsafe fn register(&self, _: usize, span: &Span, _: u64) -> Result<Registration> {
        // SAFETY: our caller has the same duties.
        unsafe { self.route.nic.opened.register(span) }
    }

    fn attach(&mut self, peers: usize) -> Result<()> {
        self.peers_per_queue = self.peers_per_queue.min(peers).max(1);
        Ok(())
    }

    fn open(&mut self, peer: PeerSlot, address: &mut Section<'_>) -> Result<(Endpoint, usize)> {
        let (nic, index) = (&self.route.nic.opened, peer.index() / self.peers_per_queue);
        self.completions.resize_with(self.completions.len().max(index + 1), || None);
        let new = || {
            Completions::new(nic, self.peers_per_queue as u32 * DEPTH_PER_PEER, &self.hang_ups.bell)
        };
        let completions = self.completions[index].take().map_or_else(new, Ok)?;
        let (completions, stepped) =
            (self.completions[index].insert(completions).this(), Arc::new(Event::new()?));
        let watched = duplicate(THIS_PROCESS, stepped.raw()).or_error(cannot_wait())?;
        // SAFETY: we keep the completion queue, and the driver ends its endpoints before us.
        let (connection, port) = unsafe { Connection::new(nic, completions, stepped) }?;
        address.write(&connection.secret.to_le_bytes())?;
        address.write(&port.to_le_bytes())?;
        address.write(&match nic.address {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        })?;

        let connection = Arc::new(Mutex::new(connection));
        let (shared, hang_ups) = (Arc::clone(&connection), Arc::clone(&self.hang_ups));
        let step =
            move || lock(&shared).resume().inspect_err(|&it| hang_ups.post(peer, it)) == Ok(true);
        let live = Live { stepper: Watch::new(watched, step)?, connection, greeting_id: 0.into() };
        Ok((Endpoint(Some(live)), inline_bytes(nic) as usize))
    }

    fn connect(&mut self, endpoint: &mut Endpoint, _: usize, address: &[u8]) -> Result<()> {
        let (secret, address) = read_address(address).ok_or(error!(
            Malformed,
            "the address's part for the NIC is too short; carry it unchanged"
        ))?;
        ensure!(
            address.is_ipv4() == self.route.nic.address().is_ipv4(),
            Unreachable,
            "one side's adapter was opened by an address of IPv4 and the other's by one of IPv6; use the same"
        );
        ensure!(
            endpoint.with(|it| it.secret) != Some(secret),
            Unreachable,
            "a NetworkDirect endpoint cannot connect to itself; make a second one"
        );
        endpoint.with(|it| it.peer = Some((secret, address)));
        Ok(())
    }

    unsafe fn await_greeting(&mut self, endpoint: &Endpoint, id: u64, _: Place) -> Result<()> {
        endpoint.0.as_ref().inspect(|live| live.greeting_id.set(id));
        Ok(())
    }

    /// The first call starts to connect. The peer's answer is its NIC's acknowledgement.
    unsafe fn greet(&mut self, endpoint: &Endpoint, _: u64, from: Place) -> Result<()> {
        let Some(live) = &endpoint.0 else { return Ok(()) };
        let (id, verb, remote) = (live.greeting_id.get(), Verb::Send, Place::default());
        let mut connection = lock(&live.connection);
        connection.greeting =
            Some(Order { id, verb, local: from, bytes: 8, remote, inline: false, signal: true });
        connection.begin();
        live.stepper.start();
        Ok(())
    }

    fn end_greetings(&mut self, _: &mut Endpoint) {}

    unsafe fn receive(&mut self, endpoint: &Endpoint, id: u64, into: Place) -> Result<()> {
        // SAFETY: our caller has the same duties.
        endpoint.with(|it| unsafe { it.receive(id, into) }).unwrap_or(Ok(()))
    }

    #[inline]
    fn chain(&mut self, _: usize, order: Order) {
        self.chain.push(order);
    }

    #[inline]
    unsafe fn post(&mut self, endpoint: &Endpoint, _: usize) -> Result<()> {
        self.chain.last_mut().into_iter().for_each(|last| last.signal = true);
        // SAFETY: our caller has the same duties.
        let posted = endpoint.with(|it| unsafe { it.post(&self.chain) });
        self.chain.clear();
        posted.unwrap_or(Ok(()))
    }

    #[inline]
    unsafe fn post_inline(
        endpoint: &mut Endpoint,
        id: u64,
        bytes: &[u8],
        to: Place,
        signal: bool,
    ) -> bool {
        endpoint.with(|it| it.post_inline(id, bytes, to, signal)) == Some(true)
    }

    fn failure(status: u32) -> Option<Error> {
        of_completion(status)
    }

    #[inline]
    fn poll(&mut self, into: &mut [Completion]) -> Result<usize> {
        // Counted first, so that none overtakes the completions that came before it.
        let hung_up = lock(&self.hang_ups.waiting).len();
        let (queues, mut count) = (self.completions.len(), 0);
        for index in 0..queues {
            if let Some(queue) = &mut self.completions[(index + self.turn) % queues] {
                count += queue.poll(&mut into[count..]);
            }
        }
        self.turn += usize::from(count == into.len());
        for place in into.iter_mut().skip(count).take(hung_up) {
            lock(&self.hang_ups.waiting)
                .pop_front()
                .inspect(|it| (*place, count) = (*it, count + 1));
        }
        Ok(count)
    }

    fn halt(&mut self, endpoint: &Endpoint) {
        endpoint.with(Connection::halt);
    }

    fn destroy(&mut self, endpoint: &mut Endpoint) -> bool {
        endpoint.0 = None;
        true
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        Some(self.hang_ups.bell.wait_handle())
    }

    fn arm(&mut self) -> bool {
        self.hang_ups.bell.silence();
        let is_armed = self.completions.iter_mut().flatten().all(Completions::arm);
        // Arming one silences the bell, though another may have rung it just before.
        if is_armed && !self.completions.iter_mut().flatten().all(Completions::is_armed) {
            self.hang_ups.bell.ring();
        }
        is_armed
    }

    fn disarm(&mut self) {}

    #[inline]
    fn now(&self) -> Duration {
        coarse_now()
    }

    fn is_inherited(&self) -> bool {
        false
    }
}
