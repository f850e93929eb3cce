//! The one call of `perf` that no portable crate makes.

use std::io;

/// A CPU's number must be below this: the room in the system's set of CPUs.
pub(super) const CPUS: usize = if cfg!(windows) { usize::BITS as usize } else { 1024 };

/// Lets this thread, and those that it starts, run on either CPU.
#[cfg(target_os = "linux")]
pub(super) fn allow_cpus(cpus: [usize; 2]) -> io::Result<()> {
    let mut set = rustix::thread::CpuSet::new();
    cpus.into_iter().for_each(|cpu| set.set(cpu));
    Ok(rustix::thread::sched_setaffinity(None, &set)?)
}

/// Lets this thread run on either CPU. Those that it starts may run on any.
#[cfg(windows)]
#[allow(unsafe_code)]
pub(super) fn allow_cpus([first, second]: [usize; 2]) -> io::Result<()> {
    use windows_sys::Win32::System::Threading::{GetCurrentThread, SetThreadAffinityMask};
    // SAFETY: the current thread's handle is always valid, and neither call takes a pointer.
    let before = unsafe { SetThreadAffinityMask(GetCurrentThread(), 1 << first | 1 << second) };
    if before != 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
