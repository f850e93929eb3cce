//! Finds a named number in the kernel's text. It reads no file, so the fuzzer can include it.

/// The number that follows the word `name`.
pub(crate) fn row(text: &str, name: &str) -> Option<u64> {
    text.split_whitespace().skip_while(|&word| word != name).nth(1)?.parse().ok()
}
