//! Inserts the session's row, and renews it. A heartbeat goes before every request that waits for a
//! connection, and opens another connection if all stay busy.
//!
//! A read-only session has no row. Its heartbeat only shows that the database answers.

use std::time::Duration;

use rollkeep_api::{ErrorKind, Result};
use tokio::time::Instant;

use crate::{
    connect::{
        failure::{Failure, Fault},
        pool::{Freshness, HostConnection, PooledConnection},
        rows::exactly,
    },
    context::session_context::SessionContext,
    liveness::{restore, setup},
    sql::dialect::surround,
};

/// The width of the `client_name` column.
const NAME_CHARACTERS: usize = 255;
/// The longest that a heartbeat waits for a busy connection before it opens another.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Heartbeat {
    /// When the session was opened.
    opened: Instant,
}

/// Records a failed heartbeat when it is dropped. A heartbeat that succeeds forgets it instead.
struct FailureGuard<'a> {
    context: &'a SessionContext,
    began: Instant,
}

impl Drop for FailureGuard<'_> {
    fn drop(&mut self) {
        self.context.contact.note_failure();
        self.context.pool.discard_idle_since(self.began);
    }
}

impl Heartbeat {
    /// Inserts the session's row.
    pub async fn start(context: &SessionContext, mut connection: HostConnection) -> Result<Self> {
        let SessionContext { dialect, names, options, id, .. } = context;
        // ASCII fits a database of any encoding.
        let ascii = |c| match c {
            ' '..='~' => String::from(c),
            _ => c.escape_unicode().to_string(),
        };
        let mut name: String = options.client_name.chars().map(ascii).collect();
        name.truncate(NAME_CHARACTERS);
        let name = surround(dialect.text_literal, hex::encode(name));
        let (now, timeout) = (dialect.now, options.session_timeout.as_millis());
        let insert = format!(
            "INSERT INTO {} \
               (id, client_name, session_timeout, create_time, last_heartbeat_time, expire_time) \
             VALUES ({id}, {name}, {timeout}, {now}, {now}, {now} + {timeout}) {}",
            names.heartbeats, dialect.durably
        );
        let inserted =
            context.pool.query_on(&mut connection, vec![insert], Freshness::Commit).await;
        inserted.map_err(Failure::at_start)?;
        context.restore.note_heartbeat(connection.host());
        context.contact.note_opened();
        context.pool.add(connection);
        Ok(Self { opened: Instant::now() })
    }

    /// Checks that the database answers, and that its tables can be read if it has any.
    pub async fn start_read_only(context: &SessionContext) -> Result<Self> {
        setup::is_done(context).await?;
        context.contact.note_opened();
        Ok(Self { opened: Instant::now() })
    }

    pub async fn beat(&self, context: &SessionContext) -> Result<()> {
        context.ensure_live()?;
        if !context.is_set_up.initialized() {
            let looked = setup::is_done(context).await;
            if looked.as_ref().is_err_and(|error| error.kind() == ErrorKind::SessionExpired) {
                context.ended.cancel();
            }
            looked?;
            context.contact.note_success();
            return Ok(());
        }
        let had_connection = context.pool.has_connection();
        let mut renewed = attempt(context).await;
        // The server may have closed that connection long ago, so try again on a new one.
        if had_connection && renewed.as_ref().is_err_and(Failure::is_transient) {
            renewed = attempt(context).await;
        }
        match renewed {
            Ok(true) => Ok(()),
            Ok(false) => Err(context.expire_at(revision(context).await?)),
            Err(failure) if failure.fault == Fault::NoTable && !context.options.is_read_only => {
                // If the tables are set up after this, the next heartbeat ends the session.
                revision(context).await?;
                Err(failure.into())
            }
            Err(failure) => {
                if failure.fault == Fault::Replaced {
                    context.ended.cancel();
                }
                context.restore.restart_wait();
                Err(failure.into())
            }
        }
    }

    /// For how long the session has been open.
    pub fn age(&self) -> Duration {
        self.opened.elapsed()
    }
}

/// Sends one heartbeat. Returns whether the session still exists.
async fn attempt(context: &SessionContext) -> Result<bool, Failure> {
    let SessionContext { contact, options, pool, .. } = context;
    let guard = FailureGuard { context, began: Instant::now() };
    let mut pooled = acquire(context).await?;
    let (statement, freshness) = match options.is_read_only {
        true => ("SELECT 1".to_owned(), Freshness::Latest),
        false => (renewal(context), Freshness::Commit),
    };
    let results = match pool.query_on(&mut pooled.connection, vec![statement], freshness).await {
        // The server has answered, and may have no other connection to give.
        Err(failure) if failure.fault == Fault::Busy => {
            pooled.release().await;
            return Err(failure);
        }
        results => results?,
    };
    let [renewed] = exactly(results)?;
    std::mem::forget(guard);
    if renewed.changed > 0 {
        context.restore.note_heartbeat(pooled.connection.host());
    }

    let had_failed = contact.note_success();
    if had_failed {
        pool.end_outage(&mut pooled.connection);
    }
    pooled.release().await;
    pool.note_heartbeat();
    Ok(options.is_read_only || renewed.changed > 0)
}

/// Most requests end long before a new connection could be opened, so a heartbeat waits a little for
/// one. It does not while heartbeats are failing, as that request is then likely to be stuck.
async fn acquire(context: &SessionContext) -> Result<PooledConnection<'_>, Failure> {
    let max_wait = match context.contact.unbroken_for() {
        Some(_) => LONGEST_WAIT.min(context.options.heartbeat_interval / 4),
        None => Duration::ZERO,
    };
    context.pool.acquire_for_heartbeat(max_wait).await
}

/// See [`restore::revision`].
async fn revision(context: &SessionContext) -> Result<i64> {
    // The connection is closed afterwards, so that the next heartbeat may reach another host.
    restore::revision(context, &mut acquire(context).await?.connection).await
}

/// The statement of a heartbeat. It always increases the deadline, for two reasons: an abandoned
/// heartbeat may arrive after a later one, and MySQL may count only the rows that change.
fn renewal(context: &SessionContext) -> String {
    let SessionContext { dialect, names, id, .. } = context;
    let deadline = format!("{} + session_timeout", dialect.now);
    format!(
        "UPDATE {} SET last_heartbeat_time = {}, \
           expire_time = CASE WHEN {deadline} > expire_time THEN {deadline} ELSE expire_time + 1 END \
         WHERE id = {id} {}",
        names.heartbeats, dialect.now, dialect.durably
    )
}
