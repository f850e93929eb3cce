//! Shared memory between processes, which take each other's handles.

mod endpoint;
mod process;
mod system;

pub(crate) use system::Letters;
