//! An adapter for the core's NIC driver. It does each order when it is posted, with a NIC's checks.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rdmem::driver::{PeerSlot, Section, WaitHandle, Waiter};
use rdmem::nic::{Adapter, CONNECT_LIMIT, Completion, Order, Place, STALL_LIMIT, Traits, Verb};
use rdmem::{DeviceHandle, Error, ErrorKind, Registration, Result, Rights, Span};

use super::Clock;
use super::ledger;
use super::plan::admit;
use super::source::Card;

const INLINE_BYTES: usize = 16;
const FLUSHED: u32 = 1;
const REFUSED: u32 = 2;
const UNANSWERED: u32 = 3;

/// What lies between the adapters. Endpoints are numbered from 1, and that byte is their address.
/// The address 0 stands for the test itself: every order to it succeeds, and moves nothing.
#[derive(Debug, Default)]
pub struct Fabric {
    /// Every order that has been posted, with its local bytes as they were then.
    pub orders: Vec<(Order, Vec<u8>)>,
    ends: BTreeMap<u8, End>,
    /// For each adapter.
    completions: Vec<VecDeque<Completion>>,
    last_name: u8,
}

#[derive(Debug, Default)]
struct End {
    adapter: usize,
    other: Option<u8>,
    greeting: Option<u64>,
    receives: VecDeque<(u64, Place)>,
    has_posted: bool,
    is_halted: bool,
}

thread_local! {
    static FABRIC: RefCell<Fabric> = RefCell::default();
}

pub(super) fn reset() {
    FABRIC.take();
}

/// Lets a test act as a peer.
pub fn with<T>(visit: impl FnOnce(&mut Fabric) -> T) -> T {
    FABRIC.with_borrow_mut(visit)
}

/// The bytes at a place, if a live registration with this local key has them and these rights.
fn reach(Place { address, key }: Place, bytes: usize, rights: Rights) -> Option<*mut u8> {
    let found = ledger::with(|ledger| ledger.registrations.get(&key).cloned())?;
    let offset = usize::try_from(address.checked_sub(found.address)?).ok()?;
    (offset.checked_add(bytes)? <= found.bytes && found.rights.contains(rights))
        .then(|| found.start.as_ptr().wrapping_add(offset))
}

impl Fabric {
    /// Fills an endpoint's next receive with up to 8 bytes. Returns whether it had one.
    pub fn deliver(&mut self, name: u8, message: &[u8]) -> bool {
        let Some((id, into)) = self.ends.get_mut(&name).and_then(|it| it.receives.pop_front())
        else {
            return false;
        };
        let into = reach(into, 8, Rights::empty()).expect("a registered receive");
        // SAFETY: a posted receive's 8 bytes are the device's to write.
        unsafe { into.copy_from(message.as_ptr(), message.len().min(8)) };
        self.complete(name, Completion { id, status: 0, bytes: message.len() as u32 });
        true
    }

    /// Whether any endpoint has not been destroyed.
    pub fn has_endpoints(&self) -> bool {
        !self.ends.is_empty()
    }

    fn complete(&mut self, name: u8, completion: Completion) {
        self.completions[self.ends[&name].adapter].push_back(completion);
    }

    fn halt(&mut self, name: u8) {
        let Some(end) = self.ends.get_mut(&name) else { return };
        end.is_halted = true;
        for (id, _) in std::mem::take(&mut end.receives) {
            self.complete(name, Completion { id, status: FLUSHED, bytes: 0 });
        }
    }

    /// # Safety
    ///
    /// The order's local bytes are at `local`, and are its own.
    unsafe fn post(&mut self, name: u8, order: Order, local: *mut u8) {
        // SAFETY: the caller's duty.
        let status = unsafe { self.perform(name, order, local) }.err().unwrap_or(0);
        if status != 0 || order.signal {
            self.complete(name, Completion { id: order.id, status, bytes: 0 });
        }
        if status != 0 {
            self.halt(name);
        }
    }

    /// # Safety
    ///
    /// As for `post`.
    unsafe fn perform(&mut self, name: u8, order: Order, local: *mut u8) -> Result<(), u32> {
        let (End { other, is_halted, .. }, bytes) = (&self.ends[&name], order.bytes as usize);
        let other = other.filter(|_| !is_halted).ok_or(FLUSHED)?;
        // SAFETY: the caller's duty.
        let before = unsafe { std::slice::from_raw_parts(local, bytes) }.to_vec();
        self.orders.push((order, before.clone()));
        if other == 0 {
            return Ok(());
        }
        let answers = |it: &&End| it.other == Some(name) && !it.is_halted && admit("order").is_ok();
        self.ends.get(&other).filter(answers).ok_or(UNANSWERED)?;
        let remote =
            |rights| reach(Place { key: !order.remote.key, ..order.remote }, bytes, rights);
        // SAFETY: `reach` has checked the remote bytes, to which nobody holds a reference.
        unsafe {
            let update = |change: &dyn Fn(u64) -> u64| {
                let word = remote(Rights::ATOMIC).filter(|it| it.addr() % 8 == 0)?.cast::<u64>();
                local.cast::<u64>().write_unaligned(word.replace(change(word.read())));
                Some(())
            };
            match order.verb {
                Verb::Write => remote(Rights::WRITE).map(|to| to.copy_from(local, bytes)),
                Verb::Read => remote(Rights::READ).map(|from| local.copy_from(from, bytes)),
                Verb::SplitRead(..) => unreachable!("this adapter cuts no read short"),
                Verb::FetchAdd(addend) => update(&|old| old.wrapping_add(addend)),
                Verb::CompareSwap(from, to) => update(&|old| if old == from { to } else { old }),
                Verb::Send => self.deliver(other, &before).then_some(()),
            }
        }
        .ok_or(REFUSED)
    }
}

/// One queue's adapter.
#[derive(Debug)]
pub struct Loopback {
    /// The defaults are those of a NIC with atomics, under the id of verbs.
    pub traits: Traits,
    number: usize,
    devices: Vec<DeviceHandle>,
    chains: Vec<Vec<Order>>,
}

impl Loopback {
    /// With a rail for each device, which must be a [`Card`].
    pub fn new(devices: &[DeviceHandle]) -> Self {
        let number = with(|it| (it.completions.len(), it.completions.push(VecDeque::new())).0);
        let traits = Traits {
            name: "loopback",
            id: 2,
            max_message_bytes: 1 << 20,
            atomics: true,
            atomics_mix: true,
            renames_memory: true,
            connect_limit: CONNECT_LIMIT,
            stall_limit: STALL_LIMIT,
        };
        Self { traits, number, devices: devices.to_vec(), chains: vec![Vec::new(); devices.len()] }
    }
}

/// The connections to one peer.
#[derive(Debug)]
pub struct Endpoint(u8);

/// One that has posted nothing may be dropped without `destroy`.
impl Drop for Endpoint {
    fn drop(&mut self) {
        with(|fabric| fabric.ends.retain(|&name, end| name != self.0 || end.has_posted));
    }
}

// SAFETY: an order is done whole when it is posted, and each access but an inline one is looked up
// in the ledger. `destroy` forgets the endpoint's receives.
unsafe impl Adapter for Loopback {
    type Endpoint = Endpoint;

    fn traits(&self) -> Traits {
        self.traits
    }

    fn devices(&self) -> &[DeviceHandle] {
        &self.devices
    }

    unsafe fn register(&self, _: usize, span: &Span, address: u64) -> Result<Registration> {
        Card::register_as(span, address)
    }

    fn attach(&mut self, _: usize) -> Result<()> {
        admit("attach")
    }

    fn open(&mut self, _: PeerSlot, address: &mut Section<'_>) -> Result<(Endpoint, usize)> {
        admit("open")?;
        with(|fabric| {
            fabric.last_name += 1;
            address.write(&[fabric.last_name])?;
            fabric.ends.insert(fabric.last_name, End { adapter: self.number, ..End::default() });
            Ok((Endpoint(fabric.last_name), INLINE_BYTES))
        })
    }

    fn connect(&mut self, endpoint: &mut Endpoint, _: usize, address: &[u8]) -> Result<()> {
        admit("connect")?;
        let other =
            address.first().ok_or(Error::new(ErrorKind::Malformed, "it names no endpoint"))?;
        with(|fabric| fabric.ends.get_mut(&endpoint.0).unwrap().other = Some(*other));
        Ok(())
    }

    unsafe fn await_greeting(&mut self, endpoint: &Endpoint, id: u64, _: Place) -> Result<()> {
        admit("await greeting")?;
        with(|fabric| {
            let end = fabric.ends.get_mut(&endpoint.0).unwrap();
            (end.greeting, end.has_posted) = (Some(id), true);
        });
        Ok(())
    }

    unsafe fn greet(&mut self, endpoint: &Endpoint, id: u64, _: Place) -> Result<()> {
        admit("greet")?;
        with(|fabric| {
            fabric.complete(endpoint.0, Completion { id, ..Completion::default() });
            let other = fabric.ends[&endpoint.0].other.unwrap();
            if let Some(id) = fabric.ends.get_mut(&other).and_then(|it| it.greeting.take()) {
                fabric.complete(other, Completion { id, ..Completion::default() });
            }
        });
        Ok(())
    }

    fn end_greetings(&mut self, endpoint: &mut Endpoint) {
        with(|fabric| fabric.ends.get_mut(&endpoint.0).unwrap().greeting = None);
    }

    unsafe fn receive(&mut self, endpoint: &Endpoint, id: u64, into: Place) -> Result<()> {
        with(|fabric| {
            let end = fabric.ends.get_mut(&endpoint.0).unwrap();
            // A connection starts with 132, and failing the first and the last few tells as much.
            if !(2..128).contains(&end.receives.len()) {
                admit("receive")?;
            }
            end.receives.push_back((id, into));
            end.is_halted.then(|| fabric.halt(endpoint.0));
            Ok(())
        })
    }

    fn chain(&mut self, rail: usize, order: Order) {
        self.chains[rail].push(order);
    }

    unsafe fn post(&mut self, endpoint: &Endpoint, rail: usize) -> Result<()> {
        let mut orders = std::mem::take(&mut self.chains[rail]);
        orders.last_mut().unwrap().signal = true;
        orders.into_iter().try_for_each(|order| {
            admit("post")?;
            let local = match order.inline {
                true => std::ptr::with_exposed_provenance_mut(order.local.address as usize),
                false => reach(order.local, order.bytes as usize, Rights::empty()).expect("a key"),
            };
            // SAFETY: our caller vouches for the local bytes.
            with(|fabric| unsafe { fabric.post(endpoint.0, order, local) });
            Ok(())
        })
    }

    unsafe fn post_inline(
        endpoint: &mut Endpoint,
        id: u64,
        bytes: &[u8],
        to: Place,
        signal: bool,
    ) -> bool {
        let (verb, local, length) = (Verb::Write, Place::default(), bytes.len() as u32);
        let order = Order { id, verb, local, bytes: length, remote: to, inline: true, signal };
        // SAFETY: a write only reads its local bytes.
        let post =
            |it: &mut Fabric| unsafe { it.post(endpoint.0, order, bytes.as_ptr().cast_mut()) };
        admit("post").map(|()| with(post)).is_ok()
    }

    fn failure(status: u32) -> Option<Error> {
        match status {
            FLUSHED => None,
            REFUSED => Some(Error::new(ErrorKind::Denied, "the peer's device refused an order")),
            _ => Some(Error::new(ErrorKind::PeerLost, "the peer's device did not answer")),
        }
    }

    fn poll(&mut self, into: &mut [Completion]) -> Result<usize> {
        admit("poll")?;
        with(|fabric| {
            let waiting = &mut fabric.completions[self.number];
            let count = waiting.len().min(into.len());
            into.iter_mut().zip(waiting.drain(..count)).for_each(|(place, done)| *place = done);
            Ok(count)
        })
    }

    fn halt(&mut self, endpoint: &Endpoint) {
        with(|fabric| fabric.halt(endpoint.0));
    }

    fn destroy(&mut self, endpoint: &mut Endpoint) -> bool {
        let is_gone = with(|fabric| !fabric.ends.contains_key(&endpoint.0));
        is_gone || admit("destroy").map(|()| with(|it| it.ends.remove(&endpoint.0))).is_ok()
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        Some(WaitHandle(0))
    }

    fn arm(&mut self) -> bool {
        admit("arm adapter").is_ok()
    }

    fn disarm(&mut self) {}

    fn now(&self) -> Duration {
        Clock.now()
    }

    fn is_inherited(&self) -> bool {
        false
    }
}
