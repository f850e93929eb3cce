//! What a process holds of the system's resources.

use std::fs::{read_dir, read_to_string};

/// Each row's name, and by how much it may rise after the warm-up. The C library's allocator and
/// the threads of the file driver keep some pages and mappings, as many as their busiest moment took.
const ROWS: [(&str, u64); 4] =
    [("KiB of memory", 2048), ("KiB pinned", 0), ("mappings", 16), ("descriptors", 0)];

#[derive(Clone, Copy)]
pub(super) struct Usage([u64; ROWS.len()]);

impl Usage {
    pub(super) fn of(process: u32) -> Self {
        let read = |name: &str| read_to_string(format!("/proc/{process}/{name}")).unwrap();
        let status = read("status");
        let kib = |row: &str| -> u64 {
            let figure = status.lines().find_map(|line| line.strip_prefix(row)).unwrap();
            figure.trim_end_matches("kB").trim().parse().unwrap()
        };
        Self([
            ["RssAnon:", "RssShmem:", "VmSwap:", "VmPTE:"].map(kib).iter().sum(),
            kib("VmPin:"),
            read("maps").lines().count() as u64,
            read_dir(format!("/proc/{process}/fd")).unwrap().count() as u64,
        ])
    }

    /// Describes the first row that has risen too far.
    pub(super) fn growth_since(&self, before: &Self) -> Option<String> {
        let mut rows = ROWS.iter().zip(before.0).zip(self.0);
        let (((name, _), before), now) = rows.find(|((row, before), now)| *now > before + row.1)?;
        Some(format!("the count of {name} has grown from {before} to {now}"))
    }
}

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let rows = ROWS.iter().zip(self.0).map(|((name, _), count)| format!("{count} {name}"));
        f.write_str(&rows.collect::<Vec<_>>().join(", "))
    }
}

/// A line for each mapping that holds 128 KiB or more, for finding what has grown.
pub(super) fn large_mappings(process: u32) -> String {
    let (mut report, mut name, mut resident) = (String::new(), "", 0);
    let smaps = read_to_string(format!("/proc/{process}/smaps")).unwrap();
    for line in smaps.lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            ["Rss:", kib, _] => resident = kib.parse().unwrap(),
            ["AnonHugePages:", huge, _] if resident >= 128 => {
                report += &format!("\n{resident} KiB, {huge} in huge pages: {name}");
            }
            [first, ..] if !first.ends_with(':') => name = line,
            _ => {}
        }
    }
    report
}

/// Gives back the free pages of the C library's heap. The kernel would in time fill the holes in
/// again to make huge pages, which would look like a leak. Other mappings keep their setting.
#[cfg(target_env = "gnu")]
pub(super) fn trim_malloc() {
    let maps = read_to_string("/proc/self/maps").unwrap();
    for line in maps.lines().filter(|line| line.ends_with("[heap]")) {
        let mut words = line.split(['-', ' ']).map(|hex| usize::from_str_radix(hex, 16).unwrap());
        let (start, end) = (words.next().unwrap(), words.next().unwrap());
        // SAFETY: this advice changes no byte. It fails where there are no huge pages to keep out.
        unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_NOHUGEPAGE) };
    }
    // SAFETY: it takes no pointer.
    unsafe { libc::malloc_trim(0) };
}
