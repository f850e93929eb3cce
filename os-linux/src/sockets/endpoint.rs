//! The sockets of one connection.
//!
//! Each side listens, and connects to the other's listener. A connection to a Unix socket takes
//! messages before it has been accepted, so neither side ever waits for the other to run. Anyone
//! can find a listener's name; the first message proves that its sender has both addresses.

use std::os::fd::OwnedFd;

use rdmem_core::Result;
use rdmem_core::driver::{PeerSlot, Section};
use rdmem_core::internal::{ensure, error};
use rdmem_core::shm::News;
use rdmem_os_common::errors::short_address;
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::net::{Shutdown, accept_with, bind, connect, listen, shutdown};

use super::Settings;
use super::name::{Name, socket_address};
use super::socket::{self, Received};
use crate::os::{OrError, random};
use crate::waiter::cannot_wait;

type Secret = [u8; 16];

/// Marks, in epoll's data, a descriptor whose every event means that the peer has gone.
pub(super) const MEANS_GONE: u64 = 1 << 32;

pub(super) struct Endpoint {
    peer: PeerSlot,
    secret: Secret,
    /// What the peer's first message must be: our secret, then its own.
    greeting: [Secret; 2],
    /// Until the peer has been accepted and has greeted us.
    listener: Option<(OwnedFd, Name)>,
    incoming: Option<OwnedFd>,
    pub(super) outgoing: Option<OwnedFd>,
    pub(super) process: Option<OwnedFd>,
    /// The peer's number here, or 0 if it is outside our pid namespace.
    pub(super) pid: libc::pid_t,
}

impl Endpoint {
    pub(super) fn listen(
        peer: PeerSlot,
        settings: &Settings,
        address: &mut Section<'_>,
    ) -> Result<Self> {
        let (listener, name, secret) =
            (socket::open()?, Name::new(settings.folder.as_deref())?, random()?);
        bind(&listener, &socket_address(&name.bytes)?).and_then(|()| listen(&listener, 16)).or_error(error!(
            System,
            "cannot listen on a Unix socket: {os}; allow that, and check the socket folder if you set one"
        ))?;
        if settings.other_users {
            name.open_to_all()?;
        }
        address.write(&secret)?;
        address.write(&name.bytes)?;
        let listener = Some((listener, name));
        Ok(Self {
            peer,
            secret,
            greeting: Default::default(),
            listener,
            incoming: None,
            outgoing: None,
            process: None,
            pid: 0,
        })
    }

    pub(super) fn peer(&self) -> PeerSlot {
        self.peer
    }

    /// After a failure the endpoint is as it was.
    pub(super) fn connect(
        &mut self,
        set: &OwnedFd,
        settings: &Settings,
        address: &[u8],
    ) -> Result<()> {
        let (&secret, name) = address.split_first_chunk().ok_or(short_address())?;
        let outgoing = socket::open()?;
        let unreachable = error!(
            Unreachable,
            "shared memory does not reach the peer: {os}; check that it is alive, has not used this \
             address already, and shares this machine and its network namespace or socket folder"
        );
        connect(&outgoing, &socket_address(name)?).or_error(unreachable)?;
        check_user(&outgoing, settings)?;
        self.pid = socket::credentials(&outgoing)?.pid;
        self.process = socket::watch_process(&outgoing)?;
        self.greeting = [self.secret, secret];
        self.outgoing = Some(outgoing);
        let listener = self.listener.as_ref().map(|(listener, _)| listener);
        let watched = [
            (listener, 0),
            (self.outgoing.as_ref(), MEANS_GONE),
            (self.process.as_ref(), MEANS_GONE),
        ];
        let greet = |outgoing| {
            socket::send(outgoing, [secret, self.secret].as_flattened(), None).or_error(unreachable)
        };
        let ready = watched
            .into_iter()
            .try_for_each(|(fd, mark)| fd.map_or(Ok(()), |fd| self.watch(set, fd, mark)));
        ready.and_then(|()| self.outgoing.as_ref().map_or(Ok(()), greet)).inspect_err(|_| {
            self.unwatch_all(set);
            (self.outgoing, self.process) = (None, None);
        })
    }

    fn watch(&self, set: &OwnedFd, fd: &OwnedFd, mark: u64) -> Result<()> {
        let data = epoll::EventData::new_u64(self.peer.index() as u64 | mark);
        epoll::add(set, fd, data, epoll::EventFlags::IN).or_error(cannot_wait())
    }

    fn descriptors(&self) -> impl Iterator<Item = &OwnedFd> {
        let listener = self.listener.as_ref().map(|(listener, _)| listener);
        [&self.incoming, &self.outgoing, &self.process].into_iter().flatten().chain(listener)
    }

    /// Closing a descriptor would not do this, if a forked child has it too.
    pub(super) fn unwatch_all(&self, set: &OwnedFd) {
        self.descriptors().for_each(|fd| _ = epoll::delete(set, fd));
    }

    /// Tells the peer that we have gone, even if a forked child still has the sockets.
    pub(super) fn hang_up(mut self, set: &OwnedFd) {
        self.unwatch_all(set);
        self.stop_listening();
        self.descriptors().for_each(end);
    }

    /// Refuses new connections, and ends those that wait to be accepted.
    fn stop_listening(&mut self) {
        if let Some((listener, _)) = self.listener.take() {
            end(&listener);
            while let Ok(waiting) = accept_with(&listener, socket::FLAGS) {
                end(&waiting);
            }
        }
    }

    /// Stops reading from the peer, and goes on watching for its end.
    pub(super) fn go_deaf(&mut self, set: &OwnedFd) {
        let listener = self.listener.as_ref().map(|(listener, _)| listener);
        self.incoming.iter().chain(listener).for_each(|fd| _ = epoll::delete(set, fd));
    }

    /// Takes one step with whichever of the listener and the incoming socket is being watched.
    pub(super) fn read(&mut self, set: &OwnedFd, settings: &Settings) -> Result<News<OwnedFd>> {
        let Some(incoming) = &self.incoming else {
            return self.accept(set, settings).map(|()| News::Nothing);
        };
        let bytes = &mut [0; 64];
        let Some((listener, _)) = &self.listener else {
            return Ok(match socket::receive(incoming, bytes)? {
                Received::Message(label, Some(fd)) => {
                    News::Object(label.try_into().map_or(u64::MAX, u64::from_le_bytes), fd)
                }
                Received::Message(_, None) | Received::Nothing => News::Nothing,
                Received::HungUp => News::Gone,
            });
        };
        match socket::receive(incoming, bytes)? {
            Received::Nothing => {}
            Received::Message(greeting, None) if greeting == self.greeting.as_flattened() => {
                self.stop_listening()
            }
            // A stranger, or someone who was given our address by mistake.
            Received::Message(..) | Received::HungUp => {
                epoll::delete(set, incoming).ok();
                end(incoming);
                self.watch(set, listener, 0)?;
                self.incoming = None;
            }
        }
        Ok(News::Nothing)
    }

    fn accept(&mut self, set: &OwnedFd, settings: &Settings) -> Result<()> {
        let (Some((listener, _)), Some(outgoing)) = (&self.listener, &self.outgoing) else {
            return Ok(());
        };
        let incoming = match accept_with(listener, socket::FLAGS) {
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => return Ok(()),
            other => other
                .or_error(error!(System, "cannot accept a peer's socket: {os}; allow `accept4`"))?,
        };
        // Only the process that we connected to may keep the listener waiting for a greeting.
        let is_peer = socket::credentials(&incoming)?.pid == socket::credentials(outgoing)?.pid;
        if is_peer && check_user(&incoming, settings).is_ok() {
            self.watch(set, &incoming, 0)?;
            epoll::delete(set, listener).ok();
            self.incoming = Some(incoming);
        } else {
            end(&incoming);
        }
        Ok(())
    }
}

/// Closing a socket does not end it while a forked child has it too.
fn end(socket: &OwnedFd) {
    shutdown(socket, Shutdown::Both).ok();
}

/// Anyone can take over the name of a dead peer's listener, and would be sent our memory.
fn check_user(socket: &OwnedFd, settings: &Settings) -> Result<()> {
    let (theirs, ours) = (socket::credentials(socket)?.uid, rustix::process::geteuid().as_raw());
    ensure!(
        theirs == ours || settings.other_users,
        Denied,
        "the peer runs as user {} and this process as {}; call `allow_other_users` on both sides",
        theirs,
        ours
    );
    Ok(())
}
