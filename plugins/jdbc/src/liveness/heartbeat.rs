//! Inserts the session's row, and renews it on a connection that is used for nothing else.

use std::time::Duration;

use parking_lot::Mutex;
use rollkeep_api::Result;
use tokio::time::Instant;

use crate::{
    connect::{
        failure::{Failure, Fault},
        pool::{Freshness, HostConnection},
        rows::exactly,
    },
    context::session_context::SessionContext,
    liveness::restore,
    sql::dialect::surround,
};

/// The width of the `client_name` column.
const NAME_CHARACTERS: usize = 255;

pub(crate) struct Heartbeat {
    /// When the session's row was inserted.
    opened: Instant,
    /// Each heartbeat takes the connection out. If the heartbeat is dropped, the next one opens a
    /// new connection.
    connection: Mutex<Option<HostConnection>>,
}

/// Records a failed heartbeat when it is dropped. A heartbeat that succeeds forgets it instead.
struct FailureGuard<'a> {
    context: &'a SessionContext,
}

impl Drop for FailureGuard<'_> {
    fn drop(&mut self) {
        self.context.contact.note_failure();
        self.context.pool.discard_idle();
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
        Ok(Self { opened: Instant::now(), connection: Mutex::new(Some(connection)) })
    }

    pub async fn beat(&self, context: &SessionContext) -> Result<()> {
        context.ensure_live()?;
        let kept = self.take_connection();
        let was_kept = kept.is_some();
        let mut renewed = self.attempt(context, kept).await;
        // The server may have closed the kept connection long ago, so try again on a new one.
        if was_kept && renewed.as_ref().is_err_and(Failure::is_transient) {
            renewed = self.attempt(context, None).await;
        }
        match renewed {
            Ok(true) => Ok(()),
            Ok(false) => Err(context.expire_at(self.revision(context).await?)),
            Err(failure) if failure.fault == Fault::NoTable => {
                // If the tables are set up after this, the next heartbeat ends the session.
                self.revision(context).await?;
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

    pub fn take_connection(&self) -> Option<HostConnection> {
        self.connection.lock().take()
    }

    /// See [`restore::revision`].
    async fn revision(&self, context: &SessionContext) -> Result<i64> {
        let mut connection = match self.take_connection() {
            Some(connection) => connection,
            None => context.pool.dial().await?,
        };
        let revision = restore::revision(context, &mut connection).await;
        connection.close().await;
        revision
    }

    /// Sends one heartbeat. Returns whether the session's row still existed.
    async fn attempt(
        &self,
        context: &SessionContext,
        connection: Option<HostConnection>,
    ) -> Result<bool, Failure> {
        let guard = FailureGuard { context };
        let mut connection = match connection {
            Some(connection) => connection,
            None => context.pool.dial().await?,
        };
        let script = vec![renewal(context)];
        let [renewed] =
            exactly(context.pool.query_on(&mut connection, script, Freshness::Commit).await?)?;
        std::mem::forget(guard);
        if renewed.changed > 0 {
            context.restore.note_heartbeat(connection.host());
        }

        let had_failed = context.contact.note_success();
        if had_failed {
            context.pool.end_outage(&mut connection);
        }
        let mut kept = self.connection.lock();
        *kept = (!context.ended.is_cancelled()).then_some(connection);
        Ok(renewed.changed > 0)
    }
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
