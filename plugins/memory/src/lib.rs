//! Rollkeep's in-process back end, for unit tests. It is also the model that the others are
//! compared with.
//!
//! Clients of `memory:NAME` in one process share a store, which lasts as long as the process.
//! Each client of a bare `memory:` gets a store of its own. Sessions expire on tokio's clock, so
//! tests can pause time.

mod plugin;
mod session;
mod store;
mod watchers;

pub use plugin::MemoryPlugin;
