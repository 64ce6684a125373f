//! Rollkeep's back end for SQLite. All processes that share a file must run on the same host.
//!
//! The back end is named `jdbc-sqlite`, and its URLs are `sqlite:PATH` and `sqlite:file:PATH`. To
//! use it, turn on the feature `sqlite` of the crate `rollkeep`.

mod connection;
mod database;
mod dialect;
mod files;
mod idle_file;
mod location;
mod single_statement;
mod wire;

rollkeep_api::link_plugin!(rollkeep_jdbc::SqlPlugin(database::Sqlite));
