//! Uses a queue with both of the core's drivers, and one of the user's.

use core::hint::black_box;
use core::ops::Bound;

use rdmem_core::nic::NicDriver;
use rdmem_core::shm::ShmDriver;
use rdmem_core::{Batch, Buf, Done, Local, Queue, Request, Result, Ring, SharedBuf, Window};

use crate::outside::Outside;
use crate::{any, keep};

type Bounds = (Bound<usize>, Bound<usize>);

pub(crate) fn queues() -> Result<()> {
    let builder = black_box(Queue::builder(any(), Outside))
        .driver(ShmDriver::new(any(), Outside)?)
        .driver(NicDriver::new(any(), Outside)?)
        .driver(Outside);
    let mut queue = black_box(builder.build()?);
    keep((queue.poll(), queue.wait(any()), queue.arm(), queue.wait_handle(), queue.cancel(any())));
    queue.close(any())
}

pub(crate) fn peers(queue: &mut Queue) {
    keep((queue.endpoint(), queue.connect(any(), any()), queue.connect_via(any(), any(), any())));
    keep((queue.transport(any()), queue.has_atomics(any()), queue.disconnect(any())));
    keep((queue.expose(any(), any()), queue.import(any(), any()), queue.release(any())));
    keep(queue.revoke(any()).deadline(any()).submit());
}

fn start<L: Local>(request: Request<'_, L>) {
    let request = black_box(request.range(any::<Bounds>()).notify(any()).deadline(any()));
    if any() { keep(request.submit()) } else { keep(request.run()) }
}

fn start_bare(request: Request<'_, ()>) {
    let request = black_box(request);
    if any() { keep(request.submit()) } else { keep(request.run()) }
}

pub(crate) fn requests(queue: &mut Queue) {
    keep(queue.put_small(any(), any()));
    start(queue.put(any::<Buf>(), any()));
    start(queue.put(any::<SharedBuf>(), any()));
    start(queue.get(any::<Batch>(), any()));
    start(queue.get(any::<&Window>(), any()));
    start_bare(queue.fetch_add(any(), any()));
    start_bare(queue.compare_swap(any(), any(), any()));
    start_bare(queue.notify(any(), any()));
    start_bare(queue.flush(any()));
}

pub(crate) fn files(queue: &mut Queue) {
    keep(queue.file_by_bytes(any()).mode(any()).via(any()).open());
    start(queue.read(any::<Buf>(), any()));
    start(queue.write(any::<Batch>(), any()));
    start_bare(queue.sync(any()));
    keep(queue.close_file(any()));
}

pub(crate) fn rings(queue: &mut Queue, ring: &mut Ring) {
    keep((queue.ring(any(), any()), ring.connect(queue, any(), any())));
    keep(any::<Ring>().into_window());
    keep((ring.try_send(queue, any()), ring.send(queue, any(), any())));
    keep((ring.try_recv(queue, any()), ring.recv(queue, any(), any())));
}

pub(crate) fn completions(mut done: Done) {
    keep((done.result(), done.fetched(), done.failed_pieces(), done.error_offset()));
    keep((done.take_buf(), done.take_shared(), done.take_batch()));
}

pub(crate) fn windows(window: Window) {
    keep((window.read_at(any(), any()), window.write_at(any(), any()), window.atomic_u64(any())));
}

pub(crate) fn batches(queue: &Queue) {
    let Ok(mut batch) = black_box(queue.batch(any(), any())) else { return };
    keep((batch.add(any()), batch.push(any(), any::<Bounds>(), any())));
    keep(batch.bytes(any()));
    keep(batch.bytes_mut(any()));
    keep((batch.clear(), batch.pop()));
}
