//! The parts of `docs/scenarios.md` that no test of a single feature asserts.

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

#[cfg(target_os = "linux")]
mod confined;
mod late;
#[cfg(target_os = "linux")]
mod remapped;
