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
