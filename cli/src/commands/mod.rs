//! The commands.

pub mod bench;
pub mod clients;
pub mod config;
pub mod export;
pub mod lock;
pub mod ls;
pub mod migrate;
pub mod put;
pub mod register;
pub mod top;
pub mod verify;
pub mod watch;
