//! The ages of sessions and keys, and the time that a key has left, by the database's clock.

use std::{collections::HashMap, time::Duration};

use rollkeep_api::{Key, Result, SessionAges, SessionId};

use crate::{
    connect::rows, context::session_context::SessionContext, listing, sql::ttl_row::is_ttl_row,
};

pub(crate) async fn of_sessions(
    context: &SessionContext,
    sessions: &[SessionId],
) -> Result<Vec<SessionAges>> {
    let ids = sessions.iter().map(|session| session.get().cast_signed());
    let wanted: Vec<_> =
        ids.clone().filter(|&id| !is_ttl_row(id)).map(|id| id.to_string()).collect();
    let mut found = HashMap::new();
    if !wanted.is_empty() {
        let query = format!(
            "SELECT id, {now} - create_time, {now} - last_heartbeat_time FROM {} WHERE id IN ({})",
            context.names.heartbeats,
            wanted.join(", "),
            now = context.dialect.now
        );
        for row in listing::read(context, query).await?.rows {
            let ages = SessionAges::new(Some(row.duration(1)?), Some(row.duration(2)?));
            found.insert(row.number(0)?, ages);
        }
    }
    Ok(ids.map(|id| found.get(&id).copied().unwrap_or_default()).collect())
}

pub(crate) async fn of_keys(
    context: &SessionContext,
    keys: &[Key],
) -> Result<Vec<Option<Duration>>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let query = format!(
        "SELECT {}, {} - create_time FROM {} WHERE data_key IN ({})",
        context.output("data_key"),
        context.dialect.now,
        context.names.data,
        context.keys(keys)
    );
    let mut found = HashMap::new();
    for row in listing::read(context, query).await?.rows {
        if let Some(key) = rows::key(&row) {
            found.insert(key, row.duration(1)?);
        }
    }
    Ok(keys.iter().map(|key| found.get(key).copied()).collect())
}

/// It is zero for a key whose time is up, and which nobody has removed yet.
pub(crate) async fn time_to_live(context: &SessionContext, key: &Key) -> Result<Option<Duration>> {
    let SessionContext { dialect, names, .. } = context;
    let query = format!(
        "SELECT expire_time - {} FROM {} \
         WHERE id = (SELECT client_id FROM {} WHERE data_key = {}) AND id < 0",
        dialect.now,
        names.heartbeats,
        names.data,
        context.key(key)
    );
    let found = listing::read(context, query).await?;
    Ok(found.rows.first().map(|row| row.duration(0)).transpose()?)
}
