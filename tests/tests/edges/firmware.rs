//! The rarer records and revisions of the ACPI tables.

use rdmem::MemoryNode;
use rdmem::internal::Firmware;

/// Little-endian fields, each given as a value and a length.
fn fields(fields: &[(u64, usize)]) -> Vec<u8> {
    let bytes =
        |&(value, len): &(u64, usize)| value.to_le_bytes().into_iter().chain([0; 64]).take(len);
    fields.iter().flat_map(bytes).collect()
}

fn table(header_bytes: usize, revision: u64, body: &[Vec<u8>]) -> Vec<u8> {
    let length = (header_bytes + body.concat().len()) as u64;
    [fields(&[(0, 4), (length, 4), (revision, header_bytes - 8)]), body.concat()].concat()
}

fn processor(domain: u64) -> Vec<u8> {
    fields(&[(2, 1), (24, 3), (domain, 8), (1, 12)])
}

fn memory(domain: u64, bytes: u64) -> Vec<u8> {
    fields(&[(1, 1), (40, 1), (domain, 14), (bytes, 12), (1, 12)])
}

/// Processors in domains 0 and 1, and memory in 0, 1 and 2.
fn three_domains() -> Vec<u8> {
    let records = [processor(0), processor(1), memory(0, 1), memory(1, 2), memory(2, 4)];
    table(48, 2, &[records.concat(), memory(3, 0)])
}

/// Read latencies (kind 1) or bandwidths (kind 4) from each processor to each memory.
fn matrix(kind: u64, unit: u64, entries: [u64; 6]) -> Vec<u8> {
    let head = fields(&[(1, 4), (64, 4), (0, 1), (kind, 3), (2, 4), (3, 8), (unit, 8)]);
    [head, fields(&[0, 1, 0, 1, 2].map(|it| (it, 4))), fields(&entries.map(|it| (it, 2)))].concat()
}

#[test]
fn every_sort_of_processor_counts_if_enabled_and_the_first_revision_has_short_domains() {
    let apic = fields(&[(0, 1), (16, 1), (5, 2), (1, 5), (1, 7)]);
    let gic = |domain, flags| fields(&[(3, 1), (18, 1), (domain, 8), (flags, 8)]);
    let records = [apic, gic(0x207, 1), gic(9, 2), processor(0x308)];
    for (revision, domains) in [(1, [5, 7, 8]), (2, [0x105, 0x207, 0x308])] {
        let srat = table(48, revision, &records);
        let with_cpus = Firmware { srat: &srat, hmat: &[], slit: &[] }.with_cpus();
        assert_eq!(Vec::from_iter(with_cpus.iter()), domains);
    }
}

#[test]
fn distances_come_from_their_table_as_far_as_it_goes() {
    let (srat, slit) = (three_domains(), table(36, 1, &[fields(&[(2, 8)]), vec![11, 21, 31, 12]]));
    let distances = |slit, home| {
        Vec::from_iter(Firmware { srat: &srat, hmat: &[], slit }.nodes(home).map(|it| it.distance))
    };
    assert_eq!([distances(&slit, 0), distances(&slit, 1)], [[11, 21, 20], [31, 12, 20]]);
    assert_eq!(distances(&[], 1), [20, 10, 20]);
}

#[test]
fn memory_is_local_to_the_processors_that_the_firmware_attaches_it_to() {
    let attachment = |flags, cpus, id| fields(&[(0, 4), (40, 4), (flags, 4), (cpus, 4), (id, 24)]);
    let latency = matrix(1, 1000, [10, 20, 30, 20, 10, 40]);
    let (srat, hmat) = (three_domains(), [attachment(2, 0, 2), attachment(1, 1, 2), latency]);
    let hmat = table(40, 2, &hmat);
    let last = |home| Firmware { srat: &srat, hmat: &hmat, slit: &[] }.nodes(home).last().unwrap();
    let views = [0, 1].map(last).map(|node| (node.is_local, node.latency_ns));
    assert_eq!(views, [(false, Some(40)), (true, Some(40))]);
}

#[test]
fn the_first_revision_rates_in_tenths_and_zero_is_no_rating() {
    let (srat, hmat) = (three_domains(), table(40, 1, &[matrix(1, 5, [20, 90, 0, 90, 30, 0])]));
    let nodes = Firmware { srat: &srat, hmat: &hmat, slit: &[] }.nodes(0);
    assert_eq!(Vec::from_iter(nodes.map(|node| node.latency_ns)), [Some(10), Some(15), None]);
}

#[test]
fn domains_that_a_system_merges_are_as_slow_as_the_worst_and_as_near_as_the_best() {
    let latency = matrix(1, 1000, [10, 20, 30, 20, 10, 40]);
    let hmat = table(40, 2, &[latency, matrix(4, 1, [90, 50, 70, 80, 90, 60])]);
    let srat = table(48, 2, &[processor(1), memory(0, 1), memory(1, 2), memory(2, 4)]);
    let firmware = Firmware { srat: &srat, hmat: &hmat[..], slit: &[] };
    let merged = |firmware: Firmware<'_>| {
        let nodes =
            Vec::from_iter(firmware.renumbered(0, 1, |_| Some(0), |_| MemoryNode::default()));
        <[_; 1]>::try_from(nodes).unwrap()[0]
    };
    let node = merged(firmware);
    assert_eq!((node.capacity_bytes, node.latency_ns, node.distance), (7, Some(40), 10));
    assert_eq!(node.bandwidth_mb_s, Some(60));
    let node = merged(Firmware { hmat: &[], ..firmware });
    assert!(node.is_local && node.has_cpus);
}
