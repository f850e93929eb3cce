//! Addresses and tokens, through `connect`, `import` and a ring's `connect`.
//!
//! The input changes genuine bytes, and can have their length and checksum put right afterwards.

use rdmem::{Buf, DeviceHandle, Error, ErrorKind, Queue, Remote, Rights};

use crate::input::Input;
use crate::rig::TICK;
use crate::rig::source::Memory;
use crate::sides::{BLOCK, Transport, on_rig, pool, queue};

fn crc32(bytes: &[u8]) -> [u8; 4] {
    let bits = bytes.iter().flat_map(|byte| (0..8).map(move |place| u32::from(byte >> place & 1)));
    let step = |crc: u32, bit| if crc & 1 == bit { crc >> 1 } else { crc >> 1 ^ 0xedb8_8320 };
    (!bits.fold(u32::MAX, step)).to_le_bytes()
}

fn forge(genuine: &[u8], input: &mut Input<'_>) -> Vec<u8> {
    let (how, mut bytes) = (input.byte(), genuine.to_vec());
    if how & 1 != 0 {
        bytes.resize(input.below(600), 0);
    }
    for _ in 0..how >> 4 {
        let (at, change) = (input.below(bytes.len().max(1)), input.byte());
        bytes.get_mut(at).map(|byte| *byte ^= change).unwrap_or_default();
    }
    if how & 2 != 0 && bytes.len() >= 12 {
        let length = bytes.len();
        bytes[6..8].copy_from_slice(&(length as u16).to_le_bytes());
        let checksum = crc32(&bytes[..length - 4]);
        bytes[length - 4..].copy_from_slice(&checksum);
    }
    bytes.extend(input.take(usize::from(how & 4)));
    bytes
}

/// Why `docs/formats.md` says that these bytes are refused, if it does.
fn refusal(bytes: &[u8], magic: &[u8; 4], least_bytes: usize) -> Option<ErrorKind> {
    if bytes.len() < 8 || !bytes.starts_with(magic) {
        return Some(ErrorKind::Malformed);
    }
    let length = usize::from(u16::from_le_bytes([bytes[6], bytes[7]]));
    let is_whole = (least_bytes..=bytes.len()).contains(&length)
        && bytes[length - 4..length] == crc32(&bytes[..length - 4]);
    match bytes[4] {
        1 if is_whole => None,
        0 | 1 => Some(ErrorKind::Malformed),
        2.. => Some(ErrorKind::NewerVersion),
    }
}

/// What is not in the envelope's own right is for the driver to refuse, and genuine bytes pass.
fn judge<T>(outcome: &Result<T, Error>, forged: &[u8], genuine: &[u8]) {
    let least_bytes = if genuine.starts_with(b"RDMA") { 20 } else { 36 };
    let kind = outcome.as_ref().err().map(Error::kind);
    match refusal(forged, genuine.first_chunk().unwrap(), least_bytes) {
        Some(expected) => assert_eq!(kind, Some(expected)),
        None => assert!(kind != Some(ErrorKind::NewerVersion)),
    }
}

pub fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let transport = [Transport::Shm, Transport::Nic][input.below(2)];
    on_rig(transport, |devices| meet(devices, input));
}

fn meet(devices: &[DeviceHandle], input: &mut Input<'_>) {
    let [mut sender, mut target] = [1, 2].map(|seed| queue(seed, devices));
    let [(peer, ours), (back, theirs)] =
        [&mut sender, &mut target].map(|it| it.endpoint().unwrap());
    let address = forge(&theirs, input);
    let connected = sender.connect(peer, &address);
    judge(&connected, &address, &theirs);
    // A refusal leaves the endpoint as it was.
    connected.or_else(|_| sender.connect(peer, &theirs)).unwrap();
    let is_genuine = connected.is_err() || address.starts_with(&theirs);
    target.connect(back, &ours).unwrap();

    let pool = pool(Memory::shared(), devices);
    let alloc = || pool.alloc().unwrap();
    let [before, readable, writable, after] = [(); 4].map(|()| alloc());
    let readable = target.expose(readable, Rights::READ).unwrap();
    let writable = target.expose(writable, Rights::all()).unwrap();
    let (their_ring, mut ring) =
        (target.ring(alloc(), 64).unwrap(), sender.ring(alloc(), 64).unwrap());
    let genuine = [readable.token(), writable.token(), their_ring.token()][input.below(3)];
    let token = forge(genuine, input);

    let imported = sender.import(peer, &token);
    judge(&imported, &token, genuine);
    assert!(imported.is_ok() || !is_genuine || !token.starts_with(genuine), "{imported:?}");
    let joined = ring.connect(&mut sender, peer, &token);
    judge(&joined, &token, genuine);
    if joined.is_ok() {
        (0..4).for_each(|_| _ = ring.try_send(&mut sender, &[0xee; 56]));
    }
    if let Ok(remote) = imported {
        assert_eq!(remote.len().to_le_bytes(), token[24..32]);
        assert_eq!(remote.rights().bits(), token[5] & 7);
        write_at_the_edges(&mut sender, remote, alloc(), input.edge());
    }
    for _ in 0..2 {
        while sender.wait(TICK).is_ok() || target.wait(TICK).is_ok() {}
    }

    let mut bytes = [1; BLOCK];
    readable.read_at(0, &mut bytes).unwrap();
    assert!([&bytes, before.bytes().unwrap(), after.bytes().unwrap()] == [[0; BLOCK]; 3]);
}

fn write_at_the_edges(queue: &mut Queue, remote: Remote, mut buf: Buf, offset: u64) {
    buf.bytes_mut().unwrap().fill(0xee);
    let _ = queue.put(buf, remote.at(offset)).submit();
    for offset in [0, remote.len().wrapping_sub(8), offset] {
        let _ = queue.put_small(&[0xee; 8], remote.at(offset));
        let _ = queue.fetch_add(remote.at(offset), 1).submit();
    }
}
