//! The driver for DDN's IME, whose completions come by callback on a thread of its own.
//!
//! It uses nothing of the core but the public `Driver` trait. It is unverified on real IME.
#![expect(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rdmem_core::driver::{
    Driver, DriverInfo, FileName, Op, PeerSlot, Piece, Reports, WaitHandle, Work,
};
use rdmem_core::internal::ensure;
use rdmem_core::{Error, ErrorKind, FileInfo, FileMode, Result};
use rdmem_os_common::files::cannot_open;
use rdmem_os_common::{Bell, Mailbox};
use rustix::io::Errno;

use super::opening::flags_of;
use super::segments::Segments;
use super::{EventFd, report};
use crate::fork::Birth;
use crate::os::{OrError, block_signals, check};

type Answer = unsafe extern "C" fn(*mut c_void, c_int, isize);

unsafe extern "C" {
    safe fn rdmem_ime_start();
    fn rdmem_ime_open(path: *const c_char, flags: c_int) -> c_int;
    fn rdmem_ime_close(fd: c_int) -> c_int;
    safe fn rdmem_ime_sync(fd: c_int) -> c_int;
    safe fn rdmem_ime_request_bytes() -> usize;
    fn rdmem_ime_submit(
        request: *mut c_void,
        is_write: c_int,
        fd: c_int,
        segments: *mut libc::iovec,
        count: c_int,
        offset: i64,
        answer: Answer,
        context: *mut c_void,
    ) -> c_int;
}

type Answers = Mailbox<(Out, Result<usize, Errno>), EventFd>;

#[derive(Default)]
pub(super) struct Ime {
    answers: Option<(Arc<Answers>, Birth)>,
    files: HashMap<PeerSlot, c_int>,
    /// IME keeps pointers into a request, so each has its own allocation.
    #[expect(clippy::vec_box)]
    spare: Vec<Box<Request>>,
    /// Whether IME has refused a piece since `arm`. Nothing says when it has room again.
    is_congested: bool,
    /// Whether the queue has been told that it may sleep until the bell rings.
    relies_on_bell: bool,
}

struct Request {
    piece: Piece,
    segments: Segments,
    /// Room for the shim's structure.
    block: Vec<u128>,
    /// Taken by whoever answers.
    answers: Option<Arc<Answers>>,
}

/// A request that IME or a thread has. If it never comes back, it is never freed.
struct Out(NonNull<Request>);

// SAFETY: one thread at a time has it.
unsafe impl Send for Out {}

impl Out {
    /// The mailbox's lock publishes what the answering thread wrote.
    fn answer(self, answer: Result<usize, Errno>) {
        // SAFETY: the request is ours until it is posted, and this leaves what IME may read alone.
        let answers = unsafe { (*self.0.as_ptr()).answers.take() };
        if let Some(answers) = answers {
            answers.post((self, answer));
        }
    }
}

/// IME's codes have either sign, and `Errno` takes only the kernel's range.
fn errno_of(code: c_int) -> Errno {
    match code.unsigned_abs() {
        code @ 1..4096 => Errno::from_raw_os_error(code as i32),
        _ => Errno::IO,
    }
}

/// # Safety
///
/// `context` is a request that was submitted, and this is its one completion.
unsafe extern "C" fn completed(context: *mut c_void, error: c_int, bytes: isize) {
    let answer = usize::try_from(bytes).ok().filter(|_| error == 0).ok_or(errno_of(error));
    if let Some(request) = NonNull::new(context.cast()) {
        Out(request).answer(answer);
    }
}

impl Ime {
    /// In a forked child there is none, since IME's threads are gone.
    fn answers(&self) -> Option<&Arc<Answers>> {
        self.answers.as_ref().filter(|(_, birth)| !birth.is_inherited()).map(|(answers, _)| answers)
    }

    /// Returns the error with which IME did not take the piece, if it did not.
    ///
    /// # Safety
    ///
    /// The piece is unfinished.
    unsafe fn submit(&mut self, piece: Piece, fd: c_int) -> Result<Option<Errno>> {
        let new = || {
            let block = vec![0; rdmem_ime_request_bytes().div_ceil(size_of::<u128>())];
            Box::new(Request { piece, segments: Segments::default(), block, answers: None })
        };
        let mut request = self.spare.pop().unwrap_or_else(new);
        (request.piece, request.answers) = (piece, self.answers().cloned());
        // SAFETY: the caller's duty.
        let list = unsafe { request.segments.list(&piece) }?;
        let (block, segments, count) = (request.block.as_mut_ptr(), list.as_mut_ptr(), list.len());
        // The callback may come before the call returns, so the request is given up first.
        let raw = NonNull::from(Box::leak(request));
        let code = if count == 0 {
            let out = Out(raw);
            let sync = move || {
                block_signals();
                out.answer(check(rdmem_ime_sync(fd).max(-1)).map(|_| 0));
            };
            std::thread::Builder::new()
                .name("rdmem-sync".into())
                .spawn(sync)
                .map_or(libc::EAGAIN, |_| 0)
        } else {
            let (is_write, offset) = ((piece.op() == Op::Write).into(), piece.offset() as i64);
            // SAFETY: the block, the list and the segments stay until the answer has been taken.
            unsafe {
                rdmem_ime_submit(
                    block.cast(),
                    is_write,
                    fd,
                    segments,
                    count as _,
                    offset,
                    completed,
                    raw.as_ptr().cast(),
                )
            }
        };
        Ok((code != 0).then(|| {
            // SAFETY: nobody has taken it.
            self.spare.push(unsafe { Box::from_raw(raw.as_ptr()) });
            errno_of(code)
        }))
    }
}

// SAFETY: IME is given only a piece's segments, and the piece is reported only after its callback.
unsafe impl Driver for Ime {
    fn info(&self) -> DriverInfo {
        super::info("ime", 18, 100)
    }

    fn open_file(
        &mut self,
        slot: PeerSlot,
        name: FileName<'_>,
        mode: FileMode,
    ) -> Result<Option<FileInfo>> {
        let FileName::Path(path @ [b'i', b'm', b'e', b':', ..]) = name else { return Ok(None) };
        if mode.contains(FileMode::DIRECT) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "IME has no direct mode; leave that out",
            ));
        }
        let path = CString::new(path).map_err(|_| Errno::INVAL).or_error(cannot_open())?;
        if self.answers.is_none() {
            self.answers = Some((Arc::new(Mailbox::new(128)?), Birth::now()));
        }
        static START: OnceLock<Birth> = OnceLock::new();
        let start = START.get_or_init(|| {
            rdmem_ime_start();
            Birth::now()
        });
        ensure!(
            !start.is_inherited(),
            Unsupported,
            "IME was started before this process was forked; fork before opening an `ime:` path"
        );
        // SAFETY: the path ends in a zero, and IME has been started.
        let fd = unsafe { rdmem_ime_open(path.as_ptr(), flags_of(mode).bits() as c_int) };
        self.files.insert(slot, check(fd.max(-1)).or_error(cannot_open())?);
        Ok(Some(FileInfo::default()))
    }

    fn close(&mut self, slot: PeerSlot) -> bool {
        if let Some(fd) = self.files.remove(&slot).filter(|_| self.answers().is_some()) {
            // SAFETY: it is ours, and has no request.
            unsafe { rdmem_ime_close(fd) };
        }
        true
    }

    fn start(&mut self, work: &mut Work<'_>) {
        let Some(&fd) = self.files.get(&work.peer()).filter(|_| self.answers().is_some()) else {
            return;
        };
        while let Some(piece) = work.next() {
            // SAFETY: the piece has just been taken.
            match unsafe { self.submit(piece, fd) } {
                Ok(None) => {}
                Ok(Some(errno)) => {
                    self.is_congested = true;
                    // The sleep then ends at once, and the next `arm` sets a limit.
                    self.answers().filter(|_| self.relies_on_bell).inspect(|it| it.bell.ring());
                    return report(work.reports(), &piece, Err(errno));
                }
                Err(error) => work.reports().finish(piece.id(), Err(error)),
            }
        }
    }

    fn poll(&mut self, reports: &mut Reports<'_>) {
        let Some(answers) = self.answers().cloned() else { return };
        answers.take_all(|(Out(raw), answer)| {
            // SAFETY: `submit` gave it up, and its answer hands it back.
            let request = unsafe { Box::from_raw(raw.as_ptr()) };
            report(reports, &request.piece, answer);
            self.spare.push(request);
        });
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        self.answers().map(|answers| answers.bell.wait_handle())
    }

    fn arm(&mut self) -> Option<Duration> {
        self.answers()?.arm();
        self.relies_on_bell = !std::mem::take(&mut self.is_congested);
        (!self.relies_on_bell).then_some(Duration::from_millis(1))
    }

    fn disarm(&mut self) {
        self.relies_on_bell = false;
        self.answers().inspect(|answers| answers.disarm());
    }
}
