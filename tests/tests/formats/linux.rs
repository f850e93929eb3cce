//! Linux's part of shared memory, with the test itself at the other end of the sockets.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rdmem::{Rights, Transports};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketType, accept, bind, connect, listen,
    recvmsg, sendmsg, socket,
};

use crate::{assert_matches, bytes, seal};

const SECRET: &str = "000102030405060708090a0b0c0d0e0f";

fn open() -> OwnedFd {
    socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap()
}

/// The next message, and the size of the memory that came with it.
fn receive(socket: &OwnedFd) -> (Vec<u8>, Option<i64>) {
    let (mut space, mut bytes) = ([MaybeUninit::uninit(); 64], [0; 64]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let into = &mut [IoSliceMut::new(&mut bytes)];
    let length = recvmsg(socket, into, &mut control, RecvFlags::DONTWAIT).unwrap().bytes;
    let size = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => Some(fstat(fds.next()?).unwrap().st_size),
        _ => None,
    });
    (bytes[..length].to_vec(), size)
}

fn send(socket: &OwnedFd, bytes: &[u8], memory: Option<&OwnedFd>) {
    let (mut space, fd) = ([MaybeUninit::uninit(); 64], memory.map(AsFd::as_fd));
    let mut control = SendAncillaryBuffer::new(&mut space);
    fd.inspect(|_| assert!(control.push(SendAncillaryMessage::ScmRights(fd.as_slice()))));
    sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::empty()).unwrap();
}

#[test]
fn the_address_and_the_messages_of_the_sockets_are_these_bytes() {
    let net = Transports::open("shm").unwrap();
    let mut queue = net.queue().seed(1).max_windows(64).build().unwrap();
    let (peer, address) = queue.endpoint().unwrap();
    let (secret, random) = (".".repeat(32), ".".repeat(32));
    let text = format!(
        "52444d41 01 00 3f00 35c8ed5c60c09cf3  0100 2700 {secret} 00 72646d656d2d {random}  ........"
    );
    let [secret, random, _] = &assert_matches(&address, &text)[..] else { panic!() };

    // Tests that run at the same time need names of their own.
    let (listener, name) = (open(), [&b"other-"[..], random].concat());
    bind(&listener, &SocketAddrUnix::new_abstract_name(&name).unwrap()).unwrap();
    listen(&listener, 1).unwrap();
    let head = bytes(&format!("52444d41 01 00 3f00 0102030405060708  0100 2700 {SECRET} 00"));
    queue.connect(peer, &seal([head, name].concat())).unwrap();
    let buf = net.arena().max_bytes(1 << 21).build().unwrap().pool(64).build().unwrap().alloc();
    let _window = queue.expose(buf.unwrap(), Rights::READ).unwrap();

    let incoming = accept(&listener).unwrap();
    assert_eq!(receive(&incoming), ([&bytes(SECRET)[..], secret].concat(), None));
    let sent =
        [("0000000000000000", 3712), ("0100000000000000", 4096), ("4000000000000000", 1 << 21)];
    for (label, least_bytes) in sent {
        let (message, size) = receive(&incoming);
        assert!(message == bytes(label) && size >= Some(least_bytes), "{message:?}, {size:?}");
    }

    let (outgoing, name) = (open(), [&b"rdmem-"[..], random].concat());
    connect(&outgoing, &SocketAddrUnix::new_abstract_name(&name).unwrap()).unwrap();
    send(&outgoing, &[secret, &bytes(SECRET)[..]].concat(), None);
    let mailbox = memfd_create("mailbox", MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC).unwrap();
    ftruncate(&mailbox, 4096).unwrap();
    fcntl_add_seals(&mailbox, SealFlags::SHRINK).unwrap();
    // The target is asleep.
    rustix::io::pwrite(&mailbox, &bytes("01000000"), 1408).unwrap();
    send(&outgoing, &bytes("0000000000000000"), Some(&mailbox));

    queue.notify(peer, 0x1122_3344).submit().unwrap();
    rdmem_tests::done(&mut queue).result().unwrap();
    let mut entry = [0; 8];
    rustix::io::pread(&mailbox, &mut entry, 1664).unwrap();
    assert_matches(&entry, "44332211 01000000");
    assert_eq!(receive(&incoming), (vec![0], None));
}
