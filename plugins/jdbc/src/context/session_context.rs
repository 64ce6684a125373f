//! What every part of a session shares, and the pieces of SQL that they all use.

use std::{fmt::Display, sync::OnceLock};

use rollkeep_api::{Entry, Error, ErrorKind, Key, Result, SessionId, Version};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{
    changes::wake_up::Bell,
    connect::{
        connection::{Answer, Row},
        failure::{Failure, Fault},
        pool::Pool,
    },
    context::contact::Contact,
    liveness::{restore::RestoreWatch, setup::Names},
    settings::Options,
    sql::dialect::Dialect,
};

pub(crate) struct Store {
    pub dialect: &'static Dialect,
    pub names: Names,
    pub options: Options,
    pub pool: Pool,
    /// This session's row in the heartbeat table.
    pub id: i64,
    /// Cancelled once the session is closed, or known to have expired.
    pub ended: CancellationToken,
    pub contact: Contact,
    pub bell: Bell,
    /// Rung when this session's commits have made the log due for trimming.
    pub log_grew: Notify,
    /// Set once the server has refused [`Dialect::shortcut`].
    pub lacks_shortcut: OnceLock<()>,
    pub restore: RestoreWatch,
}

impl Store {
    pub fn session_id(&self) -> SessionId {
        SessionId::new(self.id.cast_unsigned())
    }

    pub fn ensure_live(&self) -> Result<()> {
        if self.ended.is_cancelled() { Err(self.expire()) } else { Ok(()) }
    }

    /// Ends the session's tasks and watches, and gives the error that says so.
    pub fn expire(&self) -> Error {
        self.ended.cancel();
        Error::new(ErrorKind::SessionExpired, "the session has ended")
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
        self.between(under.prefix(), past(under))
    }

    /// The condition that a key is `from` or later, and before `to`.
    pub fn between(&self, from: impl AsRef<[u8]>, to: impl AsRef<[u8]>) -> String {
        format!("data_key >= {} AND data_key < {}", self.literal(from), self.literal(to))
    }

    /// The select list that [`entry`] reads, with this expression for the value.
    pub fn entry_columns(&self, value: &str) -> String {
        let (key, value) = (self.output("data_key"), self.output(value));
        format!("{key}, {value}, revision, create_revision, client_id")
    }
}

pub(crate) fn surround((before, after): (&str, &str), inside: impl Display) -> String {
    format!("{before}{inside}{after}")
}

/// The first text that sorts after every key below `under`: `0` is the character after `/`.
pub(crate) fn past(under: &Key) -> String {
    let mut text = under.prefix();
    text.pop();
    text + "0"
}

/// The key in a row's first column; `None` for one that Rollkeep cannot have written.
pub(crate) fn key(row: &Row) -> Option<Key> {
    Key::from_store(row.text(0)?)
}

/// The entry in a row's first five columns, with a NULL value as empty.
pub(crate) fn entry(row: &Row) -> Result<Option<Entry>, Failure> {
    let Some(key) = key(row) else { return Ok(None) };
    let version = |column| row.number(column).map(|it| Version::new(it.cast_unsigned()));
    let owner = row.optional_number(4)?.map(|id| SessionId::new(id.cast_unsigned()));
    let entry = Entry::new(key, row.bytes(1).cloned().unwrap_or_default(), version(2)?);
    Ok(Some(entry.with_created(version(3)?).with_owner(owner)))
}

/// The answers to a script of `N` statements.
pub(crate) fn exactly<const N: usize>(answers: Vec<Answer>) -> Result<[Answer; N], Failure> {
    answers.try_into().map_err(|_| Failure::new(Fault::Other, "a statement was not answered"))
}
