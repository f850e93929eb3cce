//! Looks a range up in the index, and registers it if no entry serves.
#![expect(unsafe_code)]

use core::ops::Range;
use core::ptr::NonNull;

use super::body::Body;
use super::book::{Locked, State};
use super::entries::GRAIN_BYTES;
use super::slots::SlotName;
use super::{Access, FIRST_ENTRY};
use crate::registry::max_registration_bytes;
use crate::source::Nested;
use crate::{ErrorKind, Result, Rights, Span, ensure, error};

/// How often a look-up waits for the watcher before it does without the entries.
const PATIENCE: usize = 16;

impl Body {
    /// The whole pages around a range, if that many can be registered.
    fn pages_around(&self, range: &Range<usize>) -> Result<Range<usize>> {
        let page_bytes = self.meta.page_bytes().max(GRAIN_BYTES);
        let start = range.start - range.start % page_bytes;
        let pages = start..range.end.checked_next_multiple_of(page_bytes).unwrap_or(usize::MAX);
        let bytes = pages.end - start;
        let most = max_registration_bytes(&self.registry.devices);
        ensure!(
            bytes <= most,
            Unsupported,
            "a range of {} bytes in whole pages needs one registration, and a device registers {} \
             at most; look it up in parts",
            bytes,
            most
        );
        ensure!(
            bytes <= self.max_bytes,
            Exhausted,
            "a range of {} bytes in whole pages exceeds the cache's limit of {}; \
             look it up in parts, or raise `max_bytes`",
            bytes,
            self.max_bytes
        );
        Ok(pages)
    }
}

impl Locked<'_> {
    /// An entry that serves the range, and whether it was there already. The caller names it in
    /// `slot` before it lets the lock go.
    ///
    /// # Safety
    ///
    /// The range is mapped for `access`, and stays so while that slot is held.
    pub(super) unsafe fn find_or_register(
        &mut self,
        start: NonNull<u8>,
        range: Range<usize>,
        access: Access,
        cacheable: bool,
        slot: SlotName,
    ) -> Result<(u32, bool)> {
        let body = self.body;
        let mut catch_up = |_| self.catch_up() || (body.meta.pause(), false).1;
        let cacheable = cacheable && (0..PATIENCE).any(&mut catch_up);
        let serves = |id| body.entry(id).serves(&range, access);
        if let Some(id) = cacheable.then(|| self.book.index.containing(&range, serves)).flatten() {
            body.hints.add(range.start, id, &body.entries);
            body.entry(id).note_use();
            return Ok((id, true));
        }
        // The watcher and the devices may allocate, and we hold the lock.
        let _nested = Nested::enter(body.meta);
        let pages = body.pages_around(&range)?;
        // Watching comes first, so that no change to the pinned pages can go unseen.
        let watched = body.watcher.filter(|_| cacheable).map(|it| it?.watch(pages.clone()));
        let first = start.as_ptr().wrapping_sub(range.start - pages.start);
        let span = Span {
            start: NonNull::new(first).ok_or(error!(
                InvalidInput,
                "address {} lies in the first page, which cannot be registered; check the pointer",
                range.start
            ))?,
            bytes: pages.len(),
            remote_rights: Rights::from_bits_truncate(access.bits()),
            writable: access.writes(),
            object: None,
        };
        // SAFETY: the caller vouches for the range, and so for its pages.
        let id = unsafe { self.register(&span, slot) }?;
        self.book.stats.misses += 1;
        if let Some(Err(reason)) = watched {
            self.book.stats.unwatchable += 1;
            self.book.stats.last_unwatchable = Some(reason);
        } else if cacheable {
            self.book.records[id as usize].state = State::Cached;
            self.book.index.insert(id, pages);
            body.entry(id).publish(access);
            body.hints.add(range.start, id, &body.entries);
            return Ok((id, false));
        }
        self.book.stats.uncached += 1;
        Ok((id, false))
    }

    /// Runs `attempt`, and again after each eviction while it is short of something.
    fn insist<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            match attempt(self) {
                Err(error)
                    if (error.is_shortage() || error.kind() == ErrorKind::OverBudget)
                        && self.evict_one().is_some() => {}
                outcome => return outcome,
            }
        }
    }

    /// Makes an entry that is not published. A failure leaves nothing behind.
    ///
    /// # Safety
    ///
    /// As for `Device::register`.
    unsafe fn register(&mut self, span: &Span, slot: SlotName) -> Result<u32> {
        let (body, bytes) = (self.body, span.bytes);
        let make_room = |locked: &mut Self| locked.insist(|locked| locked.check_room(bytes));
        make_room(self)?;
        let charge = body.registry.devices.charge_for(bytes);
        match charge <= body.budget.limit_bytes() {
            true => self.insist(|locked| locked.charge(charge))?,
            // Evicting could not help.
            false => self.charge(charge)?,
        }
        // Another miss may have taken the room while we charged.
        make_room(self).inspect_err(|_| body.budget.refund(charge))?;
        let book = &mut *self.book;
        let id = book.vacant.pop().unwrap_or(book.records.len() as u32);
        book.records.grow_to(id as usize).state = State::Uncached(slot);
        book.stats.entries += 1;
        book.stats.registered_bytes += bytes;
        body.entry(id).set_range(span.start.addr().get()..span.start.addr().get() + bytes);
        for (index, device) in body.registry.devices.iter().enumerate() {
            let mut relief = body.budget.relief(bytes, Some(&body.member));
            let keys = loop {
                // SAFETY: our caller has the same duties.
                match self.insist(|_| unsafe { device.0.register(span) }) {
                    // The budget's lock comes before ours.
                    Err(error)
                        if error.is_shortage()
                            && self.book.without(body.meta, || relief.next()).is_some() => {}
                    outcome => break outcome.inspect_err(|_| self.end(id, index))?,
                }
            };
            // SAFETY: no buffer has a slot that names the entry, so nobody reads its keys.
            unsafe { body.registry.set(id as usize..id as usize + 1, index, keys) };
        }
        Ok(id)
    }

    /// Charges the budget. It lets the lock go while the budget takes from its other holders.
    fn charge(&mut self, bytes: usize) -> Result<()> {
        let Body { budget, member, meta, .. } = self.body;
        while budget.try_charge(bytes).is_none() {
            let entries = self.book.stats.entries;
            let charged = self.book.without(*meta, || budget.charge(bytes, Some(member)));
            // If they have taken from us meanwhile, they may have something to give again.
            if charged.is_ok() || self.book.stats.entries >= entries {
                return charged;
            }
        }
        Ok(())
    }

    fn check_room(&self, bytes: usize) -> Result<()> {
        let (stats, max_entries) =
            (&self.book.stats, self.body.entries.len() - FIRST_ENTRY as usize);
        ensure!(
            stats.entries < max_entries,
            Exhausted,
            "all {} entries of the cache are in use; drop some of its buffers, or raise `max_entries`",
            max_entries
        );
        ensure!(
            bytes <= self.body.max_bytes - stats.registered_bytes,
            Exhausted,
            "cannot register {} more bytes: {} of the cache's {} are in use; \
             drop some of its buffers, or raise `max_bytes`",
            bytes,
            stats.registered_bytes,
            self.body.max_bytes
        );
        Ok(())
    }
}
