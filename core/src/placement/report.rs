//! Tells where the pages of an arena really are.

use core::fmt;

use super::node_set::MAX_NODES;
use crate::Error;

/// What the system says about an arena's committed memory. `Display` gives it in one line.
#[derive(Clone)]
#[non_exhaustive]
pub struct PlacementReport {
    /// All that is committed: the sum of the nodes' bytes, `file_bytes` and `unverified_bytes`.
    pub committed_bytes: usize,
    /// What lies in a file, and so on no particular node.
    pub file_bytes: usize,
    /// What the system would not name a node for: it denies the call, or the page is swapped out.
    pub unverified_bytes: usize,
    /// What was seen in the system's smallest pages.
    pub base_page_bytes: usize,
    /// What was seen in transparent huge pages.
    pub transparent_page_bytes: usize,
    /// What was seen in pages of the 2 MiB or 1 GiB that were asked for.
    pub huge_page_bytes: usize,
    /// Why the preferred kind was first missed, if it ever has been.
    pub kind_fallback: Option<Error>,
    /// Why the preferred page size was first missed, if it ever has been.
    pub pages_fallback: Option<Error>,
    node_bytes: [usize; MAX_NODES],
}

impl PlacementReport {
    /// A report in which nothing has been verified yet.
    pub(crate) fn new(committed_bytes: usize) -> Self {
        Self {
            committed_bytes,
            file_bytes: 0,
            unverified_bytes: committed_bytes,
            base_page_bytes: 0,
            transparent_page_bytes: 0,
            huge_page_bytes: 0,
            kind_fallback: None,
            pages_fallback: None,
            node_bytes: [0; MAX_NODES],
        }
    }

    /// Each node that has some of the memory, lowest first, and how many bytes.
    pub fn nodes(&self) -> impl Iterator<Item = (u32, usize)> {
        (0..).zip(self.node_bytes.iter().copied()).filter(|&(_, bytes)| bytes > 0)
    }

    /// Counts bytes that were seen on a node, or with `None` in a file.
    #[doc(hidden)]
    pub fn verify(&mut self, node: Option<u32>, bytes: usize) {
        let count = match node {
            Some(node) => self.node_bytes.get_mut(node as usize),
            None => Some(&mut self.file_bytes),
        };
        let Some(count) = count else { return };
        *count += bytes;
        // More than was committed is seen when another thread grows the arena meanwhile.
        self.committed_bytes += bytes.saturating_sub(self.unverified_bytes);
        self.unverified_bytes = self.unverified_bytes.saturating_sub(bytes);
    }
}

impl fmt::Display for PlacementReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.committed_bytes)?;
        self.nodes().try_for_each(|(node, bytes)| write!(f, ", {bytes} on node {node}"))?;
        let parts = [
            (self.file_bytes, "in a file"),
            (self.unverified_bytes, "unverified"),
            (self.base_page_bytes, "in base pages"),
            (self.transparent_page_bytes, "in transparent huge pages"),
            (self.huge_page_bytes, "in huge pages"),
        ];
        for (bytes, place) in parts.into_iter().filter(|&(bytes, _)| bytes > 0) {
            write!(f, ", {bytes} {place}")?;
        }
        let mut causes = [self.kind_fallback, self.pages_fallback].into_iter().flatten();
        causes.try_for_each(|cause| write!(f, " (fell back: {cause})"))
    }
}

impl fmt::Debug for PlacementReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
