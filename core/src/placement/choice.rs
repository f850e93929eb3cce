//! Chooses the nodes for a kind of memory, from the figures that the firmware gives.

use super::{MemoryKind, NodeSet};
use crate::{Result, ensure, error};

/// A node that has memory, as the calling thread sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryNode {
    /// The system's number for it.
    pub id: u32,
    /// All its memory, used or not.
    pub capacity_bytes: u64,
    /// The rated bandwidth of reads from its best CPUs, in MB/s.
    pub bandwidth_mb_s: Option<u32>,
    /// The rated latency of reads from its best CPUs.
    pub latency_ns: Option<u32>,
    /// How far it is from the calling CPU, whose own node is at 10.
    pub distance: u32,
    /// Whether the calling CPU is one of its best.
    pub is_local: bool,
    /// Whether it has CPUs of its own.
    pub has_cpus: bool,
    /// Whether the calling thread may use it.
    pub is_allowed: bool,
}

impl MemoryKind {
    /// The nodes that serve this kind. `named` is what `MEMKIND_HBW_NODES` names, if it is set.
    #[doc(hidden)]
    pub fn choose(
        &self,
        nodes: impl Iterator<Item = MemoryNode> + Clone,
        named: Option<NodeSet>,
    ) -> Result<NodeSet> {
        let allowed = nodes.clone().filter(|node| node.is_allowed);
        let chosen = match self {
            Self::Default | Self::Interleaved | Self::File(_) => least(allowed, |_| ()),
            Self::HighBandwidth => return high_bandwidth(nodes, named),
            Self::LowLatency => least(allowed, |node| {
                // The rating of another socket's node says nothing about the way from here.
                let unrated = if node.has_cpus { 0 } else { u32::MAX };
                let latency = node.latency_ns.unwrap_or(unrated);
                (!node.is_local, node.is_local.then_some(latency), node.distance, latency)
            }),
            Self::HighCapacity => {
                // Nodes that are built alike differ by what the firmware and the kernel keep.
                let most = allowed.clone().map(|node| node.capacity_bytes).max().unwrap_or(0);
                nearest(allowed.filter(|node| node.capacity_bytes >= most - most / 8))
            }
            &Self::Node(id) => {
                let node = { nodes }.find(|node| node.id == id).ok_or(error!(
                    Unsupported,
                    "this machine has no node {} with memory; `rdmem info` lists its nodes", id
                ))?;
                ensure!(
                    node.is_allowed,
                    Denied,
                    "node {} is outside this thread's cpuset; add it to `cpuset.mems`",
                    id
                );
                Some(NodeSet::of([id]))
            }
        };
        chosen.ok_or(error!(
            Unsupported,
            "the system shows no memory nodes; use a kernel with NUMA and mount `/sys`, \
             or ask for default memory"
        ))
    }
}

impl NodeSet {
    /// Reads the value of `MEMKIND_HBW_NODES`, on a machine that has the `existing` nodes.
    #[doc(hidden)]
    pub fn named_by(value: &[u8], existing: &Self, allowed: &Self) -> Result<Self> {
        let named = str::from_utf8(value).ok().and_then(|text| Self::parse(text, allowed));
        let named = named.ok_or(error!(
            InvalidInput,
            "MEMKIND_HBW_NODES is not a list of nodes; write it like `1-3,5`, or unset it"
        ))?;
        match named.iter().find(|&node| !existing.contains(node)) {
            None => Ok(named),
            Some(node) => Err(error!(
                InvalidInput,
                "MEMKIND_HBW_NODES names node {}, which this machine lacks; correct it, or unset it",
                node
            )),
        }
    }
}

fn high_bandwidth(
    nodes: impl Iterator<Item = MemoryNode> + Clone,
    named: Option<NodeSet>,
) -> Result<NodeSet> {
    let dram = nodes.clone().filter(|node| node.has_cpus).filter_map(|node| node.bandwidth_mb_s);
    let dram = dram.max();
    let fast = nodes.filter(|node| match named {
        Some(named) => named.contains(node.id),
        None => node.bandwidth_mb_s.zip(dram).is_some_and(|(own, dram)| own / 2 >= dram),
    });
    if let Some(chosen) = nearest(fast.clone().filter(|node| node.is_allowed)) {
        return Ok(chosen);
    }
    Err(match ({ fast }.next(), named, dram) {
        (Some(node), ..) => error!(
            Denied,
            "the high-bandwidth memory, on node {}, is outside this thread's cpuset; \
             add it to `cpuset.mems`",
            node.id
        ),
        (None, Some(_), _) => error!(
            Unsupported,
            "MEMKIND_HBW_NODES names no node that has memory; correct it, or unset it"
        ),
        (None, None, Some(dram)) => error!(
            Unsupported,
            "this machine has no high-bandwidth memory: no node is rated at twice the {} MB/s of \
             its ordinary memory; name the nodes in MEMKIND_HBW_NODES, or use default memory",
            dram
        ),
        (None, None, None) => error!(
            Unsupported,
            "this machine shows no high-bandwidth memory: its firmware rates no bandwidths; \
             name the nodes in MEMKIND_HBW_NODES, or use default memory"
        ),
    })
}

fn nearest(nodes: impl Iterator<Item = MemoryNode>) -> Option<NodeSet> {
    least(nodes, |node| (node.distance, !node.is_local))
}

/// All the nodes that share the least key, unless there are no nodes.
fn least<K: Ord>(
    nodes: impl Iterator<Item = MemoryNode>,
    key: impl Fn(&MemoryNode) -> K,
) -> Option<NodeSet> {
    let keyed = nodes.map(|node| (key(&node), NodeSet::of([node.id])));
    let best = keyed.reduce(|best, next| match next.0.cmp(&best.0) {
        core::cmp::Ordering::Less => next,
        core::cmp::Ordering::Equal => (best.0, NodeSet::of(best.1.iter().chain(next.1.iter()))),
        core::cmp::Ordering::Greater => best,
    });
    best.map(|(_, nodes)| nodes)
}
