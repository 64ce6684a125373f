//! How a time to live is stored.
//!
//! A key with a time to live is owned by a row of its own in the heartbeat table, a *TTL row*, which
//! nobody renews. Its id is negative, while every release gives its sessions positive ids.
//!
//! Release 0.1.0 takes such a row for a session, and removes it with its key when it is overdue. The
//! row's `session_timeout` is 0, so that release does not wait any longer after an outage.

use std::time::Duration;

/// Whether this id in the heartbeat table belongs to a TTL row and not to a session.
pub(crate) fn is_ttl_row(id: i64) -> bool {
    id < 0
}

/// The statement that inserts TTL rows, each with its id and its time to live from `now`.
pub(crate) fn insert(heartbeats: &str, now: &str, rows: &[(i64, Duration)]) -> String {
    let values = |(id, ttl): &(i64, Duration)| {
        let milliseconds = ttl.as_nanos().div_ceil(1_000_000);
        format!("({id}, 'time to live', 0, {now}, {now}, {now} + {milliseconds})")
    };
    format!(
        "INSERT INTO {heartbeats} \
           (id, client_name, session_timeout, create_time, last_heartbeat_time, expire_time) \
         VALUES {}",
        rows.iter().map(values).collect::<Vec<_>>().join(",")
    )
}

/// The statement that deletes the TTL rows with these ids. There must be at least one.
pub(crate) fn delete(heartbeats: &str, ids: impl IntoIterator<Item = i64>) -> String {
    let ids: Vec<String> = ids.into_iter().map(|id| id.to_string()).collect();
    format!("DELETE FROM {heartbeats} WHERE id IN ({})", ids.join(", "))
}
