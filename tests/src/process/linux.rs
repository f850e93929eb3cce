//! What the tests do to processes on Linux.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rdmem::Queue;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::Other;

pub(super) type Socket = UnixStream;

pub(super) fn socket_pair() -> (Socket, OwnedFd) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    ours.set_read_timeout(Some(3 * crate::LIMIT)).unwrap();
    (ours, theirs.into())
}

pub(super) fn standard_input() -> Socket {
    std::io::stdin().as_fd().try_clone_to_owned().unwrap().into()
}

impl Other {
    /// The number of the process that we started.
    pub fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().unwrap())
    }

    /// Stops the process, and waits until it has stopped.
    pub fn stop(&self) {
        kill_process(self.pid(), Signal::STOP).unwrap();
        assert!(waitpid(Some(self.pid()), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
    }

    /// Lets a stopped process go on.
    pub fn resume(&self) {
        kill_process(self.pid(), Signal::CONT).unwrap();
    }
}

/// Runs `test` in a forked copy of this process, which must be [`alone`](super::alone), and asserts that it passed.
pub fn in_forked_child(test: impl FnOnce()) {
    // SAFETY: the other threads, the test harness's and rdmem's watcher, wait and hold no lock.
    let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
        let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(test));
        // SAFETY: it takes no pointer.
        unsafe { libc::_exit(passed.is_err().into()) }
    };
    let status = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap().1;
    assert_eq!(status.exit_status(), Some(0));
}

/// Makes these system calls fail with `EPERM` on this thread and those that it starts.
pub fn deny_calls(calls: &[i64]) {
    fail_calls(calls, libc::EPERM);
}

/// As [`deny_calls`], with any error.
pub fn fail_calls(calls: &[i64], errno: i32) {
    filter(calls, SeccompAction::Errno(errno as u32), SeccompAction::Allow);
}

/// A size in this process's status, such as `"VmPin:"`.
pub fn status_kib(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// Kills the process if this thread makes any other system call than these.
pub fn allow_only_calls(calls: &[i64]) {
    filter(calls, SeccompAction::Allow, SeccompAction::KillProcess);
}

fn filter(calls: &[i64], listed: SeccompAction, others: SeccompAction) {
    let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
    let filter =
        SeccompFilter::new(rules, others, listed, std::env::consts::ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// The number of descriptors that this process has open.
pub fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// How often this thread has gone to sleep, and the processor time that it has used.
pub fn sleeps_and_cpu_time() -> (u64, Duration) {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    let sleeps =
        status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")).unwrap();
    (sleeps.trim().parse().unwrap(), cpu_time())
}

/// The processor time that this thread has used.
pub fn cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap()
}

/// Sleeps as the user's own loop would after `arm`. False means that nothing ended the sleep.
pub fn sleep_on(queue: &Queue, limit: Duration) -> bool {
    let fd = queue.wait_handle().unwrap().0 as _;
    let mut it = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: it is one valid entry.
    unsafe { libc::poll(&raw mut it, 1, limit.as_millis() as i32) != 0 }
}

/// Whether a touch of this byte would succeed.
#[allow(clippy::not_unsafe_ptr_arg_deref)]
pub fn is_readable(byte: *const u8) -> bool {
    let (_reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the kernel checks the address.
    unsafe { libc::write(writer.as_raw_fd(), byte.cast(), 1) == 1 }
}

pub(super) fn sleeps_so_far() -> Option<u64> {
    Some(sleeps_and_cpu_time().0)
}
