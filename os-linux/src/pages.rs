//! The source of an arena's memory: anonymous pages, or pages that peers can map.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use rdmem_core::{Result, Sharing, Source, error};
use rustix::fs::SealFlags;
use rustix::mm::{
    Advice, MapFlags, MprotectFlags, ProtFlags, madvise, mmap, mmap_anonymous, mprotect, munmap,
};
use rustix::param::page_size;

use crate::headroom;
use crate::memfd::{self, mapped};
use crate::os::{Maker, OrError, random};

/// A reservation is aligned to its own size up to this, so that pools can align blocks as far.
const MAX_NATURAL_ALIGN: usize = 1 << 30;

/// The kernel's ordinary pages, as the [`Source`] of one arena.
///
/// Committing fills the pages in, so a shortage is an error then, and never a signal later.
#[derive(Debug)]
pub struct Pages {
    /// `None` for private pages. Shared ones get their file with their only reservation.
    shared: Option<OnceLock<Shared>>,
}

#[derive(Debug)]
struct Shared {
    file: OwnedFd,
    id: u64,
    maker: Maker,
}

impl Pages {
    /// Anonymous pages, which no other process can map.
    pub const fn private() -> Self {
        Self { shared: None }
    }

    /// Pages that can be exposed over shared memory. Every peer of a queue that exposes one of
    /// them maps the whole arena, so keep private data in another.
    pub const fn shared() -> Self {
        Self { shared: Some(OnceLock::new()) }
    }

    /// Puts a new file behind a range that `reserve_addresses` has just returned.
    fn attach(slot: &OnceLock<Shared>, start: NonNull<u8>, bytes: usize) -> Result<()> {
        let file = memfd::create(bytes)?;
        memfd::seal(&file, SealFlags::SEAL)?;
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: it replaces only our own reservation, which nothing uses yet.
        let result =
            unsafe { mmap(start.as_ptr().cast(), bytes, ProtFlags::empty(), flags, &file, 0) };
        mapped(result, bytes)?;
        let shared =
            Shared { file, id: u64::from_ne_bytes(random()?), maker: Maker::this_process() };
        slot.set(shared)
            .map_err(|_| error!(InvalidInput, "shared pages serve one arena; make another `Pages`"))
    }

    fn is_inherited(&self) -> bool {
        self.shared
            .as_ref()
            .and_then(OnceLock::get)
            .is_some_and(|shared| shared.maker.is_another_process())
    }
}

/// Maps addresses with no access and no memory behind them.
pub(crate) fn reserve_addresses(layout: Layout, align: usize) -> Result<NonNull<u8>> {
    let (bytes, slack) =
        (layout.size().next_multiple_of(page_size()), align.saturating_sub(page_size()));
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: the kernel chooses an address that nothing uses.
    let whole = unsafe {
        mmap_anonymous(ptr::null_mut(), bytes.saturating_add(slack), ProtFlags::empty(), flags)
    };
    let whole = mapped(whole, bytes)?;
    let before = whole.align_offset(align);
    // SAFETY: `before <= slack`, so both ends lie in what we have just mapped. Unmapping an empty
    // range fails, harmlessly.
    unsafe {
        munmap(whole.as_ptr().cast(), before).ok();
        munmap(whole.add(before + bytes).as_ptr().cast(), slack - before).ok();
        Ok(whole.add(before))
    }
}

/// Lets the CPU read and write a range.
///
/// # Safety
///
/// The range is whole pages of the caller's own mapping.
pub(crate) unsafe fn allow_access(start: NonNull<u8>, bytes: usize) -> Result<()> {
    // SAFETY: the caller's duty.
    unsafe { mprotect(start.as_ptr().cast(), bytes, MprotectFlags::READ | MprotectFlags::WRITE) }.or_error(error!(
        OutOfMemory,
        "cannot commit {} bytes: {os}; free some memory, or raise `ulimit -d` or `vm.max_map_count`",
        bytes
    ))
}

// SAFETY: each reservation is a mapping of its own. Its pages are zero when they are new, and
// `decommit` discards them. `commit` fills them in, and the file cannot shrink, so no later touch
// faults.
unsafe impl Source for Pages {
    fn page_bytes(&self) -> usize {
        page_size()
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        let natural = 1 << layout.size().clamp(1, MAX_NATURAL_ALIGN).ilog2();
        // The natural alignment needs spare addresses for a moment, which a limit may deny.
        let start = reserve_addresses(layout, layout.align().max(natural))
            .or_else(|_| reserve_addresses(layout, layout.align()))?;
        if let Some(slot) = &self.shared
            && let Err(error) = Self::attach(slot, start, layout.size())
        {
            // SAFETY: we have just reserved it, and nobody else has seen it.
            unsafe { self.release(start, layout) };
            return Err(error);
        }
        Ok(start)
    }

    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        rdmem_core::ensure!(
            !self.is_inherited(),
            WrongOwner,
            "this shared arena belongs to the parent process; build a new one after forking"
        );
        headroom::check(bytes)?;
        // SAFETY: the caller passes whole pages of our reservation, which nothing uses.
        unsafe {
            allow_access(start, bytes)?;
            let filled = rustix::io::retry_on_intr(|| {
                madvise(start.as_ptr().cast(), bytes, Advice::LinuxPopulateWrite)
            });
            let failed = error!(
                OutOfMemory,
                "cannot fill in {} bytes: {os}; free some memory, and use Linux 5.14 or later",
                bytes
            );
            filled.or_error(failed).inspect_err(|_| self.decommit(start, bytes))
        }
    }

    unsafe fn decommit(&self, start: NonNull<u8>, bytes: usize) {
        if self.is_inherited() {
            return;
        }
        let discard =
            if self.shared.is_some() { Advice::LinuxRemove } else { Advice::LinuxDontNeed };
        // SAFETY: the caller passes pages of our reservation that nothing uses, and they can be
        // written. The kernel refuses to discard locked pages, which we then zero ourselves.
        unsafe {
            if madvise(start.as_ptr().cast(), bytes, discard).is_err() {
                start.write_bytes(0, bytes);
            }
            mprotect(start.as_ptr().cast(), bytes, MprotectFlags::empty()).ok();
        }
    }

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller passes a whole reservation that nothing uses.
        unsafe { munmap(start.as_ptr().cast(), layout.size()) }.ok();
    }

    fn sharing(&self) -> Option<Sharing> {
        let Shared { file, id, .. } = self.shared.as_ref()?.get()?;
        Some(Sharing { handle: file.as_raw_fd() as isize, id: *id })
    }
}
