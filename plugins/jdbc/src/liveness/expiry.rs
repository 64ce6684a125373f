//! The task that ends overdue sessions and removes expired keys. Every client runs it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use rollkeep_api::{Result, limits::SHORTEST_TTL};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    connect::{
        failure::Failure,
        pool::Freshness,
        rows::{exactly, milliseconds},
    },
    context::{
        maintenance::{self, WRITE_WAIT},
        session_context::SessionContext,
    },
    liveness::{
        deadlines::{Deadline, DeadlineReader, Deadlines},
        heartbeat::Heartbeat,
        read_only::WriteAccess,
        session_end::{When, end_session},
        setup,
        ttl::TtlExpiry,
    },
};

/// The longest time between two passes. It is the shortest possible session timeout, so a new
/// session is seen before it can be overdue.
const LONGEST_DELAY: Duration = Duration::from_secs(3);
/// A random extra delay, so that clients that wake for the same deadline do not all do the work.
const JITTER: Duration = Duration::from_millis(150);
const RETRY: Duration = Duration::from_millis(500);
/// How long after its time to live a key may stay while a client is connected. It allows for
/// [`LONGEST_DELAY`], the jitter and the transaction.
pub(crate) const TTL_SLACK: Duration = Duration::from_secs(4);

/// Removes what is overdue, waking at the earliest deadline.
///
/// It signals `progress` after each pass that leaves more to do, and drops it when it first has
/// nothing to do.
pub(crate) async fn run(
    context: Arc<SessionContext>,
    heartbeat: Arc<Heartbeat>,
    progress: watch::Sender<()>,
) {
    let mut progress = Some(progress).filter(|_| context.is_set_up.initialized());
    setup::wait(&context).await;
    let mut expiry = Expiry {
        context: &context,
        heartbeat: &heartbeat,
        deadlines: DeadlineReader::default(),
        seen: SeenOverdue::default(),
        ttl: TtlExpiry::new(),
        write_access: context.options.is_read_only.then(WriteAccess::default),
    };
    let mut has_warned = false;
    loop {
        context.pool.await_idle(WRITE_WAIT).await;
        let delay = expiry.pass(progress.is_some()).await.unwrap_or_else(|error| {
            maintenance::report("ending overdue sessions", &error, &mut has_warned);
            RETRY
        });
        if delay.is_zero() {
            progress.iter().for_each(|progress| progress.send_replace(()));
            continue;
        }
        drop(progress.take());
        let own_key_may_be_due = async {
            context.ttl_stored.notified().await;
            sleep(SHORTEST_TTL).await;
        };
        tokio::select! {
            () = sleep(delay + JITTER.mul_f64(fastrand::f64())) => {}
            () = own_key_may_be_due => {}
        }
    }
}

struct Expiry<'a> {
    context: &'a SessionContext,
    heartbeat: &'a Heartbeat,
    deadlines: DeadlineReader,
    seen: SeenOverdue,
    ttl: TtlExpiry,
    /// Only a read-only session has this.
    write_access: Option<WriteAccess>,
}

impl Expiry<'_> {
    /// Removes what is overdue, and returns how long to wait before the next pass.
    async fn pass(&mut self, is_opening: bool) -> Result<Duration> {
        let (context, began) = (self.context, Instant::now());
        let deadlines = self.deadlines.read(context, LONGEST_DELAY).await;
        if let Some(access) = &mut self.write_access {
            access.note_statement(context, began, deadlines.is_ok());
        }
        match (self.remove_overdue(&deadlines?, is_opening).await, &mut self.write_access) {
            (Err(error), Some(access)) => Ok(access.note_failure(context, &error).await),
            (result, _) => result,
        }
    }

    /// Ends the overdue sessions first, and then removes one batch of expired keys.
    async fn remove_overdue(
        &mut self,
        deadlines: &Deadlines,
        is_opening: bool,
    ) -> Result<Duration> {
        let context = self.context;
        if let Some(access) = self.write_access.as_mut().filter(|_| deadlines.any_is_overdue()) {
            access.check(context).await?;
        }
        let mut delay = self.end_overdue_sessions(&deadlines.sessions).await?;
        if let Some(first) = &deadlines.first_ttl_row {
            delay = delay.min(self.ttl.expire(context, first, is_opening).await?);
        }
        if deadlines.has_ttl_rows && !delay.is_zero() && !context.options.is_read_only {
            self.ttl.clean_up(context).await?;
        }
        Ok(delay)
    }

    /// Returns how long to wait before the next pass.
    ///
    /// After an outage, clients must not all expire each other. So a session also gets its whole
    /// timeout from when the server started, and from when this client could reach the database
    /// again. A new client may not know of an outage: see [`has_peer`].
    async fn end_overdue_sessions(&mut self, sessions: &[Deadline]) -> Result<Duration> {
        let context = self.context;
        let could_write =
            self.write_access.as_ref().map_or(Duration::MAX, WriteAccess::unbroken_for);
        let mut delay = LONGEST_DELAY;
        for session in sessions {
            let (id, timeout) = (session.id, milliseconds(session.timeout));
            if !session.is_overdue() {
                return Ok(delay.min(milliseconds(session.left + 1)));
            }
            self.seen.note(id, session.time);
            let uptime = uptime(context).await?;
            let Some(contact) = context.contact.unbroken_for() else { return Ok(RETRY) };
            let mut grace = timeout.saturating_sub(contact.min(uptime).min(could_write));
            let overdue = milliseconds(session.left.saturating_neg());
            let newcomers_grace = timeout.saturating_sub(self.heartbeat.age().max(overdue));
            let had_peer = self.seen.other_was_alive_at(id, session.time - session.timeout);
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
         WHERE s.id = {overdue} AND peer.id > 0 AND peer.id NOT IN ({overdue}, {own}) \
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
