//! A device that only keeps a list of its registrations.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::ops::Range;

use spin::mutex::SpinMutex;

use super::Countdown;
use crate::{Device, LocalKey, Registration, RemoteKey, Result, Span, ensure};

/// A device with limits, that can refuse. Clones are the same device, so keep one to look at.
#[derive(Clone, Debug, Default)]
pub struct MockDevice(Arc<SpinMutex<State>>);

#[derive(Debug, Default)]
struct State {
    live: BTreeMap<u32, Range<usize>>,
    made: u32,
    max_bytes: Option<usize>,
    max_keys: Option<usize>,
    refusal: Countdown,
    stuck: bool,
}

impl MockDevice {
    /// A device with no limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits the size of one registration.
    #[must_use]
    pub fn max_bytes(self, bytes: usize) -> Self {
        self.0.lock().max_bytes = Some(bytes);
        self
    }

    /// Limits the number of live registrations.
    #[must_use]
    pub fn max_keys(self, keys: usize) -> Self {
        self.0.lock().max_keys = Some(keys);
        self
    }

    /// Lets `calls` registrations succeed, and refuses the next one.
    pub fn refuse_after(&self, calls: usize) {
        self.0.lock().refusal = Countdown(Some(calls));
    }

    /// Makes every deregistration fail, or succeed again.
    pub fn fail_deregistrations(&self, fail: bool) {
        self.0.lock().stuck = fail;
    }

    /// The number of live registrations.
    pub fn registrations(&self) -> usize {
        self.0.lock().live.len()
    }

    /// The number of registrations ever made.
    #[doc(hidden)]
    pub fn registrations_made(&self) -> usize {
        self.0.lock().made as usize
    }

    /// Whether `key` is live and covers all of this range.
    pub fn covers(&self, key: LocalKey, start: *const u8, bytes: usize) -> bool {
        let covers = |range: &Range<usize>| {
            range.contains(&start.addr()) && bytes <= range.end - start.addr()
        };
        self.0.lock().live.get(&key.0).is_some_and(covers)
    }
}

// SAFETY: it never touches memory.
unsafe impl Device for MockDevice {
    fn max_registration_bytes(&self) -> usize {
        self.0.lock().max_bytes.unwrap_or(usize::MAX)
    }

    unsafe fn register(&self, span: &Span) -> Result<Registration> {
        let most = self.max_registration_bytes();
        let mut state = self.0.lock();
        ensure!(!state.refusal.fails_now(), Device, "the mock device refused, as the test asked");
        ensure!(
            span.bytes <= most,
            Device,
            "the mock device cannot register {} bytes, only {}; use less",
            span.bytes,
            most
        );
        ensure!(
            state.max_keys.is_none_or(|most| state.live.len() < most),
            Exhausted,
            "the mock device has used all its {} keys; release some memory",
            state.live.len()
        );
        state.made += 1;
        let (key, start) = (state.made, span.start.addr().get());
        state.live.insert(key, start..start + span.bytes);
        Ok(Registration::new(LocalKey(key), RemoteKey(!key), key as usize))
    }

    unsafe fn deregister(&self, registration: Registration) -> Result<()> {
        let mut state = self.0.lock();
        ensure!(!state.stuck, Device, "the mock device kept a registration, as the test asked");
        let was_live = state.live.remove(&registration.local_key.0).is_some();
        assert!(was_live, "{registration:?} was ended twice, or never made");
        Ok(())
    }
}
