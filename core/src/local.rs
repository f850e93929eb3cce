//! The things that can be the local side of a request, and how a request holds them.

use core::mem;
use core::ops::Bound;

use crate::buf::Extent;
use crate::driver::Part;
use crate::meta::Shared;
use crate::window::{Frame, check_range};
use crate::{Batch, Buf, Result, SharedBuf, Window, error};

/// What a put can send: a [`Buf`], a [`SharedBuf`], a [`Batch`] or a `&`[`Window`].
///
/// The request owns it until it completes. A window stays with you, and is kept alive.
#[expect(private_bounds, reason = "sealed: the queue must be able to own it")]
pub trait Local: Holdable {}

/// What a get can fill: any [`Local`] but a [`SharedBuf`].
pub trait LocalMut: Local {}

pub(crate) trait Holdable {
    /// Whether the completion hands it back.
    const COMES_BACK: bool;

    fn shape(&self) -> Shape<'_>;
    fn hold(self) -> Held;
}

pub(crate) enum Shape<'a> {
    Whole(&'a Buf),
    Pieces(&'a Batch),
}

impl Shape<'_> {
    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        match self {
            Self::Whole(buf) => buf.origin().check_writable(),
            Self::Pieces(batch) => batch.check_writable(),
        }
    }
}

/// The memory that a request keeps alive.
#[derive(Default)]
pub(crate) enum Held {
    #[default]
    Nothing,
    Buf(Buf),
    Shared(SharedBuf),
    Batch(Batch),
    Window(Shared<Frame>),
}

impl Held {
    /// Abandons the memory, because a device or a peer may still use it. Returns its size, or 0
    /// if another holder has abandoned it already.
    pub(crate) fn leak(self) -> usize {
        let bytes = match &self {
            Self::Buf(buf) => buf.count_as_leaked(),
            Self::Shared(shared) if shared.0.keep_for_ever() => shared.count_as_leaked(),
            Self::Batch(batch) => batch.bufs().iter().map(Buf::count_as_leaked).sum(),
            Self::Window(frame) if frame.keep_for_ever() => frame.buf.count_as_leaked(),
            Self::Nothing | Self::Shared(_) | Self::Window(_) => 0,
        };
        mem::forget(self);
        bytes
    }
}

macro_rules! local {
    ($($type:ty: |$this:ident| $shape:expr, $held:expr, $comes_back:expr;)+) => {$(
        impl Local for $type {}

        impl Holdable for $type {
            const COMES_BACK: bool = $comes_back;

            #[inline]
            fn shape(&self) -> Shape<'_> {
                let $this = self;
                $shape
            }

            #[inline]
            fn hold(self) -> Held {
                let $this = self;
                $held
            }
        }
    )+};
}

local! {
    Buf: |buf| Shape::Whole(buf), Held::Buf(buf), true;
    SharedBuf: |shared| Shape::Whole(shared), Held::Shared(shared), true;
    Batch: |batch| Shape::Pieces(batch), Held::Batch(batch), true;
    &Window: |window| Shape::Whole(&window.0.buf), Held::Window(window.0.clone()), false;
}

impl LocalMut for Buf {}
impl LocalMut for Batch {}
impl LocalMut for &Window {}

pub(crate) type Bounds = (Bound<usize>, Bound<usize>);

/// The part of `extent` that `range` selects, if it lies within it.
#[inline]
pub(crate) fn checked_part(extent: Extent, range: Bounds, offset: u64) -> Result<Part> {
    let start = match range.0 {
        Bound::Included(start) => start,
        Bound::Excluded(before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.1 {
        Bound::Included(last) => last.saturating_add(1),
        Bound::Excluded(end) => end,
        Bound::Unbounded => extent.bytes.max(start),
    };
    let Some(bytes) = end.checked_sub(start) else {
        return Err(error!(
            OutOfBounds,
            "the range {}..{} ends before it starts; swap them", start, end
        ));
    };
    check_range(start as u64, bytes as u64, extent.bytes as u64)?;
    Ok(Part::of(extent, start, bytes, offset))
}
