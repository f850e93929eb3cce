//! A queue's clock and its sleep: one epoll descriptor over its drivers' and a timer.
#![expect(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use rdmem_core::driver::{WaitHandle, Waiter};
use rdmem_core::internal::error;
use rdmem_core::{Error, Result};
use rustix::event::{PollFd, PollFlags, epoll, poll};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::fork::Birth;
use crate::os::{OrError, check};

/// The [`Waiter`] of Linux. You need it only for a queue that [`Transports`](crate::Transports)
/// does not make.
#[derive(Debug)]
pub struct SystemWaiter {
    set: OwnedFd,
    timer: OwnedFd,
    start: Instant,
    birth: Birth,
}

pub(crate) fn cannot_wait() -> Error {
    error!(
        System,
        "cannot wait for events: {os}; allow epoll and timerfd, or raise `fs.epoll.max_user_watches`"
    )
}

impl SystemWaiter {
    /// Opens two descriptors.
    pub fn new() -> Result<Self> {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC).or_error(cannot_wait())?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)
            .or_error(cannot_wait())?;
        let mut waiter = Self { set, timer, start: Instant::now(), birth: Birth::now() };
        waiter.watch(handle_of(&waiter.timer))?;
        Ok(waiter)
    }
}

pub(crate) fn handle_of(fd: &OwnedFd) -> WaitHandle {
    WaitHandle(fd.as_raw_fd() as isize)
}

fn timespec(duration: Duration) -> Timespec {
    Timespec {
        tv_sec: duration.as_secs().min(i32::MAX as u64) as i64,
        tv_nsec: duration.subsec_nanos().into(),
    }
}

impl Waiter for SystemWaiter {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn sleep(&mut self, limit: Duration) -> Result<()> {
        match poll(&mut [PollFd::new(&self.set.as_fd(), PollFlags::IN)], Some(&timespec(limit))) {
            Err(Errno::INTR) => Ok(()),
            slept => slept.map(drop).or_error(cannot_wait()),
        }
    }

    fn watch(&mut self, handle: WaitHandle) -> Result<()> {
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
        // SAFETY: `event` is valid. The kernel checks the descriptor, and only watches it.
        let status = unsafe {
            libc::epoll_ctl(
                self.set.as_raw_fd(),
                libc::EPOLL_CTL_ADD,
                handle.0 as RawFd,
                &mut event,
            )
        };
        check(status).map(drop).or_error(cannot_wait())
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        Some(handle_of(&self.set))
    }

    fn set_alarm(&mut self, after: Option<Duration>) -> Result<()> {
        if self.birth.is_inherited() {
            return Ok(());
        }
        let time = Itimerspec {
            it_interval: timespec(Duration::ZERO),
            it_value: timespec(after.unwrap_or_default()),
        };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &time)
            .map(drop)
            .or_error(cannot_wait())
    }
}
