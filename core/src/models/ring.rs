//! The ring over shared memory: no slot is read early or overwritten early, and no wake-up is lost.

use core::time::Duration;

use super::machine::boot;
use super::{model, shadow, spawn};
use crate::Ring;

#[test]
fn messages_pass_through_one_slot_between_sleeping_ends() {
    model(2, || {
        let ([(mut sender, to_reader), (mut reader, to_sender)], pool) =
            boot(Ring::buf_bytes(1, 16));
        let [mut out, mut into] = [&mut sender, &mut reader].map(|queue| {
            let buf = pool.alloc().unwrap();
            shadow::track(buf.as_ptr(), buf.len());
            queue.ring(buf, 16).unwrap()
        });
        out.connect(&mut sender, to_reader, into.token()).unwrap();
        into.connect(&mut reader, to_sender, out.token()).unwrap();

        let thread = spawn(move || {
            (1..=2).for_each(|mark| out.send(&mut sender, &[mark; 4], Duration::MAX).unwrap());
            (out, sender)
        });
        for mark in 1..=2 {
            let mut message = [0; 4];
            assert_eq!(into.recv(&mut reader, &mut message, Duration::MAX).unwrap(), 4);
            assert_eq!(message, [mark; 4]);
        }
        thread.join().unwrap();
    });
}
