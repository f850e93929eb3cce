//! Batches, which borrow their blocks until they are destroyed.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;

use rdmem::{Access, BatchBuf};

use crate::args::{check_flags, out};
use crate::handle::create;
use crate::lender::Loan;
use crate::object::{Object, OneThread};
use crate::rdmem_status::RDMEM_IN_USE;
use crate::status::{Failure, Result, call, require};
use crate::{RDMEM_LOCAL_WRITE, rdmem_batch, rdmem_handle, rdmem_queue, rdmem_status};

pub(crate) struct Batch(OneThread<Contents>);

struct Contents {
    /// `None` while a request has it.
    batch: Option<rdmem::Batch>,
    blocks: Vec<(BatchBuf, Loan)>,
}

impl Object for Batch {}

impl Drop for Contents {
    fn drop(&mut self) {
        for (_, loan) in self.blocks.drain(..).rev() {
            loan.end(self.batch.as_mut().and_then(rdmem::Batch::pop));
        }
    }
}

fn in_flight() -> Failure {
    Failure::new(RDMEM_IN_USE, "the batch is in a request; collect its completion first")
}

impl Batch {
    pub(crate) fn take(&self) -> Result<rdmem::Batch> {
        self.0.enter()?.batch.take().ok_or_else(in_flight)
    }

    pub(crate) fn put_back(&self, batch: Option<rdmem::Batch>) {
        // By the header's rules, no other call has the batch.
        if let Ok(mut contents) = self.0.enter() {
            contents.batch = batch;
        }
    }
}

/// Makes a reusable list of up to 1,048,576 pieces that one request gathers or scatters, with one
/// completion. Any queue can use it, and it may outlast this one.
///
/// Threads: the queue's. Then one at a time; while it is in a request, that queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_batch_create(
    queue: rdmem_queue,
    max_blocks: usize,
    max_pieces: usize,
    batch: Option<&mut MaybeUninit<rdmem_batch>>,
) -> rdmem_status {
    let make = |_| {
        let batch = queue.get("queue")?.state.enter()?.queue.batch(max_blocks, max_pieces)?;
        Ok(Batch(OneThread::new(Contents { batch: Some(batch), blocks: Vec::new() })))
    };
    call(|| create("batch", batch, make))
}

/// Lends a block to a batch until that is destroyed, and gives the `index` by which pieces name it:
/// 0 for the first, and so on. You may use its bytes whenever the batch is in no request. `access`
/// is 0, or RDMEM_LOCAL_WRITE, which a reader's memory needs for gets and reads.
///
/// Threads: the batch's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_batch_add(
    batch: rdmem_batch,
    owner: rdmem_handle,
    block: *mut c_void,
    bytes: usize,
    access: u32,
    index: Option<&mut MaybeUninit<usize>>,
) -> rdmem_status {
    call(|| {
        let Contents { batch, blocks } = &mut *batch.get("batch")?.0.enter()?;
        let (batch, index) = (batch.as_mut().ok_or_else(in_flight)?, out("index", index)?);
        check_flags(access, RDMEM_LOCAL_WRITE)?;
        let access = if access == 0 { Access::READ } else { Access::WRITE };
        // SAFETY: the header's rules.
        let (loan, buf) = unsafe { Loan::exact(owner, block, bytes, access) }?;
        match batch.add(buf) {
            Ok(name) => blocks.push((name, loan)),
            Err(refused) => {
                loan.end(Some(refused.value));
                return Err(refused.error.into());
            }
        }
        index.write(blocks.len() - 1);
        Ok(())
    })
}

/// Appends a piece: `bytes` at `offset` in a block, and at `target_offset` past the request's own.
/// Pieces that continue one another are merged.
///
/// Threads: the batch's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_batch_push(
    batch: rdmem_batch,
    index: usize,
    offset: usize,
    bytes: usize,
    target_offset: u64,
) -> rdmem_status {
    call(|| {
        let Contents { batch, blocks } = &mut *batch.get("batch")?.0.enter()?;
        require!(
            index < blocks.len(),
            RDMEM_OUT_OF_BOUNDS,
            "the batch has {} blocks and no number {}; use an index that `rdmem_batch_add` gave",
            blocks.len(),
            index
        );
        // A sum that overflows fails the check of the range.
        let range = offset..offset.saturating_add(bytes);
        Ok(batch.as_mut().ok_or_else(in_flight)?.push(blocks[index].0, range, target_offset)?)
    })
}

/// Forgets a batch's pieces, and keeps its blocks.
///
/// Threads: the batch's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_batch_clear(batch: rdmem_batch) -> rdmem_status {
    call(|| {
        batch.get("batch")?.0.enter()?.batch.as_mut().map(rdmem::Batch::clear).ok_or_else(in_flight)
    })
}
