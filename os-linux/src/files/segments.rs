//! A piece's segments, as the system's vectored calls take them.
#![expect(unsafe_code)]

use rdmem_core::Result;
use rdmem_core::driver::Piece;

#[derive(Default)]
pub(super) struct Segments(Vec<libc::iovec>);

// SAFETY: they are only addresses, which go with their piece.
unsafe impl Send for Segments {}

impl Segments {
    /// The list stays where it is until the next call or the drop, even if this is moved.
    ///
    /// # Safety
    ///
    /// The piece is unfinished.
    pub(super) unsafe fn list(&mut self, piece: &Piece) -> Result<&mut [libc::iovec]> {
        self.0.clear();
        // SAFETY: the caller's duty.
        for segment in unsafe { piece.segments() } {
            let segment = segment?;
            self.0.push(libc::iovec { iov_base: segment.cast(), iov_len: segment.len() });
        }
        Ok(&mut self.0)
    }
}
