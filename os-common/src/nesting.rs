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

/// Runs `work` so marked. An allocator must not unwind, so a panic in there ends the process.
#[inline]
pub fn outside_global_heap<T>(work: impl FnOnce() -> T) -> T {
    let before = set_nested(true);
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    set_nested(before);
    result.unwrap_or_else(|_| std::process::abort())
}
