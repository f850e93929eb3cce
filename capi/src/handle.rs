//! Names objects by numbers that only look like pointers, so that any value can be checked.
//!
//! A name has a slot's index in its low half, and how often that slot has been used in the other.
//! The table of slots is the one thing that the users of a process share.
//!
//! Invariant: a slot's `object` is written only while its `name` is 0, by the thread that took the
//! slot from the vacant ones or that cleared the name.
#![expect(unsafe_code)]

use std::any::Any;
use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{fmt, ptr};

use crate::args::{Out, null, out};
use crate::object::Object;
use crate::rdmem_status::RDMEM_WRONG_OWNER;
use crate::sparse::Sparse;
use crate::status::{Failure, Result, require};

const MAX_HANDLES: usize = 1 << 22;
const ONE_USE: usize = 1 << 32;

/// Any of C's handles.
///
/// One comes only from C, under the header's rules, so its object is not destroyed during the call
/// that has it. That is what makes its methods safe.
///
/// cbindgen:ignore
#[repr(transparent)]
pub struct Handle<T: ?Sized>(*mut c_void, PhantomData<T>);

macro_rules! handles {
    ($($name:ident: $object:ty,)+) => {$(
        #[doc = concat!("`", stringify!($name), "` in the header.")]
        pub type $name = Handle<$object>;
    )+};
}

// `header/start.h` declares these to C.
handles! {
    rdmem_handle: dyn Object,
    rdmem_net: crate::net::Net,
    rdmem_device: crate::device::Device,
    rdmem_budget: crate::budget::Budget,
    rdmem_arena: crate::arena::Arena,
    rdmem_pool: crate::pool::Pool,
    rdmem_heap: crate::heap::Heap,
    rdmem_cache: crate::cache::Cache,
    rdmem_reader: crate::cache::Reader,
    rdmem_queue: crate::queue::Queue,
    rdmem_peer: crate::peer::Peer,
    rdmem_remote: crate::peer::Remote,
    rdmem_window: crate::exposed::Exposed<rdmem::Window>,
    rdmem_ring: crate::exposed::Exposed<crate::ring::Ring>,
    rdmem_batch: crate::batch::Batch,
    rdmem_file: crate::file::File,
}

#[derive(Default)]
struct Slot {
    name: AtomicUsize,
    object: UnsafeCell<Option<Arc<dyn Object>>>,
}

// SAFETY: by the module's invariant, whoever has seen a name only reads.
unsafe impl Sync for Slot {}

struct Vacancies {
    /// The next name of each slot that has been used before.
    names: Vec<usize>,
    slots_reached: usize,
}

static SLOTS: OnceLock<Sparse<Slot>> = OnceLock::new();
static VACANCIES: Mutex<Vacancies> = Mutex::new(Vacancies { names: Vec::new(), slots_reached: 0 });

/// For a lock whose holders never leave its value half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A name that has no object yet. Dropping it vacates its slot.
struct Vacancy(usize, &'static Slot);

impl Vacancy {
    fn take() -> Result<Self> {
        let mut vacancies = lock(&VACANCIES);
        let slots = match SLOTS.get() {
            Some(slots) => slots,
            None => Sparse::new(MAX_HANDLES).map(|slots| SLOTS.get_or_init(|| slots))?,
        };
        if let Some(name) = vacancies.names.pop() {
            return Ok(Self(name, slots.make(name % ONE_USE)?));
        }
        let index = vacancies.slots_reached;
        require!(
            index < MAX_HANDLES,
            RDMEM_EXHAUSTED,
            "the process has all its {} handles; destroy some",
            MAX_HANDLES
        );
        let slot = slots.make(index)?;
        vacancies.slots_reached += 1;
        Ok(Self(ONE_USE + index, slot))
    }
}

impl Drop for Vacancy {
    fn drop(&mut self) {
        // A slot whose names have run out is never used again.
        lock(&VACANCIES).names.extend(self.0.checked_add(ONE_USE));
    }
}

/// Makes an object and gives its handle to C. If `make` succeeds, so does this.
pub(crate) fn create<T: Object>(
    subject: &'static str,
    handle: Out<'_, Handle<T>>,
    make: impl FnOnce(Handle<T>) -> Result<T>,
) -> Result {
    let (handle, vacancy) = (out(subject, handle)?, Vacancy::take()?);
    let Vacancy(name, slot) = vacancy;
    let object = Arc::new(make(Handle::named(name))?);
    std::mem::forget(vacancy);
    // SAFETY: we took the slot from the vacant ones, and its name is still 0.
    unsafe { *slot.object.get() = Some(object) };
    // Release pairs with the Acquire in `Handle::slot`.
    slot.name.store(name, Ordering::Release);
    handle.write(Handle::named(name));
    Ok(())
}

#[cold]
pub(crate) fn wrong_type(subject: &'static str) -> Failure {
    let text = "is a handle of a type that cannot serve here; rdmem.h says which can";
    Failure::new(RDMEM_WRONG_OWNER, text).about(subject)
}

impl<T: ?Sized> Handle<T> {
    /// The same handle, as C converts it to `void *`.
    pub(crate) fn any(self) -> rdmem_handle {
        Handle(self.0, PhantomData)
    }

    fn named(name: usize) -> Self {
        Self(ptr::without_provenance_mut(name), PhantomData)
    }

    pub(crate) fn is(self, other: Self) -> bool {
        self.0 == other.0
    }

    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    #[inline(always)]
    fn slot(self) -> Option<&'static Slot> {
        let slot = SLOTS.get()?.get(self.0.addr() % ONE_USE)?;
        // Acquire pairs with the Release in `create`.
        (!self.is_null() && slot.name.load(Ordering::Acquire) == self.0.addr()).then_some(slot)
    }

    #[cold]
    fn unknown(self, subject: &'static str) -> Failure {
        let text = "has been destroyed, or never was a handle; pass one that rdmem has given you";
        if self.is_null() {
            null(subject)
        } else {
            Failure::new(RDMEM_WRONG_OWNER, text).about(subject)
        }
    }

    #[inline(always)]
    pub(crate) fn object(&self, subject: &'static str) -> Result<&Arc<dyn Object>> {
        // SAFETY: the slot has our name, and keeps it during this call, so nobody writes.
        let object = self.slot().and_then(|slot| unsafe { &*slot.object.get() }.as_ref());
        object.ok_or_else(|| self.unknown(subject))
    }

    /// Ends the name of an object that nothing uses, and hands the object over.
    ///
    /// # Safety
    ///
    /// No reference that a handle of this object has lent is used afterwards.
    pub(crate) unsafe fn retire(self, subject: &'static str) -> Result<Arc<dyn Object>> {
        let object = self.object(subject)?;
        require!(
            Arc::strong_count(object) == 1,
            RDMEM_IN_USE,
            "this is still used by {} other objects or requests; destroy or finish those first",
            Arc::strong_count(object) - 1
        );
        object.check_idle()?;
        // Relaxed: the lock in `Vacancy` orders us before the slot's next user.
        let clears = |slot: &&Slot| {
            slot.name
                .compare_exchange(self.0.addr(), 0, Ordering::Relaxed, Ordering::Relaxed)
                .is_ok()
        };
        let slot = self.slot().filter(clears).ok_or_else(|| self.unknown(subject))?;
        let _vacancy = Vacancy(self.0.addr(), slot);
        // SAFETY: we cleared the name, and our caller has finished with the earlier references.
        unsafe { &mut *slot.object.get() }.take().ok_or_else(|| self.unknown(subject))
    }

    /// The object, which must be a `U`.
    #[inline(always)]
    pub(crate) fn get_as<U: Any>(&self, subject: &'static str) -> Result<&U> {
        (&**self.object(subject)? as &dyn Any).downcast_ref().ok_or_else(|| wrong_type(subject))
    }

    /// As `get_as`. While the result lives, the object cannot be destroyed.
    pub(crate) fn share_as<U: Any + Send + Sync>(&self, subject: &'static str) -> Result<Arc<U>> {
        let object: Arc<dyn Any + Send + Sync> = self.object(subject)?.clone();
        object.downcast().map_err(|_| wrong_type(subject))
    }
}

impl<T: Any + Send + Sync> Handle<T> {
    #[inline]
    pub(crate) fn get(&self, subject: &'static str) -> Result<&T> {
        self.get_as(subject)
    }

    pub(crate) fn share(&self, subject: &'static str) -> Result<Arc<T>> {
        self.share_as(subject)
    }

    /// As `share`, for a handle that may be left out.
    pub(crate) fn share_if_given(&self, subject: &'static str) -> Result<Option<Arc<T>>> {
        (!self.is_null()).then(|| self.share(subject)).transpose()
    }
}

// SAFETY: a handle is only a number.
unsafe impl<T: ?Sized> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: ?Sized> Sync for Handle<T> {}

impl<T: ?Sized> Default for Handle<T> {
    fn default() -> Self {
        Self::named(0)
    }
}

impl<T: ?Sized> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Handle<T> {}

impl<T: ?Sized> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
