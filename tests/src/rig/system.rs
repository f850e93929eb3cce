//! A system for the core's shared-memory driver, whose processes are queues of one thread.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;
use std::sync::Arc;

use rdmem::driver::{PeerSlot, Section, WaitHandle, Waiter};
use rdmem::internal::Sharing;
use rdmem::shm::{Mapping, News, System, peer_gone};
use rdmem::{Error, ErrorKind, Result};

use super::Clock;
use super::ledger::{self, Block, Tally};
use super::plan::admit;
use super::source::PAGE;

/// What lies between the systems. Endpoints are numbered from 1, and that byte is their address.
#[derive(Debug, Default)]
pub struct Office {
    /// What each open endpoint has yet to hear.
    pub news: BTreeMap<u8, VecDeque<News<Arc<Block>>>>,
    /// All that has been sent: to whom, and with which label.
    pub sent: Vec<(u8, u64, Arc<Block>)>,
    /// Runs whenever the driver calls its system, as another process might.
    pub meanwhile: Option<fn()>,
    last_name: u8,
}

thread_local! {
    static OFFICE: RefCell<Office> = RefCell::default();
}

pub(super) fn reset() {
    OFFICE.take();
}

/// Lets a test act as a peer.
pub fn with<T>(visit: impl FnOnce(&mut Office) -> T) -> T {
    OFFICE.with_borrow_mut(visit)
}

fn let_others_run() {
    with(|office| office.meanwhile).inspect(|run| run());
}

fn tell(name: u8, news: News<Arc<Block>>) {
    with(|office| office.news.get_mut(&name).map(|it| it.push_back(news)));
}

/// One queue's system.
#[derive(Debug, Default)]
pub struct Letters(BTreeMap<PeerSlot, Endpoint>);

#[derive(Debug)]
struct Endpoint {
    name: u8,
    other: Option<u8>,
    _tally: Tally,
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        with(|office| office.news.remove(&self.name));
        self.other.inspect(|&other| tell(other, News::Gone));
    }
}

/// An object or a mapping.
#[derive(Debug)]
pub struct Handle(Arc<Block>, #[expect(dead_code, reason = "it counts")] Tally);

impl Mapping for Handle {
    fn memory(&self) -> NonNull<[u8]> {
        self.0.memory()
    }

    fn back(&self, _: usize, _: usize) -> Result<()> {
        let_others_run();
        admit("back")
    }
}

// SAFETY: a handle keeps its block, which is aligned to a page. All peers are on this thread, so
// none is in a copy while we run, and the driver shuts its doors before it closes an endpoint.
unsafe impl System for Letters {
    type Object = Handle;
    type Mapping = Handle;

    fn create(&mut self, bytes: usize, _: bool) -> Result<(Handle, Handle)> {
        admit("create")?;
        let block = Block::new(bytes, PAGE);
        Ok((Handle(block.clone(), Tally::new("object")), Handle(block, Tally::new("mapping"))))
    }

    unsafe fn adopt(&mut self, sharing: Sharing) -> Result<Handle> {
        admit("adopt")?;
        let block = ledger::with(|ledger| ledger.reservations[&(sharing.handle as usize)].clone());
        Ok(Handle(block, Tally::new("object")))
    }

    fn map(&mut self, object: &Handle, _: bool) -> Result<Handle> {
        admit("map").map(|()| Handle(object.0.clone(), Tally::new("mapping")))
    }

    fn listen(&mut self, peer: PeerSlot, address: &mut Section<'_>) -> Result<()> {
        admit("listen")?;
        let name = with(|office| {
            office.last_name += 1;
            office.news.insert(office.last_name, VecDeque::new());
            office.last_name
        });
        let endpoint = Endpoint { name, other: None, _tally: Tally::new("endpoint") };
        address.write(&[name])?;
        assert!(self.0.insert(peer, endpoint).is_none());
        Ok(())
    }

    fn connect(&mut self, peer: PeerSlot, address: &[u8]) -> Result<()> {
        admit("connect")?;
        let other = address.first().filter(|name| with(|office| office.news.contains_key(name)));
        let other = other.ok_or(Error::new(ErrorKind::Unreachable, "nobody listens there"))?;
        self.0.get_mut(&peer).ok_or(peer_gone())?.other = Some(*other);
        Ok(())
    }

    fn send(&mut self, peer: PeerSlot, label: u64, object: &Handle) -> Result<bool> {
        admit("send")?;
        let (other, has_room) = (self.0[&peer].other.unwrap(), admit("find room").is_ok());
        if has_room {
            with(|office| office.sent.push((other, label, object.0.clone())));
            tell(other, News::Object(label, object.0.clone()));
        }
        Ok(has_room)
    }

    fn wake(&mut self, peer: PeerSlot) {
        let_others_run();
        self.0[&peer].other.inspect(|&other| tell(other, News::Nothing));
    }

    fn news(&mut self) -> Option<(PeerSlot, News<Handle>)> {
        let_others_run();
        let mut connected = self.0.iter().filter(|(_, it)| it.other.is_some());
        let (peer, news) = connected.find_map(|(&peer, it)| {
            Some((peer, with(|office| office.news.get_mut(&it.name)?.pop_front())?))
        })?;
        let news = match news {
            News::Object(label, block) => admit("receive").map_or_else(News::Broken, |()| {
                News::Object(label, Handle(block, Tally::new("object")))
            }),
            News::Nothing => News::Nothing,
            News::Broken(error) => News::Broken(error),
            News::Gone => News::Gone,
        };
        Some((peer, news))
    }

    fn close(&mut self, peer: PeerSlot) {
        self.0.remove(&peer).expect("a live slot");
    }

    fn wait_handle(&self) -> Option<WaitHandle> {
        Some(WaitHandle(0))
    }

    fn now_ns(&self, _: bool) -> u64 {
        let_others_run();
        Clock.now().as_nanos() as u64
    }

    fn has_barrier(&self) -> bool {
        true
    }

    fn barrier(&mut self) -> bool {
        let_others_run();
        admit("barrier").is_ok()
    }

    fn is_inherited(&self) -> bool {
        false
    }
}
