//! Rollkeep on ZooKeeper.
//!
//! To use it, turn on the `zookeeper` feature of `rollkeep`, and connect to a URL such as
//! `zookeeper://zk1:2181,zk2:2181/scheduler`. This crate has no API of its own.
//!
//! Each key is a znode, and its value is the znode's data. A session is a ZooKeeper session, and a
//! commit is one `multi` request.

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
