//! Every request to a file, over a driver whose one file lies in memory.

use std::time::Duration;

use rdmem::driver::{Driver, DriverInfo, FileName, Op, PeerSlot, Piece, Reports, WaitHandle, Work};
use rdmem::{Done, Error, FileInfo, FileMode, OpenFile, Pool, Queue, Refused, Result};
use rdmem_tests::rig::Clock;
use rdmem_tests::rig::driver::Faulty;
use rdmem_tests::rig::source::{METADATA, Memory};
use rdmem_tests::{blocks_out, pattern};

use crate::ends::{BLOCK, audit_pool, tight};
use crate::sweep::{ARENA_CALLS, Run, spared, sweep};

#[derive(Default)]
struct InMemory {
    bytes: Vec<u8>,
    started: Vec<Piece>,
}

// SAFETY: it touches a piece's segments only just before it finishes the piece, and has no windows.
unsafe impl Driver for InMemory {
    fn info(&self) -> DriverInfo {
        let mut info = DriverInfo::new("in memory", 1024);
        (info.for_files, info.max_piece_bytes) = (true, 1500);
        info
    }

    fn open_file(&mut self, _: PeerSlot, _: FileName<'_>, _: FileMode) -> Result<Option<FileInfo>> {
        self.bytes.resize(BLOCK, 0);
        Ok(Some(FileInfo::default()))
    }

    fn close(&mut self, _: PeerSlot) -> bool {
        assert!(self.started.is_empty());
        true
    }

    fn start(&mut self, work: &mut Work<'_>) {
        self.started.extend(work);
    }

    fn poll(&mut self, reports: &mut Reports<'_>) {
        for piece in self.started.drain(..) {
            let mut at = piece.offset() as usize;
            // SAFETY: the piece is unfinished, so its request keeps the segments for us alone.
            for segment in unsafe { piece.segments().map(|it| &mut *it.unwrap()) } {
                let stored = &mut self.bytes[at..at + segment.len()];
                match piece.op() {
                    Op::Read => segment.copy_from_slice(stored),
                    _ => stored.copy_from_slice(segment),
                }
                at += segment.len();
            }
            reports.finish(piece.id(), Ok(piece.bytes()));
        }
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        Some(WaitHandle(0))
    }
}

fn finish<T, E: Into<Error>>(submitted: Result<T, E>, queue: &mut Queue) -> Result<Done> {
    submitted.map_err(Into::into)?;
    match queue.wait(Duration::from_millis(500))? {
        rdmem::Event::Done(done) => done.result().map(|_| done),
        other => panic!("{other:?}"),
    }
}

fn write_and_read(queue: &mut Queue, pool: &Pool, file: OpenFile) -> Result<()> {
    let (mut buf, bytes) = (pool.alloc()?, pattern(1, BLOCK));
    buf.bytes_mut()?.copy_from_slice(&bytes);
    let buf = finish(queue.write(buf, file.at(0)).submit(), queue)?.take_buf().unwrap();
    finish(queue.sync(file).submit(), queue)?;
    let mut batch = queue.batch(1, 2)?;
    let buf = batch.add(buf).unwrap();
    batch.push(buf, 100.., 0).and_then(|()| batch.push(buf, ..100, BLOCK as u64 - 100)).unwrap();
    let batch = finish(queue.read(batch, file.at(0)).submit(), queue)?.take_batch().unwrap();
    assert!(batch.bytes(buf)? == [&bytes[BLOCK - 100..], &bytes[..BLOCK - 100]].concat());
    finish(queue.sync_data(file).submit(), queue).map(drop)
}

fn files(run: &mut Run, queue: &mut Queue, pool: &Pool) -> Result<()> {
    let open = |queue: &mut Queue| {
        queue.file_by_bytes(b"file").mode(FileMode::READ | FileMode::WRITE).open()
    };
    let drain =
        |queue: &mut Queue| spared(|| while queue.wait(Duration::from_millis(1)).is_ok() {});
    run.retry(|| {
        let file = open(queue).inspect_err(|_| drain(queue))?;
        let outcome = write_and_read(queue, pool, file);
        queue.close_file(file).unwrap();
        drain(queue);
        assert_eq!((queue.pending(), blocks_out(pool)), (0, 0));
        outcome
    })?;
    let file = run.retry(|| open(queue).inspect_err(|_| drain(queue)))?;
    let buf = run.step(|| pool.alloc())?;
    // It is left for `close` to find. A refusal means that the driver has lost the file.
    let _: Result<_, Refused<_>> = queue.read(buf, file.at(0)).submit();
    Ok(())
}

#[test]
fn a_queue_of_files_loses_nothing_to_any_failed_call() {
    sweep(&[ARENA_CALLS, "attach, watch, open file, close, piece, keep, poll"], |run| {
        let devices = run.devices()?;
        let arena = run.arena(|| Memory::Private, &devices)?;
        let pool = run.step(|| arena.pool(BLOCK).build())?;
        let builder = || Queue::builder(METADATA, Clock).driver(Faulty::new(InMemory::default()));
        let mut queue = run.step(|| tight(builder()).build())?;
        let outcome = files(run, &mut queue, &pool);
        audit_pool(run, &pool, queue.close(Duration::from_secs(1)));
        outcome
    });
}
