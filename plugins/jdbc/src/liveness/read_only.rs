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

/// How long to wait before the next pass, after a write was refused to the account.
const DENIED_RETRY: Duration = Duration::from_secs(30);
/// The same, after a write failed for another reason.
const RETRY: Duration = Duration::from_secs(1);

/// What a read-only session has learnt from its attempts to write.
#[derive(Default)]
pub(crate) struct WriteAccess {
    /// When a write, or a read of the heartbeat table, last failed or was held up.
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
        self.note_statement(context, began, true);
        Ok(())
    }

    /// Notes how a statement on the heartbeat table has ended.
    pub fn note_statement(&mut self, context: &SessionContext, began: Instant, succeeded: bool) {
        if !succeeded || began.elapsed() > context.options.heartbeat_interval {
            self.last_trouble = Some(Instant::now());
        }
    }

    /// For how long writes have worked, as far as the session knows. Whatever stopped its own write
    /// may have stopped the heartbeats of others, so they get their whole timeout from then.
    pub fn unbroken_for(&self) -> Duration {
        self.last_trouble.map_or(Duration::MAX, |time| time.elapsed())
    }

    /// Notes that what is overdue could not be removed, and warns of it once. Returns how long to
    /// wait before trying again.
    pub async fn note_failure(&mut self, context: &SessionContext, error: &Error) -> Duration {
        self.last_trouble = Some(Instant::now());
        tracing::debug!(%error, "ending overdue sessions failed");
        let is_denied = error.kind() == ErrorKind::Denied;
        if !self.has_warned {
            let Ok(Some(overdue)) = describe_overdue(context).await else { return RETRY };
            self.has_warned = true;
            match is_denied {
                true => tracing::warn!("{overdue}, because this client may not write"),
                false => tracing::warn!(%error, "{overdue}, because this client could not write"),
            }
        }
        if is_denied { DENIED_RETRY } else { RETRY }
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
