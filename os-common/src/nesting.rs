//! Marks the threads whose allocations must stay out of a global heap.
//!
//! Any allocation can make that heap grow, which takes its turn to grow, its budget's lock and its
//! devices' locks. A thread that may hold one of those gets its memory from the system instead.

use std::cell::Cell;

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "it is const, which the lint misses on MinGW")]
    static IS_NESTED: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(crate) fn is_nested() -> bool {
    IS_NESTED.get()
}

/// Returns what was set before.
#[inline]
pub(crate) fn set_nested(is_nested: bool) -> bool {
    IS_NESTED.replace(is_nested)
}
