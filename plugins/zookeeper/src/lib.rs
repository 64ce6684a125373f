//! Rollkeep on ZooKeeper.
//!
//! Keys are znodes with their values as data, a session is a ZooKeeper session, and a commit is
//! one `multi`. Applications get it through the `zookeeper` feature of `rollkeep`.

mod access;
mod account;
mod ages;
mod cleanup_queue;
mod commit;
mod connection;
mod directory_cleanup;
mod driver;
mod ephemerals;
mod error;
mod guards;
mod latest_version;
mod layout;
mod listing;
mod multi;
mod plan;
mod plugin;
mod session;
mod session_timer;
mod tickets;
mod watch;
