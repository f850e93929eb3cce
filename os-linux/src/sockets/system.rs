//! The system calls behind the core's shared-memory driver.
#![expect(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rdmem_core::Result;
use rdmem_core::driver::{PeerSlot, Section, WaitHandle};
use rdmem_core::internal::{Sharing, error};
use rdmem_core::shm::{News, System, peer_gone};
use rdmem_os_common::Endpoints;
use rustix::event::epoll;
use rustix::fs::SealFlags;
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};
use rustix::time::{ClockId, clock_gettime};

use super::endpoint::{Endpoint, MEANS_GONE};
use super::{Settings, across, socket};
use crate::fork::Birth;
use crate::memfd::{self, Mapping};
use crate::os::OrError;
use crate::waiter::{cannot_wait, handle_of};

pub(crate) struct Sockets {
    settings: Settings,
    set: OwnedFd,
    endpoints: Endpoints<Endpoint>,
    birth: Birth,
}

impl Sockets {
    pub(crate) fn new(settings: Settings) -> Result<Self> {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC).or_error(cannot_wait())?;
        Ok(Self { settings, set, endpoints: Endpoints::default(), birth: Birth::now() })
    }

    fn outgoing(&mut self, peer: PeerSlot) -> Option<&OwnedFd> {
        self.endpoints.of(peer).ok()?.outgoing.as_ref()
    }
}

// SAFETY:
// - `Mapping::new` maps only memory that cannot shrink, and a hole reads as zeros.
// - `Gone` comes from a pidfd, or from a hang-up. The kernel closes a dead process's sockets
//   after its last thread has stopped, and a live peer shuts its doors before its sockets.
// - `MEMBARRIER_CMD_GLOBAL` waits until every processor has passed through the kernel.
unsafe impl System for Sockets {
    type Object = OwnedFd;
    type Mapping = Mapping;

    fn create(&mut self, bytes: usize, writable: bool) -> Result<(OwnedFd, Mapping)> {
        let file = memfd::create(bytes)?;
        let mapping = Mapping::new(&file, true)?;
        let read_only = if writable { SealFlags::empty() } else { SealFlags::FUTURE_WRITE };
        memfd::seal(&file, read_only | SealFlags::SEAL)?;
        Ok((file, mapping))
    }

    unsafe fn adopt(&mut self, sharing: Sharing) -> Result<OwnedFd> {
        // SAFETY: the caller keeps the source alive, and the source keeps its descriptor open.
        fcntl_dupfd_cloexec(unsafe { BorrowedFd::borrow_raw(sharing.handle as RawFd) }, 0)
            .or_error(error!(System, "cannot duplicate an arena's descriptor: {os}; allow `fcntl`"))
    }

    fn map(&mut self, object: &OwnedFd, writable: bool) -> Result<Mapping> {
        Mapping::new(object, writable)
    }

    fn listen(&mut self, peer: PeerSlot, address: &mut Section<'_>) -> Result<()> {
        self.endpoints.insert(peer, Endpoint::listen(peer, &self.settings, address)?);
        Ok(())
    }

    fn connect(&mut self, peer: PeerSlot, address: &[u8]) -> Result<()> {
        self.endpoints.of(peer)?.connect(&self.set, &self.settings, address)
    }

    fn send(&mut self, peer: PeerSlot, label: u64, object: &OwnedFd) -> Result<bool> {
        match self
            .outgoing(peer)
            .map(|outgoing| socket::send(outgoing, &label.to_le_bytes(), Some(object)))
        {
            // The last is the limit on descriptors that have been sent and not yet received.
            Some(Err(Errno::AGAIN | Errno::INTR | Errno::TOOMANYREFS)) => Ok(false),
            // `news` will tell that the peer has gone.
            None | Some(Err(Errno::PIPE | Errno::CONNRESET)) => Ok(true),
            Some(sent) => sent
                .map(|()| true)
                .or_error(error!(System, "cannot send memory to a peer: {os}; allow `sendmsg`")),
        }
    }

    unsafe fn copy(
        &mut self,
        peer: PeerSlot,
        local: *mut [u8],
        address: usize,
        put: bool,
    ) -> Result<()> {
        let endpoint = self.endpoints.of(peer).map_err(|_| peer_gone())?;
        // SAFETY: our caller has the same duties.
        unsafe { across::copy(endpoint, local, address, put) }
    }

    fn wake(&mut self, peer: PeerSlot) {
        // If the socket is full, the peer has something to wake up for already.
        self.outgoing(peer).inspect(|outgoing| _ = socket::send(outgoing, &[0], None));
    }

    fn news(&mut self) -> Option<(PeerSlot, News<OwnedFd>)> {
        if self.is_inherited() {
            return None;
        }
        // rustix leaves the last argument unset, which valgrind reports in our users' programs.
        let (mut event, set) = (libc::epoll_event { events: 0, u64: 0 }, self.set.as_raw_fd());
        let (one, zero) = (1_usize, 0_usize);
        // SAFETY: there is room for one event, and no signal mask is passed.
        let found = unsafe {
            libc::syscall(libc::SYS_epoll_pwait, set, &raw mut event, one, zero, zero, zero)
        };
        let data = (found == 1).then_some(event.u64)?;
        let endpoint = self.endpoints.get_mut((data & !MEANS_GONE) as usize)?.as_mut()?;
        let peer = endpoint.peer();
        let news = match data & MEANS_GONE {
            0 => endpoint.read(&self.set, &self.settings).unwrap_or_else(News::Broken),
            _ => News::Gone,
        };
        match news {
            News::Gone => endpoint.unwatch_all(&self.set),
            News::Broken(_) => endpoint.go_deaf(&self.set),
            News::Object(..) | News::Nothing => {}
        }
        Some((peer, news))
    }

    fn close(&mut self, peer: PeerSlot) {
        if let Some(endpoint) = self.endpoints.remove(peer).filter(|_| !self.is_inherited()) {
            endpoint.hang_up(&self.set);
        }
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        Some(handle_of(&self.set))
    }

    #[inline]
    fn now_ns(&self, coarse: bool) -> u64 {
        let time =
            clock_gettime(if coarse { ClockId::MonotonicCoarse } else { ClockId::Monotonic });
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }

    fn has_barrier(&self) -> bool {
        membarrier_query().contains_command(MembarrierCommand::Global)
    }

    /// The expedited command is hundreds of times faster, but not to be trusted: it skips a
    /// processor that was idling in a process's address space when that process registered.
    fn barrier(&mut self) -> bool {
        membarrier(MembarrierCommand::Global).is_ok()
    }

    fn is_inherited(&self) -> bool {
        self.birth.is_inherited()
    }
}
