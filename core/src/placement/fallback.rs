//! Decides what becomes of a wish that cannot be granted: an error, or a line in the report.

use spin::mutex::SpinMutex;

use crate::{Error, Result, Wish};

/// The record of one wish.
#[doc(hidden)]
#[derive(Debug)]
pub struct Fallback {
    allowed: bool,
    first_cause: SpinMutex<Option<Error>>,
}

impl Fallback {
    /// Nothing has fallen back yet.
    pub fn new<T>(wish: &Wish<T>) -> Self {
        Self { allowed: matches!(wish, Wish::Prefer(_)), first_cause: SpinMutex::new(None) }
    }

    /// Whether the wish is only preferred.
    pub fn is_allowed(&self) -> bool {
        self.allowed
    }

    /// Passes a failure on if the wish is required. Otherwise it keeps the cause, and gives `None`.
    pub fn absorb<T>(&self, attempt: Result<T>) -> Result<Option<T>> {
        match attempt {
            Err(cause) if self.allowed => {
                self.first_cause.lock().get_or_insert(cause);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Why the wish first fell back, if it has.
    pub fn cause(&self) -> Option<Error> {
        *self.first_cause.lock()
    }
}
