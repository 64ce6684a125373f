//! The change log, its reader, and the wake-ups that tell the reader to read.
//!
//! A [`watch`] reads a snapshot, and then registers with the session's [`reader`]. The reader
//! fetches new events from the [`log`] after a [`wake_up`] or when its [`schedule`] says to poll,
//! and [`watchers`] hands each watch the events that it covers. [`trim`] removes old events,
//! and [`history`] reads those that are left.

pub(crate) mod coverage;
pub(crate) mod history;
pub(crate) mod log;
pub(crate) mod queue_progress;
pub(crate) mod reader;
pub(crate) mod schedule;
pub(crate) mod trim;
pub(crate) mod wake_up;
pub(crate) mod watch;
pub(crate) mod watchers;
