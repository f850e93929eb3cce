//! Heaps, whose blocks C holds by their addresses.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;
use std::sync::Arc;

use rdmem::{Access, Buf, DeviceHandle, Registration};

use crate::arena::Arena;
use crate::args::{address, check_flags, out};
use crate::handle::create;
use crate::lender::Lender;
use crate::object::Object;
use crate::query::*;
use crate::status::{Result, call, require};
use crate::withheld::Withheld;
use crate::{rdmem_arena, rdmem_heap, rdmem_status};

/// A flag of rdmem_heap_alloc: fill the block with zeros.
pub const RDMEM_ZEROED: u32 = 512;

pub(crate) struct Heap {
    heap: rdmem::Heap,
    withheld: Withheld,
    _arena: Arc<Arena>,
}

impl Heap {
    /// Checks that one of our blocks starts here. The result may be another's, so it is not dropped.
    fn peek(&self, block: NonNull<u8>, bytes: usize) -> Result<ManuallyDrop<Buf>> {
        // SAFETY: until our caller has shown that the block is the program's, the buffer is neither
        // dropped nor asked for its bytes, so it claims nothing.
        Ok(ManuallyDrop::new(unsafe { self.heap.from_raw(block, bytes) }?))
    }

    /// As `peek`, for a block that the program has.
    fn peek_unlent(&self, block: NonNull<u8>, bytes: usize) -> Result<ManuallyDrop<Buf>> {
        self.withheld.check_absent(block)?;
        self.peek(block, bytes)
    }

    fn hand_out(&self, buf: Buf) -> *mut c_void {
        let block = buf.into_raw();
        self.withheld.renew(block);
        block.as_ptr().cast()
    }
}

impl Object for Heap {
    fn check_idle(&self) -> Result {
        let stats = self.heap.stats();
        require!(
            stats.bufs == 0,
            RDMEM_IN_USE,
            "{} of the heap's blocks, with {} bytes, are still allocated; free them first",
            stats.bufs,
            stats.allocated_bytes
        );
        Ok(())
    }

    fn trim(&self) -> Result {
        self.heap.trim();
        Ok(())
    }

    fn number(&self, what: u32) -> Result<Option<usize>> {
        Ok(match what {
            RDMEM_BLOCKS => Some(self.heap.stats().bufs),
            RDMEM_COMMITTED_BYTES => Some(self.heap.stats().committed_bytes),
            _ => None,
        })
    }

    fn lender(&self) -> Option<&dyn Lender> {
        Some(self)
    }
}

impl Lender for Heap {
    unsafe fn lend(&self, block: NonNull<u8>, bytes: usize, _: Access) -> Result<Buf> {
        let buf = self.peek(block, bytes)?;
        self.withheld.lend(block)?;
        Ok(ManuallyDrop::into_inner(buf))
    }

    fn take_back(&self, buf: Buf) {
        self.withheld.remove(buf.into_raw());
    }

    fn write_off(&self, block: NonNull<u8>) {
        self.withheld.write_off(block);
    }

    fn registration(
        &self,
        block: NonNull<u8>,
        device: &DeviceHandle,
    ) -> Result<Option<Registration>> {
        Ok(self.peek(block, 1)?.registration(device))
    }
}

/// Makes a heap, for blocks of any size and alignment. It can share an arena with pools.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_heap_create(
    arena: rdmem_arena,
    heap: Option<&mut MaybeUninit<rdmem_heap>>,
) -> rdmem_status {
    let make = |_| {
        let arena = arena.share("arena")?;
        Ok(Heap { heap: arena.arena.heap()?, withheld: Withheld::default(), _arena: arena })
    };
    call(|| create("heap", heap, make))
}

/// Takes a block of at least one byte. `align` is a power of two, and `flags` 0 or RDMEM_ZEROED.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_heap_alloc(
    heap: rdmem_heap,
    bytes: usize,
    align: usize,
    flags: u32,
    block: Option<&mut MaybeUninit<*mut c_void>>,
) -> rdmem_status {
    call(|| {
        let (owner @ Heap { heap, .. }, block) = (heap.get("heap")?, out("block", block)?);
        check_flags(flags, RDMEM_ZEROED)?;
        let buf =
            if flags == 0 { heap.alloc(bytes, align) } else { heap.alloc_zeroed(bytes, align) }?;
        block.write(owner.hand_out(buf));
        Ok(())
    })
}

/// Changes the length of `*block`, in place if it can, and keeps its contents and alignment.
///
/// Threads: any, and one at a time for each block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_heap_realloc(
    heap: rdmem_heap,
    block: Option<&mut *mut c_void>,
    bytes: usize,
) -> rdmem_status {
    call(|| {
        let (heap, block) = (heap.get("heap")?, out("block", block)?);
        let start = address("*block", *block)?;
        let usable_bytes = heap.heap.usable_bytes(start.as_ptr()).unwrap_or(1);
        let mut buf = heap.peek_unlent(start, usable_bytes)?;
        heap.heap.realloc(&mut buf, bytes)?;
        *block = heap.hand_out(ManuallyDrop::into_inner(buf));
        Ok(())
    })
}

/// Frees a block. It refuses any pointer that is not an allocated block of this heap.
///
/// Threads: any, and one at a time for each block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_heap_free(heap: rdmem_heap, block: *mut c_void) -> rdmem_status {
    call(|| {
        let buf = heap.get("heap")?.peek_unlent(address("block", block)?, 1)?;
        drop(ManuallyDrop::into_inner(buf));
        Ok(())
    })
}

/// From C, a write-off takes a NIC that refuses to deregister.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::lender::Loan;
    use crate::rdmem_status::{RDMEM_OK, RDMEM_WRONG_OWNER};

    #[test]
    fn a_block_that_a_queue_will_free_is_refused_until_it_is_allocated_again() {
        let (mut arena, mut heap) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: each result is read only after its call has succeeded, and the block is the heap's.
        unsafe {
            assert_eq!(crate::rdmem_arena_create(std::ptr::null(), Some(&mut arena)), RDMEM_OK);
            assert_eq!(rdmem_heap_create(arena.assume_init(), Some(&mut heap)), RDMEM_OK);
            let heap = heap.assume_init();
            let alloc = || {
                let mut block = MaybeUninit::uninit();
                assert_eq!(rdmem_heap_alloc(heap, 64, 8, 0, Some(&mut block)), RDMEM_OK);
                block.assume_init()
            };
            let block = alloc();
            let (loan, queues_buf) = Loan::new(heap.any(), block, 64, Access::READ).ok().unwrap();
            loan.end(None);
            assert_eq!(rdmem_heap_free(heap, block), RDMEM_WRONG_OWNER);
            drop(queues_buf);
            assert_eq!(alloc(), block);
            assert_eq!(rdmem_heap_free(heap, block), RDMEM_OK);
            assert_eq!(crate::rdmem_destroy(heap.any()), RDMEM_OK);
            assert_eq!(crate::rdmem_destroy(arena.assume_init().any()), RDMEM_OK);
        }
    }
}
