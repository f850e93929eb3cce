//! loom models of the lock-free protocols, run on the code that ships: `tests/run loom`.
#![allow(unsafe_code)]

mod cache;
mod heap;
mod machine;
mod pool;
mod ring;
pub(crate) mod shadow;
mod window;

/// Explores every schedule with up to `preemptions` forced switches.
fn model(preemptions: usize, body: impl Fn() + Send + Sync + Clone + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 100_000;
    builder.check(move || {
        shadow::reset();
        spawn(body.clone()).join().unwrap();
    });
}

/// A thread with room for a queue on its stack.
fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 16).spawn(body).unwrap()
}
