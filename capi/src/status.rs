//! Turns errors and panics into a status, and keeps the message for the thread that got it.
#![expect(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::c_char;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rdmem::{Error, ErrorKind};
use rdmem_status::*;

use crate::reentry::check_in_no_callback;

/// What a call or a request came to. Later versions may add values.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum rdmem_status {
    /// Success.
    RDMEM_OK = 0,
    /// An argument is null, zero, too large, misaligned or contradicts another.
    RDMEM_INVALID_INPUT = 1,
    /// A pool, an arena, a table or a disk is at its maximum.
    RDMEM_EXHAUSTED = 2,
    /// The system or your `alloc_chunk` has no more memory.
    RDMEM_OUT_OF_MEMORY = 3,
    /// The budget allows no more pinned bytes.
    RDMEM_OVER_BUDGET = 4,
    /// A queue or a ring has no room now. Poll, and try again.
    RDMEM_FULL = 5,
    /// A pointer or a handle is foreign, interior, of the wrong type, freed or destroyed.
    RDMEM_WRONG_OWNER = 6,
    /// A request, a window, a batch or another object still uses it; or a callback made the call.
    RDMEM_IN_USE = 7,
    /// A range does not lie within its block or window.
    RDMEM_OUT_OF_BOUNDS = 8,
    /// The window lacks the right, or the system denied access.
    RDMEM_DENIED = 9,
    /// The window's owner has revoked it.
    RDMEM_REVOKED = 10,
    /// A token or an address is corrupted, or of the wrong sort.
    RDMEM_MALFORMED = 11,
    /// A token, an address or an option comes from a later version of rdmem.
    RDMEM_NEWER_VERSION = 12,
    /// The memory, the transport, this build or the machine cannot do that.
    RDMEM_UNSUPPORTED = 13,
    /// No transport leads to the peer, or no driver to the file.
    RDMEM_UNREACHABLE = 14,
    /// The peer died, disconnected or broke the protocol.
    RDMEM_PEER_LOST = 15,
    /// The request was cancelled before all of it had been done.
    RDMEM_CANCELLED = 16,
    /// The request's deadline passed before all of it had been done.
    RDMEM_DEADLINE_PASSED = 17,
    /// Nothing arrived within the time limit. Requests go on.
    RDMEM_TIMED_OUT = 18,
    /// A device refused or failed an operation.
    RDMEM_DEVICE_FAILED = 19,
    /// A system call failed.
    RDMEM_SYSTEM_FAILED = 20,
    /// Memory was abandoned, because a device or a peer might still use it.
    RDMEM_LEAKED = 21,
    /// A bug in rdmem. The objects that the call was given may be unusable.
    RDMEM_INTERNAL = 22,
    /// Never given. It keeps the type 32 bits wide.
    RDMEM_STATUS_LIMIT_ = 0x7FFF_FFFF,
}

pub(crate) type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// It is put into words only on request, so a refusal in a polling loop costs little.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    pub(crate) status: rdmem_status,
    /// The argument that the message starts with, if any.
    subject: &'static str,
    error: Error,
}

impl Failure {
    pub(crate) fn new(status: rdmem_status, text: &'static str) -> Self {
        Self { status, subject: "", error: Error::new(ErrorKind::InvalidInput, text) }
    }

    pub(crate) fn about(self, subject: &'static str) -> Self {
        Self { subject, ..self }
    }

    pub(crate) fn with_status(self, status: rdmem_status) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn with<const N: usize>(self, numbers: [usize; N]) -> Self {
        Self { error: self.error.with_numbers(numbers.map(|number| number as u64)), ..self }
    }

    /// Makes this the thread's last error.
    #[cold]
    pub(crate) fn report(self) -> rdmem_status {
        LAST.set(Some(self));
        self.status
    }
}

/// `require!(condition, STATUS, "text with {} marks", number, ...)`
macro_rules! require {
    ($holds:expr, $status:ident, $text:literal $(, $number:expr)* $(,)?) => {
        let holds: bool = $holds;
        if !holds {
            let failure = crate::status::Failure::new(crate::rdmem_status::$status, $text);
            let numbers: [usize; _] = [$($number as usize),*];
            return Err(failure.with(numbers));
        }
    };
}
pub(crate) use require;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidInput => RDMEM_INVALID_INPUT,
            ErrorKind::Exhausted => RDMEM_EXHAUSTED,
            ErrorKind::OutOfMemory => RDMEM_OUT_OF_MEMORY,
            ErrorKind::OverBudget => RDMEM_OVER_BUDGET,
            ErrorKind::Full => RDMEM_FULL,
            ErrorKind::WrongOwner => RDMEM_WRONG_OWNER,
            ErrorKind::OutOfBounds => RDMEM_OUT_OF_BOUNDS,
            ErrorKind::Denied => RDMEM_DENIED,
            ErrorKind::Revoked => RDMEM_REVOKED,
            ErrorKind::Malformed => RDMEM_MALFORMED,
            ErrorKind::NewerVersion => RDMEM_NEWER_VERSION,
            ErrorKind::Unsupported => RDMEM_UNSUPPORTED,
            ErrorKind::Unreachable => RDMEM_UNREACHABLE,
            ErrorKind::PeerLost => RDMEM_PEER_LOST,
            ErrorKind::Cancelled => RDMEM_CANCELLED,
            ErrorKind::DeadlinePassed => RDMEM_DEADLINE_PASSED,
            ErrorKind::TimedOut => RDMEM_TIMED_OUT,
            ErrorKind::Device => RDMEM_DEVICE_FAILED,
            ErrorKind::System => RDMEM_SYSTEM_FAILED,
            ErrorKind::Leaked => RDMEM_LEAKED,
            _ => RDMEM_INTERNAL,
        };
        Self { status, subject: "", error }
    }
}

const MESSAGE_BYTES: usize = 1024;

// Neither has a destructor, so both work while a thread is ending.
thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "it is const, which the lint misses on MinGW")]
    static LAST: Cell<Option<Failure>> = const { Cell::new(None) };
    #[allow(clippy::missing_const_for_thread_local, reason = "it is const, which the lint misses on MinGW")]
    static MESSAGE: RefCell<[u8; MESSAGE_BYTES]> = const { RefCell::new([0; MESSAGE_BYTES]) };
}

/// Runs the body of an exported function.
#[inline(always)]
pub(crate) fn call(body: impl FnOnce() -> Result) -> rdmem_status {
    let reported =
        || check_in_no_callback().and_then(|()| body()).map_or_else(Failure::report, |()| RDMEM_OK);
    catch_unwind(AssertUnwindSafe(reported)).unwrap_or_else(|_| {
        let text = "rdmem has met a bug of its own; report it, with what it wrote to stderr";
        Failure::new(RDMEM_INTERNAL, text).report()
    })
}

/// The cause and the remedy of this thread's last failed call, or of the last event with a failure
/// that it was given. The text is never null, and lasts until the thread asks again or ends.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn rdmem_last_error() -> *const c_char {
    MESSAGE.with_borrow_mut(|message| {
        message.fill(0);
        let mut room = &mut message[..MESSAGE_BYTES - 1];
        // It fails only for a message that is cut short.
        _ = match LAST.get() {
            None => write!(room, "no call of this thread has failed"),
            Some(Failure { subject: "", error, .. }) => write!(room, "{error}"),
            Some(Failure { subject, error, .. }) => write!(room, "`{subject}` {error}"),
        };
        message.as_ptr().cast()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_with_a_message() {
        assert_eq!(call(|| panic!("planted")), RDMEM_INTERNAL);
        // SAFETY: the text is terminated, and this thread does not ask again.
        let message = unsafe { std::ffi::CStr::from_ptr(rdmem_last_error()) };
        assert!(message.to_string_lossy().contains("a bug of its own"));
    }
}
