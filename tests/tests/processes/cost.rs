//! What the data path must not do.

use rdmem::mock::MockSource;
use rdmem::{Arena, Pages, Rights};
use rdmem_tests::counting::{self, Counting};
use rdmem_tests::process::{allow_only_calls, alone, in_forked_child};
use rdmem_tests::{Pair, Transport, done};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn operations_allocate_nothing_and_call_the_system_only_to_look_for_dead_peers() {
    let test = || {
        let mut pair = Pair::new(Transport::Shm);
        let (_window, remote) = pair.window(4096, Rights::all());
        let Pair { sender, target, to_target, to_sender, pool, .. } = &mut pair;
        let (mut out, mut into) = (
            sender.ring(pool.alloc().unwrap(), 64).unwrap(),
            target.ring(pool.alloc().unwrap(), 64).unwrap(),
        );
        out.connect(sender, *to_target, into.token()).unwrap();
        into.connect(target, *to_sender, out.token()).unwrap();
        // This arena's bookkeeping comes from the global allocator, so any more of it is counted.
        let arena = Arena::builder(Box::leak(Box::new(MockSource::new())), Pages::private())
            .build()
            .unwrap();
        let pool = arena.pool(4096).first_blocks(64).build().unwrap();
        let mut magazine = pool.magazine(8).unwrap();

        // Where the clock cannot be read in user space, that is a system call too.
        allow_only_calls(&[libc::SYS_epoll_pwait, libc::SYS_clock_gettime, libc::SYS_exit_group]);
        // SAFETY: it takes no pointer.
        let (allocations, heap) = (counting::allocations(), unsafe { libc::mallinfo2() }.uordblks);
        for round in 0..100_000u32 {
            sender.put_small(&round.to_ne_bytes(), remote.at(0)).unwrap();
            sender.put(magazine.alloc().unwrap(), remote.at(0)).notify(round).submit().unwrap();
            sender.get(pool.alloc().unwrap(), remote.at(0)).submit().unwrap();
            sender.fetch_add(remote.at(0), 1).submit().unwrap();
            sender.flush(*to_target).submit().unwrap();
            magazine.free(done(sender).take_buf().unwrap()).unwrap();
            (0..3).for_each(|_| _ = done(sender).result().unwrap());
            out.try_send(sender, b"message").unwrap();
            assert_eq!(into.try_recv(target, &mut [0; 8]).unwrap(), Some(7));
            while target.poll().or_else(|| sender.poll()).is_some() {}
        }
        // SAFETY: neither takes a pointer. Any other way out would need more system calls.
        unsafe {
            libc::_exit(
                (counting::allocations() != allocations || libc::mallinfo2().uordblks != heap)
                    .into(),
            )
        };
    };
    // The child has no other thread, whose allocations `mallinfo2` would count too.
    alone(|| in_forked_child(test));
}
