//! A crate with one of each sort of promise, for `plants` to break.

pub struct Opaque(u8);
#[derive(Clone)]
pub struct Whole { pub first: u8 }
#[non_exhaustive]
pub struct Open { pub only: u8 }
pub enum Closed { One, Pair { left: u8 } }
#[non_exhaustive]
pub enum Growing { Sole }

pub trait Yours { fn needed(&self); fn given(&self) {} }
pub trait Ours: private::Seal { fn ours(&self); }
mod private { pub trait Seal {} }

impl Opaque {
    pub const MOST: usize = 64;
    pub fn read(&self, offset: usize) {}
}
