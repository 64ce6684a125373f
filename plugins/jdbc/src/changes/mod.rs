//! The change log, its reader, and the wake-ups that tell the reader to read.

pub(crate) mod log;
pub(crate) mod reader;
pub(crate) mod wake_up;
pub(crate) mod watch;
