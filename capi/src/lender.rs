//! Turns C's pointers into the `Buf`s that requests, windows and batches own, and back.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use rdmem::{Access, Buf, DeviceHandle, Registration};

use crate::args::address;
use crate::handle::wrong_type;
use crate::object::Object;
use crate::rdmem_handle;
use crate::rdmem_status::{RDMEM_IN_USE, RDMEM_INVALID_INPUT};
use crate::status::{Failure, Result};

/// A pool, a heap or a cache's reader.
pub(crate) trait Lender {
    /// Gives a buffer that starts at `block`: the whole of a pool's block, and otherwise `bytes`.
    /// The program cannot free or lend the block until it is back.
    ///
    /// # Safety
    ///
    /// The block is as the header demands of an owner of this type.
    unsafe fn lend(&self, block: NonNull<u8>, bytes: usize, access: Access) -> Result<Buf>;

    /// Gives a lent block back to the program.
    fn take_back(&self, buf: Buf);

    /// Forgets a lent block that a queue is going to free.
    fn write_off(&self, _block: NonNull<u8>) {}

    fn registration(
        &self,
        _block: NonNull<u8>,
        _device: &DeviceHandle,
    ) -> Result<Option<Registration>> {
        Err(wrong_type("owner"))
    }
}

#[cold]
pub(crate) fn is_lent(block: NonNull<u8>) -> Failure {
    let text = "the block at address {} is in a request, a window, a ring or a batch; \
                collect the completion, or destroy what has it";
    Failure::new(RDMEM_IN_USE, text).with([block.addr().get()])
}

/// Remembers whose a buffer is, and keeps that owner from being destroyed.
pub(crate) struct Loan {
    owner: Arc<dyn Object>,
    block: NonNull<u8>,
}

// SAFETY: the pointer is only an address.
unsafe impl Send for Loan {}
// SAFETY: as for `Send`.
unsafe impl Sync for Loan {}

impl Loan {
    /// # Safety
    ///
    /// As for `Lender::lend`.
    #[inline]
    pub(crate) unsafe fn new(
        owner: rdmem_handle,
        block: *mut c_void,
        bytes: usize,
        access: Access,
    ) -> Result<(Self, Buf)> {
        let (owner, block) = (owner.object("owner")?, address("block", block)?);
        let lender = owner.lender().ok_or_else(|| wrong_type("owner"))?;
        // SAFETY: our caller has the same duties.
        let buf = unsafe { lender.lend(block, bytes, access) }?;
        Ok((Self { owner: owner.clone(), block }, buf))
    }

    /// As `new`, for a buffer of exactly `bytes`.
    ///
    /// # Safety
    ///
    /// As for `Lender::lend`.
    pub(crate) unsafe fn exact(
        owner: rdmem_handle,
        block: *mut c_void,
        bytes: usize,
        access: Access,
    ) -> Result<(Self, Buf)> {
        // SAFETY: our caller has the same duties.
        let (loan, buf) = unsafe { Self::new(owner, block, bytes, access) }?;
        let block_bytes = buf.len();
        if block_bytes == bytes {
            return Ok((loan, buf));
        }
        loan.end(Some(buf));
        let text =
            "`bytes` is {}, and a pool lends only whole blocks of {}; pass that, or use a heap";
        Err(Failure::new(RDMEM_INVALID_INPUT, text).with([bytes, block_bytes]))
    }

    /// Gives the block back to the program and returns it, or writes it off if it is not here.
    #[inline]
    pub(crate) fn end(self, buf: Option<Buf>) -> *mut c_void {
        match (self.owner.lender(), buf) {
            (Some(lender), Some(buf)) => {
                lender.take_back(buf);
                return self.block.as_ptr().cast();
            }
            (Some(lender), None) => lender.write_off(self.block),
            (None, _) => {}
        }
        std::ptr::null_mut()
    }
}
