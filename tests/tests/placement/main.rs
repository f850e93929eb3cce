//! Placement: its text, the choice of nodes, and where the kernel really puts the pages.

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

#[cfg(target_os = "linux")]
mod absurd;
#[cfg(target_os = "linux")]
mod allocator;
mod anywhere;
#[cfg(target_os = "linux")]
mod choice;
mod firmware;
#[cfg(target_os = "linux")]
mod guest;
#[cfg(target_os = "linux")]
mod linux;
mod text;
#[cfg(windows)]
mod windows;

use std::time::Instant;

use rdmem::{
    Arena, ArenaBuilder, Buf, Error, Event, METADATA, Pages, PlacementReport, Pool, Result, Rights,
    Transports,
};
use rdmem_tests::process::Other;
use rdmem_tests::{LIMIT, contents, done, filled, pattern};

const MIB: usize = 1 << 20;

/// Makers of both sorts of pages.
const PAGES: [fn() -> Pages; 2] = [Pages::private, Pages::shared];

fn builder(pages: Pages, placement: &str) -> ArenaBuilder<Pages> {
    Arena::builder(METADATA, pages).placement(placement.parse().unwrap())
}

fn arena(pages: Pages, placement: &str) -> Arena {
    builder(pages, placement).build().unwrap()
}

/// One block, in one commit.
fn block(arena: &Arena, bytes: usize) -> Result<Buf> {
    arena.pool(bytes).max_blocks(1).build()?.alloc()
}

/// Takes blocks, each filled with its number, until there are `most` or the pool fails.
fn take(pool: &Pool, most: usize) -> (Vec<Buf>, Result<()>) {
    let mut blocks = Vec::new();
    let outcome = (0..most).try_for_each(|number| {
        let mut buf = pool.alloc()?;
        buf.bytes_mut()?.iter_mut().step_by(4096).for_each(|byte| *byte = number as u8);
        blocks.push(buf);
        Ok(())
    });
    (blocks, outcome)
}

/// Asserts that blocks still hold what `take` left in them.
#[track_caller]
fn assert_intact(blocks: &[Buf]) {
    for (number, buf) in blocks.iter().enumerate() {
        assert!(buf.bytes().unwrap().iter().step_by(4096).all(|&byte| byte == number as u8));
    }
}

/// A report with nothing unverified. The kernel names no node for a page that it is compacting.
#[track_caller]
fn verified(arena: &Arena) -> PlacementReport {
    let start = Instant::now();
    loop {
        let report = arena.placement_report();
        if report.unverified_bytes == 0 {
            return report;
        }
        assert!(start.elapsed() < LIMIT, "{report}");
    }
}

/// A fallback as a failure, for `assert_error`.
fn failure(fallback: Option<Error>) -> Result<()> {
    fallback.map_or(Ok(()), Err)
}

/// A role that, for each token that it is sent, gets the window and puts it back reversed.
fn reverser(first: &mut Other) {
    let net = Transports::open("shm").unwrap();
    let (mut queue, arena) = (net.queue().build().unwrap(), net.arena().build().unwrap());
    let peer = first.connect(&mut queue);
    loop {
        let remote = queue.import(peer, &first.receive()).unwrap();
        queue.get(block(&arena, remote.len() as usize).unwrap(), remote.at(0)).submit().unwrap();
        let mut buf = done(&mut queue).take_buf().unwrap();
        buf.bytes_mut().unwrap().reverse();
        queue.put(buf, remote.at(0)).notify(1).submit().unwrap();
        done(&mut queue).result().unwrap();
    }
}

/// Exposes `count` blocks of each pool to a `reverser`, and checks what it does to them.
fn assert_peer_reaches(other: &mut Other, pools: &[Pool], count: u64) {
    let mut queue = Transports::open("shm").unwrap().queue().build().unwrap();
    other.connect(&mut queue);
    let mut windows = Vec::new();
    for (pool, seed) in pools.iter().flat_map(|pool| (0..count).map(move |seed| (pool, seed))) {
        let window = queue.expose(filled(pool, seed), Rights::READ | Rights::WRITE).unwrap();
        other.send(window.token());
        assert!(matches!(queue.wait(LIMIT).unwrap(), Event::Notified { .. }));
        assert!(contents(&window).into_iter().rev().eq(pattern(seed, window.len())));
        windows.push(window);
    }
}

/// Sets or unsets `MEMKIND_HBW_NODES`, in a test that runs `alone`.
fn name_hbw_nodes(list: Option<&str>) {
    // SAFETY: the only other thread is the test harness's, which waits.
    unsafe {
        match list {
            Some(list) => std::env::set_var("MEMKIND_HBW_NODES", list),
            None => std::env::remove_var("MEMKIND_HBW_NODES"),
        }
    }
}

fn file_in(folder: &tempfile::TempDir) -> String {
    format!("file={}", folder.path().display())
}
