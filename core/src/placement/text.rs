//! Reads and writes a placement as text, such as `prefer-hbm,2m`.

use core::fmt;
use core::str::FromStr;

use super::{Folder, MemoryKind, PageSize, Placement, Wish};
use crate::{Error, Result, ensure, error};

/// A name in lower case, without its spaces, hyphens and underscores.
type Name = heapless::String<32>;

impl FromStr for Placement {
    type Err = Error;

    /// Takes a kind, a page size or both, with a comma between. Either is required, unless
    /// `prefer-` precedes it. Letter case and stray spaces do not matter.
    ///
    /// - Kinds: `default`, `hbm`, `low-latency`, `high-capacity`, `node=N`, `interleaved`, and
    ///   `file=FOLDER`, which takes all the rest of the text.
    /// - Page sizes: `any`, `base`, `thp`, `2m`, `1g`.
    fn from_str(text: &str) -> Result<Self> {
        let (mut kind, mut pages, mut start) = (None, None, 0);
        for (position, word) in (1..).zip(text.split(',')) {
            let rest = &text[start..];
            start += word.len() + 1;
            if word.trim().is_empty() {
                continue;
            }
            let (name, value) = word.split_once('=').map_or((word, None), |(n, v)| (n, Some(v)));
            let plain = plain(name).unwrap_or_default();
            let (is_preferred, plain) = match plain.strip_prefix("prefer") {
                Some(plain) => (true, plain),
                None => (false, plain.strip_prefix("require").unwrap_or(&plain)),
            };
            if let ("file", Some(_)) = (plain, value) {
                let folder = Folder::new(rest[name.len() + 1..].trim())?;
                set(&mut kind, MemoryKind::File(folder), is_preferred, position)?;
                break;
            }
            match page_size(plain).filter(|_| value.is_none()) {
                Some(size) => set(&mut pages, size, is_preferred, position)?,
                None => {
                    set(&mut kind, memory_kind(plain, value, position)?, is_preferred, position)?
                }
            }
        }
        let placement = Self { kind: kind.unwrap_or_default(), pages: pages.unwrap_or_default() };
        placement.check().map(|()| placement)
    }
}

/// `None` if it is longer than any that we know.
fn plain(name: &str) -> Option<Name> {
    let mut letters = name.chars().filter(|&c| !(c.is_whitespace() || c == '-' || c == '_'));
    let mut plain = Name::new();
    letters.try_for_each(|letter| plain.push(letter.to_ascii_lowercase())).ok()?;
    Some(plain)
}

fn page_size(name: &str) -> Option<PageSize> {
    match name {
        "any" => Some(PageSize::Any),
        "base" => Some(PageSize::Base),
        "thp" | "transparent" => Some(PageSize::Transparent),
        "2m" | "2mb" | "2mib" => Some(PageSize::Huge2MiB),
        "1g" | "1gb" | "1gib" => Some(PageSize::Huge1GiB),
        _ => None,
    }
}

fn memory_kind(name: &str, value: Option<&str>, position: usize) -> Result<MemoryKind> {
    match (name, value) {
        ("default", None) => Ok(MemoryKind::Default),
        ("hbm" | "hbw" | "highbandwidth", None) => Ok(MemoryKind::HighBandwidth),
        ("lowlatency", None) => Ok(MemoryKind::LowLatency),
        ("highcapacity", None) => Ok(MemoryKind::HighCapacity),
        ("interleaved" | "interleave", None) => Ok(MemoryKind::Interleaved),
        ("node", _) => {
            value.and_then(|id| id.trim().parse().ok()).map(MemoryKind::Node).ok_or(error!(
                InvalidInput,
                "word {} of the placement needs the number of one node; write it like `node=1`",
                position
            ))
        }
        _ => Err(error!(
            InvalidInput,
            "word {} of the placement is unknown; give a kind (default, hbm, low-latency, \
             high-capacity, node=N, interleaved, file=FOLDER), a page size (any, base, thp, 2m, \
             1g) or both with a comma between, and put `prefer-` before one that may fall back",
            position
        )),
    }
}

fn set<T: PartialEq>(
    slot: &mut Option<Wish<T>>,
    wanted: T,
    is_preferred: bool,
    position: usize,
) -> Result<()> {
    let wish = if is_preferred { Wish::Prefer(wanted) } else { Wish::Require(wanted) };
    ensure!(
        slot.as_ref().is_none_or(|earlier| *earlier == wish),
        InvalidInput,
        "word {} of the placement contradicts an earlier one; give one kind and one page size",
        position
    );
    *slot = Some(wish);
    Ok(())
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, pages } = self;
        match (kind.wanted(), pages) {
            (_, Wish::Require(PageSize::Any)) => write!(f, "{kind}"),
            (MemoryKind::File(_), _) => write!(f, "{pages},{kind}"),
            _ => write!(f, "{kind},{pages}"),
        }
    }
}

impl<T: fmt::Display> fmt::Display for Wish<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Require(wanted) => write!(f, "{wanted}"),
            Self::Prefer(wanted) => write!(f, "prefer-{wanted}"),
        }
    }
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::HighBandwidth => f.write_str("hbm"),
            Self::LowLatency => f.write_str("low-latency"),
            Self::HighCapacity => f.write_str("high-capacity"),
            Self::Node(id) => write!(f, "node={id}"),
            Self::Interleaved => f.write_str("interleaved"),
            Self::File(folder) => write!(f, "file={}", folder.as_str()),
        }
    }
}

impl fmt::Display for PageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Any => "any",
            Self::Base => "base",
            Self::Transparent => "thp",
            Self::Huge2MiB => "2m",
            Self::Huge1GiB => "1g",
        })
    }
}
