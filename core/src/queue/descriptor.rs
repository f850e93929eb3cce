//! The state machine that every request goes through: `Queued → Active → Draining → Done`.
//!
//! Invariant: a request is `Done` only when none of its pieces is with a driver.

use crate::Error;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    /// No piece has started.
    Queued,
    /// Pieces have started, and more may.
    Active,
    /// Nothing new starts; the pieces that are out are awaited.
    Draining,
    /// Complete, or vacant.
    #[default]
    Done,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Input {
    /// A piece goes to the driver.
    Start,
    /// An error, a cancellation or the deadline.
    Stop,
    /// No piece is out, and none is left to start.
    Quiet,
}

/// The next state, or `None` if the input is not possible in this one.
#[inline]
fn step(state: State, input: Input) -> Option<State> {
    use {Input::*, State::*};
    match (state, input) {
        (Queued | Active, Start) => Some(Active),
        // A device may still touch the buffer, so only `Quiet` completes a request.
        (Queued | Active | Draining, Stop) => Some(Draining),
        (Queued | Active | Draining, Quiet) => Some(Done),
        (Draining | Done, Start) | (Done, Stop | Quiet) => None,
    }
}

/// How far a request has come.
#[derive(Default)]
pub(super) struct Descriptor {
    state: State,
    /// Pieces that have been cut and have not finished.
    pub(super) pieces_out: u32,
    pub(super) bytes: u64,
    /// Why it was first stopped.
    cause: Option<Error>,
    /// Whether any of its work failed or was left undone.
    pub(super) incomplete: bool,
    /// For a file: the pieces that failed and where the first did, and the lowest offset at which
    /// a read found nothing.
    pub(super) failed_pieces: u32,
    pub(super) error_offset: u64,
    pub(super) end_of_file: Option<u64>,
}

impl Descriptor {
    #[inline]
    pub(super) fn queued() -> Self {
        Self { state: State::Queued, ..Self::default() }
    }

    /// For a request that went through all its states within `submit`.
    #[inline]
    pub(super) fn done(bytes: u64) -> Self {
        Self { state: State::Done, bytes, ..Self::default() }
    }

    #[inline]
    pub(super) fn state(&self) -> State {
        self.state
    }

    /// Returns false, and changes nothing, if the input is not possible now.
    #[inline]
    pub(super) fn apply(&mut self, input: Input) -> bool {
        step(self.state, input).map(|next| self.state = next).is_some()
    }

    /// Stops the request, and keeps the first cause. Returns false if it is done already.
    pub(super) fn stop(&mut self, cause: Error) -> bool {
        let stopped = self.apply(Input::Stop);
        if stopped {
            self.cause.get_or_insert(cause);
        }
        stopped
    }

    /// A request that was stopped too late to make a difference has succeeded.
    #[inline]
    pub(super) fn error(&self) -> Option<Error> {
        if self.incomplete { self.cause } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ErrorKind, error};

    #[test]
    fn a_stopped_request_starts_nothing_and_completes_once() {
        let mut descriptor = Descriptor::queued();
        assert!(descriptor.apply(Input::Start) && descriptor.stop(error!(Cancelled, "first")));
        assert!(!descriptor.apply(Input::Start));
        assert!(descriptor.stop(error!(Device, "second")) && descriptor.apply(Input::Quiet));
        assert!(!descriptor.apply(Input::Quiet) && !descriptor.stop(error!(Device, "third")));
        assert!(descriptor.error().is_none());
        descriptor.incomplete = true;
        assert_eq!(descriptor.error().unwrap().kind(), ErrorKind::Cancelled);
    }
}
