//! Parses the lines of `/proc/self/maps` and `/proc/self/smaps`.

use std::ops::{ControlFlow, Range};

use crate::rows::row;

#[derive(Debug, PartialEq)]
pub(crate) struct Mapping {
    pub(crate) range: Range<usize>,
    /// Even shared anonymous memory has one.
    pub(crate) has_file: bool,
}

impl Mapping {
    /// Reads a line of `maps`, which also heads each mapping in `smaps`. Returns its rights too.
    pub(crate) fn parse(line: &str) -> Option<(Self, &str)> {
        let mut fields = line.split_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
        let (range, rights) = (start?..end?, fields.next()?);
        let has_file = (fields.nth(1)?, fields.next()?) != ("00:00", "0");
        Some((Self { range, has_file }, rights))
    }
}

/// The part of one accessible mapping that lies in the range asked for.
#[derive(Default)]
pub(crate) struct Area {
    pub(crate) range: Range<usize>,
    pub(crate) page_bytes: usize,
    /// A mapping can reach past the range, so this is what must at least lie within it.
    pub(crate) transparent_bytes: usize,
}

/// Finds the accessible parts of a range in `smaps`.
pub(crate) struct Areas {
    within: Range<usize>,
    area: Area,
    /// How much of the mapping that has `area` lies outside the range.
    outside_bytes: usize,
}

impl Areas {
    pub(crate) fn new(within: Range<usize>) -> Self {
        Self { within, area: Area::default(), outside_bytes: 0 }
    }

    /// Takes the next line, and gives the area that it completes. It breaks once past the range.
    pub(crate) fn read(&mut self, line: &str) -> ControlFlow<(), Option<Area>> {
        let (name, _) = line.split_once(' ').unwrap_or_default();
        let bytes = || (row(line, name)? as usize).checked_mul(1024);
        let area = &mut self.area;
        match name {
            "KernelPageSize:" => area.page_bytes = bytes().unwrap_or(0),
            "AnonHugePages:" | "ShmemPmdMapped:" | "FilePmdMapped:" => {
                let inside_bytes = bytes().unwrap_or(0).saturating_sub(self.outside_bytes);
                area.transparent_bytes +=
                    inside_bytes.min(area.range.len() - area.transparent_bytes);
            }
            // This is a mapping's last line.
            "VmFlags:" if !area.range.is_empty() && area.page_bytes > 0 => {
                return ControlFlow::Continue(Some(std::mem::take(area)));
            }
            _ => match Mapping::parse(line) {
                Some((next, _)) if next.range.start >= self.within.end => {
                    return ControlFlow::Break(());
                }
                Some((Mapping { range, .. }, rights)) => {
                    let inside = range.start.max(self.within.start)..range.end.min(self.within.end);
                    self.outside_bytes = range.len() - inside.len();
                    *area = Area::default();
                    area.range = if rights.starts_with("rw") { inside } else { 0..0 };
                }
                None => {}
            },
        }
        ControlFlow::Continue(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// The range, page size and transparent bytes of each area.
    fn areas(within: Range<usize>, text: &str) -> Vec<(Range<usize>, usize, usize)> {
        let mut areas = Areas::new(within);
        let found = text.lines().map_while(|line| areas.read(line).continue_value()).flatten();
        found.map(|it| (it.range, it.page_bytes, it.transparent_bytes)).collect()
    }

    fn entry(mib: Range<usize>, rights: &str, page_kib: usize, transparent_kib: usize) -> String {
        let Range { start, end } = mib.start * MIB..mib.end * MIB;
        format!(
            "{start:x}-{end:x} {rights} 00000000 00:00 0 \nKernelPageSize:  {page_kib} kB\n\
             AnonHugePages:  {transparent_kib} kB\nVmFlags: rd wr\n"
        )
    }

    #[test]
    fn a_files_name_cannot_pass_for_the_fields_before_it() {
        let parse = |line| Mapping::parse(line).map(|(it, rights)| (it.range, rights, it.has_file));
        assert_eq!(parse("10-2f rw-p 0 00:00 0   [heap]"), Some((16..47, "rw-p", false)));
        assert_eq!(parse("10-2f r--s 0 00:01 0   /a 00:00 0"), Some((16..47, "r--s", true)));
        assert_eq!(parse("10-2f rw-p 0 00:00 7"), Some((16..47, "rw-p", true)));
        assert_eq!(parse("10-2f rw-p 0 00:00"), None);
    }

    #[test]
    fn areas_are_cut_to_the_range_and_count_only_huge_pages_that_must_lie_in_it() {
        let text = [
            entry(0..2, "rw-p", 4, 2048),
            entry(2..10, "rw-p", 4, 6144),
            entry(10..11, "---p", 4, 0),
            entry(11..12, "r--p", 4, 0),
            entry(12..16, "rw-s", 2048, 0),
            entry(16..18, "rw-p", 4, 0),
        ];
        assert_eq!(
            areas(4 * MIB..14 * MIB, &text.concat()),
            [(4 * MIB..10 * MIB, 4096, 4 * MIB), (12 * MIB..14 * MIB, 2 * MIB, 0)]
        );
    }

    #[test]
    fn huge_pages_of_shared_memory_and_of_files_count_too() {
        let rows = "ShmemPmdMapped:  2048 kB\nFilePmdMapped:  4096 kB\nVmFlags:";
        let text = entry(0..16, "rw-s", 4, 8192).replace("VmFlags:", rows);
        assert_eq!(areas(0..16 * MIB, &text), [(0..16 * MIB, 4096, 14 * MIB)]);
    }

    #[test]
    fn impossible_figures_give_no_more_than_the_area_has() {
        let text = [
            entry(Range { start: 3, end: 1 }, "rw-p", 4, 0),
            entry(3..4, "rw-p", usize::MAX, 0),
            entry(4..6, "rw-p", 4, usize::MAX >> 10),
        ];
        assert_eq!(areas(0..8 * MIB, &text.concat()), [(4 * MIB..6 * MIB, 4096, 2 * MIB)]);
    }
}
