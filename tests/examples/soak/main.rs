//! Runs random checked operations in several processes, and stops and kills them meanwhile.
//!
//! `soak shm|verbs SECONDS SEED [PLANT]`. The seed fixes what each thread and the supervisor draw,
//! but not how the system interleaves them. `tests/run soak` runs it.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
fn main() {
    linux::main();
}

#[cfg(not(target_os = "linux"))]
fn main() -> Result<(), &'static str> {
    Err("the soak test runs only on Linux")
}
