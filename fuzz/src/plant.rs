//! A fault that the suite must find, which shows that coverage steers it and the sanitizer watches.

use std::hint::black_box;

pub fn run(bytes: &[u8]) {
    // Each byte has a branch of its own. Blind guesses would need billions of tries.
    let is = |place, byte| black_box(bytes.get(place)) == Some(&byte);
    if is(0, b'p') && is(1, b'l') && is(2, b'a') && is(3, b'n') && is(4, b't') {
        let block = black_box(vec![0_u8; 8]);
        // SAFETY: none; reading past the end is the fault.
        black_box(unsafe { block.as_ptr().add(8).read_volatile() });
    }
}
