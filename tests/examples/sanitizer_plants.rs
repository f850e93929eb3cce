//! Commits the fault that its argument names, which a sanitizer must then report.
//!
//! `tests/run sanitize` builds it as it does the tests. Its faults are undefined behaviour, so it is
//! of no use in any other build.

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};

use rdmem::{Arena, Budget, METADATA, Pages};

fn overflow() {
    let mut bytes = black_box(vec![0_u8; 24]);
    // SAFETY: none; this is the fault.
    unsafe { bytes.as_mut_ptr().add(black_box(24)).write_volatile(1) };
}

/// Leaks rdmem's own bookkeeping, on a thread whose stack then goes.
fn leak() {
    std::thread::spawn(|| std::mem::forget(Budget::new(METADATA, 1))).join().unwrap();
}

/// Writes to a block from two threads, one after the other but with nothing to order them.
fn race() {
    let pool = Arena::builder(METADATA, Pages::private()).build().unwrap().pool(64).build();
    let (buf, steps) = (pool.unwrap().alloc().unwrap(), AtomicUsize::new(0));
    // SAFETY: none; this is the fault.
    let write = || unsafe { buf.as_ptr().write_volatile(1) };
    // Relaxed, with no partner. Starting and ending a thread do order, so neither happens meanwhile.
    let step = |number, work: &dyn Fn()| {
        rdmem_tests::until(|| (steps.load(Ordering::Relaxed) == number).then(work));
        steps.store(number + 1, Ordering::Relaxed);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| (step(0, &|| {}), step(2, &write)));
        step(1, &write);
        step(3, &|| {});
    });
}

fn main() -> Result<(), &'static str> {
    match std::env::args().nth(1).as_deref() {
        Some("overflow") => overflow(),
        Some("leak") => leak(),
        Some("race") => race(),
        _ => return Err("name one of overflow, leak and race"),
    }
    Ok(())
}
