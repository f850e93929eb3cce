//! The drivers for files.

mod blocking;
mod opening;
mod port;
mod request;

use rdmem_core::QueueBuilder;
use rdmem_os_common::files::Threads;

pub(crate) fn add_drivers(queue: QueueBuilder) -> QueueBuilder {
    queue.driver(port::Port::default()).driver(Threads::<blocking::Blocking>::default())
}
