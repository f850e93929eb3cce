//! Counts pinned bytes, and asks their holders to give some back before it refuses more.
//!
//! Lock order: a pool's or a heap's turn to grow, then `holders`, then a cache's lock. Under
//! `holders`, a turn to grow is only tried, never waited for.
#![expect(unsafe_code)]

use core::cell::Cell;
use core::mem::take;
use core::ptr::{self, NonNull};

use crate::meta::Shared;
use crate::sync::Turn;
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::{Metadata, Result, error};

/// A limit on pinned bytes that any number of arenas and caches can share.
///
/// An arena charges each committed byte once for every device, as the kernel does, and once if
/// it has no device. So does a cache. Before it refuses, a budget trims the pools and heaps of
/// its arenas, and evicts from its caches.
#[derive(Clone)]
pub struct Budget(Shared<BudgetInner>);

pub(crate) struct BudgetInner {
    meta: Metadata,
    limit_bytes: usize,
    /// A plain count that guards no other data, so Relaxed needs no partner.
    pinned_bytes: AtomicUsize,
    holders: Turn<Holders>,
}

/// The head of a list of holders. Their links are used only under the same turn.
#[derive(Default)]
struct Holders(Link);

// SAFETY: `Budget::join` demands that any thread can use a holder.
unsafe impl Send for Holders {}

type Link = Cell<Option<NonNull<dyn Holder>>>;

/// A pool, a side of a heap or a cache: something that can have idle memory.
pub(crate) trait Holder {
    fn member(&self) -> &Member;

    /// Gives idle memory back, without waiting to grow, and returns its bytes. A cache gives one
    /// entry at a time, and the others all that they can.
    fn reclaim(&self) -> usize;
}

/// A holder's place in its budget's list.
#[derive(Default)]
pub(crate) struct Member {
    before: Link,
    after: Link,
    /// The identity of the arena that the holder's memory comes from. A cache has none.
    arena: Option<usize>,
}

impl Member {
    pub(crate) fn in_arena(arena: usize) -> Self {
        Self { arena: Some(arena), ..Self::default() }
    }

    fn is_not(&self, other: Option<&Self>) -> bool {
        other.is_none_or(|other| !ptr::eq(self, other))
    }
}

impl Budget {
    /// Makes a budget of `limit_bytes`.
    pub fn new(metadata: Metadata, limit_bytes: usize) -> Result<Self> {
        let (pinned_bytes, holders) = Default::default();
        let inner = BudgetInner { meta: metadata, limit_bytes, pinned_bytes, holders };
        Ok(Self(Shared::new(metadata, inner)?))
    }

    /// The most that may be pinned.
    pub fn limit_bytes(&self) -> usize {
        self.0.limit_bytes
    }

    /// What is pinned now, leaked memory included.
    pub fn pinned_bytes(&self) -> usize {
        self.0.pinned_bytes.load(Ordering::Relaxed)
    }

    /// Charges what fits as it is. It takes no lock.
    pub(crate) fn try_charge(&self, bytes: usize) -> Option<()> {
        let add =
            |pinned: usize| pinned.checked_add(bytes).filter(|&sum| sum <= self.limit_bytes());
        self.0.pinned_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok().map(drop)
    }

    /// Charges `bytes`, if need be at the cost of every holder but `spared`.
    pub(crate) fn charge(&self, bytes: usize, spared: Option<&Member>) -> Result<()> {
        let limit = self.0.limit_bytes;
        let asks = |member: &Member| member.is_not(spared);
        // What exceeds the whole budget is refused without disturbing anyone.
        let charged = (bytes <= limit).then(|| self.ask(asks, |_| self.try_charge(bytes)));
        charged.flatten().ok_or(error!(
            OverBudget,
            "cannot pin {} more bytes: {} of the {}-byte budget are in use; \
             free some buffers or raise the budget",
            bytes,
            self.pinned_bytes(),
            limit
        ))
    }

    pub(crate) fn refund(&self, bytes: usize) {
        self.0.pinned_bytes.fetch_sub(bytes, Ordering::Relaxed);
    }

    /// Runs `attempt`, and again after each holder in `arena` has given memory back.
    pub(crate) fn insist<T>(
        &self,
        arena: usize,
        attempt: impl FnMut(usize) -> Option<T>,
    ) -> Option<T> {
        self.ask(|member| member.arena == Some(arena), attempt)
    }

    /// For a device that is short of keys or of lockable memory. Each step has the holders but
    /// `spared` give back `bytes`, and twice as much the next time. It ends once they have nothing
    /// or have been asked for everything, so threads that make new idle memory cannot prolong it.
    pub(crate) fn relief(&self, bytes: usize, spared: Option<&Member>) -> impl Iterator<Item = ()> {
        let doubled = |&bytes: &usize| bytes.checked_mul(2).filter(|_| bytes < self.pinned_bytes());
        let mut pinned = self.pinned_bytes();
        core::iter::successors(Some(bytes), doubled).map_while(move |wanted| {
            let mut has_given = false;
            let is_enough = |given| {
                has_given = given > 0;
                (given >= wanted).then_some(())
            };
            self.ask(|member| member.is_not(spared), is_enough);
            // Whoever had the turn before us may have taken all that they had.
            let before = core::mem::replace(&mut pinned, self.pinned_bytes());
            (has_given || pinned < before).then_some(())
        })
    }

    /// `attempt` is told the bytes that have been given back so far.
    fn ask<T>(
        &self,
        asks: impl Fn(&Member) -> bool,
        mut attempt: impl FnMut(usize) -> Option<T>,
    ) -> Option<T> {
        if let Some(success) = attempt(0) {
            return Some(success);
        }
        let holders = self.0.holders.take(self.0.meta);
        // Whoever had the turn before us may have made room.
        if let Some(success) = attempt(0) {
            return Some(success);
        }
        let (mut next, mut given, mut any_had_more) = (holders.0.get(), 0usize, false);
        while let Some(holder) = next {
            // SAFETY: a listed holder lives until `leave`, which waits for our turn.
            let holder = unsafe { holder.as_ref() };
            let member = holder.member();
            let mut has_more = asks(member);
            while has_more {
                let bytes = holder.reclaim();
                given = given.saturating_add(bytes);
                has_more = bytes > 0 && member.arena.is_none();
                any_had_more |= has_more;
                if let Some(success) = attempt(given) {
                    return Some(success);
                }
            }
            // A holder that we have passed may have taken what a later one gave back.
            next =
                member.after.get().or_else(|| holders.0.get().filter(|_| take(&mut any_had_more)));
        }
        None
    }

    /// Runs `trim` as a holder's `reclaim` is run, so that `insist` waits for what it gives back.
    pub(crate) fn as_reclaim<T>(&self, trim: impl FnOnce() -> T) -> T {
        let _holders = self.0.holders.take(self.0.meta);
        trim()
    }

    /// # Safety
    ///
    /// Until `leave`, `holder` stays where it is, and any thread may call its methods.
    pub(crate) unsafe fn join(&self, holder: NonNull<dyn Holder>) {
        let holders = self.0.holders.take(self.0.meta);
        let after = holders.0.replace(Some(holder));
        // SAFETY: both are live holders, whose links the turn guards.
        unsafe {
            holder.as_ref().member().after.set(after);
            after.inspect(|after| after.as_ref().member().before.set(Some(holder)));
        }
    }

    /// # Safety
    ///
    /// The holder of `member` has joined this budget and has not left.
    pub(crate) unsafe fn leave(&self, member: &Member) {
        let holders = self.0.holders.take(self.0.meta);
        let (before, after) = (member.before.get(), member.after.get());
        // SAFETY: the neighbours of a listed holder are live holders, and we have the turn.
        unsafe {
            before.map_or(&holders.0, |before| &before.as_ref().member().after).set(after);
            after.inspect(|after| after.as_ref().member().before.set(before));
        }
    }
}

debug_fields!(Budget: |this| { limit_bytes: this.limit_bytes(), pinned_bytes: this.pinned_bytes() });
