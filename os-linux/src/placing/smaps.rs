//! Learns the sizes of the pages in a range from `/proc/self/smaps`.

use std::ops::Range;

use super::text::{find_line, row};

/// The part of one accessible mapping that lies in the range asked for.
#[derive(Default)]
pub(super) struct Area {
    pub(super) range: Range<usize>,
    pub(super) page_bytes: usize,
    /// A mapping can reach past the range, so this is what must at least lie within it.
    pub(super) transparent_bytes: usize,
}

/// Visits the accessible parts of a range. Without `/proc` it visits nothing.
pub(super) fn each_area(within: &Range<usize>, mut visit: impl FnMut(&Area)) {
    let (mut area, mut outside_bytes) = (Area::default(), 0);
    find_line(format_args!("/proc/thread-self/smaps"), |line| {
        let bytes = |name| row(line, name).unwrap_or(0) as usize * 1024;
        match line.split_once(' ')? {
            ("KernelPageSize:", _) => area.page_bytes = bytes("KernelPageSize:"),
            (name @ ("AnonHugePages:" | "ShmemPmdMapped:" | "FilePmdMapped:"), _) => {
                area.transparent_bytes += bytes(name).saturating_sub(outside_bytes);
            }
            // This is a mapping's last line.
            ("VmFlags:", _) if !area.range.is_empty() && area.page_bytes > 0 => visit(&area),
            (addresses, rights) => {
                let (start, end) = addresses.split_once('-')?;
                let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
                let (start, end) = (start?, end?);
                let range = start.max(within.start)..end.min(within.end);
                outside_bytes = end - start - range.len();
                area = Area::default();
                area.range = if rights.starts_with("rw") { range } else { 0..0 };
                return (start >= within.end).then_some(());
            }
        }
        None
    });
}
