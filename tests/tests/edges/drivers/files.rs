use rdmem::{Error, ErrorKind};
use rdmem_tests::assert_error;

use super::Stage;
use crate::clock::{NOTHING, news};

#[test]
fn each_alignment_is_checked_for_every_piece_where_it_lands() {
    // The alignments of memory and offsets; then the range's start and length, and the offset.
    let cases = [
        ([8, 1], [8, 3, 5], true),
        ([8, 1], [4, 8, 8], false),
        ([1, 8], [3, 8, 16], true),
        ([1, 8], [8, 8, 4], false),
        ([1, 8], [8, 4, 8], false),
    ];
    for ([memory_align, offset_align], [start, bytes, offset], is_taken) in cases {
        let mut stage = Stage::new(true);
        let mut script = stage.scripts[0].get();
        (script.file_info.memory_align, script.file_info.offset_align) =
            (memory_align, offset_align);
        drop(script);
        let (file, offset) = (stage.open().unwrap(), offset as u64);
        let request = stage.queue.read(stage.pool.alloc().unwrap(), file.at(offset));
        assert_eq!(request.range(start..start + bytes).submit().is_ok(), is_taken);

        let mut batch = stage.queue.batch(1, 1).unwrap();
        let buf = batch.add(stage.pool.alloc().unwrap()).unwrap();
        batch.push(buf, start..start + bytes, offset - 1).unwrap();
        match stage.queue.write(batch, file.at(1)).submit() {
            Ok(_) => assert!(is_taken),
            refused => {
                assert_error(refused, ErrorKind::InvalidInput, &[&format!("at offset {offset}")])
            }
        }
        let pieces = std::mem::take(&mut stage.scripts[0].get().pieces);
        assert_eq!(pieces.len(), 2 * usize::from(is_taken));
        pieces.into_iter().for_each(|piece| drop(stage.finish(piece, bytes)));
    }
}

#[test]
fn an_impossible_count_fails_a_files_request() {
    for (is_read, bytes, outcome) in [
        (true, 9, "failed Device"),
        (false, 9, "failed Device"),
        (false, 0, "failed Device"),
        (true, 0, "done 0"),
    ] {
        let mut stage = Stage::new(true);
        let (buf, at) = (stage.pool.alloc().unwrap(), stage.open().unwrap().at(0));
        let request = if is_read { stage.queue.read(buf, at) } else { stage.queue.write(buf, at) };
        request.range(..8).submit().unwrap();
        let [piece] = stage.pieces();
        assert_eq!(stage.finish(piece, bytes), [outcome]);
    }
}

#[test]
fn a_read_asks_nothing_more_of_a_stream_that_has_ended() {
    let mut stage = Stage::new(true);
    stage.scripts[0].get().file_info.is_stream = true;
    let file = stage.open().unwrap();
    stage.queue.read(stage.pool.alloc().unwrap(), file.at(0)).submit().unwrap();
    for (bytes, outcome) in [(64, &NOTHING[..]), (0, &["done 64"])] {
        let [piece] = stage.pieces();
        assert_eq!(stage.finish(piece, bytes), outcome);
    }
    let [] = stage.pieces();
}

#[test]
fn a_cancel_names_only_the_pieces_of_its_own_request() {
    let mut stage = Stage::new(true);
    let [file, other] = [(); 2].map(|()| stage.open().unwrap());
    let tickets = [file, file, other].map(|file| {
        stage.queue.read(stage.pool.alloc().unwrap(), file.at(0)).range(..8).submit().unwrap()
    });
    let pieces = stage.pieces::<3>();
    for index in [2, 0] {
        assert!(stage.queue.cancel(tickets[index]));
        assert_eq!(news(&mut stage.queue), NOTHING);
        assert_eq!(std::mem::take(&mut stage.scripts[0].get().cancelled), [pieces[index].id()]);
    }
    pieces.into_iter().for_each(|piece| assert_eq!(stage.finish(piece, 8), ["done 8"]));
}

#[test]
fn a_lost_file_refuses_requests_and_is_no_lost_peer() {
    let mut stage = Stage::new(true);
    let file = stage.open().unwrap();
    stage.queue.sync(file).submit().unwrap();
    let [piece] = stage.pieces();
    let error = Error::new(ErrorKind::System, "the disk has gone");
    assert_eq!(stage.report(move |reports| reports.lost(piece.peer(), error)), NOTHING);
    assert_eq!(stage.finish(piece, 0), ["done 0"]);
    assert_error(stage.queue.sync(file).submit(), ErrorKind::System, &["has gone"]);
}

#[test]
fn a_driver_may_put_its_system_call_off_only_while_an_event_is_waiting() {
    let mut stage = Stage::new(true);
    let file = stage.open().unwrap();
    for may_defer in [false, true] {
        stage.queue.read(stage.pool.alloc().unwrap(), file.at(0)).range(..8).submit().unwrap();
        assert_eq!(stage.scripts[0].get().may_defer, may_defer);
        stage.queue.read(stage.pool.alloc().unwrap(), file.at(0)).range(..0).submit().unwrap();
    }
    stage.pieces::<2>().into_iter().for_each(|piece| drop(stage.finish(piece, 8)));
}
