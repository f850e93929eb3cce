//! Learns the sizes of the pages in a range from `/proc/self/smaps`.

use std::ops::Range;

use super::text::find_line;
use crate::mappings::{Area, Areas};

/// Visits the accessible parts of a range. Without `/proc` it visits nothing.
pub(super) fn each_area(within: &Range<usize>, mut visit: impl FnMut(&Area)) {
    let mut areas = Areas::new(within.clone());
    find_line(format_args!("/proc/thread-self/smaps"), |line| {
        areas.read(line).map_continue(|area| area.inspect(&mut visit)).break_value()
    });
}
