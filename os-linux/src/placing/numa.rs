//! The calls of libnuma that rdmem needs. None of them changes what a program sees in its memory.
#![expect(unsafe_code)]

use std::ffi::{CStr, c_int, c_long};
use std::ops::Range;
use std::ptr;

use rdmem_core::NodeSet;
use rustix::io::Errno;

use crate::os::check;

const MPOL_PREFERRED_MANY: c_int = 5;
const MPOL_F_ADDR: usize = 2;
/// The bits of a `NodeSet`, and one more, because the kernel reads one fewer than it is told.
const MAX_NODE: usize = size_of::<NodeSet>() * 8 + 1;
const PAGES_AT_ONCE: usize = 512;

/// Makes later faults in a range go to these nodes while they have room. `MPOL_BIND` would call
/// the OOM killer after that.
pub(super) fn steer(range: &Range<usize>, nodes: NodeSet, interleave: bool) -> Result<(), Errno> {
    let mbind = |mode: c_int| {
        let (mut nodes, mode) = (nodes, c_long::from(mode));
        let mask = nodes.words().as_ptr();
        // SAFETY: the kernel reads `MAX_NODE - 1` bits, which `nodes` has, and moves no page.
        let status = unsafe {
            libc::syscall(libc::SYS_mbind, range.start, range.len(), mode, mask, MAX_NODE, 0usize)
        };
        check(status as c_int).map(drop)
    };
    match (interleave, nodes.iter().count()) {
        (true, _) => mbind(libc::MPOL_INTERLEAVE),
        (false, 1) => mbind(libc::MPOL_PREFERRED),
        // Linux 5.14 can prefer only the first of them.
        (false, _) => mbind(MPOL_PREFERRED_MANY).or_else(|_| mbind(libc::MPOL_PREFERRED)),
    }
}

/// The mode and the nodes of this thread's policy, or else of the mapping that has `address`.
fn policy(address: Option<usize>) -> Option<(c_int, NodeSet)> {
    let (mut mode, mut nodes): (c_int, _) = (0, NodeSet::default());
    let mask = nodes.words().as_mut_ptr();
    let (address, flags) = address.map_or((0, 0), |address| (address, MPOL_F_ADDR));
    // SAFETY: the kernel writes one `int`, and `MAX_NODE - 1` bits, which `nodes` has. It only looks
    // the address up.
    let status = unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, mask, MAX_NODE, address, flags)
    };
    let mode = mode & !(libc::MPOL_F_STATIC_NODES | libc::MPOL_F_NUMA_BALANCING);
    (status == 0).then_some((mode, nodes))
}

/// The nodes that this thread is bound to, as by `numactl --membind`.
pub(super) fn bound_nodes() -> Option<NodeSet> {
    policy(None).filter(|(mode, _)| *mode == libc::MPOL_BIND).map(|(_, nodes)| nodes)
}

/// Whether the mapping that has `address` has been steered to nodes.
pub(crate) fn is_steered(address: usize) -> bool {
    policy(Some(address)).is_some_and(|(mode, _)| mode != libc::MPOL_DEFAULT)
}

/// Asks for the node of each page, and gives `visit` a batch of addresses and their nodes at a
/// time. A page that is absent has a negative node.
pub(super) fn each_page(
    range: &Range<usize>,
    page_bytes: usize,
    mut visit: impl FnMut(&[usize], &[c_int]),
) -> Result<(), Errno> {
    for first in range.clone().step_by(page_bytes * PAGES_AT_ONCE) {
        let count = (range.end - first).div_ceil(page_bytes).min(PAGES_AT_ONCE);
        let pages: [_; PAGES_AT_ONCE] = std::array::from_fn(|index| first + index * page_bytes);
        visit(&pages[..count], &move_pages(&pages[..count], None)?[..count]);
    }
    Ok(())
}

/// Moves up to `PAGES_AT_ONCE` pages to a node as far as it can, or with `None` only tells their
/// nodes. Unlike a fault, a move takes room from the node's page cache. It never kills for it.
pub(super) fn move_pages(
    pages: &[usize],
    to: Option<u32>,
) -> Result<[c_int; PAGES_AT_ONCE], Errno> {
    let (count, mut nodes) = (pages.len().min(PAGES_AT_ONCE), [-1; PAGES_AT_ONCE]);
    let targets = to.map(|node| [node; PAGES_AT_ONCE]);
    let targets = targets.as_ref().map_or(ptr::null(), |targets| targets.as_ptr());
    // SAFETY: the three arrays have `count` entries each. The pages keep their contents.
    let status = unsafe {
        let (pages, nodes) = (pages.as_ptr(), nodes.as_mut_ptr());
        libc::syscall(libc::SYS_move_pages, 0usize, count, pages, targets, nodes, 0usize)
    };
    check(status as c_int).map(|_| nodes)
}

/// Lends the value of `MEMKIND_HBW_NODES`, if it is set. `std::env` would allocate.
pub(super) fn with_hbw_variable<T>(read: impl FnOnce(&[u8]) -> T) -> Option<T> {
    // SAFETY: the name ends with a zero, and so does a value. Whoever changes the environment
    // must ensure that no other thread reads it, and `read` does not change it.
    unsafe {
        let value = libc::getenv(c"MEMKIND_HBW_NODES".as_ptr());
        (!value.is_null()).then(|| read(CStr::from_ptr(value).to_bytes()))
    }
}
