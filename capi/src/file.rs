//! Files, as the targets of reads, writes and syncs.
#![expect(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::sync::Arc;

use rdmem::{FileBuilder, FileMode, OpenFile, QueueExt};

use crate::args::{Out, address, check_flags, text};
use crate::handle::create;
use crate::object::Object;
use crate::query::*;
use crate::queue::Queue;
use crate::status::{Result, call, require};
use crate::{RDMEM_READ, RDMEM_WRITE, rdmem_file, rdmem_queue, rdmem_status};

/// A file's mode, beside RDMEM_READ and RDMEM_WRITE: make it if it does not exist.
pub const RDMEM_CREATE: u32 = 32;
/// A file's mode: empty it.
pub const RDMEM_TRUNCATE: u32 = 64;
/// A file's mode: bypass the page cache, or fail to open. Requests must then be aligned.
pub const RDMEM_DIRECT: u32 = 128;

const MODES: [(u32, FileMode); 5] = [
    (RDMEM_READ, FileMode::READ),
    (RDMEM_WRITE, FileMode::WRITE),
    (RDMEM_CREATE, FileMode::CREATE),
    (RDMEM_TRUNCATE, FileMode::TRUNCATE),
    (RDMEM_DIRECT, FileMode::DIRECT),
];

pub(crate) struct File {
    pub(crate) file: OpenFile,
    queue: Arc<Queue>,
}

impl Object for File {
    fn end(self: Arc<Self>) -> Result {
        Ok(self.queue.state.enter()?.queue.close_file(self.file)?)
    }

    fn number(&self, what: u32) -> Result<Option<usize>> {
        Ok(match what {
            RDMEM_MEMORY_ALIGN => Some(self.file.info().memory_align),
            RDMEM_OFFSET_ALIGN => Some(self.file.info().offset_align),
            _ => None,
        })
    }

    fn describe(&self) -> Result<String> {
        let driver = self.file.driver();
        Ok(self.file.fallback().map_or(driver.to_owned(), |cause| format!("{driver}: {cause}")))
    }
}

/// # Safety
///
/// `driver` is null, or a terminated string.
unsafe fn open(
    queue: rdmem_queue,
    mode: u32,
    driver: *const c_char,
    file: Out<'_, rdmem_file>,
    open: impl FnOnce(
        &mut rdmem::Queue,
        &dyn Fn(FileBuilder<'_>) -> Result<OpenFile>,
    ) -> Result<OpenFile>,
) -> rdmem_status {
    let make = |_| {
        // SAFETY: the caller's duty.
        let driver = unsafe { text("driver", driver) }?.unwrap_or("auto");
        check_flags(mode, MODES.iter().fold(0, |known, it| known | it.0))?;
        let mode = MODES.iter().filter(|it| mode & it.0 != 0).map(|it| it.1).collect();
        let queue = queue.share("queue")?;
        let file =
            open(&mut queue.state.enter()?.queue, &|it| Ok(it.mode(mode).via(driver).open()?))?;
        Ok(File { file, queue })
    };
    call(|| create("file", file, make))
}

/// Opens a file, which may block. On Windows the path is UTF-8. `driver` is null for the best that
/// can serve it, or a name such as "threads".
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_file_open(
    queue: rdmem_queue,
    path: *const c_char,
    mode: u32,
    driver: *const c_char,
    file: Option<&mut MaybeUninit<rdmem_file>>,
) -> rdmem_status {
    // SAFETY: by the header's rules, both strings are terminated if they are not null.
    unsafe {
        open(queue, mode, driver, file, |queue, finish| {
            address("path", path.cast())?;
            if cfg!(windows) {
                text("path", path)?;
            }
            finish(queue.file_by_bytes(CStr::from_ptr(path).to_bytes()))
        })
    }
}

/// As rdmem_file_open, with a copy of an open descriptor, or on Windows of a HANDLE. Yours stays yours.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_file_adopt(
    queue: rdmem_queue,
    descriptor: isize,
    mode: u32,
    driver: *const c_char,
    file: Option<&mut MaybeUninit<rdmem_file>>,
) -> rdmem_status {
    // SAFETY: by the header's rules, `driver` is terminated if it is not null, and the descriptor
    // stays open during the call. It is not -1 when it is borrowed.
    unsafe {
        open(queue, mode, driver, file, |queue, finish| {
            require!(
                i32::try_from(descriptor).is_ok_and(|number| number >= 0),
                RDMEM_INVALID_INPUT,
                "`descriptor` is negative or too large; check the call that was to open it"
            );
            #[cfg(target_os = "linux")]
            let borrowed = std::os::fd::BorrowedFd::borrow_raw(descriptor as i32);
            #[cfg(windows)]
            let borrowed = std::os::windows::io::BorrowedHandle::borrow_raw(descriptor as _);
            finish(queue.adopt_file(&borrowed))
        })
    }
}
