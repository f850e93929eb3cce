//! `--listen` and `--connect`, and the command over verbs.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::*;

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

/// Starts a listener on a free port of the loopback interface, and gives its address.
fn listener(folder: &Path, args: &str) -> (Child, String) {
    let mut child =
        rdmem(folder, &words(args)).args(["--listen", " 127.0.0.1:0 "]).spawn().unwrap();
    let mut line = String::new();
    BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    (child, line.strip_prefix("rdmem: listening on ").expect(&line).trim().to_owned())
}

/// Runs both ends, and gives what the one that connects and the listener did.
fn both(folders: [&Path; 2], ours: &str, theirs: &str) -> [Output; 2] {
    let (listener, address) = listener(folders[1], theirs);
    let ours = rdmem(folders[0], &words(ours)).args(["--connect", &address]).output().unwrap();
    [ours, listener.wait_with_output().unwrap()]
}

fn assert_copies_between_hosts(ours: &str, theirs: &str) {
    const LEN: usize = 2_500_001;
    let (here, there) = (folder(LEN), folder(1));
    let outputs = both(
        [here.path(), there.path()],
        &format!("copy src {ours}"),
        &format!("copy dst {theirs}"),
    );
    assert_eq!(outputs.map(stdout_of), ["copied 2500001 bytes\n"; 2]);
    assert!(fs::read(there.path().join("dst")).unwrap() == random(LEN));
    assert_eq!(
        (fs::read(there.path().join("src")).unwrap(), there.path().read_dir().unwrap().count()),
        (random(1), 2)
    );
    assert_untouched(&here);
}

#[test]
fn a_listener_writes_the_file_that_it_names() {
    assert_copies_between_hosts("--via shm", "--via shm");
}

#[test]
fn a_listener_that_cannot_write_or_listen_says_so_before_it_waits() {
    let folder = folder(1);
    for (args, cause) in [
        ("copy . --listen 127.0.0.1:0", "folder"),
        ("copy no/dst --listen 127.0.0.1:0", "cannot write"),
        ("copy dst --listen 127.0.0.1", "free port"),
    ] {
        assert_failed(rdmem(folder.path(), &words(args)).output().unwrap(), &folder, cause);
    }
}

#[test]
fn a_stranger_or_a_sender_that_fails_leaves_the_listeners_file_as_it_was() {
    let folder = folder(1);
    let (child, address) = listener(folder.path(), "copy dst");
    let mut stranger = TcpStream::connect(&address).unwrap();
    stranger.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    stranger.read_to_end(&mut Vec::new()).ok();
    assert_failed(child.wait_with_output().unwrap(), &folder, "same command");

    let ours = "copy src --via shm --memory node=1000";
    for output in both([folder.path(); 2], ours, "copy dst --via shm") {
        assert_failed(output, &folder, "1000");
    }
}

#[test]
fn verbs_without_a_device_is_an_error_and_never_another_transport() {
    // A file of the library's name that is no library hides the real one.
    let (folder, libraries) = (folder(1), tempfile::tempdir().unwrap());
    fs::write(libraries.path().join("libibverbs.so.1"), "").unwrap();
    let run = |args| {
        rdmem(folder.path(), &words(args))
            .env("LD_LIBRARY_PATH", libraries.path())
            .output()
            .unwrap()
    };
    let remedy = if cfg!(feature = "verbs") { "ibverbs-providers" } else { "--features verbs" };
    for args in ["copy src dst --via verbs", "copy src dst --device mlx5_0"] {
        assert_failed(run(args), &folder, remedy);
    }
    assert!(stdout_of(run("info")).contains(remedy));
    assert_eq!(stdout_of(run("copy src dst")), "copied 1 bytes\n");
}

fn info(command: &mut Command) -> Value {
    serde_json::from_str(&stdout_of(command.args(["info", "--json"]).output().unwrap())).unwrap()
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn stand_in_devices_are_shown_with_their_problems() {
    let info = info(rdmem(Path::new("."), &[]).env("STAND_IN_DEVICES", "down0,holes0"));
    let [down, holes] = [0, 1].map(|index| &info["devices"][index]["ports"][0]);
    assert!(down["problem"].as_str().unwrap().contains("cable") && holes["problem"].is_null());
    assert_eq!(
        holes["gids"][4],
        json!({"index": 9, "address": "10.0.0.1", "kind": "roce-v2", "is_default": true})
    );
    assert_eq!(info["transports"][1]["choice"], "verbs:holes0:port=1:gid=9:mtu=4096");
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn stand_in_with_too_little_locked_memory_for_a_default_queue_is_shown_as_a_problem() {
    let info = info(rdmem(Path::new("."), &[]).env("STAND_IN_DEVICES", "locked0"));
    assert!(info["transports"][1]["problem"].as_str().unwrap().contains("more bytes"));
}

#[test]
#[ignore = "needs the stand-in; `tests/run verbs` runs it"]
fn stand_in_with_too_little_locked_memory_does_not_stop_a_copy_on_one_host() {
    let folder = folder(1000);
    let mut copy = rdmem(folder.path(), &["copy", "src", "dst"]);
    stdout_of(copy.env("STAND_IN_DEVICES", "locked0").output().unwrap());
    assert!(fs::read(folder.path().join("dst")).unwrap() == random(1000));
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn rxe_devices_are_shown_with_their_gids() {
    let text = stdout_of(rdmem(Path::new("."), &["info"]).output().unwrap());
    let rows: Vec<_> = text.lines().map(|line| words(line).join(" ")).collect();
    for row in ["rxe1:1 active ethernet 0 1024", "gid 1 roce-v2 192.0.2.2 default"] {
        assert!(rows.iter().any(|it| it == row), "{text}");
    }
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn rxe_carries_a_copy_between_two_devices_and_between_two_hosts() {
    for options in ["--via verbs", "--device RXE0,rxe1 --peer-device rxe1,rxe0 --memory hbm --huge"]
    {
        let folder = folder(2_500_001);
        stdout_of(
            rdmem(folder.path(), &words(&format!("copy src dst {options}"))).output().unwrap(),
        );
        assert!(fs::read(folder.path().join("dst")).unwrap() == random(2_500_001));
    }
    assert_copies_between_hosts("--device rxe0", "--via verbs:rxe1:mtu=512");
}

#[test]
#[ignore = "needs the guest; `tests/run guest` runs it"]
fn rxe_is_timed_between_two_hosts() {
    let [ours, theirs] =
        ["0 --rounds 1", "1 --cpus 1,0"].map(|it| format!("perf verbs --device rxe{it}"));
    let [ours, theirs] = both([Path::new("."); 2], &ours, &theirs).map(stdout_of);
    let names: Vec<_> = ours.lines().map(|line| words(line)[..2].join(" ")).collect();
    assert_eq!(
        names,
        ["put-8-latency", "put-8-rate", "put-1m", "get-1m"].map(|it| format!("verbs {it}"))
    );
    assert_eq!(theirs, "");
}
