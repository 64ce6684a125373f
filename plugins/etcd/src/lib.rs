//! Rollkeep on etcd.
//!
//! To use it, turn on the `etcd` feature of `rollkeep`, and connect to a URL such as
//! `etcd://etcd1:2379,etcd2:2379/scheduler`. This crate has no API of its own.
//!
//! Keys and values are stored unchanged. A session is an etcd lease, and a commit is one
//! transaction.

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
