//! Tests over `tests/verbs/stand-in.c`, each in a process of its own.

mod choices;
mod counts;
mod faults;
mod formats;

use rdmem_tests::process::alone;

/// The library's variable `stand_in`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct State {
    doorbells: i64,
    requests: i64,
    signalled: i64,
    inlined: i64,
    registrations: i64,
    objects: i64,
    calls_until_failure: i64,
    is_holding: i64,
    /// The MTU, timeout, retries, service level, traffic class, GID index, and whether it is global.
    path: [i64; 7],
}

/// Reads or changes the state. Only this thread uses the library.
fn state<T>(visit: impl FnOnce(&mut State) -> T) -> T {
    // SAFETY: the names are strings, and the variable has that layout.
    unsafe {
        let library = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW);
        let state = libc::dlsym(library, c"stand_in".as_ptr()).cast::<State>();
        visit(state.as_mut().expect("run this with `tests/run verbs`"))
    }
}

fn with_devices(names: &str, test: impl FnOnce()) {
    alone(|| {
        // SAFETY: the only other thread is the test harness's, which waits.
        unsafe { std::env::set_var("STAND_IN_DEVICES", names) };
        test();
        assert_eq!(state(|it| it.objects), 0, "something of the library's was not ended");
    });
}
