//! One module for each command, with that command's arguments.
//!
//! A command never imports another one. Code that two commands need belongs outside this folder.
//! To add a command, declare its module here and add it to `Command` in `command_line.rs`.

pub mod backends;
pub mod bench;
pub mod clients;
pub mod completions;
pub mod config;
#[cfg(feature = "zookeeper")]
pub mod copy;
pub mod evict;
pub mod export;
pub mod get;
pub mod group;
pub mod import;
pub mod lock;
pub mod locks;
pub mod ls;
pub mod migrate;
pub mod once;
pub mod put;
pub mod raise_revision;
pub mod register;
pub mod rm;
pub mod schema;
pub mod serve;
pub mod top;
pub mod unlock;
pub mod verify;
pub mod watch;
