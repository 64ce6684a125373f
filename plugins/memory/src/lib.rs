//! Rollkeep's in-process back end, for unit tests. It is also the model that the others are
//! compared with.
//!
//! Clients of `memory:NAME` in one process share a store, which lasts as long as the process.
//! Each client of a bare `memory:` gets a store of its own. Sessions and keys expire on tokio's
//! clock, so tests can pause time. It keeps no history of changes.

mod connection;
mod faults;
mod plugin;
mod session;
mod store;
mod watchers;

#[doc(hidden)]
pub use faults::Faults;
pub use plugin::MemoryPlugin;
