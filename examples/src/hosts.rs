//! Meets a process on another host over TCP. Each end first proves that it has the secret.
//!
//! Both send a fresh challenge. The caller answers first, so a stranger who calls learns nothing
//! from which to guess the secret. What follows is neither hidden nor signed.

use std::fmt;
use std::io::ErrorKind::{ConnectionAborted, TimedOut, WouldBlock};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hmac_sha256::HMAC;
use socket2::{SockRef, TcpKeepalive};

use crate::Partner;

/// Not an argument, since other users can read those.
const VARIABLE: &str = "RDMEM_SECRET";
const MIN_SECRET_BYTES: usize = 16;
/// How long a stranger can keep a listener from its next caller.
const CALLER_LIMIT: Duration = Duration::from_secs(5);
const LISTENER_LIMIT: Duration = Duration::from_secs(30);

impl Partner {
    /// Says on standard error where it listens, and waits for a process that has the secret. That
    /// is `RDMEM_SECRET`, or else a new one, which it prints. The process must have the same `job`.
    pub fn listen(address: &str, job: &str) -> Result<Self> {
        let (secret, hint) = match given_secret()? {
            Some(secret) => (secret, String::new()),
            None => {
                let secret = format!("{:032x}", u128::from_ne_bytes(random()?));
                (secret.clone(), format!(" for {VARIABLE}={secret}"))
            }
        };
        let listener = TcpListener::bind(address.trim()).with_context(|| {
            format!("cannot listen on {address:?}; give an address of this host and a free port, as in 192.0.2.1:7471")
        })?;
        writeln!(io::stderr(), "rdmem: listening on {}{hint}", listener.local_addr()?).ok();
        loop {
            let (stream, from) = match listener.accept() {
                Err(error) if error.kind() == ConnectionAborted => continue,
                accepted => accepted.context("cannot accept a connection; try again")?,
            };
            let cause = match prove(&stream, &secret, End::Listener) {
                Ok(()) => return Self::meet(stream, job),
                Err(error) if error.is::<Late>() => error.to_string(),
                Err(_) => "it lacks the secret".to_owned(),
            };
            writeln!(io::stderr(), "rdmem: turned {from} away, since {cause}").ok();
        }
    }

    /// Reaches a process that listens for the same `job`, and whose secret is `RDMEM_SECRET`.
    pub fn call(address: &str, job: &str) -> Result<Self> {
        let secret = given_secret()?.with_context(|| {
            format!("`--connect` needs the listener's secret; set {VARIABLE} to what that printed")
        })?;
        let stream = TcpStream::connect(address.trim()).with_context(|| {
            format!("cannot connect to {address:?}; start `--listen` there first, and give its HOST:PORT")
        })?;
        match prove(&stream, &secret, End::Caller) {
            Ok(()) => Self::meet(stream, job),
            Err(error) if error.is::<Late>() => {
                bail!(
                    "cannot meet {address:?}, since {error}; check that `--listen` runs there, and is not stopped"
                )
            }
            Err(_) => {
                bail!(
                    "{address:?} does not have our secret; check the address, and set {VARIABLE} to the listener's"
                )
            }
        }
    }

    fn meet(stream: TcpStream, job: &str) -> Result<Self> {
        // A host that vanishes is then missed within minutes.
        let probes =
            TcpKeepalive::new().with_time(LISTENER_LIMIT).with_interval(LISTENER_LIMIT / 3);
        SockRef::from(&stream).set_tcp_keepalive(&probes)?;
        stream.set_read_timeout(None)?;
        let mut this = Self { socket: Box::new(stream), child: None };
        ensure!(
            this.swap(job.as_bytes()).is_ok_and(|theirs| theirs == job.as_bytes()),
            "the other end did not say `{job}`; run the same command and version on both hosts"
        );
        Ok(this)
    }
}

fn given_secret() -> Result<Option<String>> {
    let Some(secret) = std::env::var_os(VARIABLE) else { return Ok(None) };
    let secret = secret.to_str().map(str::trim).filter(|it| it.len() >= MIN_SECRET_BYTES);
    secret.map(|it| Some(it.to_owned())).with_context(|| {
        format!("{VARIABLE} must be text of {MIN_SECRET_BYTES} bytes or more; unset it for `--listen` to make one")
    })
}

fn random() -> Result<[u8; 16]> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .ok()
        .context("the system gives no random bytes; allow that call")?;
    Ok(bytes)
}

#[derive(Clone, Copy)]
enum End {
    Caller,
    Listener,
}

/// The other end has not answered within this time.
#[derive(Debug)]
struct Late(Duration);

impl fmt::Display for Late {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it gave no answer in {:?}", self.0)
    }
}

fn prove(mut stream: &TcpStream, secret: &str, end: End) -> Result<()> {
    let limit = match end {
        End::Caller => LISTENER_LIMIT,
        End::Listener => CALLER_LIMIT,
    };
    let (start, ours) = (Instant::now(), random()?);
    stream.set_nodelay(true)?;
    stream.write_all(&ours)?;
    let theirs: [u8; 16] = read_within(stream, start, limit)?;
    // With the end in it, an answer cannot be sent back as the other's.
    let answer = |by: End, challenges: [[u8; 16]; 2]| {
        HMAC::mac([&[by as u8], challenges.as_flattened()].concat(), secret)
    };
    // The time that a comparison takes tells nothing, since no challenge is used twice.
    match end {
        End::Caller => {
            stream.write_all(&answer(End::Caller, [ours, theirs]))?;
            ensure!(read_within(stream, start, limit)? == answer(End::Listener, [ours, theirs]));
        }
        End::Listener => {
            ensure!(read_within(stream, start, limit)? == answer(End::Caller, [theirs, ours]));
            stream.write_all(&answer(End::Listener, [theirs, ours]))?;
        }
    }
    Ok(())
}

/// A byte at a time, so that a trickle does not put the deadline off.
fn read_within<const N: usize>(
    mut stream: &TcpStream,
    start: Instant,
    limit: Duration,
) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    for byte in bytes.chunks_mut(1) {
        let left = limit.checked_sub(start.elapsed()).filter(|left| !left.is_zero());
        stream.set_read_timeout(Some(left.context(Late(limit))?))?;
        match stream.read_exact(byte) {
            Err(error) if matches!(error.kind(), WouldBlock | TimedOut) => bail!(Late(limit)),
            other => other?,
        }
    }
    Ok(bytes)
}
