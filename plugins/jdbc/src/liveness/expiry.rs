//! Ends sessions. Every client ends the overdue sessions of other clients.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use rollkeep_api::Result;
use tokio::{sync::oneshot, time::sleep};

use crate::{
    changes::log,
    connect::{
        failure::Failure,
        pool::Freshness,
        rows::{self, exactly},
    },
    context::{
        cluster_size::ClusterSize,
        maintenance::{self, WRITE_WAIT},
        session_context::SessionContext,
        signals::Hint,
    },
    liveness::heartbeat::Heartbeat,
    write::transaction::{LogAdvance, SqlTransaction},
};

/// The longest time between two passes. It is the shortest possible session timeout, so a new
/// session is seen before it can be overdue.
const LONGEST_DELAY: Duration = Duration::from_secs(3);
/// A random extra delay, so that clients that wake for the same deadline do not all do the work.
const JITTER: Duration = Duration::from_millis(150);
const RETRY: Duration = Duration::from_millis(500);
const SESSIONS_PER_QUERY: usize = 16;
/// If a session has this many keys or more, its end wakes every reader.
const HINTED_KEYS: usize = 64;

/// Which sessions [`end_session`] ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum When {
    Overdue,
    Always,
}

/// The two overdue sessions with the latest deadlines that this client has seen, as deadline and id.
///
/// After an outage, the sessions with shorter timeouts are ended first, by any client. They still
/// show that a remaining session was not alone when it fell silent.
#[derive(Default)]
struct SeenOverdue(BTreeSet<(i64, i64)>);

impl SeenOverdue {
    fn note(&mut self, id: i64, deadline: i64) {
        self.0.retain(|&(_, seen)| seen != id);
        self.0.insert((deadline, id));
        if self.0.len() > 2 {
            self.0.pop_first();
        }
    }

    fn other_was_alive_at(&self, id: i64, time: i64) -> bool {
        self.0.iter().any(|&(deadline, other)| other != id && deadline >= time)
    }
}

/// Ends the sessions that are overdue, waking at the earliest deadline. It drops `caught_up` when
/// it first has nothing to do.
pub(crate) async fn run(
    context: Arc<SessionContext>,
    heartbeat: Arc<Heartbeat>,
    caught_up: oneshot::Sender<()>,
) {
    let (mut caught_up, mut has_warned) = (Some(caught_up), false);
    let mut seen = SeenOverdue::default();
    loop {
        context.pool.await_idle(WRITE_WAIT).await;
        let pass = expire_overdue(&context, &heartbeat, &mut seen).await;
        let delay = pass.unwrap_or_else(|error| {
            maintenance::report("ending overdue sessions", &error, &mut has_warned);
            RETRY
        });
        if !delay.is_zero() {
            drop(caught_up.take());
            sleep(delay + JITTER.mul_f64(fastrand::f64())).await;
        }
    }
}

/// Deletes a session's row and, in the same transaction, its keys.
///
/// A heartbeat locks that row too. So either it renews the session first, and the row is no longer
/// overdue here, or it finds no row.
pub(crate) async fn end_session(context: &SessionContext, id: i64, when: When) -> Result<()> {
    let SessionContext { dialect, names, .. } = context;
    let overdue = match when {
        When::Overdue => format!("AND expire_time < {}", dialect.now),
        When::Always => String::new(),
    };
    let owned = format!("FROM {} WHERE client_id = {id}", names.data);
    let reads = vec![
        format!("DELETE FROM {} WHERE id = {id} {overdue}", names.heartbeats),
        format!("SELECT COUNT(*) {owned}"),
        format!("SELECT {} {owned} LIMIT {HINTED_KEYS}", context.output("data_key")),
    ];
    let (transaction, results) = SqlTransaction::begin(context, reads).await?;
    let [deleted, count, keys] = exactly(results)?;
    if deleted.changed == 0 {
        transaction.roll_back().await;
        return Ok(());
    }
    let count = count.rows.first().map_or(Ok(0), |row| row.number(0))?;
    if count == 0 {
        return transaction.commit(Vec::new(), None).await;
    }

    let (start, width, revision) = (transaction.position, log::width(0), transaction.revision + 1);
    let writes = vec![
        format!(
            "INSERT INTO {} ({}) \
             SELECT {start} + {width} * ROW_NUMBER() OVER (ORDER BY create_revision), data_key, \
               NULL, {revision}, 0, NULL, {} {owned}",
            names.events,
            log::COLUMNS,
            transaction.log_origin()
        ),
        format!("DELETE {owned}"),
    ];
    let hint = match keys.rows.len() {
        HINTED_KEYS => Hint::Anywhere,
        _ => Hint::about(&keys.rows.iter().filter_map(rows::key).collect::<Vec<_>>()),
    };
    let advance = LogAdvance { revision, position: start + width * count, hint };
    transaction.commit(writes, Some(advance)).await
}

/// Ends the overdue sessions, and returns how long to wait before the next pass.
///
/// After an outage, clients must not all expire each other. So a session also gets its whole
/// timeout from when the server started, and from when this client could reach the database again.
/// A new client may not know of an outage: see [`has_peer`].
async fn expire_overdue(
    context: &SessionContext,
    heartbeat: &Heartbeat,
    seen: &mut SeenOverdue,
) -> Result<Duration> {
    let query = format!(
        "SELECT id, session_timeout, expire_time - {now}, \
           (SELECT l.session_timeout FROM {table} l ORDER BY l.expire_time DESC LIMIT 1), \
           expire_time, {size} \
         FROM {table} WHERE id <> {id} ORDER BY expire_time LIMIT {SESSIONS_PER_QUERY}",
        now = context.dialect.now,
        size = ClusterSize::column(&context.names.heartbeats),
        table = context.names.heartbeats,
        id = context.id
    );
    let sessions = context.pool.query_without_limit(query).await?;
    match sessions.rows.first() {
        Some(row) => {
            context.restore.note_others_timeout(milliseconds(row.number(3)?));
            context.cluster_size.note(row.number(5)?);
        }
        None => context.cluster_size.note(1),
    }
    let mut delay = LONGEST_DELAY;
    for row in &sessions.rows {
        let (id, timeout, left) = (row.number(0)?, milliseconds(row.number(1)?), row.number(2)?);
        if left >= 0 {
            return Ok(delay.min(milliseconds(left + 1)));
        }
        let deadline = row.number(4)?;
        seen.note(id, deadline);
        let uptime = uptime(context).await?;
        let Some(contact) = context.contact.unbroken_for() else { return Ok(RETRY) };
        let mut grace = timeout.saturating_sub(contact.min(uptime));
        let overdue = milliseconds(left.saturating_neg());
        let newcomers_grace = timeout.saturating_sub(heartbeat.age().max(overdue));
        let had_peer = seen.other_was_alive_at(id, deadline - row.number(1)?);
        if newcomers_grace > grace && (had_peer || has_peer(context, id).await?) {
            grace = newcomers_grace;
        }
        if grace.is_zero() {
            end_session(context, id, When::Overdue).await?;
        }
        delay = delay.min(grace);
    }
    Ok(delay)
}

/// Whether another session gives a new client a reason to wait before it ends an overdue one.
///
/// A client that connected later cannot tell whether the overdue session died or the whole cluster
/// lost the database. If another session has also stopped sending heartbeats, it may be an outage.
/// If an older session is alive, its client knows what happened and ends the overdue session at the
/// right time. In both cases the new client waits until one more timeout past the deadline, or
/// until it has been connected for one timeout. Other new sessions do not count, and neither do
/// sessions that were overdue before this one fell silent and are now a whole timeout overdue.
async fn has_peer(context: &SessionContext, overdue: i64) -> Result<bool, Failure> {
    let query = format!(
        "SELECT 1 FROM {table} s, {table} peer \
         WHERE s.id = {overdue} AND peer.id NOT IN ({overdue}, {own}) \
           AND (peer.expire_time + peer.session_timeout > {now} \
                OR peer.expire_time >= s.expire_time - s.session_timeout) \
           AND (peer.expire_time - peer.session_timeout / 2 < {now} \
                OR peer.create_time <= s.expire_time - s.session_timeout) \
         LIMIT 1",
        table = context.names.heartbeats,
        own = context.id,
        now = context.dialect.now
    );
    let [peer] = exactly(context.pool.query(vec![query], Freshness::Any).await?)?;
    Ok(!peer.rows.is_empty())
}

async fn uptime(context: &SessionContext) -> Result<Duration, Failure> {
    let Some(query) = context.dialect.uptime else { return Ok(Duration::MAX) };
    let [result] = exactly(context.pool.query(vec![query.to_owned()], Freshness::Any).await?)?;
    result.rows.first().map_or(Ok(Duration::MAX), |row| Ok(milliseconds(row.number(1)?) * 1000))
}

fn milliseconds(count: i64) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or_default())
}
