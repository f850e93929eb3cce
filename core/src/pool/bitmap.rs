//! A lock-free set of free blocks: one bit each, under as many summary levels as it takes.
//!
//! Invariant: once all calls have returned, a word that is not zero has its bit set in the level
//! above. The converse does not hold: a search clears a stale bit when it meets one.
//!
//! The race to avoid is between that clearing and a free:
//!
//! ```text
//! search: sees word == 0                            clears the summary bit
//! free:                   sets word; sees the bit
//! ```
//!
//! The block would be lost. So `retract` reads the word again with a read-modify-write. If that
//! comes after the free's, it sees the block and sets the bit again. If it comes before, the
//! free synchronises with it, sees the cleared bit and sets it.

use core::ops::Range;

use crate::meta::Table;
use crate::sync::Apart;
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::{Metadata, Result};

/// The bits used in a word. Two give the loom models several levels with few blocks.
pub(super) const BITS: usize = if cfg!(loom) { 2 } else { usize::BITS as usize };

/// Words that `find` tries before it asks the summary. Threads that pass blocks round in order
/// then only read the summary, which stays in the caches of both.
const NEARBY: usize = if cfg!(loom) { 1 } else { 8 };

/// Enough for `usize::MAX` bits.
const MAX_LEVELS: usize = 11;

pub(super) struct Bitmap {
    /// The levels one after another, the blocks' own first. The last has one word.
    words: Table<AtomicUsize>,
    levels: heapless::Vec<Range<usize>, MAX_LEVELS>,
    /// The word that was last filled from zero, which spares a nearly empty set the summary.
    /// Relaxed, with no partner: only a hint.
    recent: Apart<AtomicUsize>,
}

/// Some bits of one word of the lowest level.
#[derive(Clone, Copy)]
pub(super) struct Bits {
    pub(super) word: usize,
    pub(super) mask: usize,
}

/// A mask of the lowest `count` bits, at least one.
#[inline]
pub(super) fn low_bits(count: usize) -> usize {
    usize::MAX >> (usize::BITS as usize - count)
}

impl Bits {
    #[inline]
    pub(super) fn one(index: usize) -> Self {
        Self { word: index / BITS, mask: 1 << (index % BITS) }
    }

    /// The words and masks that make up a range of indexes.
    pub(super) fn covering(range: Range<usize>) -> impl Iterator<Item = Self> + Clone {
        (range.start / BITS..range.end.div_ceil(BITS)).map(move |word| {
            let (from, to) = (range.start.max(word * BITS), range.end.min((word + 1) * BITS));
            Self { word, mask: low_bits(to - from) << (from % BITS) }
        })
    }
}

impl Bitmap {
    /// The words that `new` allocates.
    pub(super) const fn words_for(bits: usize) -> usize {
        let words = bits.div_ceil(BITS);
        words + if words > BITS { Self::words_for(words) } else { 1 }
    }

    /// An empty set of `bits` bits, at least one.
    pub(super) fn new(meta: Metadata, bits: usize) -> Result<Self> {
        let words = Table::zeroed(meta, Self::words_for(bits))?;
        let (mut levels, mut level) = (heapless::Vec::new(), 0..bits.div_ceil(BITS));
        while level.start < words.len() && levels.push(level.clone()).is_ok() {
            level = level.end..level.end + level.len().div_ceil(BITS);
        }
        Ok(Self { words, levels, recent: Apart::default() })
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.words)
    }

    /// A word of the lowest level.
    #[inline]
    pub(super) fn word(&self, word: usize) -> Option<&AtomicUsize> {
        self.words.get(word)
    }

    fn at(&self, level: usize, word: usize) -> Option<&AtomicUsize> {
        self.words.get(self.levels.get(level)?.clone())?.get(word)
    }

    /// Adds blocks to the set.
    #[inline]
    pub(super) fn put(&self, bits: Bits) {
        let Some(word) = self.word(bits.word) else { return };
        // Release pairs with the Acquire in `take` and `claim`: the next owner sees our writes.
        // Acquire pairs with the Release in `retract`, and in `claim` when the pool closes.
        if word.fetch_or(bits.mask, Ordering::AcqRel) == 0 {
            self.recent.0.store(bits.word, Ordering::Relaxed);
            self.announce(0, bits.word);
        }
    }

    /// Adds blocks to a word that has some already, or returns false. No summary changes, so on
    /// success this is the caller's last touch of the pool, which may then be destroyed.
    #[inline]
    pub(super) fn put_beside_others(word: &AtomicUsize, mask: usize) -> bool {
        let add = |bits| (bits != 0).then_some(bits | mask);
        // Release pairs with the Acquire in `take` and `claim`.
        word.fetch_update(Ordering::Release, Ordering::Relaxed, add).is_ok()
    }

    /// Removes up to `most` blocks from one word, and returns their mask.
    #[inline(always)]
    pub(super) fn take(&self, word: usize, most: usize) -> usize {
        let Some(word) = self.word(word) else { return 0 };
        let leave = |bits: usize| match most {
            BITS.. => 0,
            _ => (0..most).fold(bits, |bits, _| bits & bits.wrapping_sub(1)),
        };
        let update = |bits| (bits != 0).then(|| leave(bits));
        // Acquire pairs with the Release in `put` and `put_beside_others`.
        let before = word.fetch_update(Ordering::Acquire, Ordering::Relaxed, update);
        before.map_or(0, |bits| bits ^ leave(bits))
    }

    /// Removes whichever of these blocks are there, and returns their mask.
    pub(super) fn claim(&self, bits: Bits) -> usize {
        // Acquire and Release pair with their opposites in `put`.
        self.word(bits.word).map_or(0, |it| it.fetch_and(!bits.mask, Ordering::AcqRel)) & bits.mask
    }

    /// Which of these blocks were there a moment ago. Relaxed, with no partner: only a hint.
    #[inline]
    pub(super) fn peek(&self, bits: Bits) -> usize {
        self.word(bits.word).map_or(0, |it| it.load(Ordering::Relaxed)) & bits.mask
    }

    /// The first of `words` that seems to have a block. It does not rely on the summary.
    #[inline]
    pub(super) fn scan(&self, words: Range<usize>) -> Option<usize> {
        // Relaxed, with no partner: only a hint.
        let has_block = |word: &AtomicUsize| word.load(Ordering::Relaxed) != 0;
        Some(words.start + self.words.get(words)?.iter().position(has_block)?)
    }

    /// A word that seems to have a block: one just after `from`, the recent one, or the next going
    /// round. While another thread is inside `put` or `retract`, this can miss that thread's word.
    #[inline]
    pub(super) fn find(&self, from: usize) -> Option<usize> {
        let end = self.levels.first()?.end;
        self.scan(from..end.min(from + NEARBY))
            .or_else(|| {
                let recent = self.recent.0.load(Ordering::Relaxed);
                self.scan(recent..recent + 1)
            })
            .or_else(|| self.search(from))
            .or_else(|| self.search(0))
    }

    /// Follows the summary to the first word at or after `position` that has a block.
    fn search(&self, mut position: usize) -> Option<usize> {
        // Relaxed loads, with no partner: they only steer, and `take` checks what they find.
        let mut level = 1;
        loop {
            let word = position / BITS;
            let ahead = self.at(level, word)?.load(Ordering::Relaxed) >> (position % BITS);
            if ahead == 0 {
                (level, position) = (level + 1, word + 1);
                continue;
            }
            position += ahead.trailing_zeros() as usize;
            if self.at(level - 1, position)?.load(Ordering::Relaxed) == 0 {
                self.retract(level - 1, position);
            } else if level == 1 {
                return Some(position);
            } else {
                (level, position) = (level - 1, position * BITS);
            }
        }
    }

    /// Sets the summary bits above a word that has just stopped being zero.
    fn announce(&self, mut level: usize, mut word: usize) {
        while let Some(summary) = self.at(level + 1, word / BITS) {
            let bit = Bits::one(word).mask;
            // Relaxed: our update of the level below has synchronised with any `retract` that
            // missed it. If another bit was set already, its setter sees to the levels above.
            // Acquire pairs with the Release in `retract`, as it does in `put`.
            if summary.load(Ordering::Relaxed) & bit != 0
                || summary.fetch_or(bit, Ordering::Acquire) != 0
            {
                return;
            }
            (level, word) = (level + 1, word / BITS);
        }
    }

    /// Clears the summary bit above a word that was seen to be zero.
    fn retract(&self, level: usize, word: usize) {
        if let (Some(own), Some(summary)) = (self.at(level, word), self.at(level + 1, word / BITS))
        {
            // Relaxed: the Release on the next line publishes it.
            summary.fetch_and(!Bits::one(word).mask, Ordering::Relaxed);
            // Release pairs with the Acquire in `put` and `announce`; see the module's trace.
            if own.fetch_or(0, Ordering::Release) != 0 {
                self.announce(level, word);
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::mock::METADATA;
    use std::collections::BTreeSet;

    #[test]
    fn the_summary_leads_to_the_next_block_at_every_size() {
        let mut rng = fastrand::Rng::with_seed(2);
        for bits in [1, 64, 65, 4096, 4097, 300_000] {
            let (bitmap, mut model) = (Bitmap::new(METADATA, bits).unwrap(), BTreeSet::new());
            for _ in 0..4000 {
                let index = rng.usize(..bits);
                if rng.bool() {
                    model.insert(index);
                    bitmap.put(Bits::one(index));
                    continue;
                }
                let expected = model.range(index / BITS * BITS..).next().or(model.first()).copied();
                let found = bitmap.search(index / BITS).or_else(|| bitmap.search(0));
                assert_eq!(bitmap.find(index / BITS).is_some(), found.is_some());
                let taken = found.map(|word| word * BITS + bitmap.take(word, 1).ilog2() as usize);
                assert_eq!(taken, expected);
                expected.inspect(|index| _ = model.remove(index));
            }
        }
    }
}

#[cfg(all(test, loom))]
#[path = "../models/bitmap.rs"]
mod models;
