//! Bad input gets a clear error, and the buffer back.

use rdmem::mock::{MockDevice, MockNet, MockSource, MockWaiter, connect};
use rdmem::{Arena, Batch, DeviceHandle, ErrorKind::*, METADATA, Pages, Queue, Rights, Transports};
use rdmem_tests::{Pair, Transport, assert_error, blocks_out, contents, done, filled, pattern};

crate::over_every_transport!(a_token_with_forged_claims_reaches_no_further);

#[test]
fn a_range_outside_the_window_or_the_buffer_hands_the_buffer_back() {
    let mut pair = Pair::new(Transport::Shm);
    let (window, remote) = pair.window(5000, Rights::all());
    let mut buf = filled(&pair.pool, 1);
    #[expect(clippy::reversed_empty_ranges)]
    let cases = [
        (0..4096, 905),
        (0..1, 5000),
        (0..0, 5001),
        (0..2, u64::MAX),
        (0..4097, 0),
        (9..3, 0),
        (1..usize::MAX, 0),
    ];
    for (range, offset) in cases {
        let refused =
            pair.sender.put(buf, remote.at(offset)).range(range.clone()).submit().unwrap_err();
        assert_eq!(refused.error.kind(), OutOfBounds);
        let refused =
            pair.sender.get(refused.value, remote.at(offset)).range(range).submit().unwrap_err();
        buf = refused.value;
    }
    assert_eq!(buf.bytes().unwrap(), pattern(1, 4096));
    assert_error(
        pair.sender.put(buf, remote.at(905)).submit(),
        OutOfBounds,
        &["4096 bytes at offset 905", "5000"],
    );
    // The first call maps the window, so the others try the fast path.
    pair.sender.put_small(&[0; 8], remote.at(4992)).unwrap();
    assert_error(pair.sender.put_small(&[1; 8], remote.at(4993)), OutOfBounds, &["4993"]);
    assert_error(pair.sender.put_small(&[1; 8], remote.at(u64::MAX - 3)), OutOfBounds, &[]);
    assert_error(pair.sender.put_small(&[1; 65], remote.at(0)), InvalidInput, &["64", "65"]);
    assert_error(pair.sender.fetch_add(remote.at(5000), 1).submit(), OutOfBounds, &[]);
    assert_error(pair.sender.fetch_add(remote.at(4), 1).submit(), InvalidInput, &["misaligned"]);
    assert_error(window.read_at(4999, &mut [0; 2]), OutOfBounds, &[]);
    assert_error(window.write_at(usize::MAX, &[1; 2]), OutOfBounds, &[]);
    assert_error(window.atomic_u64(4), InvalidInput, &["aligned"]);
    assert!(contents(&window) == [0; 5000] && pair.sender.pending() == 0);
}

#[test]
fn each_operation_needs_its_own_right() {
    let mut pair = Pair::new(Transport::Shm);
    let windows =
        [Rights::READ, Rights::WRITE, Rights::ATOMIC].map(|right| pair.window(4096, !right));
    let [no_read, no_write, no_atomic] = windows.each_ref().map(|(_, remote)| remote.at(0));
    assert_error(pair.sender.get(filled(&pair.pool, 1), no_read).submit(), Denied, &["READ"]);
    assert_error(pair.sender.put(filled(&pair.pool, 1), no_write).submit(), Denied, &["WRITE"]);
    assert_error(pair.sender.put_small(&[1], no_write), Denied, &["WRITE"]);
    assert_error(pair.sender.compare_swap(no_atomic, 0, 1).submit(), Denied, &["ATOMIC"]);
    for none in [Rights::empty(), Rights::from_bits_retain(0x80)] {
        assert_error(pair.target.expose(filled(&pair.pool, 1), none), InvalidInput, &["right"]);
    }
    let odd = pair.arena.pool(9).align(1).build().unwrap();
    let (_even, buf) = (odd.alloc(), odd.alloc().unwrap());
    assert_error(pair.target.expose(buf, Rights::ATOMIC), InvalidInput, &["aligned to 8"]);
}

/// Changes a token, and mends its checksum.
fn forged(token: &[u8], change: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let mut body = token[..token.len() - 4].to_vec();
    change(&mut body);
    rdmem_tests::seal(body)
}

#[test]
fn a_window_that_poses_as_a_ring_gets_no_byte_past_its_end() {
    let mut pair = Pair::new(Transport::Shm);
    let rings = pair.arena.pool(rdmem::Ring::buf_bytes(1, 64)).build().unwrap();
    for (room, bytes) in (8..16).flat_map(|room| (0..9).map(move |bytes| (room, bytes))) {
        let token = pair.window(64 + room, Rights::WRITE);
        let (body, checksum) = token.0.token().split_at(token.0.token().len() - 4);
        let shape = [0, 0, 8, 0, 1, 0, 0, 0, 64, 0, 0, 0];
        let posing = forged(&[body, &shape, checksum].concat(), |it| it[6] += shape.len() as u8);
        let mut ring = pair.sender.ring(rings.alloc().unwrap(), 64).unwrap();
        ring.connect(&mut pair.sender, pair.to_target, &posing).unwrap();
        let sent = ring.try_send(&mut pair.sender, &vec![7; bytes]).map_err(|error| error.kind());
        assert_eq!(sent, if 8 + bytes <= room { Ok(()) } else { Err(OutOfBounds) });
    }
}

#[test]
fn damaged_tokens_and_addresses_are_refused() {
    let mut pair = Pair::new(Transport::Shm);
    let token = pair.window(64, Rights::WRITE).0.token().to_vec();
    let (peer, address) = pair.sender.endpoint().unwrap();
    let mut import = |bytes: &[u8]| pair.sender.import(pair.to_target, bytes);
    assert_error(import(&[]), Malformed, &["truncated", "0 bytes"]);
    assert_error(import(&token[..40]), Malformed, &["truncated", "40 bytes", "44"]);
    assert_error(
        import(&[&token[..20], &[!token[20]], &token[21..]].concat()),
        Malformed,
        &["corrupted"],
    );
    assert_error(
        import(&forged(&token, |bytes| bytes[4] = 2)),
        NewerVersion,
        &["version 2", "upgrade"],
    );
    assert_error(import(&address), Malformed, &["an address, not a token"]);
    assert_error(pair.sender.connect(peer, &token), Malformed, &["a token, not an address"]);
    assert_error(pair.sender.connect(peer, &address[..30]), Malformed, &["truncated"]);
    assert_error(pair.sender.import(peer, &token), InvalidInput, &["not connected"]);
    assert_error(
        pair.sender.connect(pair.to_target, &address),
        InvalidInput,
        &["connected already"],
    );
}

fn a_token_with_forged_claims_reaches_no_further(transport: Transport) {
    let mut pair = Pair::new(transport);
    let [buf, neighbour] = [(); 2].map(|()| pair.pool.alloc().unwrap());
    let window = pair.target.expose(buf, Rights::READ | Rights::ATOMIC).unwrap();
    let mut rng = fastrand::Rng::with_seed(4);
    for round in 0..if transport.is_nic() { 10 } else { 300 } {
        let token = forged(window.token(), |bytes| {
            bytes[5] = Rights::all().bits();
            bytes[25] = 0x20;
            if round > 0 {
                bytes[rng.usize(16..bytes.len())] = rng.u8(..);
            }
        });
        let Ok(remote) = pair.sender.import(pair.to_target, &token) else { continue };
        pair.sender.put_small(&[1], remote.at(0)).ok();
        pair.sender.fetch_add(remote.at(4096), 1).submit().ok();
        pair.sender.flush(pair.to_target).submit().ok();
        while pair.sender.pending() > 0 {
            pair.sender.poll();
        }
        transport.is_nic().then(|| pair.connect_again());
    }
    assert!(contents(&window) == [0; 4096] && neighbour.bytes().unwrap() == [0; 4096]);
}

#[test]
fn handles_of_another_queue_are_refused() {
    let (mut pair, mut other) = (Pair::new(Transport::Shm), Pair::new(Transport::Shm));
    let ((window, remote), (kept, own)) =
        (pair.window(64, Rights::WRITE), other.window(64, Rights::WRITE));
    other.sender.put_small(&[0], own.at(0)).unwrap();
    assert_error(other.sender.put_small(&[1], remote.at(0)), WrongOwner, &["another queue"]);
    assert_error(other.sender.flush(pair.to_target).submit(), WrongOwner, &["another queue"]);
    assert_error(other.sender.import(other.to_target, window.token()), WrongOwner, &["right peer"]);
    let refused = other.target.revoke(window).submit().unwrap_err();
    let ticket = pair.target.revoke(refused.value).submit().unwrap();
    assert!(!other.target.cancel(ticket) && contents(&kept) == [0; 64]);
    pair.sender.release(remote).unwrap();
    assert_error(pair.sender.release(remote), WrongOwner, &["released"]);
}

#[test]
fn each_full_table_names_its_setting_and_hands_back_what_it_was_given() {
    let mut pair = Pair::with(Transport::Shm, |queue| {
        queue.depth(2).max_peers(1).max_windows(1).max_remotes(1)
    });
    let (window, remote) = pair.window(4096, Rights::WRITE);
    assert_error(pair.sender.endpoint(), Exhausted, &["max_peers"]);
    assert_error(pair.sender.import(pair.to_target, window.token()), Exhausted, &["max_remotes"]);
    let refused = pair.target.expose(filled(&pair.pool, 1), Rights::WRITE).unwrap_err();
    assert!(refused.to_string().contains("max_windows"));
    (0..2).for_each(|_| _ = pair.sender.flush(pair.to_target).submit().unwrap());
    let refused = pair.sender.put(refused.value.unwrap(), remote.at(0)).submit().unwrap_err();
    assert!(refused.error.kind() == Full && refused.to_string().contains("all 2 places"));
    done(&mut pair.sender);
    pair.sender.put(refused.value, remote.at(0)).submit().unwrap();
    assert_eq!(contents(&window), pattern(1, 4096));
}

#[test]
fn impossible_queues_and_batches_are_refused() {
    let net = Transports::open("  Auto\n").unwrap();
    assert_error(Transports::open("tcp"), InvalidInput, &["shm"]);
    assert_error(net.queue().depth(0).build(), InvalidInput, &["is 0"]);
    assert_error(net.queue().max_windows(usize::MAX).build(), InvalidInput, &["1048576"]);
    assert_error(
        net.queue().pieces_in_flight(1 << 20).build(),
        InvalidInput,
        &["pieces_in_flight"],
    );
    assert_error(Queue::builder(METADATA, MockWaiter::new()).build(), InvalidInput, &["no driver"]);
    assert_error(
        net.queue().driver(MockNet::new().driver()).driver(MockNet::new().driver()).build(),
        InvalidInput,
        &["1023"],
    );

    let mut pair = Pair::new(Transport::Shm);
    assert_error(pair.sender.batch(1, Batch::MAX_PIECES + 1), InvalidInput, &["1048577"]);
    assert_error(pair.sender.batch(0, 1), InvalidInput, &["0 buffers"]);
    let mut batch = pair.sender.batch(1, 1).unwrap();
    let buf = batch.add(filled(&pair.pool, 1)).unwrap();
    assert_error(batch.add(filled(&pair.pool, 1)), Exhausted, &["1 buffers"]);
    assert_error(batch.push(buf, 1..4097, 0), OutOfBounds, &[]);
    assert_error(batch.push(buf, .., u64::MAX), OutOfBounds, &[]);
    assert_error(pair.sender.batch(1, 1).unwrap().push(buf, .., 0), WrongOwner, &[]);
    batch.push(buf, ..10, 55).unwrap();
    assert_error(batch.push(buf, ..10, 0), Exhausted, &["1 pieces"]);
    let (_window, remote) = pair.window(64, Rights::WRITE);
    let refused = pair.sender.put(batch, remote.at(0)).submit().unwrap_err();
    assert_eq!((refused.error.kind(), refused.value.pieces()), (OutOfBounds, 1));
    assert_error(
        pair.sender.put(refused.value, remote.at(0)).range(..1).submit(),
        InvalidInput,
        &["range"],
    );
    assert_eq!(blocks_out(&pair.pool), 0);
}

#[test]
fn private_memory_can_be_sent_from_but_not_exposed_over_shared_memory() {
    let mut pair = Pair::with(Transport::Shm, |queue| queue.max_windows(1));
    let private =
        Arena::builder(METADATA, Pages::private()).build().unwrap().pool(4096).build().unwrap();
    let refused = pair.target.expose(filled(&private, 1), Rights::WRITE).unwrap_err();
    assert!(refused.error.kind() == Unsupported && refused.to_string().contains("shared pages"));
    let (window, remote) = pair.window(4096, Rights::WRITE);
    pair.sender.put(refused.value.unwrap(), remote.at(0)).submit().unwrap();
    done(&mut pair.sender).result().unwrap();

    let device_only = Arena::builder(METADATA, MockSource::device_only())
        .build()
        .unwrap()
        .pool(4096)
        .build()
        .unwrap();
    pair.sender.put(device_only.alloc().unwrap(), remote.at(0)).submit().unwrap();
    assert_error(done(&mut pair.sender).result(), Unsupported, &["CPU"]);
    assert_eq!(contents(&window), pattern(1, 4096));
}

#[test]
fn a_nic_refuses_a_window_that_it_cannot_register_and_a_buffer_without_keys() {
    let (net, device) = (MockNet::new(), MockDevice::new().max_bytes(2 << 20));
    let handle = DeviceHandle::new(METADATA, device.clone()).unwrap();
    let driver = || net.driver().with_device(&handle).with_info(|info| info.atomics = false);
    let [mut sender, mut target] = [(); 2]
        .map(|()| Queue::builder(METADATA, MockWaiter::new()).driver(driver()).build().unwrap());
    let (peer, _) = connect(&mut sender, &mut target).unwrap();
    let arena = || Arena::builder(METADATA, MockSource::new());
    let unregistered =
        |bytes| arena().build().unwrap().pool(bytes).build().unwrap().alloc().unwrap();
    assert_error(
        target.expose(unregistered(5 << 20), Rights::WRITE),
        Device,
        &["5242880", "2097152"],
    );

    let window = target.expose(unregistered(64), Rights::all()).unwrap();
    let remote = sender.import(peer, window.token()).unwrap();
    assert_error(sender.fetch_add(remote.at(0), 1).submit(), Unsupported, &["no atomics"]);
    sender.put(unregistered(64), remote.at(0)).submit().unwrap();
    assert_error(done(&mut sender).result(), Device, &["not registered"]);
    sender
        .put(
            filled(&arena().device(&handle).build().unwrap().pool(64).build().unwrap(), 1),
            remote.at(0),
        )
        .submit()
        .unwrap();
    assert_eq!(done(&mut sender).result().unwrap(), 64);
    drop(target);
    assert_eq!(device.registrations(), 0);
}
