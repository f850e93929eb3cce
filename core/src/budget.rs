//! Counts pinned bytes, and asks their holders to give some back before it refuses more.
//!
//! Lock order: a pool's or a heap's turn to grow, then `holders`, then a cache's lock. Under
//! `holders`, a turn to grow is only tried, never waited for.
#![allow(unsafe_code)]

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

/// The head of a list of members. Their links are used only under the same turn.
#[derive(Default)]
struct Holders(Link);

// SAFETY: `Budget::join` demands that a member's `reclaim` can run on any thread.
unsafe impl Send for Holders {}

type Link = Cell<Option<NonNull<Member>>>;

/// The place of a pool, or another holder of idle memory, in a budget's list.
pub(crate) struct Member {
    before: Link,
    after: Link,
    /// The identity of the arena that the holder's memory comes from, or 0 for a cache.
    arena: usize,
    /// Gives idle memory back, without waiting to grow. True means that it may have more.
    reclaim: unsafe fn(NonNull<Member>) -> bool,
}

impl Member {
    pub(crate) fn new(arena: usize, reclaim: unsafe fn(NonNull<Member>) -> bool) -> Self {
        Self { before: Link::default(), after: Link::default(), arena, reclaim }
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
        let asks = |member: &Member| spared.is_none_or(|spared| !ptr::eq(member, spared));
        // What exceeds the whole budget is refused without disturbing anyone.
        let charged = (bytes <= limit).then(|| self.ask(asks, || self.try_charge(bytes)));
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
    pub(crate) fn insist<T>(&self, arena: usize, attempt: impl FnMut() -> Option<T>) -> Option<T> {
        self.ask(|member| member.arena == arena, attempt)
    }

    fn ask<T>(
        &self,
        asks: impl Fn(&Member) -> bool,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        if let Some(success) = attempt() {
            return Some(success);
        }
        let holders = self.0.holders.take(self.0.meta);
        // Whoever had the turn before us may have made room.
        if let Some(success) = attempt() {
            return Some(success);
        }
        let (mut next, mut any_had_more) = (holders.0.get(), false);
        while let Some(pointer) = next {
            // SAFETY: a listed member lives until `leave`, which waits for our turn.
            let member = unsafe { pointer.as_ref() };
            let mut has_more = asks(member);
            while has_more {
                // SAFETY: `join` demands that this call is sound while the member is listed.
                has_more = unsafe { (member.reclaim)(pointer) };
                any_had_more |= has_more;
                if let Some(success) = attempt() {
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
    /// Until `leave`, `member` stays where it is, and any thread may pass it to its `reclaim`.
    pub(crate) unsafe fn join(&self, member: NonNull<Member>) {
        let holders = self.0.holders.take(self.0.meta);
        let after = holders.0.replace(Some(member));
        // SAFETY: both are live members, whose links the turn guards.
        unsafe {
            member.as_ref().after.set(after);
            after.inspect(|after| after.as_ref().before.set(Some(member)));
        }
    }

    /// # Safety
    ///
    /// `member` has joined this budget and has not left.
    pub(crate) unsafe fn leave(&self, member: &Member) {
        let holders = self.0.holders.take(self.0.meta);
        let (before, after) = (member.before.get(), member.after.get());
        // SAFETY: the neighbours of a listed member are live members, and we have the turn.
        unsafe {
            before.map_or(&holders.0, |before| &before.as_ref().after).set(after);
            after.inspect(|after| after.as_ref().before.set(before));
        }
    }
}

debug_fields!(Budget: |this| { limit_bytes: this.limit_bytes(), pinned_bytes: this.pinned_bytes() });
