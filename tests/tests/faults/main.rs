//! Fails each call of a source, a device and a driver in turn, under every operation of the core.

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

mod cache;
mod ends;
mod files;
#[cfg(target_os = "linux")]
mod linux;
mod memory;
mod mock;
mod peers;
mod sweep;
