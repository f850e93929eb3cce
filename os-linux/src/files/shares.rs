//! Divides a ring's slots among the files that want them, so that none starves another.

/// A stream is not counted: it has one piece at a time, which may wait for ever.
#[derive(Default)]
pub(super) struct Shares {
    /// Past these, each busy file may have one more.
    shared_slots: usize,
    /// The pieces that each file has out, and the files that have any.
    pieces_out: Vec<usize>,
    busy_files: usize,
}

impl Shares {
    pub(super) fn new(shared_slots: usize) -> Self {
        Self { shared_slots, ..Self::default() }
    }

    pub(super) fn grow_to(&mut self, files: usize) {
        self.pieces_out.resize(files, 0);
    }

    #[inline]
    pub(super) fn has_room(&self, file: usize) -> bool {
        self.pieces_out[file] * self.busy_files < self.shared_slots
    }

    #[inline]
    pub(super) fn take(&mut self, file: usize) {
        self.busy_files += usize::from(self.pieces_out[file] == 0);
        self.pieces_out[file] += 1;
    }

    /// It does nothing for a file that has taken none.
    #[inline]
    pub(super) fn give(&mut self, file: usize) {
        self.busy_files -= usize::from(self.pieces_out[file] == 1);
        self.pieces_out[file] = self.pieces_out[file].saturating_sub(1);
    }
}
