//! What the OS crates and `librdmem` need of the core. None of it is promised to anyone else.

pub use crate::error::count_marks;
pub use crate::host::{Host, Watcher};
pub use crate::placement::{Fallback, Firmware, Grant, Nodes};
pub use crate::source::Sharing;
pub use crate::{__rdmem_ensure as ensure, __rdmem_error as error};
