//! The slow paths of the magazine whose fast paths are in the header.
//!
//! An unchecked pool's magazine shows C a stack, which is filled and emptied by halves through the
//! core's own magazine. A checked pool's shows C an empty stack with no room, so every call comes here.
//!
//! Invariant: the entries from `bottom` up to `top` are free blocks that the magazine owns.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use crate::args::{address, out};
use crate::handle::{Handle, create};
use crate::object::{Object, OneThread};
use crate::pool::Pool;
use crate::sparse::filled;
use crate::states::State;
use crate::status::{Result, call, require};
use crate::{rdmem_handle, rdmem_pool, rdmem_status};

/// A stack of one pool's free blocks, for one thread at a time. It lies in your memory so that its
/// fast paths can be inline. You may move it, but not use two copies. The fields are private.
#[repr(C)]
#[derive(Debug)]
pub struct rdmem_magazine {
    /// Just past the newest block.
    pub top: *mut *mut c_void,
    /// The oldest block.
    pub bottom: *mut *mut c_void,
    /// Just past the room for blocks.
    pub limit: *mut *mut c_void,
    /// The rest of it.
    pub rest: rdmem_handle,
}

struct Rest(OneThread<Magazine>);

impl Object for Rest {}

struct Magazine {
    inner: rdmem::Magazine,
    /// C writes its entries, so we reach them only by raw pointers too.
    stack: Vec<Option<NonNull<c_void>>>,
    pool: Arc<Pool>,
}

impl Magazine {
    fn bottom(&mut self) -> *mut *mut c_void {
        self.stack.as_mut_ptr().cast()
    }

    fn half(&self) -> usize {
        self.stack.len().div_ceil(2)
    }

    /// Fills half of the empty stack, or as much as the pool can give.
    fn refill(&mut self, held: &mut usize) -> Result {
        let bottom = self.bottom();
        let mut filled = Ok(());
        while *held < self.half() && filled.is_ok() {
            filled = self.inner.alloc().map(|buf| {
                // SAFETY: the place is in the lower half of the stack.
                unsafe { bottom.add(*held).write(buf.into_raw().as_ptr().cast()) };
                *held += 1;
            });
        }
        self.inner.drain();
        if *held == 0 { Ok(filled?) } else { Ok(()) }
    }

    /// Gives the pool the oldest blocks. An entry that is none of its blocks is dropped and reported.
    fn give_oldest(&mut self, held: &mut usize, count: usize) -> Result {
        let (bottom, mut given) = (self.bottom(), Ok(()));
        for place in 0..count {
            // SAFETY: `count` is at most `held`, and by the module's invariant the block is ours.
            let freed = unsafe { self.free(bottom.add(place).read()) };
            given = given.and(freed);
        }
        self.inner.drain();
        *held -= count;
        // SAFETY: both ranges are within what was held.
        unsafe { bottom.copy_from(bottom.add(count), *held) };
        given
    }

    /// # Safety
    ///
    /// As for `Pool::take`.
    #[inline]
    unsafe fn free(&mut self, block: *mut c_void) -> Result {
        // SAFETY: our caller has the same duties.
        let buf = unsafe { self.pool.take(address("block", block)?, State::Free) }?;
        Ok(self.inner.free(buf).map_err(|refused| refused.error)?)
    }
}

/// Runs `body` with the number of blocks on the stack, which it may change.
#[inline]
fn with(
    shown: Option<&mut rdmem_magazine>,
    body: impl FnOnce(&mut Magazine, &mut usize) -> Result,
) -> Result {
    let shown = out("magazine", shown)?;
    let mut magazine = shown.rest.get_as::<Rest>("magazine")?.0.enter()?;
    let bottom = magazine.bottom();
    let mut held = shown.top.addr().wrapping_sub(bottom.addr()) / size_of::<*mut c_void>();
    require!(
        held <= magazine.stack.len(),
        RDMEM_INVALID_INPUT,
        "the magazine's fields have been overwritten; change them only through its functions"
    );
    let result = body(&mut magazine, &mut held);
    shown.top = bottom.wrapping_add(held);
    result
}

/// Makes an empty magazine for up to `capacity` blocks of a pool; 256 suits most uses. What it
/// holds is out of other threads' reach. When it is empty it takes half its capacity from the pool,
/// which may grow, and when it is full it gives half back.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_magazine_create(
    pool: rdmem_pool,
    capacity: usize,
    magazine: Option<&mut MaybeUninit<rdmem_magazine>>,
) -> rdmem_status {
    call(|| {
        let (pool, shown) = (pool.share("pool")?, out("magazine", magazine)?);
        let inner = pool.pool.magazine(capacity)?;
        let room = if pool.is_checked() { 0 } else { capacity.min(pool.pool.stats().max_blocks) };
        let mut magazine = Magazine { inner, stack: filled(room)?, pool };
        let (bottom, mut rest) = (magazine.bottom(), Handle::default());
        create("magazine", Some(&mut MaybeUninit::uninit()), |handle| {
            rest = handle.any();
            Ok(Rest(OneThread::new(magazine)))
        })?;
        shown.write(rdmem_magazine { top: bottom, bottom, limit: bottom.wrapping_add(room), rest });
        Ok(())
    })
}

/// The whole of rdmem_magazine_alloc, for its slow path and for languages without inline C.
///
/// Threads: the magazine's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_magazine_alloc_slowly(
    magazine: Option<&mut rdmem_magazine>,
    block: Option<&mut MaybeUninit<*mut c_void>>,
) -> rdmem_status {
    let alloc = |magazine: &mut Magazine, held: &mut usize| {
        let block = out("block", block)?;
        if magazine.pool.is_checked() {
            let buf = magazine.inner.alloc()?;
            block.write(magazine.pool.hand_out(buf)?);
            return Ok(());
        }
        if *held == 0 {
            magazine.refill(held)?;
        }
        *held -= 1;
        // SAFETY: this was the newest entry of the stack.
        block.write(unsafe { magazine.bottom().add(*held).read() });
        Ok(())
    };
    call(|| with(magazine, alloc))
}

/// The whole of rdmem_magazine_free, for its slow path and for languages without inline C.
///
/// Threads: the magazine's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_magazine_free_slowly(
    magazine: Option<&mut rdmem_magazine>,
    block: *mut c_void,
) -> rdmem_status {
    let free = |magazine: &mut Magazine, held: &mut usize| {
        if magazine.pool.is_checked() {
            // SAFETY: a checked pool can be given any pointer.
            return unsafe { magazine.free(block) };
        }
        address("block", block)?;
        if *held == magazine.stack.len() {
            magazine.give_oldest(held, magazine.half())?;
        }
        // SAFETY: the stack has room, and by the header's rules the block was the program's.
        unsafe { magazine.bottom().add(*held).write(block) };
        *held += 1;
        Ok(())
    };
    call(|| with(magazine, free))
}

/// Gives all of a magazine's blocks to its pool.
///
/// Threads: the magazine's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_magazine_drain(
    magazine: Option<&mut rdmem_magazine>,
) -> rdmem_status {
    call(|| with(magazine, |magazine, held| magazine.give_oldest(held, *held)))
}

/// Drains a magazine and ends it.
///
/// Threads: the magazine's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_magazine_destroy(
    magazine: Option<&mut rdmem_magazine>,
) -> rdmem_status {
    call(|| {
        let shown = out("magazine", magazine)?;
        with(Some(shown), |magazine, held| magazine.give_oldest(held, *held))?;
        (shown.top, shown.bottom, shown.limit) =
            (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: `with` has returned, and by the header's rules no other call has the magazine.
        unsafe { shown.rest.retire("magazine") }.map(drop)
    })
}
