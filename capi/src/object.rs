//! What every object can be asked, whatever its type.
#![expect(unsafe_code)]

use std::any::Any;
use std::cell::{RefCell, RefMut};
use std::sync::Arc;

use crate::handle::wrong_type;
use crate::lender::Lender;
use crate::rdmem_status::RDMEM_IN_USE;
use crate::status::{Failure, Result, call};
use crate::{rdmem_handle, rdmem_status};

/// The thing behind a handle. Whatever needs it holds an `Arc`, which keeps it from being destroyed.
pub(crate) trait Object: Any + Send + Sync {
    /// Fails if something that holds no `Arc` still needs it.
    fn check_idle(&self) -> Result {
        Ok(())
    }

    /// Does the part of destroying it that can fail. This is its last `Arc`.
    fn end(self: Arc<Self>) -> Result {
        Ok(())
    }

    fn trim(&self) -> Result {
        Err(wrong_type("handle"))
    }

    /// Answers `rdmem_query`, if it has that number.
    fn number(&self, _what: u32) -> Result<Option<usize>> {
        Ok(None)
    }

    fn describe(&self) -> Result<String> {
        Err(wrong_type("handle"))
    }

    fn lender(&self) -> Option<&dyn Lender> {
        None
    }
}

/// The state of an object that the header gives to one thread at a time.
pub(crate) struct OneThread<T>(RefCell<T>);

// SAFETY: each is reached only through a handle, and the header's rules keep threads apart. The
// values are the library's own `Send` types, and addresses that belong to no thread.
unsafe impl<T> Sync for OneThread<T> {}
// SAFETY: as for `Sync`.
unsafe impl<T> Send for OneThread<T> {}

impl<T> OneThread<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    #[inline]
    pub(crate) fn enter(&self) -> Result<RefMut<'_, T>> {
        self.0.try_borrow_mut().map_err(|_| {
            let text = "another call is using this; use it on one thread at a time";
            Failure::new(RDMEM_IN_USE, text)
        })
    }

    pub(crate) fn into_inner(self) -> T {
        self.0.into_inner()
    }
}

/// Destroys an object of any type. While it has blocks out, has unfinished requests or is used by
/// another object, this gives RDMEM_IN_USE and changes nothing, so destroy in the reverse order of
/// creation.
///
/// - A peer is disconnected, and its unfinished requests complete with an error. No later event
///   names it.
/// - A remote's or a file's unfinished requests go on.
/// - A batch gives its blocks back.
/// - A window or a ring is revoked, which gives its block back. If a peer is still copying after a
///   second, the result is RDMEM_TIMED_OUT: the handle is gone, and the block comes back with an
///   event whose tag is 0. RDMEM_REVOKE does the same without waiting. Both need a free place in
///   the queue, and give RDMEM_FULL without one.
/// - A queue waits up to a second for its devices, and is gone even after RDMEM_LEAKED.
///
/// Threads: no other call may be using the object, or the queue that it belongs to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_destroy(handle: rdmem_handle) -> rdmem_status {
    // SAFETY: we have borrowed nothing, and by the header's rules neither has another call.
    call(|| unsafe { handle.retire("handle") }?.end())
}

/// Gives back the idle memory of an arena, a pool or a heap, or the idle entries of a cache.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmem_trim(handle: rdmem_handle) -> rdmem_status {
    call(|| handle.object("handle")?.trim())
}
