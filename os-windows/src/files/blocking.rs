//! The blocking calls behind the driver `threads`.
#![expect(unsafe_code)]

use std::sync::Mutex;
use std::time::Duration;

use rdmem_core::driver::{FileName, Op, Piece, PieceId};
use rdmem_core::{FileInfo, FileMode, Result};
use rdmem_os_common::Bell;
use rdmem_os_common::files::{Answer, BlockingFile};
use rdmem_os_common::lock;
use windows_sys::Win32::System::IO::CancelIoEx;

use super::opening::Opened;
use super::request::{Request, answer, outcome, start};
use crate::event::Event;

pub(super) struct Blocking {
    file: Opened,
    stream: Mutex<Stream>,
}

/// A stream has one piece at a time, which may wait for ever.
#[derive(Default)]
struct Stream {
    /// With the address of its request.
    under_way: Option<(PieceId, usize)>,
    /// One that was interrupted before a thread had come to it.
    unwanted: Option<PieceId>,
}

// SAFETY: each call has only the piece's segments, and `perform` waits for its completion.
unsafe impl BlockingFile for Blocking {
    type Bell = Event;
    type Scratch = Option<Event>;

    fn start_thread() -> Option<Event> {
        None
    }

    fn open(name: FileName<'_>, mode: FileMode) -> Result<Self> {
        Ok(Self { file: Opened::new(name, mode, true)?, stream: Mutex::default() })
    }

    fn info(&self) -> FileInfo {
        self.file.info
    }

    unsafe fn perform(&self, piece: &Piece, event: &mut Option<Event>) -> Answer {
        if !matches!(piece.op(), Op::Read | Op::Write) {
            return answer(&self.file, piece, self.file.sync());
        }
        let event = match event.take().map_or_else(Event::new, Ok) {
            // The low bit keeps the completion from any port that the user has given the file.
            Ok(ours) => event.insert(ours).raw().map_addr(|handle| handle | 1),
            Err(error) => return Some(Err(error)),
        };
        let mut request = Request::default();
        let request = &raw mut request;
        if self.file.info.is_stream {
            let mut stream = lock(&self.stream);
            if stream.unwanted.take() == Some(piece.id()) {
                return None;
            }
            stream.under_way = Some((piece.id(), request.addr()));
        }
        // SAFETY: the piece is unfinished, and the request and the event are this thread's until
        // `outcome` has waited for the completion.
        let result = unsafe {
            start(&self.file, piece, request, event, false)
                .map(|started| started.and_then(|()| outcome(&self.file, request, true)))
        };
        if self.file.info.is_stream {
            lock(&self.stream).under_way = None;
        }
        result.map_or_else(|error| Some(Err(error)), |result| answer(&self.file, piece, result))
    }

    fn interrupt(&self, piece: PieceId) {
        // The system finds nothing to cancel while the thread is just about to call it.
        for _ in 0..100 {
            let mut stream = lock(&self.stream);
            let Some((_, request)) = stream.under_way.filter(|(id, _)| *id == piece) else {
                stream.unwanted = Some(piece);
                return;
            };
            // SAFETY: the address is only compared, and under the lock it is this piece's.
            if unsafe { CancelIoEx(self.file.handle(), std::ptr::without_provenance(request)) } != 0
            {
                return;
            }
            drop(stream);
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
