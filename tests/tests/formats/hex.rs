//! Bytes as the tests write them.

/// The bytes of hexadecimal text, in which spaces mean nothing.
pub(crate) fn bytes(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// Compares bytes with hexadecimal text, and returns those under each word of dots.
#[track_caller]
pub(crate) fn assert_matches(actual: &[u8], text: &str) -> Vec<Vec<u8>> {
    let (mut rest, mut found) = (actual, Vec::new());
    for word in text.split_whitespace() {
        let field = rest.split_off(..word.len() / 2);
        match field {
            Some(field) if word.starts_with('.') => found.push(field.to_vec()),
            _ => assert!(field.is_some_and(|it| it == bytes(word)), "no {word} in {actual:02x?}"),
        }
    }
    assert!(rest.is_empty(), "{actual:02x?} is too long");
    found
}
