//! Rollkeep on SQLite, for the processes of one host.
//!
//! Linking this crate adds the `jdbc-sqlite` type and `sqlite:PATH` and `sqlite:file:PATH` URLs.

mod connection;
mod database;
mod dialect;
mod files;
mod idle_file;
mod location;
mod single_statement;
mod wire;

rollkeep_api::link_plugin!(rollkeep_jdbc::SqlPlugin(database::Sqlite));
