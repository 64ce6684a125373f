//! What a session does when its row is gone, perhaps with all the tables.
//!
//! A client's first session sets missing tables up at once. A client that was running must not do
//! that: others may still hold locks, and a restore may be under way. So its session ends only when
//! the tables are back, and until then each heartbeat fails with the reason. If it is between two
//! sessions, each attempt to open one fails in the same way.

use rollkeep_api::{Error, ErrorKind, Result};
use tokio::time::Instant;

use crate::{
    connect::{failure::Failure, pool::HostConnection},
    context::session_context::SessionContext,
    liveness::setup::{self, Content},
};

/// Returns the revision if the tables are set up. An empty database is set up first, once that is
/// safe. Otherwise the error says what the client is waiting for.
pub(crate) async fn revision(
    context: &SessionContext,
    connection: &mut HostConnection,
) -> Result<i64> {
    let detector = &context.restore;
    let content =
        setup::content(context, connection).await.inspect_err(|_| detector.restart_wait())?;
    if let Content::SetUp { revision } = content {
        detector.restart_wait();
        return Ok(revision);
    }
    if let Some(obstacle) = obstacle(context, connection, content) {
        let message = format!("the registry's tables are missing: {obstacle}");
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    setup::create(context, connection).await?;
    Ok(0)
}

/// For a client that has had a session before. Returns a new connection if the tables are there, or
/// could be set up by the rules of [`revision`].
pub(crate) async fn reconnect(context: &SessionContext) -> Result<HostConnection> {
    let detector = &context.restore;
    // The client pauses for at most one heartbeat interval between two attempts.
    detector.load(2 * context.options.heartbeat_interval);
    context.pool.dialer.prefer(detector.state.lock().host);
    let dialled = context.pool.dial().await.inspect_err(|_| {
        detector.restart_wait();
        detector.save();
    });
    let mut connection = dialled.map_err(Failure::at_start)?;
    let found = revision(context, &mut connection).await;
    if let Ok(revision) = found {
        detector.warn_if_restored(revision);
    }
    detector.save();
    found.map(|_| connection)
}

/// Why the tables may not be set up now.
fn obstacle(
    context: &SessionContext,
    connection: &HostConnection,
    content: Content,
) -> Option<String> {
    let mut state = context.restore.state.lock();
    let empty_since = state.empty_since.take().unwrap_or_else(Instant::now);
    state.were_missing = true;
    if connection.host() != state.host {
        context.pool.dialer.pass_over(connection.host());
        return Some(
            "the server that answers is at another address than the one that had them".into(),
        );
    }
    if content == Content::Partial {
        let meta = &context.names.meta;
        return Some(format!(
            "some have rows, but {meta} is missing or empty; finish restoring it"
        ));
    }
    if !context.options.initialize_schema {
        let advice = "restore them, or run the SQL that `rollkeep schema` prints";
        return Some(format!("initialize-schema is off, so {advice}"));
    }
    state.empty_since = Some(empty_since);
    let wait = state.others_timeout.max(context.options.session_timeout);
    (empty_since.elapsed() < wait)
        .then(|| format!("they will be set up again when they have been missing for {wait:?}"))
}
