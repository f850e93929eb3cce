//! The queue pair to one peer, and the calls that connect it and end it.
//!
//! ```text
//! lower secret:   Idle → Connecting → Completing → Connected → Over
//! higher secret:  Idle → Listening  → Accepting  → Connected → Over
//! ```
//!
//! Each step is a call that finishes later. The system's pool of threads takes them all, so a
//! connection comes about while neither queue polls, and outlives the thread that asked for it:
//! Windows cancels the calls of a thread that ends, and the pool keeps a thread that has any.
//!
//! The side that connected sends first, as iWARP demands: that message is its greeting, and the
//! other side's.
//!
//! Invariant: a pending `step` is a call of the listener's while `Listening`, and otherwise of the
//! connector's. A pending `farewell` is the connector's.
#![expect(unsafe_code)]

use std::net::SocketAddr;
use std::ptr;
use std::sync::Arc;

use rdmem_core::internal::error;
use rdmem_core::nic::{Order, Place, RECEIVE_DEPTH, SEND_DEPTH, Verb};
use rdmem_core::{Queue, Result};
use rdmem_os_common::Bell;

use super::errors::{making, posting};
use super::nic::Opened;
use super::pending::Pending;
use super::socket_address::SocketAddress;
use super::spi::{
    self, Connector, Listener, Object, QueuePair, Segment, Status, This, call, checked,
};
use crate::event::Event;

/// The greeting has a place of its own.
pub(super) const INITIATOR_DEPTH: u32 = SEND_DEPTH as u32 + 1;
/// What a request to connect carries: the caller's secret, then that of the endpoint that it wants.
pub(super) const PASSWORD_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    Connecting,
    Completing,
    Listening,
    Accepting,
    Connected,
    Over,
}

/// The fields are released in this order.
pub(super) struct Connection {
    listener: Option<Object<Listener>>,
    connector: Object<Connector>,
    pair: Object<QueuePair>,
    state: State,
    step: Pending,
    farewell: Pending,
    pub(super) secret: u128,
    /// The peer's secret and its listener, once they are known.
    pub(super) peer: Option<(u128, SocketAddr)>,
    pub(super) greeting: Option<Order>,
    /// The peer's greeting can overtake the end of our own `Accept`, and then these must wait.
    early_orders: Vec<Order>,
    nic: Arc<Opened>,
}

pub(super) fn inline_bytes(nic: &Opened) -> u32 {
    nic.limits.inline_bytes.min(Queue::MAX_SMALL_PUT_BYTES as u32)
}

fn new_connector(nic: &Opened) -> Result<Object<Connector>, Status> {
    // SAFETY: the connector is new.
    unsafe { Object::new(|it, out| call!(nic.adapter => create_connector(it, nic.file(), out))) }
}

/// Also returns its port.
fn listen(nic: &Opened) -> Result<(Object<Listener>, u16), Status> {
    let mut local = SocketAddress::new((nic.address, 0));
    // SAFETY: the listener is new, and each length is within the address.
    unsafe {
        let listener = Object::<Listener>::new(
            |it, out| call!(nic.adapter => create_listener(it, nic.file(), out)),
        )?;
        checked(call!(listener => bind(local.as_ptr(), local.len())))?;
        checked(call!(listener => listen(0)))?;
        checked(call!(listener => local_address(local.0.as_mut_ptr().cast(), &mut local.len())))?;
        Ok((listener, SocketAddress::read(&local.0).ok_or(spi::UNSUCCESSFUL)?.port()))
    }
}

impl Connection {
    /// Also returns the port that it listens on. `stepped` is set when `resume` has work.
    ///
    /// # Safety
    ///
    /// `completions` is a live completion queue of this adapter's.
    pub(super) unsafe fn new(
        nic: &Arc<Opened>,
        completions: This,
        stepped: Arc<Event>,
    ) -> Result<(Self, u16)> {
        let (receives, inline) = (RECEIVE_DEPTH as u32, inline_bytes(nic));
        let make = || {
            // SAFETY: the caller's duty, and the queue pair is new.
            let pair = unsafe {
                Object::new(
                    |it, out| call!(nic.adapter => create_queue_pair(it, completions, completions, 0, receives, INITIATOR_DEPTH, 1, 1, inline, out)),
                )
            }?;
            Ok((listen(nic)?, new_connector(nic)?, pair))
        };
        let failed = error!(
            Device,
            "the NIC cannot make an endpoint: {os}; check that its port is up, or have fewer peers"
        );
        let ((listener, port), connector, pair) = making(make(), failed)?;
        let this = Self {
            listener: Some(listener),
            connector,
            pair,
            state: State::Idle,
            step: Pending::new(stepped),
            farewell: Pending::new(Arc::new(Event::new()?)),
            secret: crate::os::random(),
            peer: None,
            greeting: None,
            early_orders: Vec::new(),
            nic: Arc::clone(nic),
        };
        Ok((this, port))
    }

    /// Asks for a `resume`, if the first step is still to be taken.
    pub(super) fn begin(&self) {
        if self.state == State::Idle {
            self.step.ring();
        }
    }

    /// Takes the first step, or goes on if the last has finished. Returns whether one is pending.
    /// An error is why the connection is over.
    pub(super) fn resume(&mut self) -> Result<bool, Status> {
        if self.state == State::Over {
            return Ok(false);
        }
        // SAFETY: by the invariant.
        let mut status = unsafe {
            match self.listener.as_ref().filter(|_| self.state == State::Listening) {
                Some(listener) => self.step.collect(listener, false),
                None => self.step.collect(&self.connector, false),
            }
        };
        while status != spi::PENDING {
            status = self.follow(status).inspect_err(|_| self.halt())?;
        }
        Ok(true)
    }

    /// Starts the step that follows one which ended with `status`. None is pending.
    fn follow(&mut self, status: Status) -> Result<Status, Status> {
        let (theirs, address) = self.peer.ok_or(spi::UNSUCCESSFUL)?;
        let password = [self.secret.min(theirs), self.secret.max(theirs)].map(u128::to_le_bytes);
        match (self.state, status) {
            (State::Idle, _) if self.secret < theirs => {
                self.connect(address, password.as_flattened())
            }
            (State::Idle, _) => self.await_request(),
            // The peer has not called `connect` yet. The link's own limit ends the attempts.
            (State::Connecting, spi::TIMEOUT | spi::IO_TIMEOUT) => {
                self.connector = new_connector(&self.nic)?;
                self.connect(address, password.as_flattened())
            }
            (State::Connecting, spi::SUCCESS) => {
                self.state = State::Completing;
                // SAFETY: `drop` waits for the step.
                Ok(self.step.start(|it| unsafe { call!(self.connector => complete_connect(it)) }))
            }
            (State::Listening, spi::SUCCESS) => self.answer(password.as_flattened()),
            // That was an attempt which the peer has given up.
            (State::Accepting, spi::TIMEOUT | spi::IO_TIMEOUT | spi::CONNECTION_ABORTED) => {
                self.connector = new_connector(&self.nic)?;
                self.await_request()
            }
            (State::Completing | State::Accepting, spi::SUCCESS) => self.establish(),
            (State::Connected, spi::SUCCESS) | (State::Over, _) => Err(spi::CONNECTION_ABORTED),
            (
                State::Connecting
                | State::Completing
                | State::Listening
                | State::Accepting
                | State::Connected,
                _,
            ) => Err(status),
        }
    }

    fn connect(&mut self, peer: SocketAddr, password: &[u8]) -> Result<Status, Status> {
        (self.state, self.listener) = (State::Connecting, None);
        let (local, peer) = (SocketAddress::new((self.nic.address, 0)), SocketAddress::new(peer));
        let (inbound, outbound) = (self.nic.limits.inbound_reads, self.nic.limits.outbound_reads);
        let (pair, data, bytes) =
            (self.pair.this(), password.as_ptr().cast(), password.len() as u32);
        // SAFETY: the addresses and the data are needed only during the calls, and `drop` waits for
        // the step.
        unsafe {
            checked(call!(self.connector => bind(local.as_ptr(), local.len())))?;
            Ok(self.step.start(|it| {
                call!(self.connector => connect(pair, peer.as_ptr(), peer.len(), inbound, outbound, data, bytes, it))
            }))
        }
    }

    fn await_request(&mut self) -> Result<Status, Status> {
        let (listener, connector) =
            (self.listener.as_ref().ok_or(spi::UNSUCCESSFUL)?, self.connector.this());
        self.state = State::Listening;
        // SAFETY: the connector is unused, and `drop` waits for the step.
        Ok(self.step.start(|it| unsafe { call!(listener => connection_request(connector, it)) }))
    }

    /// Accepts the request if it is our peer's, and otherwise waits for another.
    fn answer(&mut self, password: &[u8]) -> Result<Status, Status> {
        // A transport may pad the data, and a stranger's may be longer than the room.
        let mut data = [0u8; 512];
        let (inbound, outbound) = (self.nic.limits.inbound_reads, self.nic.limits.outbound_reads);
        // SAFETY: the length is the array's, and `drop` waits for the step.
        unsafe {
            call!(self.connector => private_data(data.as_mut_ptr().cast(), &mut (data.len() as u32)));
            if data.starts_with(password) {
                let pair = self.pair.this();
                self.state = State::Accepting;
                return Ok(self.step.start(|it| call!(self.connector => accept(pair, inbound, outbound, ptr::null(), 0, it))));
            }
            call!(self.connector => reject(ptr::null(), 0));
        }
        self.connector = new_connector(&self.nic)?;
        self.await_request()
    }

    fn establish(&mut self) -> Result<Status, Status> {
        let greeting = self.greeting.filter(|_| self.state == State::Completing);
        (self.state, self.listener) = (State::Connected, None);
        for order in greeting.into_iter().chain(std::mem::take(&mut self.early_orders)) {
            // SAFETY: whoever gave us the order keeps its memory until it completes or we have gone.
            checked(unsafe { self.issue(&order) })?;
        }
        // SAFETY: `drop` waits for the step.
        Ok(self.step.start(|it| unsafe { call!(self.connector => notify_disconnect(it)) }))
    }

    /// Posts the orders, now or when the connection is ready. Once it is over they are dropped, and
    /// a hang-up is on its way.
    ///
    /// # Safety
    ///
    /// As for `Adapter::post`.
    #[inline]
    pub(super) unsafe fn post(&mut self, orders: &[Order]) -> Result<()> {
        match self.state {
            // SAFETY: the caller's duty.
            State::Connected => orders.iter().try_for_each(|it| posting(unsafe { self.issue(it) })),
            State::Over => Ok(()),
            State::Idle
            | State::Connecting
            | State::Completing
            | State::Listening
            | State::Accepting => {
                self.early_orders.extend(orders);
                Ok(())
            }
        }
    }

    /// Posts a write whose bytes the call copies, or returns false.
    #[inline]
    pub(super) fn post_inline(
        &mut self,
        id: u64,
        bytes: &[u8],
        remote: Place,
        signal: bool,
    ) -> bool {
        let local = Place { address: bytes.as_ptr().expose_provenance() as u64, key: 0 };
        let (verb, bytes) = (Verb::Write, bytes.len() as u32);
        let order = Order { id, verb, local, bytes, remote, inline: true, signal };
        // SAFETY: an inline order has finished with its bytes when the call returns.
        self.state == State::Connected && unsafe { self.issue(&order) } == spi::SUCCESS
    }

    /// # Safety
    ///
    /// As for `Adapter::post`.
    #[inline]
    unsafe fn issue(&mut self, order: &Order) -> Status {
        let local =
            Segment { address: order.local.address, bytes: order.bytes, token: order.local.key };
        let flags = if order.signal { 0 } else { spi::SILENT_SUCCESS }
            | if order.inline { spi::INLINE } else { 0 };
        let (id, Place { address, key }) = (order.id, order.remote);
        // SAFETY: the caller's duty, and `&mut self` keeps posts apart.
        unsafe {
            match order.verb {
                Verb::Write => call!(self.pair => write(id, &local, 1, address, key, flags)),
                Verb::Read => call!(self.pair => read(id, &local, 1, address, key, flags)),
                Verb::Send => call!(self.pair => send(id, &local, 1, flags)),
                Verb::SplitRead(..) | Verb::FetchAdd(_) | Verb::CompareSwap(..) => {
                    spi::UNSUCCESSFUL
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for `Adapter::receive`.
    pub(super) unsafe fn receive(&mut self, id: u64, into: Place) -> Result<()> {
        let local = Segment { address: into.address, bytes: 8, token: into.key };
        // SAFETY: the caller's duty, and `&mut self` keeps posts apart.
        posting(unsafe { call!(self.pair => receive(id, &local, 1)) })
    }

    /// Has all that is posted complete, and the peer lose its access.
    pub(super) fn halt(&mut self) {
        // SAFETY: by the invariant, and `drop` waits for the farewell. If the flush or the
        // disconnection fails, releasing the queue pair still ends it.
        unsafe {
            match (std::mem::replace(&mut self.state, State::Over), &self.listener) {
                (State::Over, _) => return,
                (State::Connected, _) => {
                    _ = self.farewell.start(|it| call!(self.connector => disconnect(it)))
                }
                (State::Listening, Some(listener)) => self.step.cancel(listener),
                (
                    State::Idle
                    | State::Connecting
                    | State::Completing
                    | State::Listening
                    | State::Accepting,
                    _,
                ) => {
                    self.step.cancel(&self.connector);
                }
            }
            call!(self.pair => flush());
        }
        self.listener = None;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.halt();
        // SAFETY: by the invariant, since the state is `Over`.
        unsafe {
            self.farewell.cancel(&self.connector);
            self.step.cancel(&self.connector);
        }
    }
}
