//! The bytes of tokens and addresses. `docs/formats.md` gives the layout.

use core::ops::Deref;

use crate::{Result, Rights, ensure, error};

const VERSION: u8 = 1;
const ADDRESS_MAGIC: [u8; 4] = *b"RDMA";
const TOKEN_MAGIC: [u8; 4] = *b"RDMT";
/// Magic, version, rights, length and queue.
const HEADER_BYTES: usize = 16;
const CHECKSUM_BYTES: usize = 4;

/// What a peer needs to connect to one endpoint. Carry its bytes to the peer however you like.
#[derive(Clone)]
pub struct Address(heapless::Vec<u8, { Address::MAX_BYTES }>);

/// What a peer needs to reach one window. Carry its bytes to the peer however you like.
#[derive(Clone)]
pub struct Token(heapless::Vec<u8, { Token::MAX_BYTES }>);

impl Address {
    /// No address is longer. For exchanges of a fixed size, pad it with any bytes.
    pub const MAX_BYTES: usize = 512;
}

impl Token {
    /// No token is longer. For exchanges of a fixed size, pad it with any bytes.
    pub const MAX_BYTES: usize = 256;
}

macro_rules! bytes_of {
    ($($name:ident),+) => {$(
        impl Deref for $name {
            type Target = [u8];

            fn deref(&self) -> &[u8] {
                &self.0
            }
        }

        impl AsRef<[u8]> for $name {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        // The bytes grant access, so they stay out of logs.
        debug_fields!($name: |this| { len: this.0.len() });
    )+};
}

bytes_of!(Address, Token);

/// Where a driver writes its own part of an address or a token.
pub struct Section<'a>(&'a mut heapless::VecView<u8>);

impl Section<'_> {
    /// Appends bytes. It fails when the address or token would grow past its `MAX_BYTES`.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let most = self.0.capacity();
        let fits = bytes.len() <= (most - CHECKSUM_BYTES).saturating_sub(self.0.len());
        ensure!(
            fits && self.0.extend_from_slice(bytes).is_ok(),
            Exhausted,
            "an address or token would exceed {} bytes; give the queue fewer drivers or devices",
            most
        );
        Ok(())
    }
}

debug_fields!(Section<'a>: |this| { written: this.0.len() });

/// Builds an address or a token.
pub(crate) struct Writer<const N: usize>(heapless::Vec<u8, N>);

impl<const N: usize> Writer<N> {
    fn new(magic: [u8; 4], rights: Rights, words: &[u64]) -> Self {
        let mut this = Self(heapless::Vec::new());
        this.append(&magic);
        this.append(&[VERSION, rights.bits(), 0, 0]);
        words.iter().for_each(|word| this.append(&word.to_le_bytes()));
        this
    }

    /// For the fixed fields, and for the checksum, which `Section::write` has left room for.
    fn append(&mut self, bytes: &[u8]) {
        let appended = self.0.extend_from_slice(bytes);
        debug_assert!(appended.is_ok());
    }

    /// Fills in a length that was written as zero.
    fn set_length(&mut self, at: usize, bytes: usize) {
        if let Some(field) = self.0.get_mut(at..).and_then(<[u8]>::first_chunk_mut) {
            *field = (bytes as u16).to_le_bytes();
        }
    }

    /// Adds the section that `fill` writes, or nothing if that fails.
    pub(crate) fn section(
        &mut self,
        id: u16,
        fill: impl FnOnce(&mut Section<'_>) -> Result<()>,
    ) -> Result<()> {
        let start = self.0.len();
        let mut section = Section(&mut self.0);
        let written = section.write(&u32::from(id).to_le_bytes()).and_then(|()| fill(&mut section));
        written.inspect_err(|_| self.0.truncate(start))?;
        self.set_length(start + 2, self.0.len() - start - 4);
        Ok(())
    }

    fn seal(mut self) -> heapless::Vec<u8, N> {
        self.set_length(6, self.0.len() + CHECKSUM_BYTES);
        self.append(&crc32(&self.0).to_le_bytes());
        self.0
    }
}

impl Writer<{ Address::MAX_BYTES }> {
    pub(crate) fn address(queue: u64) -> Self {
        Self::new(ADDRESS_MAGIC, Rights::empty(), &[queue])
    }

    pub(crate) fn into_address(self) -> Address {
        Address(self.seal())
    }
}

impl Writer<{ Token::MAX_BYTES }> {
    pub(crate) fn token(queue: u64, key: u64, bytes: u64, rights: Rights) -> Self {
        Self::new(TOKEN_MAGIC, rights, &[queue, key, bytes])
    }

    pub(crate) fn into_token(self) -> Token {
        Token(self.seal())
    }
}

/// An address or a token whose envelope has been checked. An address has no key, bytes or rights.
pub(crate) struct Parsed<'a> {
    pub(crate) queue: u64,
    pub(crate) key: u64,
    pub(crate) bytes: u64,
    pub(crate) rights: Rights,
    sections: &'a [u8],
}

impl<'a> Parsed<'a> {
    pub(crate) fn address(bytes: &'a [u8]) -> Result<Self> {
        ensure!(
            !bytes.starts_with(&TOKEN_MAGIC),
            Malformed,
            "these bytes are a token, not an address; pass what the peer's `endpoint` returned"
        );
        Self::new(bytes, ADDRESS_MAGIC, HEADER_BYTES)
    }

    pub(crate) fn token(bytes: &'a [u8]) -> Result<Self> {
        ensure!(
            !bytes.starts_with(&ADDRESS_MAGIC),
            Malformed,
            "these bytes are an address, not a token; pass what the peer's `token` returned"
        );
        Self::new(bytes, TOKEN_MAGIC, HEADER_BYTES + 16)
    }

    fn new(bytes: &'a [u8], magic: [u8; 4], fixed_bytes: usize) -> Result<Self> {
        let corrupted =
            error!(Malformed, "the token or address is corrupted; carry its bytes unchanged");
        let truncated = |needed: usize| {
            error!(
                Malformed,
                "the token or address is truncated: {} bytes of at least {}; carry all of them",
                bytes.len(),
                needed
            )
        };
        let least = fixed_bytes + CHECKSUM_BYTES;
        let [m0, m1, m2, m3, version, rights, low, high] =
            *bytes.first_chunk().ok_or(truncated(least))?;
        let len = usize::from(u16::from_le_bytes([low, high]));
        if [m0, m1, m2, m3] != magic {
            return Err(corrupted);
        }
        ensure!(
            version <= VERSION,
            NewerVersion,
            "the token or address has format version {}, and this rdmem reads up to {}; upgrade it",
            version,
            VERSION
        );
        let whole = bytes.get(..len).ok_or(truncated(len))?;
        let (body, checksum) = whole.split_last_chunk().ok_or(corrupted)?;
        if version == 0 || crc32(body) != u32::from_le_bytes(*checksum) {
            return Err(corrupted);
        }
        let (fixed, sections) = body.split_at_checked(fixed_bytes).ok_or(corrupted)?;
        let word = |at: usize| fixed.as_chunks().0.get(at).map_or(0, |w| u64::from_le_bytes(*w));
        let rights = Rights::from_bits_truncate(rights);
        Ok(Self { queue: word(1), key: word(2), bytes: word(3), rights, sections })
    }

    pub(crate) fn section(&self, id: u16) -> Option<&'a [u8]> {
        let mut rest = self.sections;
        loop {
            let (&[id_low, id_high, low, high], tail) = rest.split_first_chunk()?;
            let (section, tail) = tail.split_at_checked(u16::from_le_bytes([low, high]).into())?;
            if u16::from_le_bytes([id_low, id_high]) == id {
                return Some(section);
            }
            rest = tail;
        }
    }
}

/// The CRC-32 of zlib and Ethernet.
fn crc32(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ (0xedb8_8320 * (crc & 1));
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    fn token() -> Token {
        let mut writer = Writer::token(1, 2, 3, Rights::WRITE);
        writer.section(0x0102, |section| section.write(b"abc")).unwrap();
        writer.into_token()
    }

    #[test]
    fn checksum_matches_the_standard_check_value() {
        assert_eq!(crc32(b"123456789"), 0xcbf4_3926);
    }

    #[test]
    fn token_bytes_follow_the_documented_layout() {
        let body = b"RDMT\x01\x02\x2b\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x02\x01\x03\0abc";
        assert_eq!(*token(), [&body[..], &crc32(body).to_le_bytes()].concat());
    }

    #[test]
    fn padding_after_a_token_is_ignored() {
        let padded = [&token(), &[0xff; 9][..]].concat();
        let parsed = Parsed::token(&padded).unwrap();
        assert_eq!((parsed.queue, parsed.key, parsed.bytes), (1, 2, 3));
        assert_eq!((parsed.section(0x0102), parsed.section(7)), (Some(&b"abc"[..]), None));
    }

    #[test]
    fn every_truncation_and_every_flipped_bit_is_refused() {
        let token = token();
        for len in 0..token.len() {
            let error = Parsed::token(&token[..len]).err().unwrap();
            assert!(std::format!("{error}").contains("truncated"), "{error}");
        }
        for bit in 0..8 * token.len() {
            let mut bytes = token.to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let newer = bytes[4] > VERSION;
            let expected = if newer { ErrorKind::NewerVersion } else { ErrorKind::Malformed };
            assert_eq!(Parsed::token(&bytes).err().unwrap().kind(), expected);
        }
    }

    #[test]
    fn a_section_that_does_not_fit_leaves_no_trace() {
        let mut writer = Writer::token(1, 2, 3, Rights::WRITE);
        assert!(writer.section(9, |section| section.write(&[0; 217])).is_err());
        writer.section(9, |section| section.write(&[0; 216])).unwrap();
        assert_eq!(Parsed::token(&writer.into_token()).unwrap().section(9).unwrap().len(), 216);
    }
}
