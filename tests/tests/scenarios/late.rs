//! Pieces that finish late, and in the order that the test chooses.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdmem::driver::{Driver, DriverInfo, FileName, PeerSlot, Piece, Reports, Work};
use rdmem::{ErrorKind::*, Event, FileInfo, FileMode, OpenFile, Pool, Queue, QueueExt};
use rdmem::{Result, Transports};
use rdmem_tests::process::assert_idle;
use rdmem_tests::{LIMIT, assert_error, blocks_out, done, pattern};

const FILE_BYTES: usize = 1050;
const PIECE_BYTES: usize = 4096;

/// The quarters of the request whose pieces may finish, in their order.
type Turns = Arc<Mutex<VecDeque<u64>>>;

/// A driver for one file. It finishes a piece for each turn, and then any that continues another.
struct Obedient {
    held: Vec<Piece>,
    turns: Turns,
}

// SAFETY: it writes only within a piece, and before it reports that.
unsafe impl Driver for Obedient {
    fn info(&self) -> DriverInfo {
        let mut info = DriverInfo::new("obedient", 2000);
        (info.for_files, info.priority, info.max_piece_bytes) = (true, 200, PIECE_BYTES);
        info
    }

    fn open_file(&mut self, _: PeerSlot, _: FileName<'_>, _: FileMode) -> Result<Option<FileInfo>> {
        Ok(Some(FileInfo::default()))
    }

    fn close(&mut self, _: PeerSlot) -> bool {
        self.held.is_empty()
    }

    fn start(&mut self, work: &mut Work<'_>) {
        self.held.extend(work);
    }

    fn poll(&mut self, reports: &mut Reports<'_>) {
        let continues = |piece: &Piece| !piece.offset().is_multiple_of(PIECE_BYTES as u64);
        let place = self.held.iter().position(continues).or_else(|| {
            let offset = self.turns.lock().unwrap().pop_front()? * PIECE_BYTES as u64;
            Some(self.held.iter().position(|piece| piece.offset() == offset).expect("it is out"))
        });
        let Some(piece) = place.map(|place| self.held.remove(place)) else { return };
        let bytes = if piece.offset() == 0 { FILE_BYTES } else { 0 };
        // SAFETY: the piece is unfinished, and is longer than the file.
        unsafe { piece.local_for_cpu().unwrap().copy_from(pattern(1, bytes).as_ptr(), bytes) };
        reports.finish(piece.id(), Ok(bytes));
    }

    fn arm(&mut self) -> Option<Duration> {
        let is_stuck = self.turns.lock().unwrap().is_empty()
            && self.held.iter().all(|piece| piece.offset().is_multiple_of(PIECE_BYTES as u64));
        (!is_stuck).then_some(Duration::ZERO)
    }
}

fn set_up() -> (Queue, OpenFile, Pool, Turns) {
    let (net, turns) = (Transports::open("shm").unwrap(), Turns::default());
    let driver = Obedient { held: Vec::new(), turns: turns.clone() };
    let mut queue = net.queue().driver(driver).build().unwrap();
    let file = queue.file("obeyed").open().unwrap();
    (queue, file, net.arena().build().unwrap().pool(4 * PIECE_BYTES).build().unwrap(), turns)
}

#[test]
fn a_short_file_gives_its_length_in_all_24_orders_of_four_pieces() {
    let (mut queue, file, pool, turns) = set_up();
    let orders = (0..256).map(|digits| [0, 2, 4, 6].map(|shift| digits >> shift & 3));
    let orders = Vec::from_iter(orders.filter(|order| (0..4).all(|it| order.contains(&it))));
    assert_eq!(orders.len(), 24);
    for order in orders {
        turns.lock().unwrap().extend(order);
        let mut buf = pool.alloc().unwrap();
        buf.bytes_mut().unwrap().fill(9);
        queue.read(buf, file.at(0)).submit().unwrap();
        let mut read = done(&mut queue);
        assert_eq!((read.result().unwrap(), read.end_of_file()), (1050, Some(1050)), "{order:?}");
        let expected = [pattern(1, FILE_BYTES), vec![9; 4 * PIECE_BYTES - FILE_BYTES]].concat();
        assert!(read.take_buf().unwrap().bytes().unwrap() == expected);
        assert!(turns.lock().unwrap().is_empty() && queue.poll().is_none());
    }
}

#[test]
fn a_wait_for_withheld_pieces_sleeps_until_the_deadline_and_no_longer() {
    const DEADLINE: Duration = Duration::from_millis(300);
    let ((mut queue, file, pool, turns), start) = (set_up(), Instant::now());
    queue.read(pool.alloc().unwrap(), file.at(0)).tag(7).deadline(DEADLINE).submit().unwrap();
    assert_idle(1..10, || assert!(matches!(queue.wait(LIMIT), Ok(Event::Overdue { tag: 7, .. }))));
    assert!((DEADLINE..LIMIT).contains(&start.elapsed()));
    assert_idle(1..10, || assert_error(queue.wait(DEADLINE), TimedOut, &[]));
    assert_eq!((queue.pending(), blocks_out(&pool)), (1, 1));

    turns.lock().unwrap().extend(0..4);
    assert!(done(&mut queue).take_buf().is_some());
}
