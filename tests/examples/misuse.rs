//! What the types must stop. This file compiles as it is.
//!
//! For each code of rustc's, `tests/run misuse` replaces every line that ends in `// CODE: WRONG` by
//! `WRONG`, and expects that error on just those lines. A bare `// CODE` expects it on a line that
//! stays, and `// CODE:` only removes its line.
#![allow(dead_code, unused_mut, unused_variables, clippy::undocumented_unsafe_blocks)]

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

use std::ptr::NonNull;

use rdmem::driver::*;
use rdmem::mock::{METADATA, MockSource};
use rdmem::*;

fn main() {}

fn make<T>() -> T {
    unimplemented!()
}

fn take<T>(_: T) {}

#[rustfmt::skip]
mod what_is_given_away_cannot_be_used {
    use super::*;

    fn a_buffer_in_flight(queue: &mut Queue, [mut a, mut b, mut c, mut d, mut spare]: [Buf; 5]) {
        take(queue.put(a, make()).submit());
        take(spare.bytes_mut()); // E0382: take(a.bytes_mut());
        take(queue.get(b, make()).submit());
        take(spare.bytes()); // E0382: take(b.bytes());
        take(queue.write(c, make()).submit());
        take(spare.bytes_mut()); // E0382: take(c.bytes_mut());
        take(queue.read(d, make()).submit());
        drop(spare); // E0382: drop(d);
    }

    fn a_buffer_that_was_freed(magazine: &mut Magazine, [a, b, c, spare]: [Buf; 4]) {
        drop(a);
        take(spare.bytes()); // E0382: take(a.bytes());
        take(magazine.free(b));
        take(spare.bytes()); // E0382: take(b.bytes());
        take(c.into_raw());
        take(magazine.free(spare)); // E0382: take(magazine.free(c));
    }

    fn a_buffer_inside_something_else(queue: &mut Queue, [a, b, mut c, d, mut spare]: [Buf; 5]) {
        take(queue.expose(a, Rights::WRITE));
        take(spare.bytes()); // E0382: take(a.bytes());
        take(queue.ring(b, 64));
        take(spare.bytes()); // E0382: take(b.bytes());
        take(c.share());
        take(spare.bytes_mut()); // E0382: take(c.bytes_mut());
        take(make::<Batch>().add(d));
        take(spare.bytes()); // E0382: take(d.bytes());
    }

    fn a_batch_in_flight(queue: &mut Queue, [mut batch, mut spare]: [Batch; 2]) {
        take(queue.get(batch, make()).submit());
        spare.clear(); // E0382: batch.clear();
    }

    fn a_revoked_window(queue: &mut Queue, [window, spare]: [Window; 2]) {
        take(queue.revoke(window).submit());
        take(spare.write_at(0, b"late")); // E0382: take(window.write_at(0, b"late"));
    }

    fn an_ended_ring([ring, spare]: [Ring; 2]) {
        take(ring.into_window());
        take(spare.token()); // E0382: take(ring.token());
    }

    fn a_closed_queue_or_heap([mut queue, mut spare]: [Queue; 2], [heap, other]: [Heap; 2]) {
        take(queue.close(make()));
        take(spare.poll()); // E0382: take(queue.poll());
        take(heap.close(|_, _| {}));
        take(other.alloc(1, 1)); // E0382: take(heap.alloc(1, 1));
    }

    fn a_submitted_request([request, spare]: [Request<'_, Buf>; 2]) {
        take(request.submit());
        take(spare.submit()); // E0382: take(request.submit());
    }
}

#[rustfmt::skip]
mod a_borrow_cannot_outlive_or_alias_its_owner {
    use super::*;

    fn a_slice_of_a_buffer(queue: &mut Queue, [mut a, b, c, mut d, mut spare]: [Buf; 5]) {
        let slices = [a.bytes(), b.bytes(), c.bytes(), d.bytes()];
        take(spare.bytes_mut()); // E0502: take(a.bytes_mut());
        drop(make::<Buf>()); // E0505: drop(b);
        take(queue.get(make::<Buf>(), make())); // E0505: take(queue.get(c, make()));
        take(make::<Heap>().realloc(&mut spare, 9)); // E0502: take(make::<Heap>().realloc(&mut d, 9));
        take(slices);
    }

    fn two_slices_to_write([mut buf, mut spare]: [Buf; 2]) {
        take([buf.bytes_mut(), spare.bytes_mut()]); // E0499: take([buf.bytes_mut(), buf.bytes_mut()]);
    }

    fn a_slice_that_is_returned(kept: &Buf, buf: Buf) -> Result<&[u8]> {
        kept.bytes() // E0515: buf.bytes()
    }

    fn a_slice_of_a_batch(queue: &mut Queue, [a, mut b, mut spare]: [Batch; 3]) {
        let slices = [a.bytes(make()), b.bytes(make())];
        take(spare.pop()); // E0502: take(b.pop());
        take(queue.get(spare, make())); // E0505: take(queue.get(a, make()));
        take(slices);
    }

    fn a_slice_of_a_shared_buffer([shared, spare]: [SharedBuf; 2]) {
        let slice = shared.bytes();
        take(spare.try_into_buf()); // E0505: take(shared.try_into_buf());
        take(slice);
    }

    fn an_atomic_word_of_a_window(queue: &mut Queue, [window, spare]: [Window; 2]) {
        let word = window.atomic_u64(0);
        take(queue.revoke(spare)); // E0505: take(queue.revoke(window));
        take(word);
    }

    fn a_queue_under_a_request([mut queue, mut spare]: [Queue; 2]) {
        let request = queue.flush(make());
        take(spare.poll()); // E0499: take(queue.poll());
        take(request);
    }

    fn a_file_that_is_being_adopted(queue: &mut Queue, [file, spare]: [std::fs::File; 2]) {
        let builder = queue.adopt_file(&file);
        drop(spare); // E0505: drop(file);
        take(builder.open());
    }

    fn memory_that_an_arena_would_outlast(for_ever: &'static mut [u8], mut local: [u8; 9]) {
        take(StaticSource::new(for_ever)); // E0597: take(StaticSource::new(&mut local));
    }

    fn a_source_that_an_arena_would_outlast([a, b]: [MockSource; 2]) {
        take(Arena::builder(METADATA, make::<MockSource>())); // E0597: take(Arena::builder(METADATA, &a));
        take(Budget::new(METADATA, 1)); // E0597: take(Budget::new(&b, 1));
    }

    fn a_drivers_reports<'a>(reports: &'a mut Reports<'a>, mut work: Work<'a>) -> &'a mut Reports<'a> {
        reports // E0515: work.reports()
    }
}

#[rustfmt::skip]
mod memory_that_others_can_reach_gives_no_slice_to_write {
    use super::*;

    fn a_window(window: Window, ring: Ring, buf: Buf) {
        take(buf.bytes()); // E0599: take(window.bytes());
        take(&**window.token()); // E0614: take(&*window);
        take(ring.token()); // E0616: take(ring.window);
        take(window.rights()); // E0616: take(window.0);
    }

    fn memory_that_the_cpu_may_not_address(buf: Buf) {
        take(buf.bytes().map(|it| it[0])); // E0608: take(buf[0]);
    }

    fn a_shared_buffer(mut shared: SharedBuf) {
        take(shared.bytes()); // E0596: take(shared.bytes_mut());
    }

    fn a_get_into_a_shared_buffer(queue: &mut Queue, shared: SharedBuf) {
        take(queue.put(shared.clone(), make())); // E0277: take(queue.get(shared.clone(), make()));
        take(queue.write(shared, make())); // E0277: take(queue.read(shared, make()));
    }

    fn a_request_that_only_borrows(queue: &mut Queue, mut buf: Buf, window: &Window) {
        take(queue.put(window, make())); // E0277: take(queue.put(&buf, make()));
        take(queue.get(window, make())); // E0277: take(queue.get(&mut buf, make()));
        take(queue.put_small(b"slice", make())); // E0277: take(queue.put(&b"slice"[..], make()));
    }

    fn a_second_owner() {
        take(SharedBuf::clone); // E0277: take(Buf::clone);
        take(Token::clone); // E0277: take(Window::clone);
        take(Pool::clone); // E0277: take(Magazine::clone);
        take(Ticket::clone); // E0277: take(Done::clone);
        take(BatchBuf::clone); // E0277: take(Batch::clone);
        take(Remote::clone); // E0277: take(Ring::clone);
        take(Cache::clone); // E0277: take(CacheReader::clone);
        take(Arena::clone); // E0277: take(StaticSource::clone);
    }
}

#[rustfmt::skip]
mod threads {
    use super::*;

    fn send<T: Send>() {}
    fn sync<T: Sync>() {}

    fn what_is_for_one_thread_at_a_time() {
        send::<Queue>(); // E0277: sync::<Queue>();
        send::<Magazine>(); // E0277: sync::<Magazine>();
        send::<CacheReader>(); // E0277: sync::<CacheReader>();
        send::<Request<'_, Buf>>(); // E0277: sync::<Request<'_, Buf>>();
        send::<Reports<'_>>(); // E0277: sync::<Reports<'_>>();
        send::<Piece>(); // E0277: send::<Span>();
    }

    struct Counted<T>(T);

    impl Waiter for Counted<std::sync::Arc<()>> { // E0277: impl Waiter for Counted<std::rc::Rc<()>> {
        fn now(&self) -> std::time::Duration {
            make()
        }

        fn sleep(&mut self, _: std::time::Duration) -> Result<()> {
            make()
        }
    }

    fn what_any_thread_may_call<D: Driver, S: Source, V: Device>() {
        send::<D>(); // E0277: sync::<D>();
        sync::<(S, V)>();
        send::<(S, V)>();
    }
}

#[rustfmt::skip]
mod what_needs_unsafe {
    use super::*;

    fn raw_pointers(pool: Pool, heap: Heap, start: NonNull<u8>) {
        take(unsafe { pool.from_raw(start) }); // E0133: take(pool.from_raw(start));
        take(unsafe { heap.from_raw(start, 1) }); // E0133: take(heap.from_raw(start, 1));
        take(unsafe { heap.free_raw(start) }); // E0133: take(heap.free_raw(start));
        take(unsafe { heap.realloc_raw(start, 1) }); // E0133: take(heap.realloc_raw(start, 1));
    }

    fn the_users_own_memory(reader: &mut CacheReader, at: *const u8, how: Access) {
        take(unsafe { reader.lookup(at, 1, how) }); // E0133: take(reader.lookup(at, 1, how));
        take(unsafe { reader.register_uncached(at, 1, how) }); // E0133: take(reader.register_uncached(at, 1, how));
    }

    fn a_key_to_a_whole_arena(arena: ArenaBuilder<MockSource>) {
        take(unsafe { arena.remote_rights(Rights::READ) }); // E0133: take(arena.remote_rights(Rights::READ));
    }

    fn calls_of_a_source(it: &dyn Source, at: NonNull<u8>) {
        take(unsafe { it.commit(at, 1) }); // E0133: take(it.commit(at, 1));
        unsafe { it.decommit(at, 1) }; // E0133: it.decommit(at, 1);
        unsafe { it.release(at, make()) }; // E0133: it.release(at, make());
        take(unsafe { it.zero(at, 1) }); // E0133: take(it.zero(at, 1));
        take(unsafe { it.copy(at, at, 1) }); // E0133: take(it.copy(at, at, 1));
    }

    fn calls_of_a_device(it: &dyn Device) {
        take(unsafe { it.register(make()) }); // E0133: take(it.register(make()));
        take(unsafe { it.deregister(make()) }); // E0133: take(it.deregister(make()));
    }

    fn a_pieces_memory(piece: Piece) {
        take(unsafe { piece.local_for_cpu() }); // E0133: take(piece.local_for_cpu());
        take(unsafe { piece.segments() }); // E0133: take(piece.segments());
        take(unsafe { piece.registration(make()) }); // E0133: take(piece.registration(make()));
    }

    struct Own;

    unsafe impl Source for Own { // E0200: impl Source for Own {
        fn page_bytes(&self) -> usize { make() }
        fn reserve(&self, _: std::alloc::Layout) -> Result<NonNull<u8>> { make() }
        unsafe fn commit(&self, _: NonNull<u8>, _: usize) -> Result<()> { make() }
        unsafe fn decommit(&self, _: NonNull<u8>, _: usize) {}
        unsafe fn release(&self, _: NonNull<u8>, _: std::alloc::Layout) {}
    }

    unsafe impl Device for Own { // E0200: impl Device for Own {
        unsafe fn register(&self, _: &Span) -> Result<Registration> { make() }
        unsafe fn deregister(&self, _: Registration) -> Result<()> { make() }
    }

    unsafe impl Driver for Own { // E0200: impl Driver for Own {
        fn info(&self) -> DriverInfo { make() }
        fn close(&mut self, _: PeerSlot) -> bool { make() }
        fn start(&mut self, _: &mut Work<'_>) {}
        fn poll(&mut self, _: &mut Reports<'_>) {}
    }
}

#[rustfmt::skip]
mod what_cannot_be_forged {
    use super::*;

    fn handles(mut peer: Peer, mut ticket: Ticket, mut remote: Remote, mut file: OpenFile) {
        take(peer.index()); // E0616: peer.stamp = 1;
        take(ticket); // E0616: ticket.stamp = 1;
        take(remote.len()); // E0616: remote.bytes = u64::MAX;
        take(remote.at(1)); // E0616: remote.at(1).index = 1;
        take(file.at(1)); // E0616: file.at(1).index = 1;
        take(make::<BatchBuf>()); // E0616: make::<BatchBuf>().0 = 1;
        take(make::<PeerSlot>().index()); // E0616: make::<PeerSlot>().0 = 1;
        take(make::<Piece>().bytes()); // E0616: make::<Piece>().part.bytes = 1;
        make::<DriverInfo>().priority = 1; // E0616: make::<DriverInfo>().keeps_order = true;
    }

    fn handles_from_nothing() {
        take(Rights::default); // E0599: take(Peer::default);
        take(Rights::default); // E0599: take(Target::default);
        take(Rights::default); // E0599: take(Ticket::default);
        take(Rights::default); // E0599: take(Buf::default);
    }

    fn the_bytes_of_a_token(mut token: Token, mut copy: Vec<u8>) {
        copy[0] = token[0]; // E0594: token[0] = 1;
    }

    fn what_only_the_queue_makes(span: Span, claim: Claim) {
        take(span.bytes); // E0639: take(Span { bytes: 1, ..span });
        take(claim.key); // E0639: take(Claim { key: 1, ..claim });
        take(FileName::Path(b"path")); // E0639: take(FileName::Handle { raw: 0 });
        take(Event::Done(make())); // E0639: take(Event::Ring { peer: make() });
    }

    fn one_thing_for_another(queue: &mut Queue, remote: Remote, file: OpenFile, keys: Registration) {
        take(queue.fetch_add(remote.at(0), 1)); // E0308: take(queue.fetch_add(file.at(0), 1));
        take(queue.read(make::<Buf>(), file.at(0))); // E0308: take(queue.read(make::<Buf>(), remote.at(0)));
        take::<LocalKey>(keys.local_key); // E0308: take::<LocalKey>(keys.remote_key);
        take(queue.expose(make(), Rights::WRITE)); // E0308: take(queue.expose(make(), Access::WRITE));
    }

    fn settings_that_a_request_lacks(queue: &mut Queue) {
        take(queue.flush(make()).tag(1)); // E0599: take(queue.flush(make()).range(..1));
        take(queue.revoke(make()).tag(1)); // E0599: take(queue.revoke(make()).notify(1));
    }

    struct Own;

    impl Unpin for Own {} // E0277: impl Local for Own {}
}

#[rustfmt::skip]
mod what_may_grow_cannot_be_matched_whole {
    use super::*;

    fn events(event: Event) {
        use Event::*;
        match event { // E0004
            Done(_) | Overdue { .. } | Notified { .. } | Ring { .. } | PeerLost { .. } => {}
            _ => {} // E0004:
        }
    }

    fn fields_of_events(event: &Event) {
        let Event::Overdue { ticket, tag, .. } = event else { return }; // E0638: let Event::Overdue { ticket, tag } = event else { return };
        let Event::Notified { peer, value, .. } = event else { return }; // E0638: let Event::Notified { peer, value } = event else { return };
        let Event::Ring { peer, .. } = event else { return }; // E0638: let Event::Ring { peer } = event else { return };
        let Event::PeerLost { peer, error, .. } = event else { return }; // E0638: let Event::PeerLost { peer, error } = event else { return };
    }

    fn structures() {
        let Refused::<Buf> { .. } = make(); // E0638: let Refused::<Buf> { error, value } = make();
        let Registration { .. } = make(); // E0638: let Registration { local_key, remote_key, handle } = make();
        let Placement { .. } = make(); // E0638: let Placement { kind, pages } = make();
        let FileInfo { .. } = make(); // E0638: let FileInfo { memory_align, offset_align, is_stream } = make();
        take(make::<ArenaStats>()); // E0639: take(ArenaStats { ..make() });
        take(make::<PoolStats>()); // E0639: take(PoolStats { ..make() });
        take(make::<HeapStats>()); // E0639: take(HeapStats { ..make() });
        take(make::<CacheStats>()); // E0639: take(CacheStats { ..make() });
        take(make::<PlacementReport>()); // E0639: take(PlacementReport { ..make() });
        take(make::<MemoryNode>()); // E0639: take(MemoryNode { ..make() });
        take(make::<Capacity>()); // E0639: take(Capacity { ..make() });
        take(make::<mock::Faults>()); // E0639: take(mock::Faults { ..make() });
    }

    fn kinds_of_error(kind: ErrorKind) {
        use ErrorKind::*;
        match kind { // E0004
            InvalidInput | Exhausted | OutOfMemory | OverBudget | Full | WrongOwner | OutOfBounds => {}
            Denied | Revoked | Malformed | NewerVersion | Unsupported | Unreachable | PeerLost => {}
            Cancelled | DeadlinePassed | TimedOut | Device | System | Leaked => {}
            _ => {} // E0004:
        }
    }

    fn operations(op: Op) {
        use Op::*;
        match op { // E0004
            Put | Get | FetchAdd(_) | CompareSwap { .. } | Flush | Notify(_) | Signal(_) => {}
            Read | Write | Sync | SyncData => {}
            _ => {} // E0004:
        }
    }

    fn kinds_of_memory(kind: MemoryKind) {
        use MemoryKind::*;
        match kind { // E0004
            Default | HighBandwidth | LowLatency | HighCapacity | Node(_) | Interleaved | File(_) => {}
            _ => {} // E0004:
        }
    }

    fn sizes_of_page(size: PageSize) {
        use PageSize::*;
        match size { // E0004
            Any | Base | Transparent | Huge2MiB | Huge1GiB => {}
            _ => {} // E0004:
        }
    }

    fn names_of_files(name: FileName<'_>) {
        match name { // E0004
            FileName::Path(_) | FileName::Handle { .. } => {}
            _ => {} // E0004:
        }
    }
}
