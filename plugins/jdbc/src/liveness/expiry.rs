//! Ends sessions, and the housekeeping that every client shares in.

use std::{sync::Arc, time::Duration};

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
        maintenance::{self, WRITE_WAIT},
        session_context::Store,
        signals::Hint,
    },
    liveness::heartbeat::Heartbeat,
    write::transaction::{Ending, Transaction},
};

/// The shortest timeout that a session can have, so a new one is seen before it can be due.
const LONGEST_NAP: Duration = Duration::from_secs(3);
/// Spreads the clients that wake for one deadline, so that most find the work done.
const SPREAD: Duration = Duration::from_millis(150);
const RETRY: Duration = Duration::from_millis(500);
const SESSIONS_PER_LOOK: usize = 16;
/// Past this many keys, the end of a session wakes every reader.
const HINTED_KEYS: usize = 64;

/// Which sessions [`end_session`] ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum When {
    Overdue,
    Always,
}

/// Ends the sessions that are overdue, waking at the earliest deadline. It drops `caught_up` when
/// it first has nothing to do.
pub(crate) async fn reap(
    store: Arc<Store>,
    heartbeat: Arc<Heartbeat>,
    caught_up: oneshot::Sender<()>,
) {
    let (mut caught_up, mut has_warned) = (Some(caught_up), false);
    loop {
        store.pool.shrink().await;
        store.pool.await_write(WRITE_WAIT).await;
        let nap = look(&store, &heartbeat).await.unwrap_or_else(|error| {
            maintenance::report("ending overdue sessions", &error, &mut has_warned);
            RETRY
        });
        if !nap.is_zero() {
            drop(caught_up.take());
            sleep(nap + SPREAD.mul_f64(fastrand::f64())).await;
        }
    }
}

/// Deletes a session's row and, in the same transaction, its keys.
///
/// A heartbeat locks that row too. So either it renews the session first, and the row is no longer
/// overdue here, or it finds no row.
pub(crate) async fn end_session(store: &Store, id: i64, when: When) -> Result<()> {
    let Store { dialect, names, .. } = store;
    let overdue = match when {
        When::Overdue => format!("AND expire_time < {}", dialect.now),
        When::Always => String::new(),
    };
    let owned = format!("FROM {} WHERE client_id = {id}", names.data);
    let reads = vec![
        format!("DELETE FROM {} WHERE id = {id} {overdue}", names.heartbeats),
        format!("SELECT COUNT(*) {owned}"),
        format!("SELECT {} {owned} LIMIT {HINTED_KEYS}", store.output("data_key")),
    ];
    let (transaction, answers) = Transaction::begin(store, reads).await?;
    let [deleted, count, keys] = exactly(answers)?;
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
    let ending = Ending { revision, position: start + width * count, hint };
    transaction.commit(writes, Some(ending)).await
}

/// Ends what is due, and says how long to wait before looking again.
///
/// An outage must not end in everyone expiring everyone. So a session also gets its whole timeout
/// from when the server started, and from when this client last got the database back. A client
/// that is new may have missed an outage: see [`has_peer`].
async fn look(store: &Store, heartbeat: &Heartbeat) -> Result<Duration> {
    let query = format!(
        "SELECT id, session_timeout, expire_time - {now}, \
           (SELECT l.session_timeout FROM {table} l ORDER BY l.expire_time DESC LIMIT 1) \
         FROM {table} WHERE id <> {id} ORDER BY expire_time LIMIT {SESSIONS_PER_LOOK}",
        now = store.dialect.now,
        table = store.names.heartbeats,
        id = store.id
    );
    let [sessions] = exactly(store.pool.query(vec![query], Freshness::Any).await?)?;
    if let Some(row) = sessions.rows.first() {
        store.restore.note_others_timeout(milliseconds(row.number(3)?));
    }
    let mut nap = LONGEST_NAP;
    for row in &sessions.rows {
        let (id, timeout, left) = (row.number(0)?, milliseconds(row.number(1)?), row.number(2)?);
        if left >= 0 {
            return Ok(nap.min(milliseconds(left + 1)));
        }
        let uptime = uptime(store).await?;
        let Some(contact) = store.contact.unbroken_for() else { return Ok(RETRY) };
        let mut grace = timeout.saturating_sub(contact.min(uptime));
        let overdue = milliseconds(left.saturating_neg());
        let newcomers_grace = timeout.saturating_sub(heartbeat.age().max(overdue));
        if newcomers_grace > grace && has_peer(store, id).await? {
            grace = newcomers_grace;
        }
        if grace.is_zero() {
            end_session(store, id, When::Overdue).await?;
        }
        nap = nap.min(grace);
    }
    Ok(nap)
}

/// Whether an overdue session had company when it fell silent.
///
/// A client that connected later cannot tell whether that session died or the whole cluster was cut
/// off. If another session is silent too, it may be an outage. If an older session is alive, that
/// one knows, and ends the overdue session when it should. In both cases the newcomer waits: until
/// one further timeout past the deadline, or until it has been connected for a timeout itself.
/// Other newcomers prove nothing, and neither do sessions that are past that bound.
async fn has_peer(store: &Store, overdue: i64) -> Result<bool, Failure> {
    let query = format!(
        "SELECT 1 FROM {table} s, {table} peer \
         WHERE s.id = {overdue} AND peer.id NOT IN ({overdue}, {own}) \
           AND peer.expire_time + peer.session_timeout > {now} \
           AND (peer.expire_time - peer.session_timeout / 2 < {now} \
                OR peer.create_time <= s.expire_time - s.session_timeout) \
         LIMIT 1",
        table = store.names.heartbeats,
        own = store.id,
        now = store.dialect.now
    );
    let [peer] = exactly(store.pool.query(vec![query], Freshness::Any).await?)?;
    Ok(!peer.rows.is_empty())
}

async fn uptime(store: &Store) -> Result<Duration, Failure> {
    let Some(query) = store.dialect.uptime else { return Ok(Duration::MAX) };
    let [answer] = exactly(store.pool.query(vec![query.to_owned()], Freshness::Any).await?)?;
    answer.rows.first().map_or(Ok(Duration::MAX), |row| Ok(milliseconds(row.number(1)?) * 1000))
}

fn milliseconds(count: i64) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or_default())
}
