//! The source of an arena's memory: anonymous pages, or pages that peers can map, placed or not.
#![expect(unsafe_code)]

use std::alloc::Layout;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::OnceLock;

use rdmem_core::internal::{Sharing, ensure, error};
use rdmem_core::{Placement, PlacementReport, Result, Source};
use rdmem_os_common::errors::serves_one_arena;
use rdmem_os_common::naturally_aligned;
use rustix::fs::SealFlags;
use rustix::mm::{Advice, madvise, munlock};
use rustix::param::page_size;

use crate::addresses::{self, allow_access, deny_access, fill, lock, replace};
use crate::fork::Birth;
use crate::os::random;
use crate::placing::{self, Overlay, Plan};
use crate::{headroom, memfd};

/// The kernel's pages, as the [`Source`] of one arena.
///
/// Committing fills the pages in, so a shortage is an error then, and never a signal later.
#[derive(Debug)]
pub struct Pages {
    /// `None` for private pages. Shared ones get their file with their only reservation.
    shared: Option<OnceLock<Shared>>,
    plan: Option<Plan>,
    is_locked: bool,
}

#[derive(Debug)]
struct Shared {
    file: OwnedFd,
    id: u64,
    base: usize,
    birth: Birth,
}

impl Pages {
    /// Anonymous pages, which no other process can map.
    pub const fn private() -> Self {
        Self { shared: None, plan: None, is_locked: false }
    }

    /// Pages that can be exposed over shared memory. Every peer of a queue that exposes one of
    /// them maps the whole arena, so keep private data in another.
    pub const fn shared() -> Self {
        Self { shared: Some(OnceLock::new()), plan: None, is_locked: false }
    }

    /// Keeps what is committed from being swapped out. It counts against `ulimit -l`.
    #[must_use]
    pub fn locked(self) -> Self {
        Self { is_locked: true, ..self }
    }

    /// Makes the files behind a range that has just been reserved.
    fn attach(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        if let Some(slot) = &self.shared {
            let file = memfd::create(bytes)?;
            memfd::seal(&file, SealFlags::SEAL)?;
            // SAFETY: it is our own reservation, which nothing uses yet.
            unsafe { replace(start, bytes, Some((&file, 0))) }?;
            let (id, base) = (u64::from_ne_bytes(random()?), start.addr().get());
            slot.set(Shared { file, id, base, birth: Birth::now() })
                .map_err(|_| serves_one_arena())?;
        }
        self.plan.as_ref().map_or(Ok(()), |plan| plan.attach(&range_of(start, bytes)))
    }

    fn shared_file(&self) -> Option<&Shared> {
        self.shared.as_ref()?.get()
    }

    fn overlay(&self) -> Option<&Overlay> {
        self.plan.as_ref()?.overlay()
    }

    /// The overlay, if the committed range that has `address` is mapped from it.
    fn overlay_at(&self, address: NonNull<u8>) -> Option<&Overlay> {
        self.overlay().filter(|overlay| overlay.covers(address.addr().get()))
    }

    fn is_inherited(&self) -> bool {
        let birth = self.shared_file().map(|shared| shared.birth);
        birth.or(self.overlay().map(|overlay| overlay.birth)).is_some_and(Birth::is_inherited)
    }

    /// # Safety
    ///
    /// As for `commit`.
    unsafe fn commit_unlocked(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: the caller passes whole pages of our reservation, which nothing uses. If there is
        // an overlay, `replace` takes the range out of it.
        unsafe {
            if let Some((plan, overlay)) = self.plan.as_ref().zip(self.overlay()) {
                let attempt = self.commit_over((plan, overlay), start, bytes);
                if plan.overlay_fallback().absorb(attempt)?.is_some() {
                    return Ok(());
                }
                let offset = |shared: &Shared| (start.addr().get() - shared.base) as u64;
                replace(start, bytes, self.shared_file().map(|it| (&it.file, offset(it))))?;
                overlay.mark(&range_of(start, bytes), false);
            }
            self.commit_ordinary(start, bytes)
        }
    }

    /// Commits a range from huge pages or a file. A failure leaves it mapped with no access.
    ///
    /// # Safety
    ///
    /// As for `commit`.
    unsafe fn commit_over(
        &self,
        (plan, overlay): (&Plan, &Overlay),
        start: NonNull<u8>,
        bytes: usize,
    ) -> Result<()> {
        let range = range_of(start, bytes);
        let failed = error!(
            OutOfMemory,
            "too few huge pages are free for {} more bytes; raise \
             /sys/kernel/mm/hugepages/hugepages-{}kB/nr_hugepages, or the container's limit on them",
            bytes,
            plan.page_bytes >> 10
        );
        // SAFETY: the caller passes whole pages of our reservation, which nothing uses.
        let committed = unsafe {
            replace(start, bytes, Some((&overlay.file, overlay.offset_of(range.start))))?;
            if overlay.is_huge() {
                plan.commit_huge(overlay, &range, || fill(start, bytes, failed))
            } else {
                overlay.allocate(&range).and_then(|()| allow_access(start, bytes))
            }
        };
        committed.map(|()| overlay.mark(&range, true)).inspect_err(|_| {
            overlay.discard(&range);
            // SAFETY: as above.
            unsafe { deny_access(start, bytes) };
        })
    }

    /// Commits a range from anonymous pages, or from the shared file.
    ///
    /// # Safety
    ///
    /// As for `commit`, and the range is not mapped from the overlay.
    unsafe fn commit_ordinary(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        let failed = error!(
            OutOfMemory,
            "cannot fill in {} bytes: {os}; free some memory, and use Linux 5.14 or later", bytes
        );
        // SAFETY: the caller passes whole pages of our reservation, which nothing uses.
        let fill = || unsafe { fill(start, bytes, failed) };
        let committed = match &self.plan {
            Some(plan) => plan.commit_ordinary(&range_of(start, bytes), fill),
            None => headroom::check(bytes, true).and_then(|()| fill()),
        };
        committed.inspect_err(|_| {
            // SAFETY: as above. Nothing has been written, so pages that stay are still zeros.
            unsafe {
                self.discard(start, bytes);
                deny_access(start, bytes);
            }
        })
    }

    /// Gives ordinary pages back, which makes them zeros. False means that they are locked.
    ///
    /// # Safety
    ///
    /// The range is whole pages of our reservation, which nothing uses.
    unsafe fn discard(&self, start: NonNull<u8>, bytes: usize) -> bool {
        let advice =
            if self.shared.is_some() { Advice::LinuxRemove } else { Advice::LinuxDontNeed };
        // SAFETY: the caller's duty.
        unsafe { madvise(start.as_ptr().cast(), bytes, advice) }.is_ok()
    }
}

fn range_of(start: NonNull<u8>, bytes: usize) -> Range<usize> {
    start.addr().get()..start.addr().get() + bytes
}

// SAFETY: each reservation is a mapping of its own. Its pages are zero when they are new, and
// `decommit` discards them. `commit` fills them in or takes their blocks, and our files never
// shrink, so no later touch faults.
unsafe impl Source for Pages {
    fn page_bytes(&self) -> usize {
        self.plan.as_ref().map_or_else(page_size, |plan| plan.page_bytes)
    }

    fn place(&mut self, placement: &Placement, max_page_bytes: usize) -> Result<bool> {
        self.plan = Some(Plan::new(placement, max_page_bytes)?);
        Ok(true)
    }

    fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        // The natural alignment needs spare addresses for a moment, which a limit may deny.
        let reserve = |layout: Layout| addresses::reserve(layout.size(), layout.align());
        let start = reserve(naturally_aligned(layout)).or_else(|_| reserve(layout))?;
        if let Err(error) = self.attach(start, layout.size()) {
            // SAFETY: we have just reserved it, and nobody else has seen it.
            unsafe { self.release(start, layout) };
            return Err(error);
        }
        Ok(start)
    }

    unsafe fn commit(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        ensure!(
            !self.is_inherited(),
            WrongOwner,
            "this arena's memory belongs to the parent process; build a new one after forking"
        );
        // SAFETY: the caller passes whole pages of our reservation, which nothing uses.
        unsafe {
            self.commit_unlocked(start, bytes)?;
            let locked = if self.is_locked { lock(start, bytes) } else { Ok(()) };
            locked.inspect_err(|_| self.decommit(start, bytes))
        }
    }

    unsafe fn decommit(&self, start: NonNull<u8>, bytes: usize) {
        if self.is_inherited() {
            return;
        }
        // SAFETY: the caller passes pages of our reservation that nothing uses, and they can be
        // written. What the kernel refuses to discard, we zero ourselves.
        unsafe {
            if self.is_locked {
                munlock(start.as_ptr().cast(), bytes).ok();
            }
            let discarded = match self.overlay_at(start) {
                Some(overlay) => overlay.discard(&range_of(start, bytes)),
                None => self.discard(start, bytes),
            };
            if !discarded {
                start.write_bytes(0, bytes);
            }
            deny_access(start, bytes);
        }
    }

    unsafe fn release(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller passes a whole reservation that nothing uses.
        unsafe { addresses::release(start, layout.size()) };
    }

    fn confirm(&self, start: NonNull<u8>, bytes: usize) -> Result<()> {
        self.plan.as_ref().map_or(Ok(()), |plan| plan.confirm(&range_of(start, bytes)))
    }

    fn locate(&self, start: NonNull<u8>, bytes: usize, report: &mut PlacementReport) {
        placing::locate(self.plan.as_ref(), &range_of(start, bytes), report);
    }

    fn sharing(&self, address: NonNull<u8>) -> Option<Sharing> {
        let Shared { file, id, .. } = self.shared_file()?;
        if let Some(overlay) = self.overlay_at(address) {
            return overlay.sharing();
        }
        Some(Sharing { handle: file.as_raw_fd() as isize, id: *id })
    }
}
