//! Reads and writes the structs that start with their `size`, from an earlier or a later header.
#![expect(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::{mem, slice};

use crate::args::out;
use crate::status::{Result, require};

/// No version of a struct will be longer, so a `size` above this is garbage.
const MAX_BYTES: usize = 4096;

/// A struct that gains fields only at its end, and has no padding.
///
/// # Safety
///
/// It starts with a `usize`.
pub(crate) unsafe trait Growable: Sized {
    /// The size of its first version, which never changes.
    const FIRST_BYTES: usize;
}

macro_rules! first_versions {
    ($($name:ty: $bytes:literal,)+) => {$(
        // SAFETY: each is `repr(C)`, and `size` is its first field, as the assertion shows.
        unsafe impl Growable for $name {
            const FIRST_BYTES: usize = $bytes;
        }
        const _: () = assert!(mem::offset_of!($name, size) == 0 && size_of::<$name>() >= $bytes);
    )+};
}

first_versions! {
    crate::rdmem_net_options: 24,
    crate::rdmem_device_options: 40,
    crate::rdmem_arena_options: 96,
    crate::rdmem_pool_options: 48,
    crate::rdmem_cache_options: 96,
    crate::rdmem_queue_options: 64,
    crate::rdmem_request: 96,
    crate::rdmem_event: 88,
}

/// C's version of a `T`, whose size has been checked.
pub(crate) struct Theirs<T> {
    start: NonNull<u8>,
    bytes: usize,
    ours: PhantomData<T>,
}

impl<T: Growable> Theirs<T> {
    /// # Safety
    ///
    /// The pointer is null, or leads to a `size_t` that is the length of what it starts. That stays
    /// valid while the result lives.
    #[inline]
    pub(crate) unsafe fn new(subject: &'static str, given: *const T) -> Result<Self> {
        let start = out(subject, NonNull::new(given.cast_mut()))?;
        // SAFETY: the caller's duty.
        let bytes = unsafe { start.cast::<usize>().read() };
        require!(
            (T::FIRST_BYTES..=MAX_BYTES).contains(&bytes)
                && bytes.is_multiple_of(size_of::<usize>()),
            RDMEM_INVALID_INPUT,
            "a struct's `size` is {}; set it to the struct's sizeof, which is {} in this version",
            bytes,
            size_of::<T>()
        );
        Ok(Self { start: start.cast(), bytes, ours: PhantomData })
    }

    /// The bytes that both versions have. It is a constant until `T` has grown.
    #[inline(always)]
    fn common_bytes(&self) -> usize {
        if T::FIRST_BYTES == size_of::<T>() {
            T::FIRST_BYTES
        } else {
            self.bytes.min(size_of::<T>())
        }
    }

    /// The fields that theirs lacks are zero.
    ///
    /// # Safety
    ///
    /// Any bytes are a valid `T`.
    #[inline]
    pub(crate) unsafe fn read(&self) -> Result<T> {
        let common = self.common_bytes();
        // SAFETY: `new` was promised `bytes`, which is at least `common`.
        let unknown =
            unsafe { slice::from_raw_parts(self.start.add(common).as_ptr(), self.bytes - common) };
        require!(
            unknown.iter().all(|&byte| byte == 0),
            RDMEM_NEWER_VERSION,
            "a struct of {} bytes sets a field beyond the {} that this librdmem knows; \
             leave it zero, or upgrade the library",
            self.bytes,
            size_of::<T>()
        );
        // SAFETY: both structs have `common` bytes, and our caller vouches for any mix of them.
        unsafe {
            let mut ours: T = mem::zeroed();
            self.start.copy_to_nonoverlapping(NonNull::from(&mut ours).cast(), common);
            Ok(ours)
        }
    }

    /// Fills in all but `size`. The fields that ours lacks become zero.
    ///
    /// # Safety
    ///
    /// Theirs is writable.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, ours: &T) {
        let (common, skipped) = (self.common_bytes(), size_of::<usize>());
        // SAFETY: both structs have `common` bytes, which start with a `usize`, and theirs `bytes`.
        unsafe {
            let from = NonNull::from(ours).cast::<u8>().add(skipped);
            from.copy_to_nonoverlapping(self.start.add(skipped), common - skipped);
            if self.bytes > common {
                self.start.add(common).write_bytes(0, self.bytes - common);
            }
        }
    }
}

/// Reads options, for which null stands for all zeros.
///
/// # Safety
///
/// As for `Theirs::new` and `Theirs::read`.
pub(crate) unsafe fn options<T: Growable>(given: *const T) -> Result<T> {
    // SAFETY: our caller has the same duties.
    unsafe {
        if given.is_null() { Ok(mem::zeroed()) } else { Theirs::new("options", given)?.read() }
    }
}

/// No struct of the header has grown yet, so these use one that has.
#[cfg(test)]
mod tests {
    use super::*;

    #[repr(C)]
    #[derive(Debug, PartialEq)]
    struct Grown {
        size: usize,
        first: usize,
        added: usize,
    }

    first_versions! {
        Grown: 16,
    }

    #[test]
    fn a_struct_from_an_earlier_header_is_neither_read_nor_written_past_its_end() {
        let mut memory = [16usize, 5, usize::MAX];
        // SAFETY: it starts with a length that it has, is writable, and holds only integers.
        unsafe {
            let theirs = Theirs::<Grown>::new("it", memory.as_mut_ptr().cast()).ok().unwrap();
            assert_eq!(theirs.read().ok(), Some(Grown { size: 16, first: 5, added: 0 }));
            theirs.write(&Grown { size: 0, first: 6, added: 7 });
        }
        assert_eq!(memory, [16, 6, usize::MAX]);
    }

    #[test]
    fn a_size_that_no_version_has_had_is_refused() {
        for size in [0, 8, 20, MAX_BYTES + 8] {
            // SAFETY: only the size is read.
            assert!(unsafe { options(&Grown { size, first: 0, added: 0 }) }.is_err());
        }
    }
}
