//! Rollkeep on etcd.
//!
//! Keys and values are stored as they are, a session is a lease, and a commit is one transaction.
//! Applications turn on the `etcd` feature of `rollkeep` instead of naming this crate.

mod commit;
mod connection;
mod error;
mod history;
mod layout;
mod leases;
mod listing;
mod plugin;
mod session;
mod ttl;
mod version;
mod watch;
mod watch_stream;
