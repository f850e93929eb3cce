//! The parser of ACPI tables, which gives Windows its kinds of memory.

use rdmem::internal::Firmware;
use rdmem::{MemoryKind, MemoryNode};

const GIB: u64 = 1 << 30;

/// Little-endian fields, each given as a value and a length.
fn fields(fields: &[(u64, usize)]) -> Vec<u8> {
    let bytes =
        |&(value, len): &(u64, usize)| value.to_le_bytes().into_iter().chain([0; 64]).take(len);
    fields.iter().flat_map(bytes).collect()
}

fn table(header_bytes: usize, body: &[Vec<u8>]) -> Vec<u8> {
    let body = body.concat();
    let length = (header_bytes + body.len()) as u64;
    [fields(&[(0, 4), (length, 4), (2, header_bytes - 8)]), body].concat()
}

/// Domains 0 and 1 have processors and DRAM, and 4 and 5 are the high-bandwidth memory of each.
fn two_sockets() -> [Vec<u8>; 3] {
    let cpu = |domain| fields(&[(2, 1), (24, 3), (domain, 8), (1, 12)]);
    let memory =
        |domain, bytes, flags| fields(&[(1, 1), (40, 1), (domain, 14), (bytes, 12), (flags, 12)]);
    let ranges =
        [(0, 2, 1), (0, 62, 1), (1, 64, 1), (1, 512, 3), (4, 16, 1), (5, 16, 1), (6, 9, 0)];
    let ranges = ranges.map(|(domain, gib, flags)| memory(domain, gib * GIB, flags));
    let matrix = |kind, unit, entries: [u64; 8]| {
        let head = fields(&[(1, 4), (72, 4), (0, 1), (kind, 3), (2, 4), (4, 8), (unit, 8)]);
        let domains = fields(&[0, 1, 0, 1, 4, 5].map(|it| (it, 4)));
        [head, domains, fields(&entries.map(|it| (it, 2)))].concat()
    };
    let latency = matrix(1, 1000, [90, 140, 110, 160, 140, 90, 160, 110]);
    let bandwidth = matrix(4, 1000, [200, 50, 800, 50, 50, 200, 50, 800]);
    [table(48, &[cpu(0), cpu(1), ranges.concat()]), table(40, &[latency, bandwidth]), Vec::new()]
}

fn firmware([srat, hmat, slit]: &[Vec<u8>; 3]) -> Firmware<'_> {
    Firmware { srat, hmat, slit }
}

fn chosen(kind: MemoryKind, nodes: impl Iterator<Item = MemoryNode> + Clone) -> Vec<u32> {
    kind.choose(nodes, None).map_or(Vec::new(), |set| set.iter().collect())
}

#[test]
fn each_socket_gets_its_own_high_bandwidth_memory() {
    let tables = two_sockets();
    let figures = |it: MemoryNode| {
        (it.id, it.capacity_bytes / GIB, it.bandwidth_mb_s.unwrap(), it.latency_ns.unwrap())
    };
    assert_eq!(
        Vec::from_iter(firmware(&tables).nodes(0).map(figures)),
        [(0, 64, 200_000, 90), (1, 64, 200_000, 90), (4, 16, 800_000, 110), (5, 16, 800_000, 110)]
    );
    for home in [0, 1] {
        assert_eq!(chosen(MemoryKind::HighBandwidth, firmware(&tables).nodes(home)), [4 + home]);
        assert_eq!(chosen(MemoryKind::LowLatency, firmware(&tables).nodes(home)), [home]);
    }
}

#[test]
fn a_system_may_renumber_domains_and_memory_that_it_merges_with_dram_is_not_high_bandwidth() {
    let (tables, unrated) = (two_sockets(), |_| MemoryNode::default());
    let packed = |domain| [1, 0, 5, 4].iter().position(|&it| it == domain).map(|it| it as u32);
    let nodes = firmware(&tables).renumbered(0, 3, packed, unrated);
    assert_eq!(chosen(MemoryKind::HighBandwidth, nodes), [2]);
    let merged = firmware(&tables).renumbered(0, 1, |domain| Some(domain % 2), unrated);
    assert!(merged.clone().all(|node| node.capacity_bytes == 80 * GIB));
    assert_eq!(chosen(MemoryKind::HighBandwidth, merged), []);
}

#[test]
fn tables_that_are_cut_or_damaged_give_no_more_nodes_than_they_have_records() {
    let mut dice = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut tables = two_sockets();
        tables[2] = table(36, &[fields(&[(6, 8)]), vec![20; 36]]);
        for table in &mut tables {
            (0..dice.usize(..4)).for_each(|_| *dice.choice(&mut *table).unwrap() = dice.u8(..));
            table.truncate(dice.usize(..2 * table.len()));
        }
        assert!(firmware(&tables).nodes(0).count() <= tables[0].len().saturating_sub(48) / 32);
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn the_guests_tables_give_what_its_kernel_reads_from_them() {
    let read = |name| std::fs::read(format!("/sys/firmware/acpi/tables/{name}"));
    let tables = [read("SRAT").unwrap(), read("HMAT").unwrap(), read("SLIT").unwrap_or_default()];
    let (ours, kernels) = (firmware(&tables).nodes(0), rdmem::Machine::new().nodes());
    assert_eq!((ours.clone().count(), kernels.clone().count()), (3, 3));
    for (mut ours, kernels) in ours.clone().zip(kernels) {
        // The kernel leaves out what it keeps for itself.
        assert!(
            (ours.capacity_bytes / 10 * 8..=ours.capacity_bytes).contains(&kernels.capacity_bytes)
        );
        ours.capacity_bytes = kernels.capacity_bytes;
        assert_eq!(ours, kernels);
    }
    for kind in [MemoryKind::HighBandwidth, MemoryKind::LowLatency, MemoryKind::HighCapacity] {
        let kernels = Vec::from_iter(rdmem::Machine::new().choose(&kind).unwrap().iter());
        assert_eq!(chosen(kind, ours.clone()), kernels);
    }
}
