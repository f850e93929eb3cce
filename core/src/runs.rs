//! Finds runs of free units in a map of one bit a unit, lowest first.

use core::ops::{DerefMut, Range};

pub(crate) struct Runs<M> {
    /// A set bit means that its unit is taken.
    map: M,
    units: usize,
    /// No unit below this one is free, so that filling the map takes linear time.
    floor: usize,
}

impl<M: DerefMut<Target = [u8]>> Runs<M> {
    /// `map` is zeroed and has at least `units` bits.
    pub(crate) fn new(map: M, units: usize) -> Self {
        Self { map, units, floor: 0 }
    }

    /// Takes `count` adjacent units, of which the first satisfies `may_start`.
    pub(crate) fn take(
        &mut self,
        count: usize,
        may_start: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        while self.floor < self.units && self.is_taken(self.floor) {
            self.floor += 1;
        }
        let mut first = self.floor;
        for unit in self.floor..self.units {
            if self.is_taken(unit) || (unit == first && !may_start(unit)) {
                first = unit + 1;
            } else if unit + 1 - first == count {
                self.flip(first..first + count);
                return Some(first);
            }
        }
        None
    }

    pub(crate) fn give(&mut self, first: usize, count: usize) {
        self.flip(first..first + count);
        self.floor = self.floor.min(first);
    }

    fn is_taken(&self, unit: usize) -> bool {
        self.map[unit / 8] & (1 << (unit % 8)) != 0
    }

    fn flip(&mut self, units: Range<usize>) {
        units.for_each(|unit| self.map[unit / 8] ^= 1 << (unit % 8));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{vec, vec::Vec};

    #[test]
    fn takes_the_lowest_aligned_run_that_a_plain_search_finds() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut runs, mut taken, mut held) =
            (Runs::new(vec![0; 13], 100), [false; 100], Vec::new());
        for _ in 0..5000 {
            if rng.bool() && !held.is_empty() {
                let (first, count) = held.swap_remove(rng.usize(..held.len()));
                runs.give(first, count);
                taken[first..first + count].fill(false);
            }
            let (count, step) = (rng.usize(1..9), 1 << rng.usize(..4));
            let fits = |first: &usize| !taken[*first..first + count].contains(&true);
            let expected = (0..=100 - count).step_by(step).find(fits);
            assert_eq!(runs.take(count, |unit| unit % step == 0), expected);
            if let Some(first) = expected {
                taken[first..first + count].fill(true);
                held.push((first, count));
            }
        }
    }
}
