//! A set of memory nodes, and the lists that libnuma and the kernel write for one.

use core::fmt;

pub(super) const MAX_NODES: usize = 1024;
const WORD_BITS: usize = usize::BITS as usize;

/// Node numbers below 1,024, which is as many as Linux can have.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct NodeSet([usize; MAX_NODES / WORD_BITS]);

impl NodeSet {
    /// Whether `node` is in the set.
    pub fn contains(&self, node: u32) -> bool {
        let word = self.0.get(node as usize / WORD_BITS);
        word.is_some_and(|word| word >> (node as usize % WORD_BITS) & 1 == 1)
    }

    /// The nodes, lowest first.
    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone + use<> {
        let set = *self;
        let words = set.0.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
        (0..(words * WORD_BITS) as u32).filter(move |&node| set.contains(node))
    }

    /// The set of these nodes. It leaves out numbers that no node can have.
    #[doc(hidden)]
    pub fn of(nodes: impl IntoIterator<Item = u32>) -> Self {
        let mut set = Self::default();
        for node in nodes.into_iter().map(|node| node as usize).filter(|&node| node < MAX_NODES) {
            set.0[node / WORD_BITS] |= 1 << (node % WORD_BITS);
        }
        set
    }

    /// The bits, as system calls take them.
    #[doc(hidden)]
    pub fn words(&mut self) -> &mut [usize] {
        &mut self.0
    }

    /// Reads a list such as `1-3,5`, or `all` of `allowed`. After a leading `+` the numbers count
    /// within `allowed`, and a `!` before everything means the rest of `allowed`.
    #[doc(hidden)]
    pub fn parse(text: &str, allowed: &Self) -> Option<Self> {
        let text = text.trim();
        if let Some(rest) = text.strip_prefix('!') {
            let unwanted = Self::parse_list(rest, allowed)?;
            return Some(Self::of(allowed.iter().filter(|&node| !unwanted.contains(node))));
        }
        if text.is_empty() { Some(Self::default()) } else { Self::parse_list(text, allowed) }
    }

    fn parse_list(text: &str, allowed: &Self) -> Option<Self> {
        let (is_relative, text) = text.strip_prefix('+').map_or((false, text), |rest| (true, rest));
        if text.eq_ignore_ascii_case("all") {
            return Some(*allowed);
        }
        let mut set = Self::default();
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (number(first)?, number(last)?);
            if first > last {
                return None;
            }
            for place in first..=last {
                let node = if is_relative { allowed.iter().nth(place)? as usize } else { place };
                *set.0.get_mut(node / WORD_BITS)? |= 1 << (node % WORD_BITS);
            }
        }
        Some(set)
    }
}

/// A number as C writes it, which is how libnuma reads it.
fn number(text: &str) -> Option<usize> {
    let text = text.trim();
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    usize::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

impl fmt::Debug for NodeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<NodeSet> {
        NodeSet::parse(text, &NodeSet::of([2, 4, 6, 70]))
    }

    #[test]
    fn lists_mean_what_they_mean_to_libnuma() {
        let cases: [(&str, &[u32]); 10] = [
            ("1-3,5", &[1, 2, 3, 5]),
            (" 63 - 64 , 1023\n", &[63, 64, 1023]),
            ("0", &[0]),
            ("", &[]),
            ("0x10,010", &[8, 16]),
            ("all", &[2, 4, 6, 70]),
            ("!4-6", &[2, 70]),
            ("+0,2-3", &[2, 6, 70]),
            ("!+0", &[4, 6, 70]),
            ("!all", &[]),
        ];
        for (text, nodes) in cases {
            assert!(parse(text).unwrap().iter().eq(nodes.iter().copied()), "{text:?}");
        }
    }

    #[test]
    fn malformed_lists_are_refused() {
        let cases = ["1,", ",", "-1", "1-", "3-1", "1-2-3", "1 2", "1,+2", "+4", "!", "!!1", "hbm"];
        for text in cases.into_iter().chain(["1024", "0-99999999999999999999", "0x", "08", "é"]) {
            assert_eq!(parse(text), None, "{text:?}");
        }
    }
}
