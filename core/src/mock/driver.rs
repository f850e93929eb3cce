//! A driver that does its pieces late, in part, out of order or not at all.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use super::net::{Endpoint, peer_gone};
use super::{MockControl, MockNet};
use crate::driver::{
    Claim, Driver, DriverInfo, Exposure, PeerSlot, Piece, RemoteSlot, Reports, Section, WindowSlot,
    Work,
};
use crate::{DeviceHandle, Registration, Result, ensure, error};

/// A transport between queues of one process, named `"mock"`. Its bytes move when the sender polls.
pub struct MockDriver {
    net: MockNet,
    control: MockControl,
    info: DriverInfo,
    device: Option<DeviceHandle>,
    endpoints: BTreeMap<PeerSlot, u64>,
    windows: BTreeMap<WindowSlot, (u64, Option<Registration>)>,
    /// The name and the claimed key of each.
    remotes: BTreeMap<RemoteSlot, (u64, u64)>,
    started: Vec<Started>,
}

struct Started {
    piece: Piece,
    endpoint: u64,
    polls_left: u64,
    doomed: bool,
}

impl MockNet {
    /// Makes a driver on this network, with atomics and pieces of up to 1 MiB.
    pub fn driver(&self) -> MockDriver {
        MockDriver {
            net: self.clone(),
            control: MockControl::default(),
            info: DriverInfo { atomics: true, ..DriverInfo::new("mock", 1023) },
            device: None,
            endpoints: BTreeMap::new(),
            windows: BTreeMap::new(),
            remotes: BTreeMap::new(),
            started: Vec::new(),
        }
    }
}

impl MockDriver {
    /// The handle for setting its faults.
    pub fn control(&self) -> MockControl {
        self.control.clone()
    }

    /// Changes what it tells its queue, such as the longest piece or its priority.
    #[must_use]
    pub fn with_info(mut self, change: impl FnOnce(&mut DriverInfo)) -> Self {
        change(&mut self.info);
        self
    }

    /// Makes it act as a NIC does: each window is registered with `device`, and a piece fails
    /// unless its buffer is too.
    #[must_use]
    pub fn with_device(mut self, device: &DeviceHandle) -> Self {
        self.device = Some(device.clone());
        self
    }

    fn admit(&self) -> Result<()> {
        ensure!(
            !self.control.0.lock().faults.refuse_calls,
            Device,
            "the mock driver refused, as the test asked"
        );
        Ok(())
    }

    /// Returns the bytes moved, and what an atomic found.
    fn perform(
        &self,
        Started { piece, endpoint, doomed, .. }: &Started,
    ) -> Result<(usize, Option<u64>)> {
        let mut state = self.control.0.lock();
        state.pieces_out -= 1;
        let fails = *doomed || state.chance(|faults| faults.fail_percent);
        ensure!(
            !fails,
            Device,
            "the mock driver failed a piece at offset {}, as the test asked",
            piece.offset()
        );
        let short = piece.bytes() > 1 && state.chance(|faults| faults.shorten_percent);
        let bytes =
            if short { 1 + state.below(piece.bytes() as u64 - 1) as usize } else { piece.bytes() };
        drop(state);
        if let Some(device) = self.device.as_ref().filter(|_| piece.part.home.is_some()) {
            // SAFETY: the piece is finished only after this call.
            let registered = unsafe { piece.registration(device) }.is_some();
            ensure!(
                registered,
                Device,
                "the buffer is not registered with the driver's device; add it to the arena"
            );
        }
        let window = self.remotes.get(&piece.remote()).copied().unwrap_or_default();
        // SAFETY: the piece is finished only after this call, and `bytes` is within it.
        Ok((bytes, unsafe { self.net.0.lock().perform(*endpoint, window, piece, bytes) }?))
    }

    fn deliver(&self, peer: PeerSlot, name: u64, reports: &mut Reports<'_>) {
        let mut fabric = self.net.0.lock();
        let Some(own) = fabric.endpoints.get_mut(&name) else { return };
        if core::mem::take(&mut own.signalled) {
            reports.signalled(peer);
        }
        while own.notifications.pop_front_if(|value| reports.notified(peer, *value)).is_some() {}
        if let Err(error) = fabric.other_end(name) {
            reports.lost(peer, error);
        }
    }

    /// Addresses and tokens name things on one network only.
    fn write_name(&self, name: u64, section: &mut Section<'_>) -> Result<()> {
        section.write(&[self.net_name(), name].map(u64::to_le_bytes).concat())
    }

    fn read_name(&self, section: &[u8]) -> Result<u64> {
        match section.as_chunks().0 {
            [net, name] if u64::from_le_bytes(*net) == self.net_name() => {
                Ok(u64::from_le_bytes(*name))
            }
            _ => Err(error!(Unreachable, "the peer is on another mock network; use one for both")),
        }
    }

    fn net_name(&self) -> u64 {
        alloc::sync::Arc::as_ptr(&self.net.0).addr() as u64
    }
}

// SAFETY: a piece is done and finished in one step of `poll`. Windows are reached only through
// the fabric, which checks every access under its lock, and which `revoke` removes them from.
unsafe impl Driver for MockDriver {
    fn info(&self) -> DriverInfo {
        self.info
    }

    fn open(&mut self, peer: PeerSlot, address: &mut Section<'_>) -> Result<()> {
        self.admit()?;
        let name = self.net.0.lock().next_name();
        self.write_name(name, address)?;
        let (owner, notifications) = (self.control(), VecDeque::new());
        let endpoint = Endpoint { owner, connected_to: None, notifications, signalled: false };
        self.net.0.lock().endpoints.insert(name, endpoint);
        self.endpoints.insert(peer, name);
        Ok(())
    }

    fn connect(&mut self, peer: PeerSlot, address: &[u8]) -> Result<()> {
        self.admit()?;
        let other = self.read_name(address)?;
        let mut fabric = self.net.0.lock();
        let own = self.endpoints.get(&peer).and_then(|name| fabric.endpoints.get_mut(name));
        own.ok_or(peer_gone())?.connected_to = Some(other);
        Ok(())
    }

    fn close(&mut self, peer: PeerSlot) -> bool {
        self.endpoints.remove(&peer).inspect(|name| _ = self.net.0.lock().endpoints.remove(name));
        true
    }

    fn expose(&mut self, window: &Exposure<'_>, token: &mut Section<'_>) -> Result<()> {
        self.admit()?;
        ensure!(
            window.cpu_can_access(),
            Unsupported,
            "the mock driver copies with the CPU; use other memory"
        );
        let name = self.net.0.lock().next_name();
        self.write_name(name, token)?;
        // SAFETY: the window's memory stays until `revoke` has deregistered it.
        let registration =
            self.device.as_ref().map(|device| unsafe { device.0.register(&window.span()) });
        self.windows.insert(window.slot(), (name, registration.transpose()?));
        self.net.0.lock().windows.insert(name, (window.key(), window.span()));
        Ok(())
    }

    fn revoke(&mut self, window: WindowSlot) -> bool {
        let Some(&(name, registration)) = self.windows.get(&window) else { return true };
        self.net.0.lock().windows.remove(&name);
        let deregister = |(device, registration): (&DeviceHandle, _)| {
            // SAFETY: `expose` made it, and after one success it leaves `windows`.
            unsafe { device.0.deregister(registration) }.is_ok()
        };
        let withheld = self.control.0.lock().faults.withhold;
        !withheld
            && self.device.as_ref().zip(registration).is_none_or(deregister)
            && self.windows.remove(&window).is_some()
    }

    fn import(&mut self, claim: &Claim, token: &[u8]) -> Result<()> {
        self.admit()?;
        self.remotes.insert(claim.slot, (self.read_name(token)?, claim.key));
        Ok(())
    }

    fn release(&mut self, remote: RemoteSlot) {
        self.remotes.remove(&remote);
    }

    fn start(&mut self, work: &mut Work<'_>) {
        let Some(&endpoint) = self.endpoints.get(&work.peer()) else { return };
        if matches!(self.net.0.lock().other_end(endpoint), Ok(None)) {
            return;
        }
        let mut state = self.control.0.lock();
        while let Some(piece) = work.next() {
            if state.chance(|faults| faults.refuse_percent) {
                return work.reports().put_back(piece.id());
            }
            let delays = u64::from(state.faults.max_delay_polls) + 1;
            let doomed = state.faults.fail_piece == Some(state.pieces_started);
            self.started.push(Started { piece, endpoint, polls_left: state.below(delays), doomed });
            state.pieces_started += 1;
            state.pieces_out += 1;
            state.most_pieces_out = state.most_pieces_out.max(state.pieces_out);
        }
    }

    fn poll(&mut self, reports: &mut Reports<'_>) {
        let faults = self.control.0.lock().faults.clone();
        let is_due = |started: &mut Started| {
            let waited = started.polls_left == 0;
            started.polls_left = started.polls_left.saturating_sub(1);
            started.doomed || (waited && !faults.withhold)
        };
        let mut due: Vec<_> = self.started.extract_if(.., is_due).collect();
        if faults.reverse {
            due.reverse();
        }
        for started in due {
            match self.perform(&started) {
                Ok((_, Some(value))) => reports.fetched(started.piece.id(), value),
                moved => reports.finish(started.piece.id(), moved.map(|(bytes, _)| bytes)),
            }
        }
        self.endpoints.iter().for_each(|(&peer, &name)| self.deliver(peer, name, reports));
    }

    fn arm(&mut self) -> Option<Duration> {
        let has_work = !self.started.is_empty() && !self.control.0.lock().faults.withhold;
        Some(if has_work { Duration::ZERO } else { Duration::from_millis(1) })
    }
}

impl Drop for MockDriver {
    fn drop(&mut self) {
        let mut fabric = self.net.0.lock();
        self.endpoints.values().for_each(|name| _ = fabric.endpoints.remove(name));
    }
}

debug_fields!(MockDriver: |this| { info: this.info, pieces_out: this.started.len() });
