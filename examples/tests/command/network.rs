//! `--listen` and `--connect`.

use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};

use crate::*;

const SECRET: &str = "RDMEM_SECRET";

/// A listener on a free port of the loopback interface.
struct Listener {
    child: Child,
    address: String,
    /// The one that it has printed, if any.
    secret: String,
}

impl Listener {
    fn new(folder: &Path, args: &str) -> Self {
        Self::start(rdmem(folder, &words(args)).env_remove(SECRET))
    }

    fn start(command: &mut Command) -> Self {
        let child = command.args(["--listen", " 127.0.0.1:0 "]).spawn().unwrap();
        let mut this = Self { child, address: String::new(), secret: String::new() };
        let line = this.next_line();
        let rest = line.strip_prefix("rdmem: listening on ").expect(&line).trim();
        let (address, secret) = rest.split_once(" for RDMEM_SECRET=").unwrap_or((rest, ""));
        (this.address, this.secret) = (address.into(), secret.into());
        this
    }

    fn next_line(&mut self) -> String {
        let mut line = String::new();
        let stderr = self.child.stderr.as_mut().unwrap();
        BufReader::with_capacity(1, stderr).read_line(&mut line).unwrap();
        line
    }
}

fn caller(folder: &Path, args: &str, address: &str, secret: &str) -> Command {
    let mut command = rdmem(folder, &words(args));
    command.args(["--connect", address]).env(SECRET, secret);
    command
}

/// Runs both ends, and gives what the one that connects and the listener did.
pub(crate) fn both(folders: [&Path; 2], ours: &str, theirs: &str) -> [Output; 2] {
    let Listener { child, address, secret } = Listener::new(folders[1], theirs);
    let ours = caller(folders[0], ours, &address, &secret).output().unwrap();
    [ours, child.wait_with_output().unwrap()]
}

pub(crate) fn assert_copies_between_hosts(ours: &str, theirs: &str) {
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
fn a_listener_turns_away_whoever_lacks_its_secret_and_then_serves_the_sender() {
    let (folder, copy) = (folder(1000), "copy src --via shm");
    let mut listener = Listener::new(folder.path(), "copy dst --via shm");
    assert_eq!(listener.secret.len(), 32);

    let mut stranger = TcpStream::connect(&listener.address).unwrap();
    stranger.write_all(&[0; 48]).unwrap();
    let mut heard = Vec::new();
    stranger.take(17).read_to_end(&mut heard).unwrap();
    assert_eq!(heard.len(), 16, "it gets a challenge, and no answer to its own");
    assert!(listener.next_line().contains("lacks the secret"));

    // On Windows the listener's unfinished file shows in its own folder.
    let elsewhere = crate::folder(1000);
    let mistaken = caller(elsewhere.path(), copy, &listener.address, &"0".repeat(32)).output();
    assert_failed(mistaken.unwrap(), &elsewhere, "does not have our secret");
    assert_eq!(fs::read(folder.path().join("dst")).unwrap(), b"old");
    assert!(listener.next_line().contains("lacks the secret"));

    let _silent = TcpStream::connect(&listener.address).unwrap();
    stdout_of(caller(folder.path(), copy, &listener.address, &listener.secret).output().unwrap());
    assert!(listener.next_line().contains("no answer in 5s"));
    assert_eq!(stdout_of(listener.child.wait_with_output().unwrap()), "copied 1000 bytes\n");
    assert!(fs::read(folder.path().join("dst")).unwrap() == random(1000));
}

#[test]
fn a_sender_tells_nothing_to_a_listener_that_only_echoes_it() {
    let (folder, echo) = (folder(1), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = echo.local_addr().unwrap().to_string();
    let sender = caller(folder.path(), "copy src", &address, &"0".repeat(32)).spawn().unwrap();
    let stream = echo.accept().unwrap().0;
    std::io::copy(&mut (&stream).take(16 + 32), &mut &stream).unwrap();
    assert_eq!((&stream).read(&mut [0]).unwrap(), 0, "only a challenge and an answer may come");
    assert_failed(sender.wait_with_output().unwrap(), &folder, "does not have our secret");
}

#[test]
fn a_secret_of_the_users_is_needed_whole_and_never_printed() {
    let (folder, secret) = (folder(1), "sixteen letters!");
    let mut listener = rdmem(folder.path(), &words("copy dst --via shm"));
    let Listener { child, address, secret: printed } =
        Listener::start(listener.env(SECRET, secret));
    assert_eq!(printed, "");
    let elsewhere = crate::folder(1);
    let call = |secret| caller(elsewhere.path(), "copy src --via shm", &address, secret);
    assert_failed(call("").env_remove(SECRET).output().unwrap(), &elsewhere, "set RDMEM_SECRET");
    assert_failed(call(&secret[1..]).output().unwrap(), &elsewhere, "16 bytes or more");
    stdout_of(call(secret).output().unwrap());
    assert_eq!(stdout_of(child.wait_with_output().unwrap()), "copied 1 bytes\n");
}

#[test]
fn a_sender_that_fails_leaves_the_listeners_file_as_it_was() {
    let folder = folder(1);
    let ours = "copy src --via shm --memory node=1000";
    for output in both([folder.path(); 2], ours, "copy dst --via shm") {
        assert_failed(output, &folder, "1000");
    }
}
