//! Unix sockets that carry descriptors, and tell who is at their other end.
#![expect(unsafe_code)]

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use rdmem_core::Result;
use rdmem_core::internal::error;
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg,
    sendmsg, socket_with,
};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::os::{OrError, check, out_of_descriptors};

pub(super) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(super) fn open() -> Result<OwnedFd> {
    socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
        .or_error(error!(System, "cannot open a Unix socket: {os}; allow AF_UNIX sockets"))
}

pub(super) fn send(socket: &OwnedFd, bytes: &[u8], fd: Option<&OwnedFd>) -> Result<(), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let fd = fd.map(AsFd::as_fd);
    if fd.is_some() {
        control.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
    }
    sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).map(drop)
}

pub(super) enum Received<'a> {
    Message(&'a [u8], Option<OwnedFd>),
    Nothing,
    HungUp,
}

pub(super) fn receive<'a>(socket: &OwnedFd, bytes: &'a mut [u8]) -> Result<Received<'a>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let message =
        match recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)
        {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(Received::Nothing),
            Err(Errno::CONNRESET) => return Ok(Received::HungUp),
            other => other.or_error(error!(
                System,
                "cannot read from a peer's socket: {os}; disconnect it"
            ))?,
        };
    let fd = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    if fd.is_none() && message.flags.contains(ReturnFlags::CTRUNC) {
        return Err(out_of_descriptors());
    }
    // No message of ours is empty.
    Ok(if message.bytes == 0 {
        Received::HungUp
    } else {
        Received::Message(&bytes[..message.bytes], fd)
    })
}

/// # Safety
///
/// The kernel's value for `option` is a `T`, and any bytes are a valid `T`.
unsafe fn option<T>(socket: &OwnedFd, option: i32) -> Result<T, Errno> {
    let (mut value, mut bytes) = (MaybeUninit::<T>::zeroed(), size_of::<T>() as libc::socklen_t);
    // SAFETY: `value` has room for `bytes`, and is valid whatever the kernel writes.
    unsafe {
        check(libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            option,
            value.as_mut_ptr().cast(),
            &mut bytes,
        ))?;
        Ok(value.assume_init())
    }
}

pub(super) fn credentials(socket: &OwnedFd) -> Result<libc::ucred> {
    // SAFETY: this option is a `ucred`, which is three integers.
    unsafe { option(socket, libc::SO_PEERCRED) }
        .or_error(error!(System, "cannot tell who a peer is: {os}; allow `getsockopt`"))
}

/// A descriptor that becomes readable when the process at the other end dies, even if a child of
/// its keeps the socket open. `None` where the kernel or a filter offers no such thing.
pub(super) fn watch_process(socket: &OwnedFd) -> Result<Option<OwnedFd>> {
    // SAFETY: this option is an integer: a new descriptor, which nothing else owns.
    let exact = unsafe { option(socket, libc::SO_PEERPIDFD).map(|fd| OwnedFd::from_raw_fd(fd)) };
    // A peer outside our pid namespace has the number 0.
    let pid = Pid::from_raw(credentials(socket)?.pid).ok_or(Errno::SRCH);
    match exact.or_else(|_| pidfd_open(pid?, PidfdFlags::empty())) {
        Err(Errno::MFILE) => Err(out_of_descriptors()),
        opened => Ok(opened.ok()),
    }
}
