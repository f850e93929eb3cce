//! The driver that starts overlapped reads and writes, and collects them from a completion port.
//!
//! A port cannot be waited for together with anything else, so every request also sets one event.
//! Starting a request resets that event, and the packet comes a moment after it is set, so `arm`
//! looks at the requests themselves.
//!
//! Invariant: a slot with a piece belongs to the system until its packet has been taken.
#![expect(unsafe_code)]

use std::collections::HashMap;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use rdmem_core::driver::{
    Capacity, Driver, DriverInfo, FileName, Op, PeerSlot, Piece, PieceId, Reports, WaitHandle, Work,
};
use rdmem_core::internal::error;
use rdmem_core::{FileInfo, FileMode, Result};
use rdmem_os_common::files::{Answer, check_is_the_kernels, info, report};
use rdmem_os_common::{Bell, Mailbox};
use windows_sys::Win32::Foundation::{INVALID_HANDLE_VALUE, STATUS_PENDING};
use windows_sys::Win32::System::IO::{
    CancelIoEx, CreateIoCompletionPort, GetQueuedCompletionStatusEx, OVERLAPPED_ENTRY,
};

use super::opening::Opened;
use super::request::{Request, answer, outcome, start};
use crate::event::Event;
use crate::os::{OrError, check, owned};

const MAX_SLOTS: usize = 1024;
const PACKETS_AT_ONCE: usize = 64;

#[derive(Default)]
pub(super) struct Port {
    /// Made with the first file.
    running: Option<Running>,
    files: HashMap<PeerSlot, Arc<Opened>>,
    max_pieces: usize,
}

struct Running {
    port: OwnedHandle,
    /// A leaked box, since the system writes to it.
    requests: NonNull<[Request]>,
    pieces: Vec<Option<(Piece, Arc<Opened>)>>,
    free: Vec<usize>,
    /// What syncs came to. Windows has no overlapped call for one, so each has a thread. The bell
    /// is every request's event.
    synced: Arc<Mailbox<(PieceId, Answer), Event>>,
    syncs_out: usize,
    is_armed: bool,
}

// SAFETY: the requests are owned, and the system does not care which thread collects them.
unsafe impl Send for Running {}

fn cannot_use_port() -> rdmem_core::Error {
    error!(
        Unreachable,
        "cannot use a completion port: {os}; close some handles, or use the driver `threads`"
    )
}

impl Running {
    fn new(slots: usize) -> Result<Self> {
        // SAFETY: it takes no pointer, and the handle is new.
        let port = unsafe {
            owned(CreateIoCompletionPort(INVALID_HANDLE_VALUE, ptr::null_mut(), 0, u32::MAX))
        };
        Ok(Self {
            port: port.or_error(cannot_use_port())?,
            synced: Arc::new(Mailbox::new(8)?),
            requests: Box::leak((0..slots).map(|_| Request::default()).collect::<Box<[_]>>())
                .into(),
            pieces: vec![None; slots],
            free: (0..slots).rev().collect(),
            syncs_out: 0,
            is_armed: false,
        })
    }

    fn request(&self, slot: usize) -> *mut Request {
        self.requests.cast::<Request>().as_ptr().wrapping_add(slot)
    }

    fn is_idle(&self) -> bool {
        self.free.len() == self.pieces.len()
    }

    /// Each piece that is under way, its file and its request.
    fn under_way(&self) -> impl Iterator<Item = (&Piece, &Opened, *mut Request)> {
        let slots = self.pieces.iter().enumerate();
        let taken = slots
            .filter_map(|(slot, it)| it.as_ref().map(|it| (&it.0, &*it.1, self.request(slot))));
        taken.take(self.pieces.len() - self.free.len())
    }

    fn has_finished_one(&self) -> bool {
        // SAFETY: the status is a word of a live request, which the system stores whole.
        let status = |request: *mut Request| unsafe {
            (&raw const (*request).overlapped.Internal).read_volatile()
        };
        self.under_way().any(|(.., request)| status(request) != STATUS_PENDING as usize)
    }

    fn cancel(&self, is_unwanted: impl Fn(&Piece) -> bool) {
        for (_, file, request) in self.under_way().filter(|(piece, ..)| is_unwanted(piece)) {
            // SAFETY: the address is only compared.
            unsafe { CancelIoEx(file.handle(), request.cast()) };
        }
    }

    fn sync(&mut self, file: &Arc<Opened>, piece: Piece) -> Result<()> {
        let (file, synced) = (Arc::clone(file), Arc::clone(&self.synced));
        let sync = move || {
            let answer = answer(&file, &piece, file.sync());
            // The file must close when its driver lets go.
            drop(file);
            synced.post((piece.id(), answer));
        };
        let thread = std::thread::Builder::new().name("rdmem-sync".into()).spawn(sync);
        thread.map(|_| self.syncs_out += 1).map_err(|_| {
            error!(
                System,
                "cannot start a thread to sync a file; free some memory, and open it again"
            )
        })
    }

    /// Passes on some packets, waiting this long for the first. Returns how many.
    fn take_packets(&mut self, limit_ms: u32, mut take: impl FnMut(PieceId, Answer)) -> usize {
        let (mut packets, mut count) = ([OVERLAPPED_ENTRY::default(); PACKETS_AT_ONCE], 0);
        let (port, room) = (self.port.as_raw_handle(), PACKETS_AT_ONCE as u32);
        // SAFETY: the room is the array's.
        if unsafe {
            GetQueuedCompletionStatusEx(port, packets.as_mut_ptr(), room, &mut count, limit_ms, 0)
        } == 0
        {
            return 0;
        }
        for packet in &packets[..count as usize] {
            let slot = packet.lpOverlapped.addr().wrapping_sub(self.requests.addr().get())
                / size_of::<Request>();
            let Some((piece, file)) = self.pieces.get_mut(slot).and_then(Option::take) else {
                continue;
            };
            // SAFETY: this packet is the request's completion.
            let result = unsafe { outcome(&file, self.request(slot), false) };
            self.free.push(slot);
            take(piece.id(), answer(&file, &piece, result));
        }
        count as usize
    }
}

impl Drop for Running {
    /// What a disk does not give up within a second keeps the requests for ever.
    fn drop(&mut self) {
        self.cancel(|_| true);
        while !self.is_idle() && self.take_packets(1000, |_, _| {}) > 0 {}
        if self.is_idle() {
            // SAFETY: `new` leaked this box, and by the invariant the system has finished with it.
            drop(unsafe { Box::from_raw(self.requests.as_ptr()) });
        }
    }
}

// SAFETY: a call has only its piece's segments, and the piece is reported only when the call has
// failed at once, or its packet has come.
unsafe impl Driver for Port {
    fn info(&self) -> DriverInfo {
        info("iocp", 19, 50)
    }

    fn attach(&mut self, capacity: &Capacity) -> Result<()> {
        self.max_pieces = capacity.pieces;
        Ok(())
    }

    fn open_file(
        &mut self,
        slot: PeerSlot,
        name: FileName<'_>,
        mode: FileMode,
    ) -> Result<Option<FileInfo>> {
        check_is_the_kernels(name)?;
        let running =
            self.running.take().map_or_else(|| Running::new(self.max_pieces.min(MAX_SLOTS)), Ok)?;
        let port = self.running.insert(running).port.as_raw_handle();
        let file = Opened::new(name, mode, false)?;
        // SAFETY: both handles are open, and the file is ours alone. No new handle comes of it.
        let joined = unsafe { CreateIoCompletionPort(file.handle(), port, 0, 0) };
        check((!joined.is_null()).into()).or_error(cannot_use_port())?;
        let info = file.info;
        self.files.insert(slot, Arc::new(file));
        Ok(Some(info))
    }

    fn close(&mut self, slot: PeerSlot) -> bool {
        self.files.remove(&slot);
        true
    }

    fn start(&mut self, work: &mut Work<'_>) {
        let (Some(running), Some(file)) = (&mut self.running, self.files.get(&work.peer())) else {
            return;
        };
        let mut has_started = false;
        while let Some(&slot) = running.free.last()
            && let Some(piece) = work.next()
        {
            if !matches!(piece.op(), Op::Read | Op::Write) {
                running
                    .sync(file, piece)
                    .unwrap_or_else(|it| work.reports().finish(piece.id(), Err(it)));
                continue;
            }
            has_started = true;
            // SAFETY: the piece has just been taken and the slot is free. The invariant keeps both.
            match unsafe {
                start(file, &piece, running.request(slot), running.synced.bell.raw(), true)
            } {
                Ok(Ok(())) => {
                    running.free.pop();
                    running.pieces[slot] = Some((piece, Arc::clone(file)));
                }
                Ok(Err(code)) => {
                    report(work.reports(), piece.id(), answer(file, &piece, Err(code)))
                }
                Err(error) => work.reports().finish(piece.id(), Err(error)),
            }
        }
        if has_started && running.is_armed && (running.syncs_out > 0 || running.has_finished_one())
        {
            running.synced.bell.ring();
        }
    }

    fn cancel(&mut self, id: PieceId) {
        self.running.as_ref().inspect(|running| running.cancel(|piece| piece.id() == id));
    }

    fn poll(&mut self, reports: &mut Reports<'_>) {
        let Some(running) = &mut self.running else { return };
        while !running.is_idle()
            && running.take_packets(0, |piece, answer| report(reports, piece, answer))
                == PACKETS_AT_ONCE
        {}
        if running.syncs_out > 0 {
            running.synced.take_all(|(piece, answer)| {
                running.syncs_out -= 1;
                report(reports, piece, answer);
            });
        }
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        self.running.as_ref().map(|running| running.synced.bell.wait_handle())
    }

    fn arm(&mut self) -> Option<Duration> {
        let running = self.running.as_mut()?;
        running.is_armed = true;
        running.synced.bell.silence();
        running.synced.arm();
        running.has_finished_one().then_some(Duration::ZERO)
    }

    fn disarm(&mut self) {
        if let Some(running) = &mut self.running {
            running.is_armed = false;
            running.synced.disarm();
        }
    }
}
