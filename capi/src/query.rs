//! The numbers and the words with which objects describe themselves.
#![expect(unsafe_code)]

use std::ffi::c_char;
use std::mem::MaybeUninit;

use crate::args::{array, out};
use crate::status::{call, require};
use crate::{rdmem_handle, rdmem_status};

/// For rdmem_query. Arena, pool, heap: the memory that it holds.
pub const RDMEM_COMMITTED_BYTES: u32 = 1;
/// Budget, cache: what is registered.
pub const RDMEM_PINNED_BYTES: u32 = 2;
/// Arena, cache: what is never reused, because a device or a peer might still have it.
pub const RDMEM_LEAKED_BYTES: u32 = 3;
/// Pool: the blocks that exist. Heap: those that are allocated.
pub const RDMEM_BLOCKS: u32 = 4;
/// Pool: the blocks that are free, and in no magazine.
pub const RDMEM_FREE_BLOCKS: u32 = 5;
/// Cache: the registrations that exist.
pub const RDMEM_ENTRIES: u32 = 6;
/// Cache: the look-ups that needed no new registration.
pub const RDMEM_HITS: u32 = 7;
/// Cache: the look-ups that did.
pub const RDMEM_MISSES: u32 = 8;
/// Cache: the misses that were not kept, because their range could not be watched.
pub const RDMEM_UNWATCHABLE: u32 = 9;
/// Net: its NICs.
pub const RDMEM_NICS: u32 = 10;
/// Queue: the requests whose completion has not been collected.
pub const RDMEM_PENDING: u32 = 11;
/// Queue: what your own loop can watch after rdmem_arm. It is a descriptor that becomes readable
/// on Linux, and the HANDLE of an event on Windows. The queue owns it.
pub const RDMEM_WAIT_HANDLE: u32 = 12;
/// Peer: 1 if its transport has atomics, or else 0.
pub const RDMEM_HAS_ATOMICS: u32 = 13;
/// Window, remote: its length. Pool: that of a block. Ring: that of the longest message.
pub const RDMEM_LENGTH: u32 = 14;
/// Window, remote: what peers may do.
pub const RDMEM_RIGHTS: u32 = 15;
/// File: what addresses must be a multiple of.
pub const RDMEM_MEMORY_ALIGN: u32 = 16;
/// File: what offsets and lengths must be a multiple of.
pub const RDMEM_OFFSET_ALIGN: u32 = 17;
/// Arena: 1 if it has ever missed a preferred kind, plus 2 if a preferred page size. This and the
/// next two ask the system about every page.
pub const RDMEM_FALLBACKS: u32 = 18;
/// Arena: what lies in huge pages, transparent or not.
pub const RDMEM_HUGE_PAGE_BYTES: u32 = 19;
/// Arena: add the number of a node, below 65,536, for the bytes that lie there.
pub const RDMEM_NODE_BYTES: u32 = 0x10000;

/// Gives one of an object's numbers, such as RDMEM_FREE_BLOCKS.
///
/// Threads: any; but for a queue and what belongs to it, the queue's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_query(
    handle: rdmem_handle,
    what: u32,
    value: Option<&mut MaybeUninit<u64>>,
) -> rdmem_status {
    call(|| {
        let number = handle.object("handle")?.number(what)?;
        require!(
            number.is_some(),
            RDMEM_INVALID_INPUT,
            "this type of object has no number {}; rdmem.h says which type has which",
            what
        );
        out("value", value)?.write(number.unwrap_or_default() as u64);
        Ok(())
    })
}

/// Writes one terminated line: a net's transports, a NIC's name, where an arena's pages really
/// are, a peer's transport, or a file's driver and why it has no better one. If `bytes` is too few,
/// the text is cut short and the result is RDMEM_OUT_OF_BOUNDS.
///
/// Threads: as for rdmem_query.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_describe(
    handle: rdmem_handle,
    text: *mut c_char,
    bytes: usize,
) -> rdmem_status {
    call(|| {
        let line = handle.object("handle")?.describe()?;
        let room = array("text", text, bytes)?.cast::<u8>().as_ptr();
        if let Some(most) = bytes.checked_sub(1) {
            let kept = line.len().min(most);
            // SAFETY: by the header's rules there is room for `bytes`, which is more than `kept`.
            unsafe {
                room.copy_from_nonoverlapping(line.as_ptr(), kept);
                room.add(kept).write(0);
            }
        }
        require!(
            line.len() < bytes,
            RDMEM_OUT_OF_BOUNDS,
            "the text needs {} bytes, and has {}; pass more room",
            line.len() + 1,
            bytes
        );
        Ok(())
    })
}
