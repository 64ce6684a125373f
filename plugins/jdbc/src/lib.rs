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

mod changes;
mod connect;
mod context;
mod listing;
mod liveness;
mod plugin;
mod session;
pub mod settings;
mod sql;
mod write;

#[cfg(feature = "tls")]
pub use connect::system_roots::system_roots;
pub use connect::{
    address::{DEFAULT_SOCKET_DIRECTORIES, Place, Protocol, Server, parameters},
    connection::{Answer, Connection, Row, SqlxConnection, Wire},
    endpoint::Endpoint,
    failure::{Failure, Fault},
    tls_settings::{Authorities, Tls, TlsMode},
};
pub use liveness::former_location::{Location, Readings};
pub use plugin::{Driver, JdbcPlugin, SqlPlugin};
pub use sql::dialect::{Check, Database, Dialect, Doorbell, Listener, WakeUp};
pub use write::single_statement::{LoneWrite, Test};
