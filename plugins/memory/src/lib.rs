//! Rollkeep's in-process back end, for unit tests. The `rollkeep` crate includes it, so just
//! connect to the URL `memory:`.
//!
//! Each client of `memory:` gets a store of its own. To share a store between clients in one
//! process, give it a name, as in `memory:NAME`. A store lasts as long as the process.
//!
//! Sessions and keys expire by tokio's clock, so a test can pause time. This back end keeps no
//! history of changes.
//!
//! The conformance suite uses it as the model that the other back ends are compared with.

mod connection;
mod faults;
mod plugin;
mod session;
mod store;
mod watchers;

#[doc(hidden)]
pub use faults::ConnectionFaults;
pub use plugin::MemoryPlugin;
