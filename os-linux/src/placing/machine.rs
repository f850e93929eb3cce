//! Reads the machine's memory nodes and huge pages from `/sys` and `/proc`.

use rdmem_core::internal::{ensure, error};
use rdmem_core::{MemoryKind, MemoryNode, NodeSet, PageSize, Result};
use rdmem_os_common::errors::no_such_pages;
use rustix::fs::OFlags;

use super::numa;
use super::text::{TEXT_BYTES, find_line, number, open, read};
use crate::rows::row;

const NODES: &str = "/sys/devices/system/node";

/// What this machine's memory is like now, as the calling thread sees it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Machine {
    root: &'static str,
}

impl Machine {
    /// The machine that this process runs on.
    pub const fn new() -> Self {
        Self { root: "" }
    }

    /// A machine that the `sys` and `proc` folders in `root` describe.
    #[cfg(feature = "mock")]
    #[doc(hidden)]
    pub const fn under(root: &'static str) -> Self {
        Self { root }
    }

    /// The nodes that have memory, lowest first. A kernel without NUMA shows none.
    pub fn nodes(self) -> impl Iterator<Item = MemoryNode> + Clone {
        let (root, cpu) = (self.root, rustix::thread::sched_getcpu());
        let (online, with_cpus) = (self.list("online"), self.list("has_cpu"));
        let has_us = |id: &u32| exists(format_args!("{root}{NODES}/node{id}/cpu{cpu}"));
        let (home, allowed) = (online.iter().find(has_us).unwrap_or(0), self.allowed());
        self.list("has_memory").iter().map(move |id| {
            let (text, mut node) = (&mut [0; TEXT_BYTES], MemoryNode::default());
            let folder = format_args!("{root}{NODES}/node{id}");
            let kib =
                read(format_args!("{folder}/meminfo"), text).and_then(|it| row(it, "MemTotal:"));
            node.capacity_bytes = kib.unwrap_or(0).saturating_mul(1024);
            // Class 1 rates a node from CPUs only, and class 0 from GPUs and NICs too.
            let class = u8::from(exists(format_args!("{folder}/access1")));
            let best = format_args!("{folder}/access{class}/initiators");
            let rating = |name| number(format_args!("{best}/{name}"))?.try_into().ok();
            node.bandwidth_mb_s = rating("read_bandwidth").filter(|&figure| figure > 0);
            node.latency_ns = rating("read_latency").filter(|&figure| figure > 0);
            node.is_local = id == home || exists(format_args!("{best}/node{home}"));
            let distances = read(format_args!("{root}{NODES}/node{home}/distance"), text);
            let mut distances = online.iter().zip(distances.unwrap_or_default().split_whitespace());
            let distance = distances.find(|&(to, _)| to == id).and_then(|(_, it)| it.parse().ok());
            node.distance = distance.unwrap_or(u8::MAX.into());
            (node.id, node.has_cpus, node.is_allowed) =
                (id, with_cpus.contains(id), allowed.contains(id));
            node
        })
    }

    /// The nodes that an arena of this kind would take its memory from, if it were built now.
    pub fn choose(self, kind: &MemoryKind) -> Result<NodeSet> {
        let check = |value: &[u8]| NodeSet::named_by(value, &self.list("online"), &self.allowed());
        let named = (*kind == MemoryKind::HighBandwidth).then(|| numa::with_hbw_variable(check));
        kind.choose(self.nodes(), named.flatten().transpose()?)
    }

    /// The bytes in a page of this size, or why the machine has no such pages.
    pub fn page_bytes(self, size: PageSize) -> Result<usize> {
        if let Some(bytes) = size.pooled_bytes() {
            let pages = self.pool(bytes, "nr_hugepages").ok_or(no_such_pages(bytes))?;
            ensure!(
                pages > 0 || self.pool(bytes, "nr_overcommit_hugepages").is_some_and(|it| it > 0),
                OutOfMemory,
                "the kernel keeps no huge pages of {} bytes; as root, write how many it should keep \
                 to /sys/kernel/mm/hugepages/hugepages-{}kB/nr_hugepages",
                bytes,
                bytes >> 10
            );
            return Ok(bytes);
        }
        if size != PageSize::Transparent {
            return Ok(rustix::param::page_size());
        }
        let path = format_args!("{}/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", self.root);
        number(path).map(|bytes| bytes as usize).ok_or(error!(
            Unsupported,
            "this kernel has no transparent huge pages; ask for another size"
        ))
    }

    /// The pages of 2 MiB or 1 GiB that nobody has taken or reserved. Other sizes have no pool.
    pub fn free_pages(self, size: PageSize) -> Option<u64> {
        let bytes = size.pooled_bytes()?;
        let reserved = self.pool(bytes, "resv_hugepages").unwrap_or(0);
        Some(self.pool(bytes, "free_hugepages")?.saturating_sub(reserved))
    }

    /// About how much more this thread can commit before the machine, its container or the nodes
    /// that it may use run out.
    pub fn spare_bytes(self) -> u64 {
        let confined = self.confinement(true).map_or(u64::MAX, |nodes| self.spare_on(&nodes));
        crate::headroom::available_bytes(self.root).min(confined)
    }

    /// The nodes that this thread is kept to, unless it may use all. A range that has a policy of
    /// its own does not obey that of the thread.
    pub(crate) fn confinement(self, obeys_thread: bool) -> Option<NodeSet> {
        let all = self.list("has_memory");
        all.iter().nth(1)?;
        let (allowed, bound) = (self.allowed(), obeys_thread.then(numa::bound_nodes).flatten());
        let usable = |&id: &u32| allowed.contains(id) && bound.is_none_or(|it| it.contains(id));
        Some(NodeSet::of(all.iter().filter(usable))).filter(|usable| *usable != all)
    }

    /// What these nodes have free or can take back from the page cache, above the kernel's floor.
    pub(crate) fn spare_on(self, nodes: &NodeSet) -> u64 {
        let (root, text) = (self.root, &mut [0; TEXT_BYTES]);
        let floor = number(format_args!("{root}/proc/sys/vm/min_free_kbytes")).unwrap_or(0);
        let meminfo = read(format_args!("{root}/proc/meminfo"), text);
        let machine = meminfo.and_then(|it| row(it, "MemTotal:")).unwrap_or(0).max(1);
        let spare_kib = |id| {
            let meminfo = read(format_args!("{root}{NODES}/node{id}/meminfo"), text);
            let kib = |name| meminfo.and_then(|it| row(it, name)).unwrap_or(0);
            // The kernel shares its floor out by size and reclaims from 1.5 times that. It also
            // keeps up to a 256th of a node for the low zones.
            let share = floor.saturating_mul(2).saturating_mul(kib("MemTotal:")) / machine;
            let rows = ["MemFree:", "Active(file):", "Inactive(file):"].map(kib);
            let spare = rows.into_iter().fold(0, u64::saturating_add);
            spare.saturating_sub(share).saturating_sub(kib("MemTotal:") / 256)
        };
        nodes.iter().map(spare_kib).fold(0, u64::saturating_add).saturating_mul(1024)
    }

    /// The nodes of this thread's cpuset. A kernel without cpusets allows all.
    fn allowed(self) -> NodeSet {
        let list = |line: &str| {
            NodeSet::parse(line.strip_prefix("Mems_allowed_list:")?, &NodeSet::default())
        };
        find_line(format_args!("{}/proc/thread-self/status", self.root), list)
            .unwrap_or_else(|| self.list("has_memory"))
    }

    fn list(self, name: &str) -> NodeSet {
        let (none, text) = (NodeSet::default(), &mut [0; TEXT_BYTES]);
        let list = read(format_args!("{}{NODES}/{name}", self.root), text);
        list.and_then(|list| NodeSet::parse(list, &none)).unwrap_or(none)
    }

    fn pool(self, page_bytes: usize, name: &str) -> Option<u64> {
        let (root, kib) = (self.root, page_bytes >> 10);
        number(format_args!("{root}/sys/kernel/mm/hugepages/hugepages-{kib}kB/{name}"))
    }
}

fn exists(path: std::fmt::Arguments<'_>) -> bool {
    open(path, OFlags::PATH).is_ok()
}
