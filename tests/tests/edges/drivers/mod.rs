//! What the queue asks of a driver, and what it makes of the answers.

mod choosing;
mod files;
mod reports;
mod sleeping;

use std::mem::take;
use std::time::Duration;

use rdmem::driver::{
    Claim, Driver, DriverInfo, Exposure, FileName, PeerSlot, Piece, PieceId, RemoteSlot, Reports,
    Section, WindowSlot, Work,
};
use rdmem::mock::{METADATA, MockSource};
use rdmem::{
    Arena, Error, ErrorKind, FileInfo, FileMode, OpenFile, Peer, Pool, Queue, Remote, Result,
    Rights, Window,
};

use crate::clock::{Clock, Common, news};

type Report = Box<dyn FnOnce(&mut Reports<'_>) + Send>;

#[derive(Default)]
struct Script {
    pieces: Vec<Piece>,
    reports: Vec<Report>,
    cancelled: Vec<PieceId>,
    /// The endpoints and files that it has open.
    open: usize,
    imports: usize,
    may_defer: bool,
    /// The slot of each window, and whether the CPU can reach it.
    exposed: Vec<(usize, bool)>,
    /// Makes `start` take nothing.
    is_busy: bool,
    file_info: FileInfo,
    /// The error of `connect`, `expose` and `open_file`.
    refusal: Option<ErrorKind>,
    /// Makes `close` and `revoke` say that a peer is still inside.
    holds_on: bool,
}

/// A driver that moves nothing, and reports what the test tells it to.
struct Puppet(DriverInfo, Common<Script>);

impl Puppet {
    fn answer(&self) -> Result<()> {
        self.1.get().refusal.map_or(Ok(()), |kind| Err(Error::new(kind, "the test refused it")))
    }
}

// SAFETY: it touches no memory.
unsafe impl Driver for Puppet {
    fn info(&self) -> DriverInfo {
        self.0
    }

    fn open(&mut self, _: PeerSlot, _: &mut Section<'_>) -> Result<()> {
        self.1.get().open += 1;
        Ok(())
    }

    fn connect(&mut self, _: PeerSlot, _: &[u8]) -> Result<()> {
        self.answer()
    }

    fn open_file(&mut self, _: PeerSlot, _: FileName<'_>, _: FileMode) -> Result<Option<FileInfo>> {
        self.answer()?;
        let mut script = self.1.get();
        script.open += 1;
        Ok(Some(script.file_info))
    }

    fn close(&mut self, _: PeerSlot) -> bool {
        let mut script = self.1.get();
        script.open -= usize::from(!script.holds_on);
        !script.holds_on
    }

    fn expose(&mut self, window: &Exposure<'_>, _: &mut Section<'_>) -> Result<()> {
        self.1.get().exposed.push((window.slot().index(), window.cpu_can_access()));
        self.answer()
    }

    fn revoke(&mut self, _: WindowSlot) -> bool {
        !self.1.get().holds_on
    }

    fn import(&mut self, _: &Claim, _: &[u8]) -> Result<()> {
        self.1.get().imports += 1;
        Ok(())
    }

    fn release(&mut self, _: RemoteSlot) {
        self.1.get().imports -= 1;
    }

    fn start(&mut self, work: &mut Work<'_>) {
        let mut script = self.1.get();
        script.may_defer = work.may_defer();
        if !script.is_busy {
            script.pieces.extend(work);
        }
    }

    fn cancel(&mut self, piece: PieceId) {
        self.1.get().cancelled.push(piece);
    }

    fn poll(&mut self, reports: &mut Reports<'_>) {
        take(&mut self.1.get().reports).into_iter().for_each(|report| report(reports));
    }

    fn arm(&mut self) -> Option<Duration> {
        None
    }
}

/// A queue whose two drivers take pieces of 64 bytes. The first is preferred, and has atomics.
struct Stage {
    queue: Queue,
    scripts: [Common<Script>; 2],
    clock: Clock,
    /// Blocks of 256 bytes.
    pool: Pool,
}

impl Stage {
    fn new(for_files: bool) -> Self {
        let (scripts, clock) = <([Common<Script>; 2], Clock)>::default();
        let mut builder = Queue::builder(METADATA, clock.clone()).depth(100).pieces_in_flight(2);
        for (index, name) in ["first", "second"].into_iter().enumerate() {
            let mut info = DriverInfo::new(name, 1024 + index as u16);
            (info.priority, info.atomics) = (9 - index as u8, index == 0);
            (info.for_files, info.max_piece_bytes) = (for_files, 64);
            builder = builder.driver(Puppet(info, scripts[index].clone()));
        }
        let builder = builder.max_peers(2).max_files(2).max_windows(2).max_remotes(2);
        let arena = Arena::builder(METADATA, MockSource::new()).max_bytes(32 << 10);
        let pool = arena.build().unwrap().pool(256).build().unwrap();
        Self { queue: builder.build().unwrap(), scripts, clock, pool }
    }

    /// The queue takes itself for the peer.
    fn connect(&mut self) -> Result<Peer> {
        let (peer, address) = self.queue.endpoint()?;
        self.queue.connect(peer, &address).map(|()| peer)
    }

    fn with_window() -> (Self, Window, Remote) {
        let mut this = Self::new(false);
        let peer = this.connect().unwrap();
        let window = this.queue.expose(this.pool.alloc().unwrap(), Rights::WRITE).unwrap();
        let remote = this.queue.import(peer, window.token()).unwrap();
        (this, window, remote)
    }

    fn open(&mut self) -> Result<OpenFile> {
        self.queue.file_by_bytes(b"name").mode(FileMode::READ | FileMode::WRITE).open()
    }

    /// The pieces that the first driver has taken since the last call.
    fn pieces<const N: usize>(&self) -> [Piece; N] {
        let pieces = take(&mut self.scripts[0].get().pieces);
        pieces.try_into().unwrap_or_else(|pieces: Vec<_>| panic!("{} pieces", pieces.len()))
    }

    fn report(&mut self, report: impl FnOnce(&mut Reports<'_>) + Send + 'static) -> Vec<String> {
        self.scripts[0].get().reports.push(Box::new(report));
        news(&mut self.queue)
    }

    fn finish(&mut self, piece: Piece, bytes: usize) -> Vec<String> {
        self.report(move |reports| reports.finish(piece.id(), Ok(bytes)))
    }
}
