//! Rollkeep's back end for PostgreSQL. It connects directly or through a connection pooler.
//!
//! The back end is named `jdbc-postgres`, and its URLs start with `postgres://`. To use it, turn on
//! the feature `postgres` of the crate `rollkeep`.
//!
//! Depend on this crate yourself only if Rollkeep should share your application's sqlx pool. Then
//! turn on the feature `sqlx-09`, and call `on_pool`.

mod announce;
mod database;
mod dialect;
mod listener;
mod pgpass;
#[cfg(feature = "sqlx-09")]
mod pool;
mod routine;
mod search_path;
mod single_statement;
mod standby;
mod wire;

#[cfg(feature = "sqlx-09")]
pub use pool::on_pool;

rollkeep_api::link_plugin!(rollkeep_jdbc::SqlPlugin(database::Postgres));
