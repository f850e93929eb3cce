//! What the NIC driver needs from a system's RDMA interface.
#![expect(unsafe_code)]

use core::time::Duration;

use crate::driver::{PeerSlot, Section, WaitHandle};
use crate::{DeviceHandle, Error, Registration, Result, Span};

/// The devices that one queue can use. Each is a rail, with a connection to each peer.
pub const MAX_RAILS: usize = 8;
/// The orders that each connection's send queue holds.
pub const SEND_DEPTH: usize = 256;
/// The receives that the first rail's connection holds.
pub const RECEIVE_DEPTH: usize = super::link::CREDITS + 4;
/// The greetings that can be on their way at once.
pub const GREETING_DEPTH: usize = 4;
/// What a received greeting fills: a routing header, and the message.
pub const GREETING_BYTES: usize = 48;

/// The default of [`Traits::connect_limit`].
pub const CONNECT_LIMIT: Duration = Duration::from_secs(120);
/// The default of [`Traits::stall_limit`].
pub const STALL_LIMIT: Duration = Duration::from_secs(30);

/// What does not change in an adapter's life.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// The driver's name.
    pub name: &'static str,
    /// The driver's id.
    pub id: u16,
    /// The longest order that every rail takes.
    pub max_message_bytes: usize,
    /// Whether the first rail has atomics.
    pub atomics: bool,
    /// Whether they are atomic with the CPU's.
    pub atomics_mix: bool,
    /// Whether `register` takes any address. If not, it must be given the span's own.
    pub renames_memory: bool,
    /// How long a peer may take to call `connect`.
    pub connect_limit: Duration,
    /// How long a connection with work may complete nothing.
    pub stall_limit: Duration,
}

/// An address as a device knows it, with its local or remote key.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    /// The address.
    pub address: u64,
    /// The key.
    pub key: u32,
}

/// What an order does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    /// Local bytes to remote ones.
    Write,
    /// Remote bytes to local ones.
    Read,
    /// As `Read`, but so many of the last bytes, and never all, go to this local place instead.
    SplitRead(Place, u8),
    /// Local bytes to the peer's next receive.
    Send,
    /// Adds to the remote word, and stores its old value locally.
    FetchAdd(u64),
    /// Replaces the first value by the second in the remote word, and stores its old value locally.
    CompareSwap(u64, u64),
}

/// One work request.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    /// Comes back in its completion.
    pub id: u64,
    /// What it does.
    pub verb: Verb,
    /// The local bytes.
    pub local: Place,
    /// Their length, which is not zero.
    pub bytes: u32,
    /// The remote bytes.
    pub remote: Place,
    /// Whether posting copies the local bytes, which then need no key.
    pub inline: bool,
    /// Whether its success gives a completion. A failure always does.
    pub signal: bool,
}

/// How an order, a receive or a greeting ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Completion {
    /// What it was posted with.
    pub id: u64,
    /// Zero for success; otherwise for [`Adapter::failure`].
    pub status: u32,
    /// What a successful receive got.
    pub bytes: u32,
}

impl Completion {
    /// Fails an endpoint for a cause that nothing posted will report. `status` is not zero.
    pub fn hang_up(peer: PeerSlot, status: u32) -> Self {
        Self { id: super::rail::Sort::HangUp.id(peer, 0), status, bytes: 0 }
    }
}

/// Reliable connections, as verbs and NetworkDirect have them.
///
/// # Safety
///
/// - A connection does its orders in the order posted, except that a read may see what later orders
///   write. An order's completion says that it and all before it are done with their memory.
/// - Devices touch local memory only as orders and receives say, and let peers touch it only
///   through a live registration, within its range and rights.
/// - After `destroy` has returned true, nothing that was posted on the endpoint touches memory.
pub unsafe trait Adapter: Send {
    /// The connections to one peer, and a way to greet it while they are not ready.
    type Endpoint: Send;

    /// Its traits.
    fn traits(&self) -> Traits;

    /// Whether a read can succeed without its last bytes. Only then is a [`Verb::SplitRead`] ordered.
    fn cuts_reads_short(&self) -> bool {
        false
    }

    /// The device of each rail: from one to [`MAX_RAILS`].
    fn devices(&self) -> &[DeviceHandle];

    /// Registers a span with a rail's device, which then knows its first byte as `address`.
    ///
    /// # Safety
    ///
    /// As for `Device::register`. The device's own `deregister` ends it.
    unsafe fn register(&self, rail: usize, span: &Span, address: u64) -> Result<Registration>;

    /// Called once, first, with the number of endpoints.
    fn attach(&mut self, peers: usize) -> Result<()>;

    /// Makes an endpoint, and writes what the peer's `connect` needs. It also returns the most
    /// that an inline order can carry on the first rail.
    fn open(
        &mut self,
        peer: PeerSlot,
        address: &mut Section<'_>,
    ) -> Result<(Self::Endpoint, usize)>;

    /// Readies the first `rails` connections to send and to receive.
    fn connect(
        &mut self,
        endpoint: &mut Self::Endpoint,
        rails: usize,
        address: &[u8],
    ) -> Result<()>;

    /// Posts the one receive for a greeting, of [`GREETING_BYTES`]. Further greetings are lost.
    ///
    /// # Safety
    ///
    /// The memory stays registered until the completion or `destroy`.
    unsafe fn await_greeting(
        &mut self,
        endpoint: &Self::Endpoint,
        id: u64,
        into: Place,
    ) -> Result<()>;

    /// Sends the peer 8 bytes that may get lost, and that do no harm if it has not connected.
    ///
    /// # Safety
    ///
    /// As for `await_greeting`.
    unsafe fn greet(&mut self, endpoint: &Self::Endpoint, id: u64, from: Place) -> Result<()>;

    /// Frees what greetings need. Those on their way may give no completion.
    fn end_greetings(&mut self, endpoint: &mut Self::Endpoint);

    /// Posts a receive of 8 bytes on the first rail.
    ///
    /// # Safety
    ///
    /// As for `await_greeting`.
    unsafe fn receive(&mut self, endpoint: &Self::Endpoint, id: u64, into: Place) -> Result<()>;

    /// Adds an order to the rail's chain, which has room for [`SEND_DEPTH`].
    fn chain(&mut self, rail: usize, order: Order);

    /// Empties the rail's chain into its connection with one doorbell, and signals the last order.
    /// After an error, any number of the orders may have been posted.
    ///
    /// # Safety
    ///
    /// Each order's local memory is its own until a completion covers it, or until `destroy`.
    unsafe fn post(&mut self, endpoint: &Self::Endpoint, rail: usize) -> Result<()>;

    /// Posts one inline write on the first rail, or returns false and posts nothing.
    ///
    /// # Safety
    ///
    /// The endpoint has not been given to `destroy`.
    unsafe fn post_inline(
        endpoint: &mut Self::Endpoint,
        id: u64,
        bytes: &[u8],
        to: Place,
        signal: bool,
    ) -> bool;

    /// Why something completed with this status, or `None` if it was only flushed.
    fn failure(status: u32) -> Option<Error>;

    /// Fills `into` with completions. It gives fewer only if it has left none.
    fn poll(&mut self, into: &mut [Completion]) -> Result<usize>;

    /// Fails the connections, so that all that is posted completes, and the peer loses its access.
    fn halt(&mut self, endpoint: &Self::Endpoint);

    /// Ends the connections. Completions of theirs may still be waiting. It can be tried again.
    fn destroy(&mut self, endpoint: &mut Self::Endpoint) -> bool;

    /// What `arm` makes ready.
    fn wait_handle(&self) -> Option<WaitHandle>;

    /// Has the next completion make the wait handle ready. False means that this failed.
    fn arm(&mut self) -> bool;

    /// Consumes what made the wait handle ready.
    fn disarm(&mut self);

    /// A cheap clock, which may be some milliseconds behind.
    fn now(&self) -> Duration;

    /// True in a forked child, which must neither use nor end anything here. It must be cheap.
    fn is_inherited(&self) -> bool;
}
