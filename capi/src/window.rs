//! Windows, their rights, and their tokens.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;

use rdmem::{Access, Rights, Window};

use crate::args::{check_flags, out};
use crate::exposed::{Exposed, Exposure};
use crate::handle::create;
use crate::lender::Loan;
use crate::peer::padded;
use crate::query::*;
use crate::ring::Ring;
use crate::status::{Result, call};
use crate::{rdmem_handle, rdmem_queue, rdmem_status, rdmem_token, rdmem_window};

/// A right: peers may get.
pub const RDMEM_READ: u32 = 1;
/// A right: peers may put.
pub const RDMEM_WRITE: u32 = 2;
/// A right: peers may fetch-add, and compare-and-swap.
pub const RDMEM_ATOMIC: u32 = 4;

const _: () = assert!(
    RDMEM_READ == Rights::READ.bits() as u32
        && RDMEM_WRITE == Rights::WRITE.bits() as u32
        && RDMEM_ATOMIC == Rights::ATOMIC.bits() as u32
);

pub(crate) fn rights(bits: u32) -> Result<Rights> {
    check_flags(bits, RDMEM_READ | RDMEM_WRITE | RDMEM_ATOMIC)?;
    Ok(Rights::from_bits_truncate(bits as u8))
}

impl Exposure for Window {
    fn into_window(self) -> Window {
        self
    }

    fn number(&self, what: u32) -> Result<Option<usize>> {
        Ok(match what {
            RDMEM_LENGTH => Some(self.len()),
            RDMEM_RIGHTS => Some(self.rights().bits().into()),
            _ => None,
        })
    }
}

/// Opens a block to every peer that is given the window's token, with some of RDMEM_READ,
/// RDMEM_WRITE and RDMEM_ATOMIC. The block is lent until the window is destroyed or revoked. You
/// read and write it directly; what a peer has put is visible once its notification has arrived.
///
/// After RDMEM_LEAKED the block is no longer yours: one transport had opened it before another
/// failed, and the queue frees it when no peer can reach it.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_window_create(
    queue: rdmem_queue,
    owner: rdmem_handle,
    block: *mut c_void,
    bytes: usize,
    rights: u32,
    window: Option<&mut MaybeUninit<rdmem_window>>,
) -> rdmem_status {
    let expose = |_| {
        let rights = self::rights(rights)?;
        let access = if rights == Rights::READ { Access::READ } else { Access::WRITE };
        // SAFETY: the header's rules.
        let lend = || unsafe { Loan::exact(owner, block, bytes, access) };
        Exposed::new(queue.share("queue")?, lend, |queue, buf| queue.expose(buf, rights))
    };
    call(|| create("window", window, expose))
}

/// Gives the token of a window, for any number of peers, or of a ring, for its other end.
///
/// Threads: the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_get_token(
    handle: rdmem_handle,
    token: Option<&mut MaybeUninit<rdmem_token>>,
) -> rdmem_status {
    call(|| {
        let bytes = match handle.get_as::<Exposed<Ring>>("handle") {
            Ok(ring) => padded(ring.inner.enter()?.token()),
            Err(_) => padded(handle.get_as::<Exposed<Window>>("handle")?.inner.token()),
        };
        out("token", token)?.write(rdmem_token { bytes });
        Ok(())
    })
}
