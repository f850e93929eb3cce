//! Reads the machine's memory nodes from its firmware's tables, and its free memory from Windows.
#![expect(unsafe_code)]

use std::ptr;
use std::sync::OnceLock;

use rdmem_core::internal::{Firmware, ensure};
use rdmem_core::{MemoryKind, MemoryNode, NodeSet, PageSize, Result};
use rdmem_os_common::errors::no_such_pages;
use windows_sys::Win32::System::Kernel::PROCESSOR_NUMBER;
use windows_sys::Win32::System::Memory::GetLargePageMinimum;
use windows_sys::Win32::System::SystemInformation::{
    ACPI, GROUP_AFFINITY, GetSystemFirmwareTable, GlobalMemoryStatusEx, MEMORYSTATUSEX,
};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcessorNumberEx, GetNumaAvailableMemoryNodeEx, GetNumaHighestNodeNumber,
    GetNumaNodeProcessorMaskEx, GetNumaProcessorNodeEx, GetNumaProximityNodeEx,
};

use super::whole::enable_privilege;
use crate::os::PAGE_BYTES;

/// What this machine's memory is like now, as the calling thread sees it.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Machine;

impl Machine {
    /// The machine that this process runs on.
    pub const fn new() -> Self {
        Self
    }

    /// The nodes that have memory, lowest first. Windows has numbers of its own for them, which
    /// need not be the firmware's.
    pub fn nodes(self) -> impl Iterator<Item = MemoryNode> + Clone {
        let (firmware, highest, home) = (firmware(), highest_node(), home_node());
        let node_of = move |domain| if highest == 0 { Some(0) } else { node_of_domain(domain) };
        let unrated = move |id| {
            let mut node = MemoryNode::default();
            node.capacity_bytes =
                if highest == 0 { status().ullTotalPhys } else { available_on(id) };
            (node.id, node.has_cpus, node.is_allowed) = (id, highest == 0 || has_cpus(id), true);
            (node.is_local, node.distance) = (id == home, if id == home { 10 } else { 20 });
            node
        };
        firmware.renumbered(home, highest, node_of, unrated)
    }

    /// The nodes that an arena of this kind would take its memory from, if it were built now.
    pub fn choose(self, kind: &MemoryKind) -> Result<NodeSet> {
        let (existing, allowed) =
            (NodeSet::of(0..=highest_node()), NodeSet::of(self.nodes().map(|node| node.id)));
        let named =
            std::env::var_os("MEMKIND_HBW_NODES").filter(|_| *kind == MemoryKind::HighBandwidth);
        let named = named.map(|it| NodeSet::named_by(it.as_encoded_bytes(), &existing, &allowed));
        kind.choose(self.nodes(), named.transpose()?)
    }

    /// The bytes in a page of this size, or why this process can have no such pages. For large
    /// ones it turns on the process's `SeLockMemoryPrivilege`.
    pub fn page_bytes(self, size: PageSize) -> Result<usize> {
        ensure!(
            size != PageSize::Transparent,
            Unsupported,
            "Windows has no transparent huge pages; ask for another size"
        );
        let Some(bytes) = size.pooled_bytes() else { return Ok(PAGE_BYTES) };
        // SAFETY: it takes no pointer.
        if !(1..=bytes).contains(&unsafe { GetLargePageMinimum() }) {
            return Err(no_such_pages(bytes));
        }
        enable_privilege().map(|()| bytes)
    }

    /// Always `None`: Windows keeps no pool of large pages, and makes them from free memory.
    pub fn free_pages(self, _size: PageSize) -> Option<u64> {
        None
    }

    /// About how much more this process can commit before memory or a commit limit runs out.
    pub fn spare_bytes(self) -> u64 {
        let status = status();
        status.ullAvailPhys.min(status.ullAvailPageFile)
    }
}

/// What these nodes have free or can take back from the file cache.
pub(super) fn spare_on(nodes: &NodeSet) -> u64 {
    if highest_node() == 0 { status().ullAvailPhys } else { nodes.iter().map(available_on).sum() }
}

/// A table that the firmware lacks is empty.
fn firmware() -> Firmware<'static> {
    static TABLES: OnceLock<[Vec<u8>; 3]> = OnceLock::new();
    let read = |name: &[u8; 4]| {
        let name = u32::from_le_bytes(*name);
        // SAFETY: the first call only gives the length, and the second gets a buffer of its own length.
        unsafe {
            let length = GetSystemFirmwareTable(ACPI, name, ptr::null_mut(), 0);
            let mut table = vec![0; length as usize];
            let read = GetSystemFirmwareTable(ACPI, name, table.as_mut_ptr(), length);
            if read == length { table } else { Vec::new() }
        }
    };
    let [srat, hmat, slit] = TABLES.get_or_init(|| [b"SRAT", b"HMAT", b"SLIT"].map(read));
    Firmware { srat, hmat, slit }
}

fn status() -> MEMORYSTATUSEX {
    let mut status =
        MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the pointer is to a local, which states its length.
    unsafe { GlobalMemoryStatusEx(&mut status) };
    status
}

fn highest_node() -> u32 {
    let mut highest = 0;
    // SAFETY: the pointer is to a local.
    unsafe { GetNumaHighestNodeNumber(&mut highest) };
    highest
}

fn home_node() -> u32 {
    let (mut processor, mut node) = (PROCESSOR_NUMBER::default(), 0);
    if highest_node() > 0 {
        // SAFETY: each pointer is to a local.
        unsafe {
            GetCurrentProcessorNumberEx(&mut processor);
            GetNumaProcessorNodeEx(&processor, &mut node);
        }
    }
    node.into()
}

fn node_of_domain(domain: u32) -> Option<u32> {
    let mut node = 0;
    // SAFETY: the pointer is to a local.
    (unsafe { GetNumaProximityNodeEx(domain, &mut node) } != 0).then_some(node.into())
}

fn has_cpus(node: u32) -> bool {
    let mut cpus = GROUP_AFFINITY::default();
    // SAFETY: the pointer is to a local.
    unsafe { GetNumaNodeProcessorMaskEx(node as u16, &mut cpus) };
    cpus.Mask != 0
}

fn available_on(node: u32) -> u64 {
    let mut bytes = 0;
    // SAFETY: the pointer is to a local.
    unsafe { GetNumaAvailableMemoryNodeEx(node as u16, &mut bytes) };
    bytes
}
