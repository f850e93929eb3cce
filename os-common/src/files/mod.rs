//! What the drivers for files share.

mod threads;

use rdmem_core::driver::{DriverInfo, FileName, Op, Piece, PieceId, Reports};
use rdmem_core::internal::{ensure, error};
use rdmem_core::{Error, Result};
pub use threads::{BlockingFile, Threads};

/// Far below what one call takes, so that a cancel need not wait for gigabytes.
const MAX_PIECE_BYTES: usize = 32 << 20;

/// For a file system that does direct I/O and does not say what it needs.
pub const USUAL_ALIGN: usize = 4096;

/// What came of a piece: the bytes moved or the error, or `None` if it is to be offered again.
pub type Answer = Option<Result<usize>>;

/// The info of a driver for files.
pub fn info(name: &'static str, id: u16, priority: u8) -> DriverInfo {
    let mut info = DriverInfo::new(name, id);
    (info.priority, info.max_piece_bytes, info.for_files) = (priority, MAX_PIECE_BYTES, true);
    info
}

/// Passes an answer on to the queue.
#[inline]
pub fn report(reports: &mut Reports<'_>, piece: PieceId, answer: Answer) {
    match answer {
        Some(result) => reports.finish(piece, result),
        None => reports.put_back(piece),
    }
}

/// The error of a piece, which still lacks the system's code.
#[cold]
pub fn failure(piece: &Piece, is_full: bool) -> Error {
    let (bytes, offset) = (piece.bytes(), piece.offset());
    match piece.op() {
        Op::Read => error!(
            System,
            "cannot read {} bytes at offset {}: {os}; check the file and its disk", bytes, offset
        ),
        Op::Write if is_full => error!(
            Exhausted,
            "cannot write {} bytes at offset {}: {os}; free some space, or raise the quota",
            bytes,
            offset
        ),
        Op::Write => error!(
            System,
            "cannot write {} bytes at offset {}: {os}; check the file and its disk or reader",
            bytes,
            offset
        ),
        _ => error!(
            System,
            "cannot sync the file: {os}; what was written may be lost, so check the disk and write it again"
        ),
    }
}

/// It still lacks the system's code.
pub fn cannot_open() -> Error {
    error!(System, "cannot open the file: {os}; check the path and its permissions")
}

/// For a path that is a folder.
pub fn is_a_folder() -> Error {
    error!(InvalidInput, "the path is a folder; name a file")
}

/// For `FileMode::DIRECT` on a file that cannot have it.
pub fn no_direct_io() -> Error {
    error!(Unsupported, "this file has no direct I/O; leave that out, or use a disk's file system")
}

/// Checks a descriptor or a handle that the user has opened.
pub fn check_adopted(allows_mode: bool, would_append: bool) -> Result<()> {
    ensure!(
        allows_mode,
        Denied,
        "the descriptor or handle is not open for that mode; open it so, or ask for less"
    );
    ensure!(
        !would_append,
        InvalidInput,
        "a descriptor or handle that appends would ignore each write's offset; open the file \
         without that"
    );
    Ok(())
}

/// Leaves an `ime:` path to its own driver.
pub fn check_is_the_kernels(name: FileName<'_>) -> Result<()> {
    ensure!(
        !matches!(name, FileName::Path(path) if path.starts_with(b"ime:")),
        Unreachable,
        "an `ime:` path needs the driver `ime`; build rdmem with that feature and use it, or write \
         `./ime:` for a plain file"
    );
    Ok(())
}
