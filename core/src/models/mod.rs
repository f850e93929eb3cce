//! loom models of the lock-free protocols, run on the code that ships: `tests/run loom`.
//!
//! `bitmap.rs` and `mailbox.rs` are modules of the files whose private parts they use.
#![allow(unsafe_code)]

pub(crate) mod atomic;
mod cache;
mod heap;
mod machine;
pub(crate) mod memory;
mod pool;
mod ring;
pub(crate) mod shadow;
mod sharing;
mod watcher;
mod weaken;
mod window;

use core::sync::atomic::{AtomicUsize, Ordering};
use std::boxed::Box;
use std::sync::{Arc, Once};
use std::{eprintln, panic, println, process};

/// Explores every schedule with up to `preemptions` forced switches.
pub(crate) fn model(preemptions: usize, body: impl Fn() + Send + Sync + Clone + 'static) {
    static HOOK: Once = Once::new();
    // Unwinding would run destructors that use loom, after its execution has ended.
    HOOK.call_once(|| {
        panic::set_hook(Box::new(|failure| {
            eprintln!("\nthe model {failure}");
            process::exit(1);
        }));
    });
    let executions = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&executions);
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 100_000;
    builder.check(move || {
        counter.fetch_add(1, Ordering::Relaxed);
        atomic::reset();
        shadow::reset();
        spawn(body.clone()).join().unwrap();
        memory::check_and_reset();
    });
    let executions = executions.load(Ordering::Relaxed);
    assert!(executions > 1, "loom saw no race; let the spawning thread be the one that writes");
    println!("\nexecutions {executions}");
}

/// A thread with room for a queue on its stack.
pub(crate) fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 16).spawn(body).unwrap()
}
