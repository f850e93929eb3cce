//! Prints each ordering above Relaxed that a model reaches, and weakens the one that is asked for.
//!
//! An ordering is named `FILE:LINE:COLUMN:INDEX`, by its call and its place among that call's
//! orderings. `RDMEM_WEAKEN=NAME=Relaxed` weakens it; `tests/loom/weaken.py` does so for each.

use core::cell::RefCell;
use core::panic::Location;
use core::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};
use std::collections::BTreeMap;
use std::{env, format, println};

std::thread_local! {
    /// By the address of the call's location, and the index.
    static CHOSEN: RefCell<BTreeMap<(usize, usize), Ordering>> = RefCell::default();
}

/// What to use in place of the ordering that the caller's caller wrote.
#[track_caller]
pub(super) fn ordering(index: usize, written: Ordering) -> Ordering {
    if written == Relaxed {
        return written;
    }
    let call = Location::caller();
    let key = (core::ptr::from_ref(call).addr(), index);
    CHOSEN.with_borrow_mut(|chosen| {
        *chosen.entry(key).or_insert_with(|| choose(call, index, written))
    })
}

fn choose(call: &Location<'_>, index: usize, written: Ordering) -> Ordering {
    println!("\nreached {call}:{index}");
    let wanted = env::var("RDMEM_WEAKEN").unwrap_or_default();
    let is_wanted = |weaker: &Ordering| wanted == format!("{call}:{index}={weaker:?}");
    [Relaxed, Acquire, Release, AcqRel].into_iter().find(is_wanted).unwrap_or(written)
}
