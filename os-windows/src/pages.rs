//! The source of an arena's memory: private pages, or pages that peers can map, placed or not.
#![expect(unsafe_code)]

use std::alloc::Layout;
use std::fs::File;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::NonNull;
use std::sync::OnceLock;

use rdmem_core::internal::{Grant, Sharing};
use rdmem_core::{Placement, PlacementReport, Result, Source};
use rdmem_os_common::errors::serves_one_arena;
use rdmem_os_common::naturally_aligned;
use windows_sys::Win32::System::Memory::{
    FILE_MAP_WRITE, MEM_DECOMMIT, MEM_RESET, PAGE_READWRITE, SEC_RESERVE, VirtualAlloc,
    VirtualFree, VirtualUnlock,
};

use crate::addresses::{aligned, commit_range, lock, release, reserve_private};
use crate::os::{OrError, PAGE_BYTES, random};
use crate::placing::{self, whole};
use crate::section::{self, NO_FILE, cannot_map};

/// The system's pages, as the [`Source`] of one arena.
///
/// Committing fills the pages in. Large pages and a file are taken whole when the arena is built,
/// since Windows cannot add them to a reservation, and shared pages stay committed until the arena
/// is dropped.
#[derive(Debug)]
pub struct Pages {
    is_shared: bool,
    is_locked: bool,
    grant: Option<Grant>,
    /// That of the only reservation, for pages that are shared or placed.
    backing: OnceLock<Backing>,
}

/// What lies behind a reservation.
#[derive(Debug)]
pub(crate) struct Backing {
    pub(crate) sort: Sort,
    /// The section that the reservation is a view of, and its id.
    section: Option<(OwnedHandle, u64)>,
    /// Closing it deletes it, after which the view's pages may have nowhere to be paged out to.
    pub(crate) file: Option<File>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sort {
    Ordinary,
    Large,
    File,
}

impl Backing {
    pub(crate) fn private(sort: Sort) -> Self {
        Self { sort, section: None, file: None }
    }

    /// Maps a section as the reservation.
    pub(crate) fn view(
        sort: Sort,
        section: OwnedHandle,
        access: u32,
        layout: Layout,
    ) -> Result<(NonNull<u8>, Self)> {
        let start = aligned(layout, |at| section::map(&section, FILE_MAP_WRITE | access, at))
            .or_error(cannot_map(layout.size()))?;
        Ok((start, Self { sort, section: Some((section, random() as u64)), file: None }))
    }
}

impl Pages {
    /// Pages that no other process can map.
    pub const fn private() -> Self {
        Self { is_shared: false, is_locked: false, grant: None, backing: OnceLock::new() }
    }

    /// Pages that can be exposed over shared memory. Every peer of a queue that exposes one of
    /// them maps the whole arena, so keep private data in another.
    pub const fn shared() -> Self {
        Self { is_shared: true, is_locked: false, grant: None, backing: OnceLock::new() }
    }

    /// Keeps what is committed from being paged out. It raises the process's minimum working set.
    #[must_use]
    pub fn locked(self) -> Self {
        Self { is_locked: true, ..self }
    }

    fn sort(&self) -> Sort {
        self.backing.get().map_or(Sort::Ordinary, |backing| backing.sort)
    }

    /// Whether pages come and go with `commit` and `decommit`.
    fn is_plain(&self) -> bool {
        self.sort() == Sort::Ordinary && !self.is_shared
    }

    fn reserve_backed(&self, layout: Layout) -> Result<(NonNull<u8>, Backing)> {
        let node = self.grant.as_ref().and_then(placing::preferred_node);
        let special =
            self.grant.as_ref().map(|it| whole::reserve(it, layout, self.is_shared, node));
        if let Some(made) = special.transpose()?.flatten() {
            return Ok(made);
        }
        if !self.is_shared {
            return Ok((reserve_private(layout, node)?, Backing::private(Sort::Ordinary)));
        }
        let section = section::create(NO_FILE, SEC_RESERVE, layout.size(), node);
        Backing::view(Sort::Ordinary, section.or_error(cannot_map(layout.size()))?, 0, layout)
    }

    /// # Safety
    ///
    /// As for `commit`.
    unsafe fn fill(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: the caller passes whole pages of our reservation, which nothing uses, and they
        // can be written once they are committed.
        unsafe {
            if self.sort() == Sort::Ordinary {
                commit_range(start, bytes)?;
            }
            if self.is_plain() {
                (0..bytes).step_by(PAGE_BYTES).for_each(|at| start.add(at).write_volatile(0));
            } else {
                start.write_bytes(0, bytes);
            }
        }
        Ok(())
    }
}

// SAFETY: each reservation is an allocation or a view of its own. `fill` commits its pages, after
// which no touch fails, and zeroes any that are not new. A mapped file cannot shrink.
unsafe impl Source for Pages {
    fn page_bytes(&self) -> usize {
        self.grant.as_ref().map_or(PAGE_BYTES, |grant| grant.page_bytes)
    }

    fn place(&mut self, placement: &Placement, max_page_bytes: usize) -> Result<bool> {
        self.grant = Some(placing::grant(placement, max_page_bytes)?);
        Ok(true)
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        let layout = naturally_aligned(layout);
        if !self.is_shared && self.grant.is_none() {
            return reserve_private(layout, None);
        }
        let (start, backing) = self.reserve_backed(layout)?;
        self.backing.set(backing).map(|()| start).map_err(|backing| {
            // SAFETY: we have just reserved it, and nobody else has seen it.
            unsafe { release(start, backing.section.is_some()) };
            serves_one_arena()
        })
    }

    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        let grant = self.grant.as_ref();
        if self.sort() == Sort::Ordinary {
            grant.map_or(Ok(()), |grant| placing::admit(grant, bytes))?;
        }
        // SAFETY: the caller passes whole pages of our reservation, which nothing uses.
        unsafe {
            self.fill(start, bytes)?;
            // Large pages are never paged out.
            let must_lock = self.is_locked && self.sort() != Sort::Large;
            let locked = if must_lock { lock(start, bytes) } else { Ok(()) };
            let check = |grant| placing::check(grant, self.sort(), start, bytes);
            let placed = locked.and_then(|()| grant.map_or(Ok(()), check));
            placed.inspect_err(|_| self.decommit(start, bytes))
        }
    }

    unsafe fn decommit(&self, start: NonNull<u8>, bytes: usize) {
        let at = start.as_ptr().cast();
        // SAFETY: the caller passes pages of our reservation that nothing uses. Those of a section
        // cannot be decommitted, so the system is told that it may drop what they hold, which it
        // refuses for a file; `fill` zeroes them. Unlocking pages that are not locked takes them
        // out of the working set.
        unsafe {
            match self.sort() {
                Sort::Ordinary if self.is_plain() => _ = VirtualFree(at, bytes, MEM_DECOMMIT),
                Sort::Large => {}
                Sort::Ordinary | Sort::File => {
                    VirtualUnlock(at, bytes);
                    VirtualAlloc(at, bytes, MEM_RESET, PAGE_READWRITE);
                }
            }
        }
    }

    unsafe fn release(&self, start: NonNull<u8>, _: Layout) {
        // SAFETY: the caller passes a whole reservation that nothing uses.
        unsafe { release(start, self.backing.get().is_some_and(|it| it.section.is_some())) };
    }

    fn locate(&self, start: NonNull<u8>, bytes: usize, report: &mut PlacementReport) {
        self.grant.as_ref().inspect(|grant| grant.explain(report));
        placing::locate(self.sort(), start, bytes, report);
    }

    fn sharing(&self, _: NonNull<u8>) -> Option<Sharing> {
        // A peer's touch of a file could fail with its disk.
        let backing = self.backing.get().filter(|it| self.is_shared && it.sort != Sort::File)?;
        let (section, id) = backing.section.as_ref()?;
        Some(Sharing { handle: section.as_raw_handle() as isize, id: *id })
    }
}
