//! The system calls behind the core's shared-memory driver.
#![expect(unsafe_code)]

use std::os::windows::io::OwnedHandle;
use std::sync::Arc;
use std::time::Instant;

use rdmem_core::Result;
use rdmem_core::driver::{PeerSlot, Section, WaitHandle};
use rdmem_core::internal::{Sharing, error};
use rdmem_core::shm::{News, System, peer_gone};
use rdmem_os_common::{Bell, Endpoints};
use windows_sys::Win32::Foundation::{HANDLE, WAIT_TIMEOUT};
use windows_sys::Win32::System::Threading::WaitForMultipleObjects;

use super::endpoint::{Endpoint, Peer, cannot_pass};
use super::process;
use crate::event::Event;
use crate::os::{OrError, THIS_PROCESS, coarse_now, duplicate};
use crate::section::View;
use crate::waiter::MAX_HANDLES;

pub(crate) struct Letters {
    endpoints: Endpoints<Endpoint>,
    /// Peers ring it, and so does the end of one's process.
    bell: Arc<Event>,
    other_users: bool,
    /// `news` goes round the endpoints until a whole round has found nothing.
    next: usize,
    has_found: bool,
    start: Instant,
}

impl Letters {
    pub(crate) fn new(other_users: bool) -> Result<Self> {
        let (bell, start) = (Arc::new(Event::new()?), Instant::now());
        Ok(Self {
            endpoints: Endpoints::default(),
            bell,
            other_users,
            next: 0,
            has_found: false,
            start,
        })
    }

    fn peer(&mut self, peer: PeerSlot) -> Option<&Peer> {
        self.endpoints.of(peer).ok()?.peer.as_ref()
    }

    /// Asks the system itself, since a flush must not succeed before the thread pool has run.
    fn note_deaths(&mut self) {
        for some in self.endpoints.chunks_mut(MAX_HANDLES) {
            let (mut handles, mut count) = ([std::ptr::null_mut(); MAX_HANDLES], 0);
            for peer in some.iter().flatten().filter_map(|it| it.peer.as_ref()) {
                handles[count] = peer.process.handle();
                count += 1;
            }
            // SAFETY: the count is within the array, and the handles are open.
            let look = || unsafe { WaitForMultipleObjects(count as u32, handles.as_ptr(), 0, 0) };
            if count > 0 && look() != WAIT_TIMEOUT {
                for peer in some.iter_mut().flatten().filter_map(|it| it.peer.as_mut()) {
                    peer.has_ended = process::has_ended(peer.process.handle());
                }
            }
        }
    }
}

// SAFETY:
// - A section cannot shrink, and what is committed in it stays so.
// - `Gone` comes from a process's handle, which is signalled after its last thread has stopped; from
//   a peer that has closed, and shut its doors before; or from one that never took our memory.
// - There is no barrier.
unsafe impl System for Letters {
    type Object = OwnedHandle;
    type Mapping = View;

    /// Whoever can take a handle of ours can write to all our memory, so none is made read-only.
    fn create(&mut self, bytes: usize, _writable: bool) -> Result<(OwnedHandle, View)> {
        View::create(bytes)
    }

    unsafe fn adopt(&mut self, sharing: Sharing) -> Result<OwnedHandle> {
        duplicate(THIS_PROCESS, sharing.handle as HANDLE).or_error(cannot_pass())
    }

    fn map(&mut self, object: &OwnedHandle, writable: bool) -> Result<View> {
        View::new(object, writable).or_error(error!(
            OutOfMemory,
            "cannot map the peer's memory: {os}; have it use a smaller arena"
        ))
    }

    fn listen(&mut self, peer: PeerSlot, address: &mut Section<'_>) -> Result<()> {
        self.endpoints.insert(peer, Endpoint::listen(peer, &self.bell, address)?);
        Ok(())
    }

    fn connect(&mut self, peer: PeerSlot, address: &[u8]) -> Result<()> {
        self.endpoints.of(peer)?.connect(address, &self.bell, self.other_users)?;
        // The peer may have posted and rung long ago.
        self.bell.ring();
        Ok(())
    }

    fn send(&mut self, peer: PeerSlot, label: u64, object: &OwnedHandle) -> Result<bool> {
        self.endpoints.of(peer).map_or(Ok(true), |endpoint| endpoint.send(label, object))
    }

    unsafe fn copy(
        &mut self,
        peer: PeerSlot,
        local: *mut [u8],
        address: usize,
        put: bool,
    ) -> Result<()> {
        let process = self.peer(peer).ok_or(peer_gone())?.process.handle();
        // SAFETY: our caller has the same duties.
        unsafe { process::copy(process, local, address, put) }
    }

    fn wake(&mut self, peer: PeerSlot) {
        self.peer(peer).inspect(|peer| peer.bell.ring());
    }

    fn news(&mut self) -> Option<(PeerSlot, News<OwnedHandle>)> {
        loop {
            if self.next == 0 {
                self.bell.silence();
                self.note_deaths();
            }
            while let Some(endpoint) = self.endpoints.get_mut(self.next) {
                self.next += 1;
                if let Some(found) = endpoint.as_mut().and_then(|it| Some((it.slot, it.news()?))) {
                    // The caller may stop asking before there is nothing left.
                    if !std::mem::replace(&mut self.has_found, true) {
                        self.bell.ring();
                    }
                    return Some(found);
                }
            }
            self.next = 0;
            if !std::mem::take(&mut self.has_found) {
                return None;
            }
        }
    }

    fn close(&mut self, peer: PeerSlot) {
        self.endpoints.remove(peer);
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        Some(self.bell.wait_handle())
    }

    #[inline]
    fn now_ns(&self, coarse: bool) -> u64 {
        (if coarse { coarse_now() } else { self.start.elapsed() }).as_nanos() as u64
    }

    /// `FlushProcessWriteBuffers` reaches only the threads of this process.
    fn has_barrier(&self) -> bool {
        false
    }

    fn barrier(&mut self) -> bool {
        false
    }

    fn is_inherited(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::{Event, Transports};

    #[test]
    fn a_sleeper_hears_of_a_peer_that_closes_or_takes_another_instead_of_connecting() {
        let net = Transports::open("shm").unwrap();
        for takes_another in [false, true] {
            let [mut ours, mut theirs, mut third] = [(); 3].map(|()| net.queue().build().unwrap());
            let [(peer, _), (back, address), (_, other_address)] =
                [&mut ours, &mut theirs, &mut third].map(|queue| queue.endpoint().unwrap());
            ours.connect(peer, &address).unwrap();
            let start = std::time::Instant::now();
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    std::thread::sleep(Duration::from_millis(200));
                    match takes_another {
                        true => theirs.connect(back, &other_address).unwrap(),
                        false => theirs.disconnect(back).map(|()| _ = theirs.poll()).unwrap(),
                    }
                });
                let event = ours.wait(Duration::from_secs(20)).unwrap();
                assert!(matches!(event, Event::PeerLost { .. }), "{event:?}");
            });
            assert!(start.elapsed() < Duration::from_secs(10));
        }
    }
}
