//! `copy` with each driver and with direct I/O, and the section `file` of `perf`.

use crate::*;

#[test]
#[ignore = "needs io_uring and direct I/O; `tests/run files` runs it"]
fn each_driver_copies_any_length_directly() {
    let folder = on_disk();
    for len in [0, 1, 4096, 512 << 10, 1_000_001, 5 << 20, (5 << 20) + 511] {
        fs::write(folder.path().join("src"), random(len)).unwrap();
        for driver in [if cfg!(windows) { "iocp" } else { "uring" }, "threads"] {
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
#[cfg(feature = "ime")]
#[ignore = "needs the stand-in for IME; `tests/run files` runs it"]
fn each_driver_is_joined_by_ime_which_replaces_nothing() {
    const LEN: usize = 2_500_001;
    let folder = folder(LEN);
    let copy = |args: &str| rdmem(folder.path(), &words(&format!("copy {args}"))).output().unwrap();
    assert_failed(copy("src ime:dst"), &folder, "remove it first");
    assert_failed(copy("ime:dst ime:./dst"), &folder, "remove it first");
    assert_failed(copy("ime:missing dst"), &folder, "(os error 2)");
    assert_failed(copy("ime:missing ime:new"), &folder, "(os error 2)");

    fs::create_dir(folder.path().join("into")).unwrap();
    for (args, made) in [
        ("src ime:new", "new"),
        ("ime:new ime:newer", "newer"),
        ("ime:new dst --files threads", "dst"),
        ("ime:new into", "into/new"),
    ] {
        assert_eq!(stdout_of(copy(args)), format!("copied {LEN} bytes\n"));
        assert!(fs::read(folder.path().join(made)).unwrap() == random(LEN), "{args}");
    }
}
