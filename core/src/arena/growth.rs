//! Commits and registers a run of regions for a holder, and takes it back.
#![expect(unsafe_code)]

use core::alloc::Layout;
use core::mem::{ManuallyDrop, take};
use core::ops::Range;

use super::chunks::Chunks;
use super::{Arena, ArenaInner};
use crate::source::Nested;
use crate::sync::atomic::Ordering;
use crate::{Result, Span, error};

impl Arena {
    /// Commits `count` regions, aligned to `align`, as one registration, and returns the first.
    /// A failure leaves nothing behind. The run is no longer than `max_run_bytes` or the arena.
    /// A device's shortage takes nothing from anyone for a run that `is_spare`.
    pub(crate) fn grow(
        &self,
        count: usize,
        align: usize,
        holder: usize,
        tag: usize,
        is_spare: bool,
    ) -> Result<usize> {
        let (_nested, mut may_trim) = (Nested::enter(self.0.meta), true);
        let mut relief = self.0.budget.relief(count << self.0.region_shift, None);
        loop {
            let run = self.take_run(count, align)?;
            // Idle memory may hold the very pages or keys that the source or a device lacks.
            if let Err(error) = self.commit(run.clone(), align) {
                self.0.runs.lock().give(run.start, run.len());
                if !(error.is_shortage() && take(&mut may_trim) && self.trim_some()) {
                    return Err(error);
                }
            } else if let Err(error) = self.register(run.clone()) {
                if is_spare || !(error.is_shortage() && relief.next().is_some()) {
                    return Err(error);
                }
            } else {
                self.mark(run.clone(), holder, tag);
                return Ok(run.start);
            }
        }
    }

    /// Trims, and returns whether less is committed than before, whichever thread gave it back.
    fn trim_some(&self) -> bool {
        let before = self.stats().committed_bytes;
        self.trim() > 0 || self.stats().committed_bytes < before
    }

    fn take_run(&self, count: usize, align: usize) -> Result<Range<usize>> {
        let bytes = count << self.0.region_shift;
        // A chunk is aligned by its source, whatever the numbers of its regions.
        let align = if self.0.chunks.is_some() { 1 } else { align };
        let [align, origin] =
            [align, self.0.base.addr().get()].map(|bytes| bytes.div_ceil(self.region_bytes()));
        let take = || self.0.runs.lock().take(count, align, origin);
        let first = self.0.budget.insist(self.identity(), |_| take()).ok_or(error!(
            Exhausted,
            "the arena has no room for {} more bytes in a row: {} of its {} are in use; \
             free some buffers or raise `max_bytes`",
            bytes,
            self.stats().committed_bytes,
            self.0.layout.size()
        ))?;
        Ok(first..first + count)
    }

    /// Gives a run back.
    ///
    /// # Safety
    ///
    /// `grow` returned `first` for this `count`, and nothing uses the run any more.
    pub(crate) unsafe fn shrink(&self, first: usize, count: usize) {
        self.mark(first..first + count, 0, 0);
        // SAFETY: `grow` committed the run and registered it with every device.
        unsafe { self.undo(first..first + count, self.0.registry.devices.len()) };
    }

    fn mark(&self, run: Range<usize>, holder: usize, tag: usize) {
        for region in self.0.regions.get(run).unwrap_or_default() {
            region.holder.store(holder, Ordering::Relaxed);
            region.tag.store(tag, Ordering::Relaxed);
        }
    }

    fn charge_for(&self, bytes: usize) -> usize {
        self.0.registry.devices.charge_for(bytes)
    }

    /// What the budget allows now, without taking from anyone.
    pub(crate) fn affordable_bytes(&self) -> usize {
        (self.0.budget.limit_bytes() - self.0.budget.pinned_bytes()) / self.charge_for(1).max(1)
    }

    fn commit(&self, run: Range<usize>, align: usize) -> Result<()> {
        let bytes = run.len() << self.0.region_shift;
        self.0.budget.charge(self.charge_for(bytes), None)?;
        let committed = match &self.0.chunks {
            Some(chunks) => self.add_chunk(chunks, run, align.max(self.region_bytes())),
            // SAFETY: a run that has just been taken is whole pages of our reservation, not committed.
            None => unsafe { self.0.source.commit(self.region_start(run.start), bytes) },
        };
        committed.inspect_err(|_| self.0.budget.refund(self.charge_for(bytes)))?;
        self.0.committed_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }

    fn add_chunk(&self, chunks: &Chunks, run: Range<usize>, align: usize) -> Result<()> {
        let (source, bytes) = (self.source(), run.len() << self.0.region_shift);
        let layout = Layout::from_size_align(bytes, align).map_err(|_| {
            error!(InvalidInput, "no chunk has {} bytes aligned to {}; ask for less", bytes, align)
        })?;
        let start = source.reserve(layout)?;
        // SAFETY: this is the whole of a new reservation, which nobody else has seen.
        unsafe { source.commit(start, bytes).inspect_err(|_| source.release(start, layout)) }?;
        chunks.insert(run, start, align);
        Ok(())
    }

    /// Registers a committed run with every device, or gives it back.
    fn register(&self, run: Range<usize>) -> Result<()> {
        let (start, bytes) = (self.region_start(run.start), run.len() << self.0.region_shift);
        let span = Span::new(start, bytes, self.0.remote_rights, true).in_source(self.source());
        for (index, device) in self.0.registry.devices.iter().enumerate() {
            // SAFETY: the run is committed, and `undo` decommits only after deregistering.
            let registration = unsafe { device.0.register(&span) }.inspect_err(|_| {
                // SAFETY: the run is committed and unused, and the earlier devices have it.
                unsafe { self.undo(run.clone(), index) }
            })?;
            // SAFETY: we hold the run and have lent out none of it.
            unsafe { self.0.registry.set(run.clone(), index, registration) };
        }
        if self.0.registry.devices.is_empty() {
            return Ok(());
        }
        // Pinning a page for long can move it to another node.
        self.0.source.confirm(start, bytes).inspect_err(|_| {
            // SAFETY: the run is committed and unused, and every device has it.
            unsafe { self.undo(run, self.0.registry.devices.len()) }
        })
    }

    /// # Safety
    ///
    /// The run is committed and unused, and is registered with the first `devices` devices.
    unsafe fn undo(&self, run: Range<usize>, devices: usize) {
        let _nested = Nested::enter(self.0.meta);
        let bytes = run.len() << self.0.region_shift;
        // SAFETY: we hold the run, and these are its live, unused registrations.
        let stuck = unsafe { self.0.registry.end(run.start, devices) };
        self.0.budget.refund(self.charge_for(bytes) - stuck * bytes);
        if stuck > 0 {
            return self.count_leak(bytes);
        }
        let start = self.region_start(run.start);
        // SAFETY: `commit` had this range, as a reservation of this layout if it is a chunk, and
        // neither a user nor a device has it now.
        unsafe {
            match self.0.chunks.as_ref().and_then(|chunks| chunks.remove(run.clone())) {
                Some(layout) => self.0.source.release(start, layout),
                None => self.0.source.decommit(start, bytes),
            }
        }
        self.0.committed_bytes.fetch_sub(bytes, Ordering::Relaxed);
        self.0.runs.lock().give(run.start, run.len());
    }
}

impl Drop for ArenaInner {
    fn drop(&mut self) {
        // What is still committed is still registered, so it and its source must stay.
        if self.committed_bytes.load(Ordering::Relaxed) == 0 {
            // SAFETY: without chunks, `build` made this reservation, and nothing is left in it.
            // `source` is not used again.
            unsafe {
                if self.chunks.is_none() {
                    self.source.release(self.base, self.layout);
                }
                ManuallyDrop::drop(&mut self.source);
            }
        }
    }
}
