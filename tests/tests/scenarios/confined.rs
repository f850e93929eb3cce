//! Two processes under a container's filter of system calls.

use std::io::{Read, Seek};
use std::os::fd::{AsFd, AsRawFd};

use rdmem_tests::process::{Other, deny_calls};
use rdmem_tests::{Side, contents, done, filled, flush, pattern};

/// What `work` writes to standard output and standard error. The process does nothing else.
fn output_of(work: impl FnOnce() + std::panic::UnwindSafe) -> String {
    let redirect = |to: &dyn AsRawFd, numbers: &[i32]| {
        // SAFETY: the standard descriptors stay open, and nothing owns them.
        assert!(numbers.iter().all(|&it| unsafe { libc::dup2(to.as_raw_fd(), it) } == it));
    };
    let (mut file, mut text) = (tempfile::tempfile().unwrap(), String::new());
    let stderr = std::io::stderr().as_fd().try_clone_to_owned().unwrap();
    redirect(&file, &[1, 2]);
    let outcome = std::panic::catch_unwind(work);
    redirect(&stderr, &[2]);
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    assert!(outcome.is_ok(), "{text}");
    text
}

fn put_and_get(other: &mut Other) {
    use libc::{SYS_pidfd_getfd, SYS_process_vm_readv, SYS_process_vm_writev, SYS_ptrace};
    deny_calls(&[SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd]);
    let mut side = Side::new("shm");
    let (peer, window) = (other.connect(&mut side.queue), side.expose(4096));
    let Side { queue, pool, .. } = &mut side;
    let remote = queue.import(peer, &other.swap(window.token())).unwrap();
    queue.put(filled(pool, 1), remote.at(0)).submit().unwrap();
    done(queue).result().unwrap();
    flush(queue, peer);
    queue.get(pool.alloc().unwrap(), remote.at(0)).submit().unwrap();
    assert!(done(queue).take_buf().unwrap().bytes().unwrap() == pattern(1, 4096));
    other.swap(b"");
    assert!(contents(&window) == pattern(1, 4096));
}

#[test]
fn two_confined_processes_put_and_get_and_print_nothing() {
    let confined = |test: &mut Other| {
        let text = output_of(std::panic::AssertUnwindSafe(|| put_and_get(test)));
        test.send(text.as_bytes());
    };
    let [mut first, mut second] = [(); 2].map(|()| Other::start(confined));
    // The addresses, the end of connecting, the tokens, and the end of the transfers.
    for _ in 0..4 {
        let messages = (first.receive(), second.receive());
        first.send(&messages.1);
        second.send(&messages.0);
    }
    assert_eq!(
        [first.receive(), second.receive()].map(|it| String::from_utf8(it).unwrap()),
        [""; 2]
    );
    [first, second].into_iter().for_each(Other::join);
}
