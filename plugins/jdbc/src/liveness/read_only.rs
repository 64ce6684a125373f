//! What a read-only session needs in order to expire others: its account may not be able to write,
//! and its heartbeats do not show whether other clients can.

use std::time::Duration;

use rollkeep_api::{Error, ErrorKind, Result};
use tokio::time::Instant;

use crate::{
    connect::{failure::Fault, pool::Freshness},
    context::session_context::SessionContext,
    listing,
};

/// What a read-only session has learnt from its attempts to write.
#[derive(Default)]
pub(crate) struct WriteAccess {
    /// When a write last failed or was held up.
    last_trouble: Option<Instant>,
    has_warned: bool,
}

impl WriteAccess {
    /// Fails if the session cannot write to the heartbeat table now. It changes nothing.
    pub async fn check(&mut self, context: &SessionContext) -> Result<()> {
        let began = Instant::now();
        let delete = format!("DELETE FROM {} WHERE 1 = 0", context.names.heartbeats);
        context.pool.query(vec![delete], Freshness::Any).await.map_err(|mut failure| {
            if failure.fault == Fault::ReadOnly {
                failure.fault = Fault::Denied;
            }
            failure
        })?;
        if began.elapsed() > context.options.heartbeat_interval {
            self.last_trouble = Some(Instant::now());
        }
        Ok(())
    }

    /// For how long writes have worked, as far as the session knows. Whatever stopped its own write
    /// may have stopped the heartbeats of others, so they get their whole timeout from then.
    pub fn unbroken_for(&self) -> Duration {
        self.last_trouble.map_or(Duration::MAX, |time| time.elapsed())
    }

    /// Notes that an expiry pass has failed, and warns once of what is left.
    pub async fn note_failure(&mut self, context: &SessionContext, error: &Error) {
        self.last_trouble = Some(Instant::now());
        tracing::debug!(%error, "ending overdue sessions failed");
        if self.has_warned {
            return;
        }
        let Ok(Some(overdue)) = describe_overdue(context).await else { return };
        self.has_warned = true;
        match error.kind() {
            ErrorKind::Denied => tracing::warn!("{overdue}, because this client may not write"),
            _ => tracing::warn!(%error, "{overdue}, because this client could not write"),
        }
    }
}

/// `None` if nothing is overdue.
async fn describe_overdue(context: &SessionContext) -> Result<Option<String>> {
    let SessionContext { dialect, names, .. } = context;
    let query = format!(
        "SELECT (SELECT COUNT(*) FROM {table} WHERE id > 0 AND expire_time < {now}), \
           (SELECT COUNT(*) FROM {table} h JOIN {} d ON d.client_id = h.id \
            WHERE h.id < 0 AND h.expire_time < {now})",
        names.data,
        table = names.heartbeats,
        now = dialect.now
    );
    let Some(counts) = listing::read(context, query).await?.rows.pop() else { return Ok(None) };
    let sessions = match counts.number(0)? {
        0 => None,
        1 => Some("1 session is overdue and its keys still show".to_owned()),
        count => Some(format!("{count} sessions are overdue and their keys still show")),
    };
    let keys = match counts.number(1)? {
        0 => None,
        1 => Some("1 key is past its time to live and still shows".to_owned()),
        count => Some(format!("{count} keys are past their time to live and still show")),
    };
    Ok(sessions.into_iter().chain(keys).reduce(|sessions, keys| format!("{sessions}, and {keys}")))
}
