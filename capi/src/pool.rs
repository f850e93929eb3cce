//! Pools of equal blocks, which C holds by their addresses.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;
use std::sync::Arc;

use rdmem::{Access, Buf, DeviceHandle, PoolBuilder, Registration};

use crate::arena::Arena;
use crate::args::{SetUnlessZero, address, check_flags, out};
use crate::growable;
use crate::handle::create;
use crate::lender::Lender;
use crate::object::Object;
use crate::query::*;
use crate::states::{State, States};
use crate::status::{Result, call, require};
use crate::{rdmem_arena, rdmem_pool, rdmem_status};

const DEFAULT_ALIGN: usize = 64;

/// A pool's flag: keep no state for each block, so that its magazines are inline. Freeing a block
/// twice or while it is lent, or freeing anything else to a magazine, is then undefined.
pub const RDMEM_UNCHECKED: u32 = 1024;

/// The settings of a pool.
#[repr(C)]
#[derive(Debug)]
pub struct rdmem_pool_options {
    /// The sizeof of this struct.
    pub size: usize,
    /// The alignment of each block: a power of two. The default is 64.
    pub align: usize,
    /// The blocks that are made at once, and never trimmed.
    pub first_blocks: usize,
    /// The blocks to add when none is free. The default is a region's worth.
    pub increment_blocks: usize,
    /// The most blocks. The default is all that fit in the arena.
    pub max_blocks: usize,
    /// RDMEM_UNCHECKED.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

pub(crate) struct Pool {
    pub(crate) pool: rdmem::Pool,
    states: Option<States>,
    _arena: Arc<Arena>,
}

impl Pool {
    pub(crate) fn is_checked(&self) -> bool {
        self.states.is_some()
    }

    #[inline]
    pub(crate) fn hand_out(&self, buf: Buf) -> Result<*mut c_void> {
        if let Some(states) = &self.states {
            states.set(address("block", buf.as_ptr().cast())?, State::Allocated)?;
        }
        Ok(buf.into_raw().as_ptr().cast())
    }

    /// Takes a block from the program.
    ///
    /// # Safety
    ///
    /// If the pool is unchecked and this is one of its blocks, the program has it.
    #[inline]
    pub(crate) unsafe fn take(&self, block: NonNull<u8>, next: State) -> Result<Buf> {
        let buf = self.peek(block)?;
        if let Some(states) = &self.states {
            states.take(block, next)?;
        }
        Ok(ManuallyDrop::into_inner(buf))
    }

    /// Checks that one of our blocks starts here. The result may be another's, so it is not dropped.
    #[inline]
    fn peek(&self, block: NonNull<u8>) -> Result<ManuallyDrop<Buf>> {
        // SAFETY: until `take` has shown that the block is the program's, the buffer is neither
        // dropped nor asked for its bytes, so it claims nothing.
        Ok(ManuallyDrop::new(unsafe { self.pool.from_raw(block) }?))
    }

    fn set(&self, block: NonNull<u8>, state: State) {
        // The block has been handed out, so its byte exists.
        self.states.as_ref().map(|states| states.set(block, state));
    }
}

impl Object for Pool {
    fn check_idle(&self) -> Result {
        let stats = self.pool.stats();
        require!(
            stats.free_blocks == stats.blocks,
            RDMEM_IN_USE,
            "{} of the pool's blocks are still allocated; free them first",
            stats.blocks - stats.free_blocks
        );
        Ok(())
    }

    fn trim(&self) -> Result {
        self.pool.trim();
        Ok(())
    }

    fn number(&self, what: u32) -> Result<Option<usize>> {
        Ok(match what {
            RDMEM_LENGTH => Some(self.pool.block_bytes()),
            RDMEM_BLOCKS => Some(self.pool.stats().blocks),
            RDMEM_FREE_BLOCKS => Some(self.pool.stats().free_blocks),
            RDMEM_COMMITTED_BYTES => Some(self.pool.stats().committed_bytes),
            _ => None,
        })
    }

    fn lender(&self) -> Option<&dyn Lender> {
        Some(self)
    }
}

impl Lender for Pool {
    unsafe fn lend(&self, block: NonNull<u8>, _: usize, _: Access) -> Result<Buf> {
        // SAFETY: the header demands just that for an unchecked pool.
        unsafe { self.take(block, State::Lent) }
    }

    fn take_back(&self, buf: Buf) {
        self.set(buf.into_raw(), State::Allocated);
    }

    fn write_off(&self, block: NonNull<u8>) {
        self.set(block, State::Free);
    }

    fn registration(
        &self,
        block: NonNull<u8>,
        device: &DeviceHandle,
    ) -> Result<Option<Registration>> {
        let buf = self.peek(block)?;
        self.states.as_ref().map(|states| states.check_not_free(block)).transpose()?;
        Ok(buf.registration(device))
    }
}

/// Makes a pool of blocks of `block_bytes` each. Unless it is RDMEM_UNCHECKED, it keeps a byte
/// for each block, and refuses any pointer that is not an allocated block of its own.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_pool_create(
    arena: rdmem_arena,
    block_bytes: usize,
    options: *const rdmem_pool_options,
    pool: Option<&mut MaybeUninit<rdmem_pool>>,
) -> rdmem_status {
    let make = |_| {
        // SAFETY: the header's rules; and any bytes are valid options.
        let (arena, options) = (arena.share("arena")?, unsafe { growable::options(options) }?);
        check_flags(options.flags, RDMEM_UNCHECKED)?;
        check_flags(options.reserved, 0)?;
        let align = if options.align == 0 { DEFAULT_ALIGN } else { options.align };
        let builder = arena.arena.pool(block_bytes).align(align).first_blocks(options.first_blocks);
        let pool = builder
            .set(PoolBuilder::increment_blocks, options.increment_blocks)
            .set(PoolBuilder::max_blocks, options.max_blocks)
            .build()?;
        let states = || States::new(&arena.arena, block_bytes.next_multiple_of(align));
        let states = (options.flags & RDMEM_UNCHECKED == 0).then(states).transpose()?;
        Ok(Pool { pool, states, _arena: arena })
    };
    call(|| create("pool", pool, make))
}

/// Takes a block, and grows the pool if none is free. It holds zeros, or what its last user left.
///
/// Threads: any. It is lock-free unless it grows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_pool_alloc(
    pool: rdmem_pool,
    block: Option<&mut MaybeUninit<*mut c_void>>,
) -> rdmem_status {
    call(|| {
        let (pool, block) = (pool.get("pool")?, out("block", block)?);
        block.write(pool.hand_out(pool.pool.alloc()?)?);
        Ok(())
    })
}

/// Frees a block, whichever thread or magazine allocated it.
///
/// Threads: any. It is lock-free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_pool_free(pool: rdmem_pool, block: *mut c_void) -> rdmem_status {
    // SAFETY: the header demands just that for an unchecked pool.
    call(|| unsafe { pool.get("pool")?.take(address("block", block)?, State::Free) }.map(drop))
}
