//! Random requests against a vector.

use rdmem_tests::{done, pattern};

use crate::{BOTH, Rig, bytes_of};

crate::over_drivers!(all: random_batches_agree_with_a_vector);

/// Pieces that overlap neither in a buffer of 8,000 bytes nor in the file, and often touch there.
fn pieces(rng: &mut fastrand::Rng) -> Vec<(usize, usize, u64)> {
    let (mut places, mut offset) = (Vec::from_iter(0..40), rng.u64(..20_000));
    rng.shuffle(&mut places);
    let piece = |place: &usize| {
        let (len, at) = (rng.usize(1..=200), offset + rng.u64(..4).saturating_sub(2) * 50);
        offset = at + len as u64;
        (place * 200, len, at)
    };
    let mut pieces = Vec::from_iter(places.iter().map(piece));
    pieces.truncate(rng.usize(1..=40));
    pieces.rotate_left(rng.usize(..2));
    pieces
}

fn random_batches_agree_with_a_vector(driver: &'static str) {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (window, segments) = (rng.usize(1..6), 1 << rng.u32(..5));
        let mut rig =
            Rig::with(driver, |queue| queue.pieces_in_flight(window).max_segments(segments));
        let (file, mut model) = (rig.file(b"", BOTH), Vec::new());
        for _ in 0..60 {
            let (pieces, base, mut memory) =
                (pieces(&mut rng), rng.usize(..100), pattern(rng.u64(..), 8000));
            let (batch, is_write) = (rig.batch(&memory, pieces.clone()), rng.u32(..3) == 0);
            let (mut moved, mut end) = (0, None::<u64>);
            for (start, len, at) in
                pieces.into_iter().map(|(start, len, at)| (start, len, base + at as usize))
            {
                if is_write {
                    model.resize(model.len().max(at + len), 0);
                    model[at..][..len].copy_from_slice(&memory[start..][..len]);
                }
                let there = model.get(at..).map_or(&[][..], |rest| &rest[..len.min(rest.len())]);
                memory[start..][..there.len()].copy_from_slice(there);
                moved += there.len() as u64;
                let ended = (there.len() < len).then_some((at + there.len()) as u64);
                end = end.into_iter().chain(ended).min();
            }
            let at = file.at(base as u64);
            if is_write { rig.queue.write(batch, at) } else { rig.queue.read(batch, at) }
                .submit()
                .unwrap();
            let done = done(&mut rig.queue);
            assert_eq!((done.result().unwrap(), done.end_of_file()), (moved, end), "seed {seed}");
            assert!(bytes_of(done) == memory, "seed {seed}");
            if rng.u32(..10) == 0 {
                model.truncate(rng.usize(..=model.len()));
                std::fs::write(rig.path(), &model).unwrap();
            }
        }
        assert!(rig.on_disk() == model, "seed {seed}");
    }
}
