//! Reads the kernel's text files without the global allocator, which may be what is growing.

use std::ffi::CStr;
use std::fmt::Arguments;
use std::io::Write;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

/// The most that the kernel puts in a file of `/sys`.
pub(crate) const TEXT_BYTES: usize = 4096;

/// Opens a path, for which rustix would allocate if it were long. A new file is private.
pub(crate) fn open(path: Arguments<'_>, flags: OFlags) -> Result<OwnedFd, Errno> {
    let text = &mut [0; TEXT_BYTES];
    write!(&mut text[..], "{path}\0").map_err(|_| Errno::NAMETOOLONG)?;
    let path = CStr::from_bytes_until_nul(text).map_err(|_| Errno::INVAL)?;
    retry_on_intr(|| rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR))
}

/// The start of a file.
pub(crate) fn read<'a>(path: Arguments<'_>, text: &'a mut [u8]) -> Option<&'a str> {
    let bytes = rustix::io::read(open(path, OFlags::RDONLY).ok()?, &mut *text).ok()?;
    str::from_utf8(&text[..bytes]).ok()
}

/// The number that is all of a file.
pub(crate) fn number(path: Arguments<'_>) -> Option<u64> {
    read(path, &mut [0; 32])?.trim().parse().ok()
}

/// The first answer that `visit` gives for a line of a file of any length. A line is cut short if
/// it is very long, or where it is not UTF-8.
pub(crate) fn find_line<T>(
    path: Arguments<'_>,
    mut visit: impl FnMut(&str) -> Option<T>,
) -> Option<T> {
    let file = open(path, OFlags::RDONLY).ok()?;
    let (mut chunk, mut line, mut len) = ([0; 2048], [0; TEXT_BYTES], 0);
    loop {
        let bytes = retry_on_intr(|| rustix::io::read(&file, &mut chunk)).ok();
        for &byte in &chunk[..bytes.filter(|&bytes| bytes > 0)?] {
            if byte == b'\n' {
                let start = line[..std::mem::take(&mut len)].utf8_chunks().next();
                if let Some(answer) = visit(start.map_or("", |start| start.valid())) {
                    return Some(answer);
                }
            } else if len < line.len() {
                line[len] = byte;
                len += 1;
            }
        }
    }
}
