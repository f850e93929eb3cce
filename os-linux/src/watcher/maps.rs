//! Tells whether a range is private anonymous memory. Any other can lose pages with no event.
#![expect(unsafe_code)]

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use linux_raw_sys::general::procmap_query;
use rdmem_core::Result;
use rdmem_core::internal::error;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::uffd::ioctl;
use crate::mappings::Mapping;
use crate::os::OrError;

const PROCMAP_QUERY: u32 = rustix::ioctl::opcode::read_write::<procmap_query>(b'f', 17) as _;

pub(super) struct Maps(File);

impl Maps {
    pub(super) fn open() -> Result<Self> {
        let file =
            rustix::fs::open("/proc/self/maps", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        let failed = error!(Unsupported, "cannot list the process's mappings: {os}; mount /proc");
        file.map(|fd| Self(fd.into())).or_error(failed)
    }

    /// The whole of the mappings that a range lies in, if they are all private and anonymous.
    pub(super) fn private_around(&self, range: Range<usize>) -> Result<Range<usize>> {
        let mut whole = range.start..range.start;
        while whole.end < range.end {
            let mapping = match self.query(whole.end) {
                Err(Errno::NOENT) => None,
                // Before Linux 6.11.
                answer => answer.map_or_else(
                    |_| Self::open().map(|it| it.search(whole.end)),
                    |it| Ok(Some(it)),
                )?,
            };
            let mapping = mapping.filter(|mapping| !mapping.has_file).ok_or(error!(
                Unsupported,
                "address {} is not in private anonymous memory, so it can lose its page unseen; \
                 to cache it, use explicit mode",
                whole.end
            ))?;
            whole = whole.start.min(mapping.range.start)..mapping.range.end;
        }
        Ok(whole)
    }

    fn query(&self, address: usize) -> Result<Mapping, Errno> {
        // SAFETY: it is only integers.
        let mut query: procmap_query = unsafe { std::mem::zeroed() };
        (query.size, query.query_addr) = (size_of_val(&query) as u64, address as u64);
        // SAFETY: that is this request's type, and it asks for no name.
        unsafe { ioctl(&self.0, PROCMAP_QUERY, &mut query) }?;
        let has_file = (query.inode, query.dev_major, query.dev_minor) != (0, 0, 0);
        Ok(Mapping { range: query.vma_start as usize..query.vma_end as usize, has_file })
    }

    /// Reads the list as far as the mapping that has `address`.
    fn search(self, address: usize) -> Option<Mapping> {
        let parse = |line: Vec<u8>| Some(Mapping::parse(&String::from_utf8_lossy(&line))?.0);
        let mut mappings = BufReader::new(self.0).split(b'\n').map_while(|line| parse(line.ok()?));
        mappings.find(|it| it.range.end > address).filter(|it| it.range.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_tells_a_stack_from_code_as_the_query_does() {
        let (maps, local) = (Maps::open().unwrap(), 0);
        for (address, has_file) in
            [((&raw const local).addr(), false), (Maps::open as *const () as usize, true)]
        {
            let listed = Maps::open().unwrap().search(address).unwrap();
            assert!(listed.range.contains(&address) && listed.has_file == has_file);
            assert!(maps.query(address).ok().is_none_or(|queried| queried.has_file == has_file));
            assert_eq!(maps.private_around(address..address + 1).is_err(), has_file);
        }
        assert_eq!(Maps::open().unwrap().search(1), None);
    }
}
