//! What the tests share.

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

pub mod counting;
mod pair;
pub mod process;
pub mod rig;
mod side;

use std::fmt::Debug;
use std::time::Duration;

pub use pair::{Pair, Transport};
use rdmem::{Buf, Done, Error, ErrorKind, Event, Pool, Queue, Window};
pub use side::Side;

/// Longer than anything should take, even on a loaded or emulated machine.
pub const LIMIT: Duration = Duration::from_secs(60);

/// Part of the system's words for a missing file.
pub const NOT_FOUND: &str = if cfg!(windows) { "(os error 2)" } else { "No such file" };

/// Bytes that differ with the seed and do not repeat.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Appends zlib's CRC-32, as an address or a token ends.
pub fn seal(body: Vec<u8>) -> Vec<u8> {
    let mut crc = u32::MAX;
    for bit in body.iter().flat_map(|byte| (0..8).map(move |place| u32::from(byte >> place & 1))) {
        crc = if crc & 1 == bit { crc >> 1 } else { crc >> 1 ^ 0xedb8_8320 };
    }
    [body, (!crc).to_le_bytes().to_vec()].concat()
}

/// A block that holds `pattern(seed, ..)`.
pub fn filled(pool: &Pool, seed: u64) -> Buf {
    let mut buf = pool.alloc().unwrap();
    fastrand::Rng::with_seed(seed).fill(buf.bytes_mut().unwrap());
    buf
}

/// A copy of all of a window.
pub fn contents(window: &Window) -> Vec<u8> {
    let mut bytes = vec![0; window.len()];
    window.read_at(0, &mut bytes).unwrap();
    bytes
}

/// The blocks of a pool that are not free.
pub fn blocks_out(pool: &Pool) -> usize {
    let stats = pool.stats();
    stats.blocks - stats.free_blocks
}

/// The next event, which must be a completion.
#[track_caller]
pub fn done(queue: &mut Queue) -> Done {
    match queue.wait(LIMIT).unwrap() {
        Event::Done(done) => done,
        other => panic!("expected a completion, not {other:?}"),
    }
}

/// Tries until `attempt` gives something, for up to [`LIMIT`].
#[track_caller]
pub fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = std::time::Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < LIMIT, "it did not happen in time");
        std::thread::yield_now();
    }
}

/// Waits until all that was submitted to `peer` has arrived. No other event may be waiting.
#[track_caller]
pub fn flush(queue: &mut Queue, peer: rdmem::Peer) {
    queue.flush(peer).submit().unwrap();
    done(queue).result().unwrap();
}

/// Asserts that a call failed with this kind, and with a message that has all these parts.
#[track_caller]
pub fn assert_error<T: Debug>(
    result: Result<T, impl Into<Error> + Debug>,
    kind: ErrorKind,
    parts: &[&str],
) {
    let error: Error = result.unwrap_err().into();
    assert_eq!(error.kind(), kind, "{error}");
    let text = error.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in: {text}");
    assert!(!text.contains('{'), "a mark was not filled in: {text}");
}

/// Zeroed memory that lives for ever, as a static array would.
pub fn static_slice(bytes: usize) -> &'static mut [u8] {
    vec![0; bytes].leak()
}

/// Guards a test that changes the machine, or needs what only the guest has.
pub fn assert_in_guest() {
    assert!(std::env::var_os("RDMEM_GUEST").is_some(), "run this with `tests/run guest`");
}

/// Runs a script that changes the guest, and asserts that this is the guest and that it passed.
pub fn guest_shell(script: &str) {
    assert_in_guest();
    let mut shell = std::process::Command::new("sh");
    let status = shell.args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin\n{script}")]).status();
    assert!(status.unwrap().success(), "{script}");
}

/// Gives a script to [`guest_shell`] when it is dropped.
#[derive(Debug)]
pub struct Finally(pub &'static str);

impl Drop for Finally {
    fn drop(&mut self) {
        guest_shell(self.0);
    }
}

/// Whether a test that needs this to work can run. If not, it says that the test is skipped, or
/// fails if `RDMEM_NO_SKIPS` is set, as it is in CI.
pub fn can_run<T>(trial: Result<T, Error>) -> bool {
    let Err(error) = trial else { return true };
    assert!(std::env::var_os("RDMEM_NO_SKIPS").is_none(), "{error}");
    let line = format!("skipped {}: {error}\n", std::thread::current().name().unwrap_or("a test"));
    // Unlike `eprintln`, this is not captured.
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
    false
}
