//! Keeps a pool alive until its last block is back, with no count on the paths that matter.
//!
//! While there is a handle, nothing counts blocks. The last handle closes the pool: it adds every
//! block to `pins`, claims those that are free and takes them off again. That leaves all words
//! zero, so each later free takes the slow path, sees `closed` and takes its block off too.
//!
//! Invariant: `pins` is the number of slow frees under way, plus one while the pool is open,
//! plus, once it is closed, the blocks not yet claimed. Whoever makes it zero destroys the pool.
#![expect(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use super::bitmap::{Bitmap, Bits};
use super::blocks::Blocks;
use crate::budget::{Holder, Member};
use crate::buf::Home;
use crate::meta::{self, Shared};
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use crate::sync::{Apart, TurnGuard};
use crate::{Result, StaticSource};

/// `home` comes first, so that a buffer's pointer to it is a pointer to the whole.
#[repr(C)]
struct Body {
    home: Home,
    blocks: Blocks,
    member: Member,
    /// Set before the Release in `Bitmap::claim`, so a free that comes to a word after it has
    /// been swept sees this through the Acquire in `Bitmap::put`.
    closed: AtomicBool,
    pins: Apart<AtomicUsize>,
}

impl Holder for Body {
    fn member(&self) -> &Member {
        &self.member
    }

    fn reclaim(&self) -> usize {
        let Self { blocks, .. } = self;
        blocks.growth.try_take().map_or(0, |mut it| blocks.trim(&mut it, blocks.shape.first_blocks))
    }
}

/// What the handles share. Dropping it closes the pool.
pub(super) struct Life {
    body: NonNull<Body>,
    /// Counts handles, to start each at a different word. Relaxed, with no partner: only a hint.
    pub(super) handles_made: AtomicUsize,
}

// SAFETY: the body is shared through atomics and its turn; the budget's turn guards `member`.
unsafe impl Send for Life {}
// SAFETY: as for `Send`.
unsafe impl Sync for Life {}

impl Life {
    pub(super) const METADATA_BYTES: usize =
        Shared::<Self>::METADATA_BYTES + StaticSource::cost_of::<Body>(1);

    pub(super) fn new(blocks: Blocks) -> Result<Self> {
        let arena = blocks.arena.clone();
        let body = meta::allocate::<Body>(arena.meta(), 1)?;
        let member = Member::in_arena(arena.identity());
        let home = Home::in_arena(&arena, release);
        let (closed, pins) = (AtomicBool::new(false), Apart(AtomicUsize::new(1)));
        // SAFETY: `body` is fresh room for one. It stays there until after `drop` has left the
        // budget, and any thread can use it, as `Life` is `Sync`.
        unsafe {
            body.write(Body { home, blocks, member, closed, pins });
            arena.budget().join(body);
        }
        Ok(Self { body, handles_made: AtomicUsize::new(0) })
    }

    #[inline]
    fn body(&self) -> &Body {
        // SAFETY: `self` holds the pin of the open pool.
        unsafe { self.body.as_ref() }
    }

    #[inline]
    pub(super) fn blocks(&self) -> &Blocks {
        &self.body().blocks
    }

    #[inline]
    pub(super) fn home(&self) -> NonNull<Home> {
        self.body.cast()
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        let Body { blocks, member, closed, pins, .. } = self.body();
        // Once we have left, the budget could not get at what is idle. Under its turn, ours is free.
        let trim = |mut growth: TurnGuard<'_, _>| blocks.trim(&mut growth, 0);
        blocks.arena.budget().as_reclaim(|| blocks.growth.try_take().map(trim));
        // SAFETY: `new` joined this budget, and only this call leaves it.
        unsafe { blocks.arena.budget().leave(member) };
        let mut growth = blocks.growth.take(blocks.arena.meta());
        blocks.trim(&mut growth, 0);
        // Relaxed: the Release on `closed` publishes it before any free can take a block off.
        pins.0.fetch_add(growth.blocks, Ordering::Relaxed);
        drop(growth);
        // Release pairs with the Acquire in `release`.
        closed.store(true, Ordering::Release);
        let claimed: usize = blocks.words().map(|word| sweep(&blocks.free, word)).sum();
        // SAFETY: we hold the pin of the open pool, and those of the blocks just claimed.
        unsafe { unpin(self.body, 1 + claimed) };
    }
}

/// Claims all the blocks of a word, and counts them.
fn sweep(free: &Bitmap, word: usize) -> usize {
    free.claim(Bits { word, mask: usize::MAX }).count_ones() as usize
}

/// Frees a block.
///
/// # Safety
///
/// `start` is a block that the pool at `home` has lent out, and is not used again.
unsafe fn release(home: NonNull<Home>, start: NonNull<u8>) {
    let pointer = home.cast::<Body>();
    // SAFETY: our block keeps the pool alive until its bit is set. On the fast path nothing
    // follows that, and on the slow path our pin outlasts the last use of `body`.
    let body = unsafe { pointer.as_ref() };
    let Some(bits) = body.blocks.index_of_own(start).map(Bits::one) else { return };
    let free = &body.blocks.free;
    // A word that is not zero will be swept, if the pool closes, with our bit in it.
    if free.word(bits.word).is_none_or(|word| Bitmap::put_beside_others(word, bits.mask)) {
        return;
    }
    // Relaxed: the Release in `put` publishes it to whoever claims our block.
    body.pins.0.fetch_add(1, Ordering::Relaxed);
    free.put(bits);
    // Acquire pairs with the Release in `Life::drop`: `pins` has the blocks that we take off.
    let claimed = if body.closed.load(Ordering::Acquire) { sweep(free, bits.word) } else { 0 };
    // SAFETY: we hold the pin taken above, and those of the blocks just claimed.
    unsafe { unpin(pointer, 1 + claimed) };
}

/// # Safety
///
/// The caller holds `count` pins, and does not use the pool again.
unsafe fn unpin(body: NonNull<Body>, count: usize) {
    // SAFETY: the pins keep the body alive up to the subtraction. If that leaves none, we are its
    // only user, and `Life::new` allocated it from this source.
    unsafe {
        // AcqRel pairs with itself: every other user's last touch precedes the destruction.
        if body.as_ref().pins.0.fetch_sub(count, Ordering::AcqRel) == count {
            let meta = body.as_ref().home.meta;
            body.drop_in_place();
            meta::free(meta, body.cast(), Layout::new::<Body>());
        }
    }
}
