//! The `rdmem` command, run as a user would run it.

mod files;
#[cfg(target_os = "linux")]
mod linux;
mod network;
#[cfg(target_os = "linux")]
mod verbs;
#[cfg(windows)]
mod windows;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

fn rdmem(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rdmem"));
    command.current_dir(folder).args(args).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn random(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

/// A folder with a source `src`, and an old destination `dst`.
fn folder(len: usize) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("src"), random(len)).unwrap();
    fs::write(folder.path().join("dst"), "old").unwrap();
    folder
}

/// A folder on the disk that has the build.
fn on_disk() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

fn info(command: &mut Command) -> Value {
    serde_json::from_str(&stdout_of(command.args(["info", "--json"]).output().unwrap())).unwrap()
}

#[track_caller]
fn stdout_of(output: Output) -> String {
    // Where io_uring is forbidden, `copy` rightly says so.
    let is_excused = |line: &str| {
        line.contains("fell back to threads") && std::env::var_os("RDMEM_NO_SKIPS").is_none()
    };
    let is_quiet = String::from_utf8_lossy(&output.stderr).lines().all(is_excused);
    assert!(output.status.success() && is_quiet, "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Asserts one line on the cause, and that `folder` is as `folder()` made it.
#[track_caller]
fn assert_failed(output: Output, folder: &TempDir, cause: &str) {
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), message.lines().count(), &output.stdout[..]),
        (Some(1), 1, &b""[..]),
        "{message}"
    );
    assert!(message.contains(cause), "{message}");
    assert_untouched(folder);
}

#[track_caller]
fn assert_untouched(folder: &TempDir) {
    assert_eq!(
        (fs::read(folder.path().join("dst")).unwrap(), folder.path().read_dir().unwrap().count()),
        (b"old".into(), 2)
    );
}

#[test]
fn with_no_command_it_checks_every_byte_and_prints_rates() {
    let text = stdout_of(rdmem(Path::new("."), &[]).output().unwrap());
    assert!(
        text.contains("over shm") && text.ends_with("moved 640 MiB, and every byte was right\n"),
        "{text}"
    );
}

#[test]
fn a_wrong_call_exits_with_2() {
    for args in [
        &["nonsense"][..],
        &["copy", "a"],
        &["copy", "a", "b", "--via", "tcp"],
        &["copy", "a", "b", "--via", "shm", "--device", "mlx5_0"],
        &["copy", "a", "b", "--listen", "127.0.0.1:0"],
        &["copy", "a", "--listen", "127.0.0.1:0", "--connect", "127.0.0.1:0"],
        &["perf", "pool", "--listen", "127.0.0.1:0"],
        &["perf", "shm", "--device", "mlx5_0"],
        &["perf", "--rounds", "0"],
        &["perf", "--cpus", "1,1"],
    ] {
        assert_eq!(
            rdmem(Path::new("."), args).output().unwrap().status.code(),
            Some(2),
            "{args:?}"
        );
    }
}

#[test]
fn files_of_awkward_lengths_are_copied_exactly() {
    for len in [0, 1, (512 << 10) - 1, 512 << 10, (2 << 20) + 1, 20_000_003] {
        let folder = folder(len);
        let output =
            rdmem(folder.path(), &["copy", "src", "dst", "--via", " SHM "]).output().unwrap();
        assert_eq!(stdout_of(output), format!("copied {len} bytes\n"));
        assert!(fs::read(folder.path().join("dst")).unwrap() == random(len));
    }
}

#[test]
fn a_copy_that_cannot_start_says_why() {
    let folder = folder(100);
    let cases = [
        ("missing", "dst", "(os error 2)"),
        (".", "dst", "is a folder"),
        ("dst", "./dst", "same file"),
        ("src", "missing/dst", "cannot write \"missing/dst\""),
        ("src", "missing/", "no folder"),
        #[cfg(not(feature = "ime"))]
        ("ime:src", "dst", "build rdmem with that feature"),
        #[cfg(not(feature = "ime"))]
        ("src", "ime:new", "build rdmem with that feature"),
    ];
    for (src, dst, cause) in cases {
        assert_failed(rdmem(folder.path(), &["copy", src, dst]).output().unwrap(), &folder, cause);
    }
}

#[test]
#[ignore = "needs two CPUs to itself; `tests/run examples` runs it"]
fn perf_prints_the_seven_columns_for_each_workload() {
    let text = stdout_of(
        rdmem(Path::new("."), &["perf", "POOL", "heap", "cache", "shm", "--rounds", "1"])
            .output()
            .unwrap(),
    );
    let rows: Vec<Vec<_>> = text.lines().map(|line| line.split('\t').collect()).collect();
    assert!(
        rows.iter().all(|row| row.len() == 7 && row[3].parse::<f64>().unwrap() > 0.0),
        "{text}"
    );
    let names: Vec<_> = rows.iter().filter(|row| row[2] == "rdmem").map(|row| row[1]).collect();
    assert_eq!(
        names.join(" "),
        "pair burst alloc-p99.9 pair-2t cross churn alloc-p99.9 \
         hit-1 hit-1-2t hit-1k hit-1k-2t hit-100k hit-100k-2t \
         put-8-latency put-8-rate put-1m get-1m"
    );
}
