//! The SQL engine behind Rollkeep's database back ends, and the `jdbc` type that picks one of
//! them by the URL.
//!
//! **This is not a stable API.** It serves the `rollkeep-jdbc-*` crates, which require its exact
//! version, and may change in any release. Applications use `rollkeep`, and other back ends
//! `rollkeep-api`.
//!
//! Every request is one *script*: several statements, sent as one text and answered in one round
//! trip. Nothing is prepared, so a pooler may move the client between any two transactions. Keys,
//! values and names enter a script only as hexadecimal literals.

mod bell;
mod committer;
mod connection;
mod contact;
mod dialect;
mod dialer;
mod endpoint;
mod failure;
mod former_place;
mod group;
mod heartbeat;
mod listing;
mod log;
mod login;
mod opening;
mod place;
mod plugin;
mod pool;
mod reader;
mod reaper;
mod restore;
mod schema;
mod session;
pub mod settings;
mod shortcut;
mod store;
#[cfg(feature = "tls")]
mod system_roots;
mod tls_settings;
mod transaction;
mod watch;

pub use connection::{Answer, Connection, Row, SqlxConnection, Wire};
pub use dialect::{Check, Database, Dialect, Doorbell, Listener, WakeUp};
pub use endpoint::Endpoint;
pub use failure::{Failure, Fault};
pub use former_place::{Location, Readings};
pub use place::{DEFAULT_SOCKET_DIRECTORIES, Place, Protocol, Server, parameters};
pub use plugin::{Driver, JdbcPlugin, SqlPlugin};
pub use shortcut::{LoneWrite, Test};
#[cfg(feature = "tls")]
pub use system_roots::system_roots;
pub use tls_settings::{Authorities, Tls, TlsMode};
