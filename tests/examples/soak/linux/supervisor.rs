//! Starts, stops and kills the members, and judges their progress and the elder's resources.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::board::{Board, Desk};
use super::member::ROLE;
use super::settings::{ELDER, Settings};
use super::tally::Tally;
use super::usage::{Usage, large_mappings};

struct Supervisor {
    settings: Settings,
    board: &'static Board,
    members: Vec<Child>,
    rng: Rng,
    folder: TempDir,
}

pub(super) fn run(settings: Settings) {
    let folder = tempfile::Builder::new().prefix("rdmem-soak-").tempdir().unwrap();
    let (board, rng) = (Board::open(folder.path()), Rng::with_seed(settings.seed));
    let mut this = Supervisor { settings, board, members: Vec::new(), rng, folder };
    for member in 0..settings.members {
        let child = this.start(member);
        this.members.push(child);
    }
    println!(
        "{} members of {} threads, seed {}",
        settings.members, settings.threads, settings.seed
    );

    let (start, rests) = (Instant::now(), (settings.duration.as_secs() / 10).clamp(2, 10) as u32);
    let mut warm: Option<(Usage, Vec<u64>)> = None;
    for rest in 1..=rests {
        this.harass_until(start + settings.duration * rest / rests);
        if let Some((_, totals)) = warm.as_ref().filter(|_| rest == rests) {
            this.harass_until_all_has_happened(totals);
        }
        let usage = this.rest(rest, warm.as_ref().map(|(usage, _)| usage));
        let (seconds, requests) = (start.elapsed().as_secs(), board.total(Tally::Requests));
        println!("{seconds} s, {requests} requests; the elder has {usage}");
        if rest == rests.div_ceil(5) {
            warm = Some((usage, Tally::ALL.iter().map(|&it| board.total(it)).collect()));
        }
    }
    let totals = Tally::ALL.iter().map(|&it| format!("{it:?} {}", board.total(it)));
    println!("{}\nthe soak has passed", totals.collect::<Vec<_>>().join(", "));
}

impl Supervisor {
    fn start(&mut self, member: usize) -> Child {
        let role = format!("{member} {} {}", self.rng.u64(..), self.folder.path().display());
        let mut command = Command::new(std::env::current_exe().unwrap());
        // The C library would otherwise map 64 MiB for each thread that happens to meet another.
        command.args(std::env::args().skip(1)).env(ROLE, role).env("MALLOC_ARENA_MAX", "1");
        command.spawn().unwrap()
    }

    fn harass_until(&mut self, end: Instant) {
        while Instant::now() < end {
            self.harass();
        }
    }

    /// A short run on a slow machine may need longer for the rarest things.
    fn harass_until_all_has_happened(&mut self, totals_when_warm: &[u64]) {
        let (board, start) = (self.board, Instant::now());
        let required = Tally::ALL.iter().zip(totals_when_warm).filter(|(it, _)| it.is_required());
        while let Some((missing, _)) =
            required.clone().find(|(it, warm)| board.total(**it) == **warm)
        {
            assert!(start.elapsed() < self.settings.patience, "no {missing:?} since the warm-up");
            self.harass();
        }
    }

    /// Commits one fault. The sorts take turns, so that even a short run has each.
    fn harass(&mut self) {
        let tally = |what| self.board.supervisor.tally(what).get();
        let turn = tally(Tally::Stops) + tally(Tally::Kills) + tally(Tally::KillsWhileStopped);
        let fault = [Tally::Stops, Tally::Kills, Tally::Stops, Tally::KillsWhileStopped];
        let fault = fault[turn as usize % fault.len()];
        let first = if fault == Tally::Stops { ELDER } else { ELDER + 1 };
        let victim = self.rng.usize(first..self.settings.members);
        self.pause();
        if fault != Tally::Kills {
            self.signal(victim, Signal::STOP);
            self.pause();
            self.expect_progress(Some(victim));
        }
        match fault {
            Tally::Stops => self.signal(victim, Signal::CONT),
            _ => self.kill_and_restart(victim),
        }
        self.board.supervisor.count(fault);
        // Without this wait, the next fault can hit members that are still connecting.
        if self.rng.bool() {
            self.expect_progress(None);
        }
    }

    fn pause(&mut self) {
        let most_ms = if self.settings.is_verbs { 8 } else { 1 } << self.rng.u32(..=10);
        sleep(Duration::from_millis(self.rng.u64(..most_ms)));
    }

    fn signal(&self, member: usize, signal: Signal) {
        kill_process(Pid::from_child(&self.members[member]), signal).unwrap();
    }

    fn kill_and_restart(&mut self, victim: usize) {
        let Self { board, settings, .. } = *self;
        let raise_rounds = || {
            for thread in 0..settings.threads {
                (0..settings.members).for_each(|other| board.round(thread, victim, other).add(1));
            }
        };
        raise_rounds();
        self.signal(victim, Signal::KILL);
        let status = self.members[victim].wait().unwrap();
        assert_eq!(status.signal(), Some(libc::SIGKILL), "member {victim} had ended: {status}");
        raise_rounds();
        self.members[victim] = self.start(victim);
    }

    /// Every worker that can run must complete both a get from a peer and a read of its file.
    fn expect_progress(&mut self, stopped: Option<usize>) {
        let Self { board, settings, .. } = *self;
        let counts = |desk: &Desk| [Tally::Gets, Tally::Reads].map(|it| desk.tally(it).get());
        let mut waiting = Vec::new();
        for member in (0..settings.members).filter(|&it| Some(it) != stopped) {
            let desks = board.desks[member][..settings.threads].iter().enumerate();
            waiting.extend(desks.map(|(thread, desk)| (member, thread, counts(desk))));
        }
        self.wait_while(settings.patience, || {
            waiting.retain(|&(member, thread, before)| {
                counts(&board.desks[member][thread]).iter().zip(before).any(|(a, b)| *a == b)
            });
            let (member, thread, _) = waiting.first()?;
            Some(format!("worker {member}.{thread} has hung; the stopped member is {stopped:?}"))
        });
    }

    /// Returns what the elder holds when it has nothing to do.
    fn rest(&mut self, number: u32, warm: Option<&Usage>) -> Usage {
        let (Self { board, settings, .. }, elder) = (&*self, self.members[ELDER].id());
        let (board, settings) = (*board, *settings);
        board.rest.set(number.into());
        // A member that cannot rest says why, and must have time for that.
        self.wait_while(3 * settings.patience, || {
            let member = (0..settings.members).find(|&it| board.emptied[it].get() != number.into());
            Some(format!("member {} has hung on its way to a rest", member?))
        });
        // Closed endpoints take some polls to go.
        sleep(Duration::from_millis(200));
        self.wait_while(settings.patience, || {
            Some(Usage::of(elder).growth_since(warm?)? + &large_mappings(elder))
        });
        let usage = Usage::of(elder);
        board.rest.set(0);
        usage
    }

    /// Fails with the complaint if there still is one at the limit, and as soon as a member fails.
    fn wait_while(&mut self, limit: Duration, mut complaint: impl FnMut() -> Option<String>) {
        let start = Instant::now();
        loop {
            for (member, child) in self.members.iter_mut().enumerate() {
                if let Some(status) = child.try_wait().unwrap() {
                    panic!("member {member} has ended: {status}");
                }
            }
            assert_eq!(self.board.failed.get(), 0, "a member has failed");
            let Some(complaint) = complaint() else { return };
            assert!(start.elapsed() < limit, "{complaint}");
            sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        for child in &mut self.members {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}
