//! Runs a scenario once for each call that can fail, and audits the ledger after each run.

use std::collections::BTreeSet;
use std::sync::Arc;

use rdmem::{Arena, Budget, Cache, DeviceHandle, Error, ErrorKind, Result, Source};
use rdmem_tests::rig::ledger::{self, Block, Registered, Sums};
use rdmem_tests::rig::plan::{self, Fault, Spread};
use rdmem_tests::rig::source::{Card, METADATA, PAGE};

pub(crate) const REGION: usize = 4 * PAGE;

/// What every scenario fails, since it makes an arena with devices.
pub(crate) const ARENA_CALLS: &str =
    "reserve metadata, commit metadata, reserve, commit, register, confirm, deregister";

/// How far a fault spreads, whether it lifts, and its kind. Lack of memory makes rdmem try again.
pub(crate) type Mode = (Spread, bool, ErrorKind);

pub(crate) const MODES: [Mode; 6] = [
    (Spread::Once, true, ErrorKind::Device),
    (Spread::Once, true, ErrorKind::OutOfMemory),
    (Spread::Alike, true, ErrorKind::OutOfMemory),
    (Spread::All, true, ErrorKind::OutOfMemory),
    (Spread::Alike, false, ErrorKind::Device),
    (Spread::All, false, ErrorKind::OutOfMemory),
];

/// One run of a scenario.
#[derive(Default)]
pub(crate) struct Run {
    /// If not, the scenario ends at its first error, and drops everything under the fault.
    pub(crate) lifts: bool,
    /// The buffers that queues have had to leak, as the scenario has counted them.
    pub(crate) leaked_buffer_bytes: usize,
    /// Whether a driver would not let go of something when its queue ended.
    pub(crate) is_driver_stuck: bool,
    failures_seen: usize,
    arenas: Vec<Arena>,
    budget: Option<Budget>,
}

/// Names the run in which an assertion fails.
struct Label(Fault, bool);

impl Drop for Label {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let failed = plan::failed();
            eprintln!(
                "{:?}, lifts: {}, failed: {:?}",
                self.0,
                self.1,
                &failed[..failed.len().min(9)]
            );
        }
    }
}

/// `calls` lists, with commas between, the names of all the calls that must get their turn to fail.
pub(crate) fn sweep(calls: &[&str], scenario: impl Fn(&mut Run) -> Result<()>) {
    sweep_in(&MODES, calls, scenario);
}

pub(crate) fn sweep_in(modes: &[Mode], calls: &[&str], scenario: impl Fn(&mut Run) -> Result<()>) {
    for &(spread, lifts, kind) in modes {
        let mut first_failures = Vec::new();
        for after in 0.. {
            let label = Label(Fault { after, spread, kind }, lifts);
            rdmem_tests::rig::reset();
            plan::set(Some(label.0));
            let mut run = Run { lifts, ..Run::default() };
            let outcome = scenario(&mut run);
            assert!(outcome.is_ok() || !lifts || !stuck().is_empty(), "{outcome:?}");
            run.audit();
            let Some(&first) = plan::failed().first() else { break };
            first_failures.push(first);
        }
        println!("{spread:?}: {} calls failed in turn", first_failures.len());
        let expected: BTreeSet<_> = calls.iter().flat_map(|list| list.split(", ")).collect();
        assert_eq!(BTreeSet::from_iter(first_failures), expected);
    }
    rdmem_tests::rig::reset();
}

/// The registrations that a device has refused to end.
fn stuck() -> Vec<Registered> {
    ledger::with(|it| it.registrations.values().filter(|it| it.is_stuck).cloned().collect())
}

/// The bytes under the stuck registrations of arenas or, if not `in_arenas`, of caches.
pub(crate) fn stuck_bytes(in_arenas: bool) -> usize {
    let is_wanted = |it: &Registered| {
        let is_run = ledger::with(|ledger| ledger.commits.contains_key(&it.range().start));
        it.rights.is_empty() && is_run == in_arenas
    };
    let ranges = stuck().into_iter().filter(is_wanted).map(|it| (it.range().start, it.bytes));
    BTreeSet::from_iter(ranges).into_iter().map(|(_, bytes)| bytes).sum()
}

/// Does something that the fault must not touch.
pub(crate) fn spared<T>(action: impl FnOnce() -> T) -> T {
    let fault = plan::set(None);
    (action(), plan::set(fault)).0
}

impl Run {
    /// Tries until `attempt` succeeds. Each error needs a failed call of its own, and the second
    /// error lifts the fault.
    #[track_caller]
    pub(crate) fn retry<T>(&mut self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        for errors in 1.. {
            let error = match attempt() {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if is_for_lack_of_leaked_memory(error) {
                return Err(error);
            }
            let failures = plan::failed().len();
            assert!(failures > self.failures_seen, "nothing has failed, and yet: {error}");
            self.failures_seen = failures;
            match (self.lifts, errors) {
                (false, _) => return Err(error),
                (true, 2) => _ = plan::set(None),
                (true, _) => {}
            }
        }
        unreachable!()
    }

    /// As `retry`, for a call that must pass the error on, and must have taken nothing if it does.
    #[track_caller]
    pub(crate) fn step<T>(&mut self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        self.retry(|| {
            let before = ledger::sums();
            call().inspect_err(|&error| {
                assert!(plan::is_planned(error) || is_for_lack_of_leaked_memory(error), "{error}");
                let after = ledger::sums();
                let figures = |it: &Sums| {
                    [it.metadata, it.reservations, it.committed_bytes, it.registrations]
                };
                let has_grown =
                    figures(&after).iter().zip(figures(&before)).any(|(&now, was)| now > was);
                assert!(!has_grown || !stuck().is_empty(), "{before:?} became {after:?}");
            })
        })
    }

    pub(crate) fn devices(&mut self) -> Result<[DeviceHandle; 2]> {
        let mut device = || self.step(|| DeviceHandle::new(METADATA, Card));
        Ok([device()?, device()?])
    }

    /// The budget of the arenas and caches that follow. They must all have two devices.
    pub(crate) fn limit(&mut self, limit_bytes: usize) -> Result<Budget> {
        let budget = self.step(|| Budget::new(METADATA, limit_bytes))?;
        Ok(self.budget.insert(budget).clone())
    }

    pub(crate) fn arena<S: Source + 'static>(
        &mut self,
        source: impl Fn() -> S,
        devices: &[DeviceHandle],
    ) -> Result<Arena> {
        let budget = self.budget.clone();
        let arena = self.step(|| {
            let builder =
                Arena::builder(METADATA, source()).max_bytes(32 * REGION).region_bytes(REGION);
            let builder = devices.iter().fold(builder, |it, device| it.device(device));
            budget.iter().fold(builder, |it, budget| it.budget(budget)).build()
        })?;
        self.arenas.push(arena.clone());
        Ok(arena)
    }

    pub(crate) fn cache(&mut self, arena: &Arena, devices: &[DeviceHandle]) -> Result<Cache> {
        let budget = self.budget.clone();
        self.step(|| {
            let builder = Cache::builder(METADATA).max_entries(3).max_readers(2).bufs_per_reader(3);
            let builder = devices.iter().fold(builder.arena(arena), |it, device| it.device(device));
            budget.iter().fold(builder, |it, budget| it.budget(budget)).build()
        })
    }

    /// Nothing may be left but what a device or a driver has kept, and that must have been counted.
    fn audit(self) {
        let stats: Vec<_> = self.arenas.iter().map(Arena::stats).collect();
        let committed_bytes: usize = stats.iter().map(|it| it.committed_bytes).sum();
        let leaked_bytes: usize = stats.iter().map(|it| it.leaked_bytes).sum();
        assert_eq!(committed_bytes, ledger::sums().committed_bytes);
        assert_eq!(leaked_bytes, stuck_bytes(true) + self.leaked_buffer_bytes);
        if let Some(budget) = &self.budget {
            let registered = ledger::with(|it| it.registrations.values().map(|it| it.bytes).sum());
            assert_eq!(budget.pinned_bytes(), registered);
        }
        drop((self.arenas, self.budget));
        if self.is_driver_stuck {
            return;
        }
        // An arena that has leaked keeps its source, which lies in one piece of metadata.
        let kept_sources = stats.iter().filter(|it| it.leaked_bytes > 0).count();
        let stuck_starts: BTreeSet<_> = stuck().iter().map(|it| it.range().start).collect();
        let (reservations, control_pages, beside_stuck_ones) = ledger::with(|ledger| {
            let is_kept = |&(&start, block): &(&usize, &Arc<Block>)| {
                stuck_starts.range(start..start + block.memory().len()).next().is_some()
            };
            // The NIC driver leaves a control page to the other rails when one will not let go.
            let is_beside = |it: &&Registered| {
                let start = it.range().start;
                !it.is_stuck
                    && stuck_starts.contains(&start)
                    && ledger.metadata.contains_key(&start)
            };
            (
                ledger.reservations.iter().filter(is_kept).count(),
                ledger.metadata.iter().filter(is_kept).count(),
                ledger.registrations.values().filter(is_beside).count(),
            )
        });
        let expected = Sums {
            metadata: kept_sources + control_pages,
            reservations,
            committed_bytes: stuck_bytes(true),
            registrations: stuck().len() + beside_stuck_ones,
            ..Sums::default()
        };
        assert_eq!(ledger::sums(), expected);
    }
}

fn is_for_lack_of_leaked_memory(error: Error) -> bool {
    let is_full = error.kind() == ErrorKind::Exhausted && error.to_string().contains("the arena");
    (is_full || error.kind() == ErrorKind::OverBudget) && !stuck().is_empty()
}
