//! Numbers the calls that can fail, and decides which do.

use std::cell::RefCell;

use rdmem::{Error, ErrorKind, Result};

const TEXT: &str = "the rig failed this call";

/// Which calls fail after the first that does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spread {
    /// No others.
    Once,
    /// Those of the same name.
    Alike,
    /// Every one.
    All,
}

/// A fault to come.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// The calls that succeed before it.
    pub after: usize,
    /// How far it goes.
    pub spread: Spread,
    /// The kind of its errors.
    pub kind: ErrorKind,
}

#[derive(Default)]
struct Plan {
    fault: Option<Fault>,
    failed: Vec<&'static str>,
}

thread_local! {
    static PLAN: RefCell<Plan> = RefCell::default();
}

pub(super) fn reset() {
    PLAN.take();
}

/// Sets the fault or lifts it, and returns the one before.
pub fn set(fault: Option<Fault>) -> Option<Fault> {
    PLAN.with_borrow_mut(|plan| std::mem::replace(&mut plan.fault, fault))
}

/// The fault, unless it has been lifted.
pub fn get() -> Option<Fault> {
    PLAN.with_borrow(|plan| plan.fault)
}

/// The names of the calls that have failed, in order.
pub fn failed() -> Vec<&'static str> {
    PLAN.with_borrow(|plan| plan.failed.clone())
}

/// Whether the rig made this error.
pub fn is_planned(error: Error) -> bool {
    error.to_string() == TEXT
}

/// Every call that can fail starts with this.
pub fn admit(name: &'static str) -> Result<()> {
    PLAN.with_borrow_mut(|Plan { fault, failed }| {
        let Some(Fault { after, spread, kind }) = fault else { return Ok(()) };
        let fails = match (failed.first(), spread) {
            (None, _) => std::mem::replace(after, after.saturating_sub(1)) == 0,
            (Some(_), Spread::Once) => false,
            (Some(&first), Spread::Alike) => first == name,
            (Some(_), Spread::All) => true,
        };
        if fails {
            failed.push(name);
            return Err(Error::new(*kind, TEXT));
        }
        Ok(())
    })
}
