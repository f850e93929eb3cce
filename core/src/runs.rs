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

    /// Takes `count` adjacent units that start at a multiple of `align`, which is not zero, if
    /// unit 0 is counted as `origin`. It looks only at units that such a run could have.
    pub(crate) fn take(&mut self, count: usize, align: usize, origin: usize) -> Option<usize> {
        while self.floor < self.units && self.is_taken(self.floor) {
            self.floor += 1;
        }
        let mut from = self.floor;
        loop {
            let first = (origin + from).checked_next_multiple_of(align)? - origin;
            let run = first..first.checked_add(count).filter(|&end| end <= self.units)?;
            let Some(taken) = run.clone().find(|&unit| self.is_taken(unit)) else {
                self.flip(run);
                return Some(first);
            };
            from = taken + 1;
        }
    }

    pub(crate) fn give(&mut self, first: usize, count: usize) {
        self.flip(first..first + count);
        self.floor = self.floor.min(first);
    }

    fn is_taken(&self, unit: usize) -> bool {
        self.map.get(unit / 8).is_none_or(|byte| byte & (1 << (unit % 8)) != 0)
    }

    fn flip(&mut self, units: Range<usize>) {
        for unit in units {
            if let Some(byte) = self.map.get_mut(unit / 8) {
                *byte ^= 1 << (unit % 8);
            }
        }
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
            let expected = (0..=100 - count).filter(|unit| (unit + 5) % step == 0).find(fits);
            assert_eq!(runs.take(count, step, 5), expected);
            if let Some(first) = expected {
                taken[first..first + count].fill(true);
                held.push((first, count));
            }
        }
    }
}
