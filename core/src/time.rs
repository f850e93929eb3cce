//! Times as the core counts them: in nanoseconds, stopping at 584 years.
//!
//! Even the saturating arithmetic of a `Duration` has a panic in it, and this has none.

use core::time::Duration;

pub(crate) type Nanos = u64;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1000 * MILLISECOND;

#[inline]
pub(crate) fn nanos(time: Duration) -> Nanos {
    time.as_secs().saturating_mul(SECOND).saturating_add(time.subsec_nanos().into())
}
