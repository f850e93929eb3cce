//! Cuts the fuzzer's bytes into numbers. Past their end it gives zeros.

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, most: usize) -> &'a [u8] {
        self.0.split_off(..most.min(self.0.len())).unwrap()
    }

    pub fn byte(&mut self) -> u8 {
        self.number(1) as u8
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.number(if bound > 256 { 2 } else { 1 }) as usize % bound
    }

    pub fn number(&mut self, bytes: usize) -> u64 {
        self.take(bytes).iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    /// Any number, but most often one near 0, a power of two or the end of the range.
    pub fn edge(&mut self) -> u64 {
        match self.byte() {
            0..64 => self.number(1),
            power @ 64..128 => (1_u64 << (power - 64)).wrapping_add(self.byte() as i8 as u64),
            128..192 => self.byte() as i8 as u64,
            192.. => self.number(8),
        }
    }
}
