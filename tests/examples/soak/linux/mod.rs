//! A supervisor starts members, which are processes. Each runs workers, which are threads with a
//! queue. A worker has a link to the worker of the same number in each other member.
//!
//! Now and then the supervisor calls a rest. Each worker must then get every completion and message
//! that it is owed, and give back all that it holds, so that leaks show as exact differences.

mod area;
mod atomics;
mod board;
mod copies;
mod leases;
mod ledger;
mod letters;
mod link;
mod member;
mod messages;
mod settings;
mod stock;
mod supervisor;
mod tally;
mod usage;
mod worker;

pub(crate) fn main() {
    let settings = settings::Settings::from_arguments();
    match std::env::var(member::ROLE) {
        Ok(role) => member::run(settings, &role),
        Err(_) => supervisor::run(settings),
    }
}
