//! An adapter that moves no data, and completes only what the test completes.

use std::collections::VecDeque;
use std::ptr::with_exposed_provenance_mut;
use std::time::Duration;

use rdmem::driver::{PeerSlot, Section, WaitHandle, Waiter};
use rdmem::mock::{METADATA, MockDevice};
use rdmem::nic::{Adapter, Completion, Order, Place, RECEIVE_DEPTH, Traits, Verb};
use rdmem::{Device, DeviceHandle, Error, ErrorKind, Registration, Result, Span};

use crate::clock::{Clock, Common};

pub(super) const FLUSHED: u32 = 1;
pub(super) const REFUSED: u32 = 2;
pub(super) const INLINE_BYTES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Posted {
    pub(super) rail: usize,
    pub(super) order: Order,
    /// The kind and the value of a message.
    pub(super) message: Option<[u32; 2]>,
}

/// What the driver has asked of the one endpoint, and how the adapter answers.
#[derive(Debug, Default)]
pub(super) struct Wire {
    pub(super) slot: PeerSlot,
    pub(super) posted: Vec<Posted>,
    pub(super) completions: VecDeque<Completion>,
    pub(super) receives: VecDeque<(u64, Place)>,
    pub(super) awaited_greeting: u64,
    pub(super) greetings: Vec<u64>,
    pub(super) last_address: u64,
    pub(super) is_halted: bool,
    pub(super) is_destroyed: bool,
    pub(super) is_armed: bool,
    pub(super) is_inherited: bool,
    /// Makes `post_inline`, `arm` and `destroy` fail.
    pub(super) refuses: bool,
    pub(super) is_broken: bool,
}

impl Wire {
    pub(super) fn complete(&mut self, id: u64, status: u32) {
        self.completions.push_back(Completion { id, status, bytes: 0 });
    }

    /// Fills the next receive with a message, and says that it had so many bytes.
    pub(super) fn receive(&mut self, message: [u32; 2], bytes: u32) {
        let (id, into) = self.receives.pop_front().unwrap();
        // SAFETY: a posted receive's 8 bytes are the device's to write.
        unsafe { word_at(into).write(message.map(u32::to_le_bytes)) };
        self.completions.push_back(Completion { id, status: 0, bytes });
    }

    pub(super) fn flush_receives(&mut self, count: usize) {
        for (id, _) in Vec::from_iter(self.receives.drain(..count)) {
            self.complete(id, FLUSHED);
        }
    }
}

pub(super) fn word_at<T>(place: Place) -> *mut [T; 2] {
    with_exposed_provenance_mut(place.address as usize)
}

pub(super) struct Scripted {
    traits: Traits,
    pub(super) wire: Common<Wire>,
    pub(super) clock: Clock,
    pub(super) devices: Vec<MockDevice>,
    pub(super) handles: Vec<DeviceHandle>,
    chains: [Vec<Order>; 2],
}

impl Scripted {
    pub(super) fn new(traits: Traits, rails: usize) -> Self {
        let devices = Vec::from_iter((0..rails).map(|_| MockDevice::new()));
        let handle = |device: &MockDevice| DeviceHandle::new(METADATA, device.clone()).unwrap();
        let handles = Vec::from_iter(devices.iter().map(handle));
        let (wire, clock, chains) = Default::default();
        Self { traits, wire, clock, devices, handles, chains }
    }
}

// SAFETY: it touches only the words of messages and atomics, while they are posted.
unsafe impl Adapter for Scripted {
    type Endpoint = Common<Wire>;

    fn traits(&self) -> Traits {
        self.traits
    }

    fn cuts_reads_short(&self) -> bool {
        self.traits.name == "forgetful"
    }

    fn devices(&self) -> &[DeviceHandle] {
        &self.handles
    }

    unsafe fn register(&self, rail: usize, span: &Span, address: u64) -> Result<Registration> {
        self.wire.get().last_address = address;
        // SAFETY: our caller has the same duties.
        unsafe { self.devices[rail].register(span) }
    }

    fn attach(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn open(&mut self, slot: PeerSlot, _: &mut Section<'_>) -> Result<(Common<Wire>, usize)> {
        self.wire.get().slot = slot;
        Ok((self.wire.clone(), INLINE_BYTES))
    }

    fn connect(&mut self, _: &mut Common<Wire>, _: usize, _: &[u8]) -> Result<()> {
        Ok(())
    }

    unsafe fn await_greeting(&mut self, wire: &Common<Wire>, id: u64, _: Place) -> Result<()> {
        wire.get().awaited_greeting = id;
        Ok(())
    }

    unsafe fn greet(&mut self, wire: &Common<Wire>, id: u64, _: Place) -> Result<()> {
        wire.get().greetings.push(id);
        Ok(())
    }

    fn end_greetings(&mut self, _: &mut Common<Wire>) {}

    unsafe fn receive(&mut self, wire: &Common<Wire>, id: u64, into: Place) -> Result<()> {
        let receives = &mut wire.get().receives;
        assert!(receives.len() < RECEIVE_DEPTH);
        assert!(receives.iter().all(|(_, other)| other.address.abs_diff(into.address) >= 8));
        receives.push_back((id, into));
        Ok(())
    }

    fn chain(&mut self, rail: usize, order: Order) {
        self.chains[rail].push(order);
    }

    unsafe fn post(&mut self, wire: &Common<Wire>, rail: usize) -> Result<()> {
        wire.get().posted.extend(self.chains[rail].drain(..).map(|order| {
            // SAFETY: a posted message's 8 bytes are the device's to read.
            let read = || unsafe { word_at(order.local).read() }.map(u32::from_le_bytes);
            Posted { rail, order, message: (order.verb == Verb::Send).then(read) }
        }));
        Ok(())
    }

    unsafe fn post_inline(
        wire: &mut Common<Wire>,
        id: u64,
        bytes: &[u8],
        remote: Place,
        signal: bool,
    ) -> bool {
        let (mut wire, local, bytes) = (wire.get(), Place::default(), bytes.len() as u32);
        let order = Order { id, verb: Verb::Write, local, bytes, remote, inline: true, signal };
        (!wire.refuses)
            .then(|| wire.posted.push(Posted { rail: 0, order, message: None }))
            .is_some()
    }

    fn failure(status: u32) -> Option<Error> {
        (status != FLUSHED).then_some(Error::new(ErrorKind::Denied, "the test refused it"))
    }

    fn poll(&mut self, into: &mut [Completion]) -> Result<usize> {
        let mut wire = self.wire.get();
        if wire.is_broken {
            return Err(Error::new(ErrorKind::Device, "the test broke it"));
        }
        let count = wire.completions.len().min(into.len());
        into[..count].fill_with(|| wire.completions.pop_front().unwrap());
        Ok(count)
    }

    fn halt(&mut self, wire: &Common<Wire>) {
        wire.get().is_halted = true;
    }

    fn destroy(&mut self, wire: &mut Common<Wire>) -> bool {
        let mut wire = wire.get();
        wire.is_destroyed |= !wire.refuses;
        wire.is_destroyed
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        None
    }

    fn arm(&mut self) -> bool {
        let mut wire = self.wire.get();
        wire.is_armed = !wire.refuses;
        wire.is_armed
    }

    fn disarm(&mut self) {
        self.wire.get().is_armed = false;
    }

    fn now(&self) -> Duration {
        self.clock.now()
    }

    fn is_inherited(&self) -> bool {
        self.wire.get().is_inherited
    }
}
