//! `copy` with each driver and with direct I/O, and the section `file` of `perf`.

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use crate::*;

/// A folder on the disk that has the build.
fn on_disk() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[test]
fn threads_copy_a_file_and_say_where_direct_io_is_not_to_be_had() {
    let folder = folder(3_000_001);
    let mut child = rdmem(
        folder.path(),
        &["copy", "/dev/stdin", "/dev/stdout", "--files", " Threads ", "--direct"],
    )
    .stdin(Stdio::piped())
    .spawn()
    .unwrap();
    let mut input = child.stdin.take().unwrap();
    std::thread::spawn(move || input.write_all(&random(3_000_001)).unwrap());
    let output = child.wait_with_output().unwrap();
    let notes = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && output.stdout == random(3_000_001), "{notes}");
    assert!(notes.contains("source has no direct") && notes.contains("destination has no direct"));
    assert_failed(
        rdmem(folder.path(), &["copy", "src", "ime:dst"]).output().unwrap(),
        &folder,
        "./ime:",
    );
}

#[test]
#[ignore = "needs io_uring and direct I/O; `tests/run files` runs it"]
fn each_driver_copies_any_length_directly() {
    let folder = on_disk();
    for len in [0, 1, 4096, 512 << 10, 1_000_001, 5 << 20, (5 << 20) + 511] {
        fs::write(folder.path().join("src"), random(len)).unwrap();
        for driver in ["uring", "threads"] {
            let args = ["copy", "src", "dst", "--direct", "--files", driver];
            assert_eq!(
                stdout_of(rdmem(folder.path(), &args).output().unwrap()),
                format!("copied {len} bytes\n")
            );
            assert!(fs::read(folder.path().join("dst")).unwrap() == random(len));
        }
    }
    let text = stdout_of(
        rdmem(folder.path(), &["perf", "file", "--file", "src", "--rounds", "1"]).output().unwrap(),
    );
    let names: Vec<_> = text.lines().filter_map(|line| line.split('\t').nth(1)).collect();
    assert_eq!(names, ["direct-4k-random", "direct-1m-sequential", "cached-4k-random"]);
}

#[test]
fn a_read_only_file_is_copied_directly() {
    let folder = on_disk();
    let (src, dst) = (folder.path().join("src"), folder.path().join("dst"));
    fs::write(&src, random(5000)).unwrap();
    fs::set_permissions(&src, PermissionsExt::from_mode(0o400)).unwrap();
    let mut command = rdmem(folder.path(), &["copy", "src", "dst", "--direct"]);
    let copy = move || {
        // Root may write to anything. The set is this thread's, and its children's.
        remove_capability_from_bounding_set(CapabilitySet::DAC_OVERRIDE).ok();
        command.output().unwrap()
    };
    let output = std::thread::spawn(copy).join().unwrap();
    assert!(output.status.success() && fs::read(&dst).unwrap() == random(5000), "{output:?}");
    assert_eq!(dst.metadata().unwrap().permissions().mode() & 0o777, 0o400);
}
