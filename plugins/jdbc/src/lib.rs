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
//!
//! A module imports only from its own row of this table and from the rows below it.
//!
//! | module | job |
//! |---|---|
//! | `plugin`, `session` | the `Plugin` and the `Registry`, which assemble the parts below |
//! | `liveness` | opens a session, sends heartbeats, and expires other sessions and keys with a time to live |
//! | `write` | the commit queue, group commit, and the write in a single statement |
//! | `changes` | the change log, its reader, watches, wake-ups and history |
//! | `listing`, `ages` | reads keys; reads the ages of keys and sessions |
//! | `context` | the state that the parts of one session share |
//! | `connect` | addresses, connections, the pool, and what errors mean |
//! | `settings` | the configuration keys |
//! | `sql` | dialects and table names |

mod ages;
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
    address::{DEFAULT_SOCKET_DIRECTORIES, DatabaseAddress, Protocol, Server},
    connection::{Connection, SqlxConnection, Wire, run_script},
    database::{Database, HintSource, Listener, Requests},
    endpoint::Endpoint,
    failure::{Failure, Fault},
    init_sql::refuse_switching_sql,
    rows::{Row, StatementResult},
    tls_settings::{Authorities, Tls, TlsMode},
};
pub use liveness::former_location::{Location, LocationPair};
pub use plugin::{Driver, JdbcPlugin, SqlPlugin};
pub use sql::{
    dialect::{Check, Dialect, Doorbell, Notifications, WakeUpMode},
    single_write::{KeyCheck, Routine, SingleStatement, SingleWrite},
};
