//! ACPI tables, and the choice of nodes from what they say.

use rdmem::internal::Firmware;
use rdmem::{MemoryKind, MemoryNode};

use crate::input::Input;

/// The offset and the value of each byte of a record that is not zero, and its length.
type Record = (Vec<(usize, u8)>, usize);

fn srat_record(input: &mut Input<'_>) -> Record {
    let domain = input.byte() % 4;
    let (kind, bytes, rest) = match input.below(8) {
        0 => (0, 16, vec![(2, domain), (4, 1)]),
        1 => (2, 24, vec![(4, domain), (12, 1)]),
        2 => (3, 18, vec![(2, domain), (10, 1)]),
        _ => {
            (1, 40, vec![(2, domain), (16 + input.below(8), input.byte()), (28, input.byte() | 1)])
        }
    };
    ([vec![(0, kind), (1, bytes)], rest].concat(), bytes.into())
}

fn hmat_record(input: &mut Input<'_>) -> Record {
    if input.below(4) == 0 {
        return (vec![(4, 40), (8, 1), (12, input.byte() % 4), (16, input.byte() % 4)], 40);
    }
    // Two domains with processors, by four with memory.
    let head = [(0, 1), (4, 72), (9, input.byte() % 6), (12, 2), (16, 4), (24 + input.below(8), 1)];
    let domains = [(36, 1), (44, 1), (48, 2), (52, 3)];
    (head.into_iter().chain(domains).chain((56..72).map(|at| (at, input.byte()))).collect(), 72)
}

/// A table of sound records, in which the input then changes any bytes.
fn table(
    input: &mut Input<'_>,
    header_bytes: usize,
    record: fn(&mut Input<'_>) -> Record,
) -> Vec<u8> {
    let mut table = vec![0; header_bytes];
    table[8] = input.byte() % 4;
    for _ in 0..input.below(10) {
        let (start, (fields, bytes)) = (table.len(), record(input));
        table.resize(start + bytes, 0);
        fields.into_iter().for_each(|(at, value)| table[start + at] = value);
    }
    let length = table.len();
    for _ in 0..input.below(8) {
        table[input.below(length)] = input.byte();
    }
    table[4..8].copy_from_slice(&(length as u32).to_le_bytes());
    table
}

pub fn run(bytes: &[u8]) {
    let (third, input) = (bytes.len() / 3, &mut Input(bytes));
    check(&bytes[..third], &bytes[third..2 * third], &bytes[2 * third..], 0);

    let (home, srat, hmat) =
        (input.below(4) as u32, table(input, 48, srat_record), table(input, 40, hmat_record));
    let slit = [&[0; 36][..], &input.edge().to_le_bytes(), input.0].concat();
    let nodes = check(&srat, &hmat, &slit, home);
    // What lies past a table's stated length is not part of it.
    assert_eq!(nodes, check(&[&srat, bytes].concat(), &[&hmat, bytes].concat(), &slit, home));
}

fn check(srat: &[u8], hmat: &[u8], slit: &[u8], home: u32) -> Vec<MemoryNode> {
    let firmware = Firmware { srat, hmat, slit };
    let nodes = Vec::from_iter(firmware.nodes(home));
    assert!(nodes.is_sorted_by(|one, next| one.id < next.id));
    for node in &nodes {
        assert!(
            node.capacity_bytes > 0 && node.bandwidth_mb_s != Some(0) && node.latency_ns != Some(0)
        );
        assert_eq!(node.has_cpus, firmware.with_cpus().contains(node.id));
    }
    let merged = firmware.renumbered(0, 1, |domain| Some(domain % 2), |_| MemoryNode::default());
    let capacity = |sum: u64, node: MemoryNode| sum.saturating_add(node.capacity_bytes);
    assert_eq!(merged.fold(0, capacity), nodes.iter().copied().fold(0, capacity));

    use MemoryKind::*;
    for kind in [Default, HighBandwidth, LowLatency, HighCapacity, Node(home)] {
        match kind.choose(nodes.iter().copied(), None) {
            Ok(chosen) => {
                let is_known = |id| nodes.iter().any(|node| node.id == id);
                assert!(chosen.iter().next().is_some() && chosen.iter().all(is_known));
            }
            Err(_) => assert!(nodes.is_empty() || matches!(kind, HighBandwidth | Node(_))),
        }
    }
    nodes
}
