//! Estimates how much more memory the process can touch before the kernel's OOM killer acts.
//!
//! It does not use the global allocator, which may be the very thing that is growing.

use rdmem_core::Result;
use rdmem_core::internal::ensure;

use crate::Machine;
use crate::placing::text::{TEXT_BYTES, number, read};
use crate::rows::row;

/// Where one version of control groups keeps a group's figures.
struct Hierarchy {
    /// What precedes the group's path in `/proc/self/cgroup`, after the hierarchy's number.
    marker: &'static str,
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The rows of `memory.stat` that count page cache, which the kernel can take back.
    cache: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        marker: "",
        mount: "/sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        cache: ["inactive_file", "active_file"],
    },
    Hierarchy {
        marker: "memory",
        mount: "/sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cache: ["total_inactive_file", "total_active_file"],
    },
];

/// Left over for page tables, and for the rest of the process to carry on.
const MARGIN_BYTES: u64 = 8 << 20;

/// Fails if committing `bytes` would leave the machine, the control group or the nodes that we are
/// kept to without memory. `obeys_thread` says that the range has no NUMA policy of its own.
pub(crate) fn check(bytes: usize, obeys_thread: bool) -> Result<()> {
    let margin = MARGIN_BYTES + bytes as u64 / 256;
    let available = available_bytes("").saturating_sub(margin);
    ensure!(
        bytes as u64 <= available,
        OutOfMemory,
        "cannot commit {} bytes: the machine or the container has only {} to spare; \
         free some memory, or raise the container's limit",
        bytes,
        available
    );
    let Some(nodes) = Machine::new().confinement(obeys_thread) else { return Ok(()) };
    let available = Machine::new().spare_on(&nodes).saturating_sub(margin);
    ensure!(
        bytes as u64 <= available,
        OutOfMemory,
        "cannot commit {} bytes: the nodes that this thread is kept to have only {} to spare; \
         free some memory, or widen `cpuset.mems` or `numactl --membind`",
        bytes,
        available
    );
    Ok(())
}

/// The least of what the machine and each enclosing control group have left, under `root`.
pub(crate) fn available_bytes(root: &str) -> u64 {
    let text = &mut [0; TEXT_BYTES];
    let meminfo = read(format_args!("{root}/proc/meminfo"), text);
    let machine = meminfo.and_then(|text| row(text, "MemAvailable:"));
    let mut least = machine.map_or(u64::MAX, |kib| kib.saturating_mul(1024));
    for line in read(format_args!("{root}/proc/self/cgroup"), text).unwrap_or_default().lines() {
        let mut fields = line.splitn(3, ':').skip(1);
        let (Some(marker), Some(path)) = (fields.next(), fields.next()) else { continue };
        let Some(hierarchy) = HIERARCHIES.iter().find(|it| it.marker == marker) else { continue };
        let groups = std::iter::successors(Some(path.trim_end_matches('/')), |path| {
            Some(path.rsplit_once('/')?.0)
        });
        for group in groups {
            least = least.min(hierarchy.left_in(root, group, least).unwrap_or(u64::MAX));
        }
    }
    least
}

impl Hierarchy {
    /// What a group has left, if it has a limit that could bring the figure below `least`.
    fn left_in(&self, root: &str, group: &str, least: u64) -> Option<u64> {
        let (mount, text) = (self.mount, &mut [0; TEXT_BYTES]);
        let number = |file| number(format_args!("{root}{mount}{group}/{file}"));
        let unused = number(self.limit)?.saturating_sub(number(self.usage)?);
        let stat = (unused < least)
            .then(|| read(format_args!("{root}{mount}{group}/memory.stat"), text))??;
        Some(self.cache.iter().filter_map(|name| row(stat, name)).fold(unused, u64::saturating_add))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available(files: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in
            [("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n")].iter().chain(files)
        {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        available_bytes(root.path().to_str().unwrap())
    }

    #[test]
    fn without_a_control_group_the_machine_is_the_limit() {
        assert_eq!(available(&[]), 8_192_000);
    }

    #[test]
    fn an_enclosing_group_limits_and_its_page_cache_counts_as_spare() {
        let files = [
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "5000\n"),
            ("sys/fs/cgroup/job/memory.current", "4000\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon 3000\ninactive_file 200\nactive_file 30\n"),
        ];
        assert_eq!(available(&files), 1230);
    }

    #[test]
    fn a_version_1_container_sees_its_own_group_at_the_mount_point() {
        let files = [
            ("proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "100\n"),
            ("sys/fs/cgroup/memory/memory.stat", "total_inactive_file 5\n"),
        ];
        assert_eq!(available(&files), 605);
    }
}
