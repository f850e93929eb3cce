//! What a queue and a driver tell each other about a file.

bitflags::bitflags! {
    /// How a file is opened.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct FileMode: u32 {
        /// For reading.
        const READ = 1;
        /// For writing.
        const WRITE = 2;
        /// Make it if it does not exist. It needs `WRITE`.
        const CREATE = 4;
        /// Empty it. It needs `WRITE`.
        const TRUNCATE = 8;
        /// Bypass the page cache, or fail to open. Pieces must then be aligned.
        const DIRECT = 16;
    }
}

/// Which file to open.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum FileName<'a> {
    /// A path, in the bytes of the system's `OsStr`.
    Path(&'a [u8]),
    /// A descriptor or a handle that is open during the call. The driver makes its own copy.
    /// Only the queue can make this, so safe code cannot pass off any number as one.
    #[non_exhaustive]
    Handle {
        /// Its number.
        raw: isize,
    },
}

/// What a driver has found out about a file that it has opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileInfo {
    /// What each piece's address must be a multiple of. The default is 1.
    pub memory_align: usize,
    /// The same for its offset and its length. A read that ends off this has found the file's end.
    pub offset_align: usize,
    /// Whether it has no offsets, as a pipe has none. It then gets one piece at a time, in order.
    pub is_stream: bool,
}

impl Default for FileInfo {
    fn default() -> Self {
        Self { memory_align: 1, offset_align: 1, is_stream: false }
    }
}
