//! The sums behind a placement on several nodes.

use rdmem::internal::{Fallback, Nodes};
use rdmem::{ErrorKind, MemoryKind, MemoryNode, NodeSet, PageSize, Placement, Wish};
use rdmem_tests::assert_error;

#[test]
fn interleaved_memory_has_only_the_room_of_its_fullest_node_on_each() {
    let spare = |set: &NodeSet| set.iter().map(|id| [0, 0, 50, 10, 70][id as usize]).sum::<u64>();
    for (interleave, room, node) in [(false, 130, "node 2"), (true, 30, "node 3")] {
        let nodes = Nodes { set: NodeSet::of([2, 3, 4]), interleave };
        nodes.admit(room, spare).unwrap();
        assert_error(nodes.admit(room + 1, spare), ErrorKind::OutOfMemory, &[node]);
        assert_eq!(nodes.roomiest(spare), 4);
        nodes.refuse_strays(0, 4096).unwrap();
        assert_error(nodes.refuse_strays(1, 4096), ErrorKind::OutOfMemory, &["node 2", "4096"]);
    }
}

#[test]
fn a_node_within_an_eighth_of_the_largest_counts_as_large() {
    for (near_bytes, chosen) in [(700, 0), (699, 1)] {
        let nodes = [(0, near_bytes), (1, 800)].map(|(id, capacity_bytes)| {
            let mut node = MemoryNode::default();
            (node.id, node.distance) = (id, 10 + id);
            (node.capacity_bytes, node.is_allowed) = (capacity_bytes, true);
            node
        });
        let set = MemoryKind::HighCapacity.choose(nodes.into_iter(), None).unwrap();
        assert_eq!(set, NodeSet::of([chosen]));
    }
}

#[test]
fn a_set_leaves_out_nodes_that_it_has_no_bit_for() {
    assert_eq!(format!("{:?}", NodeSet::of([1023, 1024, 5])), "{5, 1023}");
}

#[test]
fn only_a_preference_allows_a_fallback() {
    let wishes = [Wish::Require(()), Wish::Prefer(())];
    assert_eq!(wishes.map(|wish| Fallback::new(&wish).is_allowed()), [false, true]);
}

#[test]
fn huge_pages_have_their_sizes_and_any_size_goes_unsaid() {
    let sizes = [PageSize::Huge2MiB, PageSize::Huge1GiB].map(PageSize::pooled_bytes);
    assert_eq!(sizes, [Some(2_097_152), Some(1_073_741_824)]);
    assert_eq!(Placement::default().to_string(), "default");
}
