//! What both drivers do with a piece: how it is started, and what its end means.
#![expect(unsafe_code)]

use std::ptr;

use rdmem_core::Result;
use rdmem_core::driver::{Op, Piece};
use rdmem_core::internal::error;
use rdmem_os_common::files::{Answer, failure};
use windows_sys::Win32::Foundation::{
    ERROR_BROKEN_PIPE, ERROR_DISK_FULL, ERROR_DISK_QUOTA_EXCEEDED, ERROR_FILE_TOO_LARGE,
    ERROR_HANDLE_DISK_FULL, ERROR_HANDLE_EOF, ERROR_IO_PENDING, ERROR_MORE_DATA,
    ERROR_OPERATION_ABORTED, ERROR_PIPE_NOT_CONNECTED, HANDLE,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_SEGMENT_ELEMENT, ReadFile, ReadFileScatter, WriteFile, WriteFileGather,
};
use windows_sys::Win32::System::IO::{GetOverlappedResult, OVERLAPPED};

use super::opening::Opened;
use crate::os::{Called, OrError, PAGE_BYTES, check};

/// The most pages that one call scatters or gathers.
const MAX_PAGES: usize = 256;

/// What the system uses while a piece is under way.
#[derive(Default)]
#[repr(C)]
pub(super) struct Request {
    pub(super) overlapped: OVERLAPPED,
    pages: Vec<FILE_SEGMENT_ELEMENT>,
}

/// Starts a read or a write of the piece's first segment. If the file is unbuffered and `gathers`,
/// it takes as many as are whole pages. The inner `Ok` means that a completion follows.
///
/// # Safety
///
/// The piece is unfinished, and the request is the caller's alone. If a completion follows, they
/// stay so until it has come.
pub(super) unsafe fn start(
    file: &Opened,
    piece: &Piece,
    request: *mut Request,
    event: HANDLE,
    gathers: bool,
) -> Result<Called<()>> {
    // SAFETY: the caller's duty.
    let (Request { overlapped, pages }, mut segments) =
        unsafe { (&mut *request, piece.segments()) };
    let first = segments.next().unwrap_or(Ok(&mut []))?;
    pages.clear();
    if gathers && file.info.offset_align > 1 && piece.segment_count() > 1 {
        let is_whole = |it: &*mut [u8]| (it.addr() | it.len()).is_multiple_of(PAGE_BYTES);
        let whole =
            std::iter::once(first).chain(segments.map_while(Result::ok)).take_while(is_whole);
        let each = |it: *mut [u8]| {
            (0..it.len()).step_by(PAGE_BYTES).map(move |at| it.wrapping_byte_add(at))
        };
        pages.extend(
            whole
                .flat_map(each)
                .take(MAX_PAGES)
                .map(|it| FILE_SEGMENT_ELEMENT { Buffer: it.cast() }),
        );
    }
    let listed_bytes = pages.len() * PAGE_BYTES;
    let offset = if file.info.is_stream { 0 } else { piece.offset() };
    *overlapped = OVERLAPPED { hEvent: event, ..Default::default() };
    overlapped.Anonymous.Anonymous.Offset = offset as u32;
    overlapped.Anonymous.Anonymous.OffsetHigh = (offset >> 32) as u32;
    let list = (listed_bytes > first.len()).then(|| {
        pages.push(FILE_SEGMENT_ELEMENT::default());
        pages.as_ptr()
    });
    let (file, overlapped, none) = (file.handle(), request.cast(), ptr::null_mut());
    // SAFETY: the ranges are the piece's, which is far shorter than 4 GiB, and the caller keeps them
    // and the request for the system.
    let started = check(unsafe {
        match (piece.op() == Op::Read, list) {
            (true, None) => ReadFile(file, first.cast(), first.len() as u32, none, overlapped),
            (false, None) => WriteFile(file, first.cast(), first.len() as u32, none, overlapped),
            (true, Some(list)) => {
                ReadFileScatter(file, list, listed_bytes as u32, none, overlapped)
            }
            (false, Some(list)) => {
                WriteFileGather(file, list, listed_bytes as u32, none, overlapped)
            }
        }
    });
    Ok(started.or_else(|code| {
        matches!(code, ERROR_IO_PENDING | ERROR_MORE_DATA).then_some(()).ok_or(code)
    }))
}

/// The bytes that a request has moved.
///
/// # Safety
///
/// `start` has said that a completion follows. It has come, unless this `waits` for it on an event
/// that is the request's own.
pub(super) unsafe fn outcome(file: &Opened, request: *const Request, waits: bool) -> Called<usize> {
    let mut bytes = 0;
    // SAFETY: the caller's duty.
    match check(unsafe {
        GetOverlappedResult(file.handle(), request.cast(), &mut bytes, waits.into())
    }) {
        // The rest of a pipe's message comes with the next read.
        Ok(()) | Err(ERROR_MORE_DATA) => Ok(bytes as usize),
        Err(code) => Err(code),
    }
}

/// What a read, a write or a sync came to. One that was given up is offered again, if that is safe.
pub(super) fn answer(file: &Opened, piece: &Piece, result: Called<usize>) -> Answer {
    let code = match (piece.op(), result) {
        (Op::Write, Ok(0)) => ERROR_DISK_FULL,
        // The other end has written nothing. A pipe's end comes as an error.
        (Op::Read, Ok(0)) if file.is_pipe => return None,
        (_, Ok(bytes)) => return Some(Ok(bytes)),
        (Op::Read, Err(ERROR_HANDLE_EOF | ERROR_BROKEN_PIPE | ERROR_PIPE_NOT_CONNECTED)) => {
            return Some(Ok(0));
        }
        (Op::Write, Err(ERROR_OPERATION_ABORTED)) if file.info.is_stream => {
            return Some(Err(error!(
                Cancelled,
                "a write of {} bytes to a stream was given up, and its reader may have had some of \
                 them; close the stream",
                piece.bytes()
            )));
        }
        (_, Err(ERROR_OPERATION_ABORTED)) => return None,
        (_, Err(code)) => code,
    };
    let is_full =
        [ERROR_DISK_FULL, ERROR_HANDLE_DISK_FULL, ERROR_DISK_QUOTA_EXCEEDED, ERROR_FILE_TOO_LARGE];
    Some(Err(code).or_error(failure(piece, is_full.contains(&code))))
}
