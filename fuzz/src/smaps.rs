//! The kernel's lists of a process's mappings.

use std::fmt::Write;

use crate::input::Input;
use crate::mappings::{Areas, Mapping};

const ROWS: [&str; 5] =
    ["KernelPageSize:", "AnonHugePages:", "ShmemPmdMapped:", "FilePmdMapped:", "VmFlags:"];

/// Lines of the right shape with any numbers, among any text.
pub fn run(bytes: &[u8]) {
    let (mut input, mut text) = (Input(bytes), String::new());
    let within = input.edge() as usize..input.edge() as usize;
    while !input.0.is_empty() {
        match input.below(ROWS.len() + 2) {
            0 => text += &heading(&mut input),
            1 => text += &any_text(&mut input),
            row => writeln!(text, "{}  {} kB", ROWS[row - 2], input.edge()).unwrap(),
        }
    }
    let mut areas = Areas::new(within.clone());
    for area in text.lines().map_while(|line| areas.read(line).continue_value()).flatten() {
        assert!(within.start <= area.range.start && area.range.end <= within.end);
        assert!(!area.range.is_empty() && area.page_bytes > 0);
        assert!(area.transparent_bytes <= area.range.len());
    }
}

fn any_text(input: &mut Input<'_>) -> String {
    let len = input.below(40);
    String::from_utf8_lossy(input.take(len)).into_owned()
}

/// A mapping's first line, which must read back as it was written, whatever its file is called.
fn heading(input: &mut Input<'_>) -> String {
    let (start, end) = (input.edge() as usize, input.edge() as usize);
    let rights = ["rw-p", "rw-s", "r-xp", "---p"][input.below(4)];
    let (major, minor, inode) = (input.below(2), input.below(2), input.edge());
    let name = any_text(input).replace('\n', "\\012");
    let line = format!("{start:08x}-{end:08x} {rights} 0 {major:02x}:{minor:02x} {inode} {name}\n");
    let mapping = Mapping { range: start..end, has_file: (major, minor, inode) != (0, 0, 0) };
    assert_eq!(Mapping::parse(&line), Some((mapping, rights)));
    line
}
