//! Rollkeep on PostgreSQL, directly or behind a pooler.
//!
//! Linking this crate adds the `jdbc-postgres` type and `postgres://` URLs.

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
