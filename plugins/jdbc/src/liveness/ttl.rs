//! Removes the keys whose time to live is up, and the [TTL rows](crate::sql::ttl_row) that no longer
//! own a key.

use std::time::Duration;

use rollkeep_api::{Result, Version};
use tokio::time::Instant;

use crate::{
    connect::{
        failure::Failure,
        pool::Freshness,
        rows::{self, exactly, milliseconds},
    },
    context::session_context::SessionContext,
    liveness::deadlines::Deadline,
    sql::ttl_row,
    write::{
        group::{CommitGroup, PendingEvent},
        statements::{self, CreateTimes},
        transaction::{SqlTransaction, random_id},
    },
};

/// How many keys one transaction removes. Overdue sessions are ended between two such transactions.
const KEYS_PER_TRANSACTION: usize = 256;
/// See [`TtlExpiry::lag`].
const LAG_PER_SESSION: Duration = Duration::from_millis(150);
const LONGEST_LAG: Duration = Duration::from_secs(2);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(60);
/// How many TTL rows one cleanup checks, on each side of a random id.
const CLEANUP_ROWS: usize = 128;

/// One session's part in expiring keys.
pub(crate) struct TtlExpiry {
    /// A random number from 0 to 1.
    rank: f64,
    next_cleanup: Instant,
}

impl TtlExpiry {
    pub fn new() -> Self {
        Self { rank: fastrand::f64(), next_cleanup: Instant::now() }
    }

    /// Removes a batch of keys if `first`, the earliest TTL row, is due. Returns how long to wait
    /// before looking again. A session that is opening does not leave the work to others.
    pub async fn expire(
        &self,
        context: &SessionContext,
        first: &Deadline,
        is_opening: bool,
    ) -> Result<Duration> {
        let lag = if is_opening { Duration::ZERO } else { self.lag(context) };
        let wait = match first.is_overdue() {
            true => lag.saturating_sub(milliseconds(first.left.saturating_neg())),
            false => lag + milliseconds(first.left + 1),
        };
        if !wait.is_zero() {
            return Ok(wait);
        }
        let may_be_more = remove_expired(context).await? == KEYS_PER_TRANSACTION;
        Ok(if may_be_more { Duration::ZERO } else { Duration::from_millis(1) })
    }

    /// Now and then, deletes TTL rows whose key is gone or has another owner. The stored routines
    /// and release 0.1.0 leave such rows behind, and their deadlines can be a year away.
    ///
    /// It needs no lock, because no key gets the id of such a row again.
    pub async fn clean_up(&mut self, context: &SessionContext) -> Result<(), Failure> {
        if Instant::now() < self.next_cleanup {
            return Ok(());
        }
        self.next_cleanup = Instant::now() + CLEANUP_INTERVAL;
        let SessionContext { names, pool, .. } = context;
        let select = |range: String, order| {
            format!(
                "SELECT h.id, (SELECT 1 FROM {} d WHERE d.client_id = h.id LIMIT 1) \
                 FROM {} h WHERE {range} ORDER BY h.id {order} LIMIT {CLEANUP_ROWS}",
                names.data, names.heartbeats
            )
        };
        let middle = -random_id();
        let script = vec![
            select(format!("h.id < {middle}"), "DESC"),
            select(format!("h.id >= {middle} AND h.id < 0"), "ASC"),
        ];
        let results = pool.query(script, Freshness::Any).await?;
        let unused = results.iter().flat_map(|it| &it.rows).filter(|row| row.bytes(1).is_none());
        let ids = unused.map(|row| row.number(0)).collect::<Result<Vec<_>, _>>()?;
        if !ids.is_empty() {
            pool.query(vec![ttl_row::delete(&names.heartbeats, ids)], Freshness::Any).await?;
        }
        Ok(())
    }

    /// How long after a key's deadline this session removes it. Keys can expire all the time, and
    /// then all clients would compete for the revision row. With a different lag for each, the one
    /// with the shortest does the work.
    fn lag(&self, context: &SessionContext) -> Duration {
        let others = context.cluster_size.get().saturating_sub(1);
        LONGEST_LAG.min(LAG_PER_SESSION * others).mul_f64(self.rank)
    }
}

/// Deletes overdue TTL rows with their keys, and returns how many rows there were.
///
/// The deadlines are read while the revision row is locked, so a key that was just stored again is
/// not removed.
async fn remove_expired(context: &SessionContext) -> Result<usize> {
    let SessionContext { dialect, names, .. } = context;
    // `id + 0` makes the server use the index of deadlines.
    let overdue = format!(
        "SELECT (SELECT {} FROM {} d WHERE d.client_id = h.id LIMIT 1), h.id \
         FROM {} h WHERE h.id + 0 < 0 AND h.expire_time < {} \
         ORDER BY h.expire_time LIMIT {KEYS_PER_TRANSACTION}",
        context.output("d.data_key"),
        names.data,
        names.heartbeats,
        dialect.now
    );
    let (transaction, results) = SqlTransaction::begin(context, vec![overdue]).await?;
    let [overdue] = exactly(results)?;
    let mut group = CommitGroup::new(context.session_id(), transaction.revision + 1);
    for row in &overdue.rows {
        group.ttl_rows.insert(row.number(1)?, None);
        let version = Version::new(group.revision);
        group.events.extend(rows::key(row).map(|key| PendingEvent::Delete(key, version)));
    }
    if group.ttl_rows.is_empty() {
        transaction.roll_back().await;
    } else if group.events.is_empty() {
        let delete = ttl_row::delete(&names.heartbeats, group.ttl_rows.into_keys());
        transaction.commit(vec![delete], None).await?;
    } else {
        let (script, advance) =
            statements::writes(context, &transaction, &group, &CreateTimes::new());
        transaction.commit(script, Some(advance)).await?;
    }
    Ok(overdue.rows.len())
}
