//! The one error type: a kind to match on, and a message with the cause, numbers and remedy.

use core::fmt;

/// The result of any rdmem call that can fail.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// What went wrong, in a form that programs can match on. Its numeric values may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)] // An `Error` then has no padding, which every copy of a `Result` would step round.
pub enum ErrorKind {
    /// An argument is zero, too large, misaligned or contradicts another.
    InvalidInput,
    /// A pool, an arena or a table has reached the maximum that it was built with.
    Exhausted,
    /// The system or the source has no more memory to give.
    OutOfMemory,
    /// The [`Budget`](crate::Budget) allows no more pinned bytes.
    OverBudget,
    /// A queue or a ring has no room now, and will have after some progress.
    Full,
    /// A buffer or a handle belongs to another pool or queue, or has been given up.
    WrongOwner,
    /// A range does not lie within its buffer or window.
    OutOfBounds,
    /// The window lacks the right that the operation needs, or the system denied access.
    Denied,
    /// The window's owner has revoked it.
    Revoked,
    /// Token or address bytes are truncated, corrupted or of the wrong sort.
    Malformed,
    /// Token or address bytes come from a later version of rdmem.
    NewerVersion,
    /// The memory, the transport or the machine cannot do what was asked.
    Unsupported,
    /// No transport leads to the peer.
    Unreachable,
    /// The peer died, disconnected or broke the protocol.
    PeerLost,
    /// The request was cancelled before all of it had been done.
    Cancelled,
    /// The request's deadline passed before all of it had been done.
    DeadlinePassed,
    /// A waiting call reached its time limit. No request was changed.
    TimedOut,
    /// A device refused or failed an operation.
    Device,
    /// A system call failed; see [`Error::os_code`].
    System,
    /// Memory was abandoned, because a device or a peer might still use it.
    Leaked,
}

/// Writes the system's description of one of its error codes.
type Describe = fn(i32, &mut fmt::Formatter<'_>) -> fmt::Result;

/// A failure. It is `Copy` and allocates nothing; `Display` gives the message.
#[derive(Clone, Copy)]
pub struct Error {
    kind: ErrorKind,
    text: &'static str,
    numbers: [u64; 3],
    os_code: i32,
    describe: Option<Describe>,
}

impl Error {
    /// Makes an error, for a source, a device or a driver of your own to return.
    pub const fn new(kind: ErrorKind, text: &'static str) -> Self {
        Self { kind, text, numbers: [0; 3], os_code: 0, describe: None }
    }

    /// Supplies up to three numbers, which replace the `{}` marks of the text in order.
    #[must_use]
    pub fn with_numbers<const N: usize>(mut self, numbers: [u64; N]) -> Self {
        const { assert!(N <= 3, "an error holds three numbers at most") };
        self.numbers[..N].copy_from_slice(&numbers);
        self
    }

    /// Supplies the system's error code. Its description replaces `{os}` in the text.
    #[must_use]
    pub const fn with_os_code(mut self, code: i32, describe: Describe) -> Self {
        self.os_code = code;
        self.describe = Some(describe);
        self
    }

    /// The kind of failure.
    pub const fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether giving idle memory back could cure it.
    pub(crate) fn is_shortage(&self) -> bool {
        matches!(self.kind, ErrorKind::Exhausted | ErrorKind::OutOfMemory)
    }

    /// The `errno` or Windows error code behind this error, if there is one.
    pub fn os_code(&self) -> Option<i32> {
        self.describe.map(|_| self.os_code)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut numbers = self.numbers.iter();
        let mut parts = self.text.split('{');
        f.write_str(parts.next().unwrap_or_default())?;
        for part in parts {
            if let Some(rest) = part.strip_prefix('}')
                && let Some(number) = numbers.next()
            {
                write!(f, "{number}{rest}")?;
            } else if let Some(rest) = part.strip_prefix("os}")
                && let Some(describe) = self.describe
            {
                describe(self.os_code, f)?;
                f.write_str(rest)?;
            } else {
                write!(f, "{{{part}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl core::error::Error for Error {}

/// An error together with what the caller had passed in, so that a refusal loses nothing.
///
/// `?` turns it into a plain [`Error`] and drops the value, which frees a buffer.
#[non_exhaustive]
pub struct Refused<T> {
    /// Why the call was refused.
    pub error: Error,
    /// The buffer, batch or window, unchanged.
    pub value: T,
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<T> core::error::Error for Refused<T> {}

/// Counts the `{}` marks in a text, for `error!` to check at compile time.
#[doc(hidden)]
pub const fn count_marks(text: &str) -> usize {
    let (mut rest, mut count) = (text.as_bytes(), 0);
    while let [first, tail @ ..] = rest {
        count += matches!((first, tail), (b'{', [b'}', ..])) as usize;
        rest = tail;
    }
    count
}

/// `error!(Kind, "text with {} marks", number, ...)` makes an [`Error`].
#[doc(hidden)]
#[macro_export]
macro_rules! __rdmem_error {
    ($kind:ident, $text:literal $(, $number:expr)* $(,)?) => {
        $crate::Error::new($crate::ErrorKind::$kind, $text)
            .with_numbers::<{ $crate::internal::count_marks($text) }>([$($number as u64),*])
    };
}

/// `ensure!(condition, Kind, "text", number, ...)` returns that error unless the condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! __rdmem_ensure {
    ($holds:expr, $($error:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            core::hint::cold_path();
            return Err($crate::internal::error!($($error)+));
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::string::ToString;

    #[test]
    fn marks_take_the_numbers_and_the_system_description() {
        let error = crate::error!(System, "{} of {}: {os}; retry", 1, u64::MAX)
            .with_os_code(12, |code, f| write!(f, "code {code}"));
        assert_eq!(error.to_string(), "1 of 18446744073709551615: code 12; retry");
        assert_eq!(error.os_code(), Some(12));
    }

    #[test]
    fn other_braces_are_printed_as_they_are() {
        let error = Error::new(ErrorKind::Device, "{x} {os} {");
        assert_eq!(error.to_string(), "{x} {os} {");
        assert_eq!(error.os_code(), None);
    }
}
