//! The state that every part of a session uses, and the SQL fragments that they all need.

use std::sync::OnceLock;

use rollkeep_api::{Error, ErrorKind, Key, Result, SessionId};
use tokio::sync::{Notify, SetOnce};
use tokio_util::sync::CancellationToken;

use crate::{
    connect::pool::Pool,
    context::{
        cluster_size::ClusterSize, contact::Contact, restore_detector::RestoreDetector,
        signals::WakeUp,
    },
    settings::Options,
    sql::{
        dialect::{Dialect, surround},
        schema::TableNames,
    },
};

pub(crate) struct SessionContext {
    pub dialect: &'static Dialect,
    pub names: TableNames,
    pub options: Options,
    pub pool: Pool,
    /// This session's row in the heartbeat table. A read-only session has an id, but no row.
    pub id: i64,
    /// Set once the tables are known to exist. Only a read-only session opens without them.
    pub is_set_up: SetOnce<()>,
    /// Cancelled once the session is closed, or known to have expired.
    pub ended: CancellationToken,
    pub contact: Contact,
    pub cluster_size: ClusterSize,
    pub wake_up: WakeUp,
    /// Notified when this session's commits have added enough to the log that it should be trimmed.
    pub log_grew: Notify,
    /// Notified when this session has stored a key with a time to live.
    pub ttl_stored: Notify,
    /// Set once the server has refused [`Dialect::single_statement`].
    pub lacks_single_statement: OnceLock<()>,
    pub restore: RestoreDetector,
}

impl SessionContext {
    pub fn session_id(&self) -> SessionId {
        SessionId::new(self.id.cast_unsigned())
    }

    pub fn ensure_live(&self) -> Result<()> {
        if self.ended.is_cancelled() { Err(self.expire()) } else { Ok(()) }
    }

    /// Ends the session's tasks and watches, and returns the error to report.
    pub fn expire(&self) -> Error {
        self.ended.cancel();
        Error::new(ErrorKind::SessionExpired, "the session has ended")
    }

    /// As [`Self::expire`], for a session whose row is gone from tables that are at `revision`.
    pub fn expire_at(&self, revision: i64) -> Error {
        self.restore.warn_if_restored(revision);
        self.expire()
    }

    pub fn literal(&self, bytes: impl AsRef<[u8]>) -> String {
        surround(self.dialect.bytes_literal, hex::encode(bytes))
    }

    pub fn key(&self, key: &Key) -> String {
        self.literal(key.as_str())
    }

    /// The keys as the inside of an `IN` list.
    pub fn keys<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) -> String {
        keys.into_iter().map(|key| self.key(key)).collect::<Vec<_>>().join(", ")
    }

    /// A column of bytes, for a select list.
    pub fn output(&self, column: &str) -> String {
        surround(self.dialect.bytes_output, column)
    }

    /// The condition that a key is below `under`.
    pub fn below(&self, under: &Key) -> String {
        self.between(under.prefix(), under.prefix_end())
    }

    /// The condition that a key is `from` or later, and before `to`.
    pub fn between(&self, from: impl AsRef<[u8]>, to: impl AsRef<[u8]>) -> String {
        format!("data_key >= {} AND data_key < {}", self.literal(from), self.literal(to))
    }

    /// The select list that [`entry`](crate::connect::rows::entry) reads, with this expression for the value.
    pub fn entry_columns(&self, value: &str) -> String {
        let (key, value) = (self.output("data_key"), self.output(value));
        format!("{key}, {value}, revision, create_revision, client_id")
    }
}
