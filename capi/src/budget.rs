//! Budgets, which limit what arenas and caches pin together.
#![expect(unsafe_code)]

use std::mem::MaybeUninit;

use rdmem::METADATA;

use crate::handle::create;
use crate::object::Object;
use crate::status::{Result, call};
use crate::{RDMEM_PINNED_BYTES, rdmem_budget, rdmem_status};

pub(crate) struct Budget(pub(crate) rdmem::Budget);

impl Object for Budget {
    fn number(&self, what: u32) -> Result<Option<usize>> {
        Ok((what == RDMEM_PINNED_BYTES).then(|| self.0.pinned_bytes()))
    }
}

/// Makes a limit on the bytes that several arenas and caches pin together. It trims and evicts
/// before it refuses.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_budget_create(
    limit_bytes: usize,
    budget: Option<&mut MaybeUninit<rdmem_budget>>,
) -> rdmem_status {
    call(|| create("budget", budget, |_| Ok(Budget(rdmem::Budget::new(METADATA, limit_bytes)?))))
}
