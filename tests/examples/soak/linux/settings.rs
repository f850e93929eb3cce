//! What the command line chooses.

use std::time::Duration;

pub(super) const MAX_MEMBERS: usize = 4;
pub(super) const MAX_THREADS: usize = 3;

/// The member that is never killed, so that its use of resources can be compared over the run.
pub(super) const ELDER: usize = 0;

/// Faults that a run can commit on purpose, to show that the checks find them.
const PLANTS: [&str; 14] = [
    "byte",
    "guard",
    "late",
    "lost",
    "twice",
    "letter",
    "message",
    "atomic",
    "hang",
    "idle",
    "block",
    "memory",
    "mapping",
    "descriptor",
];

#[derive(Clone, Copy)]
pub(super) struct Settings {
    /// Whether it runs over Soft-RoCE, where connections may break by themselves.
    pub(super) is_verbs: bool,
    pub(super) duration: Duration,
    pub(super) seed: u64,
    pub(super) plant: Option<&'static str>,
    pub(super) members: usize,
    pub(super) threads: usize,
    /// The most bytes that a request moves.
    pub(super) slot_bytes: usize,
    /// What takes longer than this has hung.
    pub(super) patience: Duration,
}

impl Settings {
    pub(super) fn from_arguments() -> Self {
        Self::parse(&std::env::args().skip(1).collect::<Vec<_>>()).unwrap_or_else(|| {
            eprintln!("usage: soak shm|verbs SECONDS SEED [{}]", PLANTS.join("|"));
            std::process::exit(2)
        })
    }

    fn parse(arguments: &[String]) -> Option<Self> {
        let ([transport, seconds, seed], rest) = arguments.split_first_chunk()?;
        let plant = match rest {
            [] => None,
            [name] => Some(PLANTS.into_iter().find(|plant| plant == name)?),
            _ => return None,
        };
        // The emulated machine is many times slower.
        let (is_verbs, members, threads, slot_bytes) = match transport.as_str() {
            "shm" => (false, MAX_MEMBERS, MAX_THREADS, 256 << 10),
            "verbs" => (true, 3, 2, 40 << 10),
            _ => return None,
        };
        let (duration, seed) = (Duration::from_secs(seconds.parse().ok()?), seed.parse().ok()?);
        let patience = if plant.is_some() { Duration::from_secs(5) } else { rdmem_tests::LIMIT };
        Some(Self { is_verbs, duration, seed, plant, members, threads, slot_bytes, patience })
    }

    /// Neighbouring members use different devices, so that their packets cross the lossy link.
    pub(super) fn transport(&self, member: usize) -> String {
        match self.is_verbs {
            true => format!("verbs:rxe{}:timeout=60ms:connect=3s", member % 2),
            false => "shm".to_owned(),
        }
    }
}
