//! Calls the core with arguments and answers that the compiler cannot predict. It is never run.
//!
//! The panic handler calls a function that does not exist, so the link succeeds only if the
//! optimiser has found that nothing leads to a panic. Objects are built here too, since that is
//! what makes the code behind their function pointers reachable.
#![no_std]

mod memory;
mod outside;
mod transfers;

use core::hint::black_box;
use core::ptr::NonNull;

#[link(name = "c")]
unsafe extern "C" {
    safe fn a_panic_is_reachable() -> !;
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    a_panic_is_reachable()
}

/// Any value of its type, for all that the compiler knows.
fn any<T>() -> T {
    // SAFETY: it is never run.
    unsafe { black_box(NonNull::dangling()).read() }
}

/// Makes the compiler produce the value, and then drop it whatever its state.
fn keep<T>(value: T) {
    drop(black_box(value));
}

#[unsafe(no_mangle)]
extern "C" fn use_everything() {
    keep(memory::arenas());
    keep(memory::pools(any()));
    keep(memory::heaps(any()));
    keep(memory::caches());
    keep(transfers::queues());
    transfers::peers(any());
    transfers::requests(any());
    transfers::files(any());
    transfers::rings(any(), any());
    transfers::completions(any());
    transfers::windows(any());
    transfers::batches(any());
}
