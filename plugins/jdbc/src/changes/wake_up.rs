//! Sends and receives the hints that wake readers. A lost hint only causes a delay, because the
//! reader also polls.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{
    connect::{failure::Failure, pool::Freshness, rows::exactly},
    context::{
        session_context::SessionContext,
        signals::{Hint, Listening},
    },
    sql::dialect::WakeUpMode,
};

const RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// How long to wait before listening again, after hints did not arrive.
const NO_HINTS_RETRY: Duration = Duration::from_secs(600);

/// Keeps a listener connected, and passes its hints on.
pub(crate) async fn listen(context: Arc<SessionContext>) {
    let mut retry = RETRY;
    loop {
        let generation = context.pool.generation();
        let pause = match generation.run_until_cancelled(relay(&context, &mut retry)).await {
            None => Duration::ZERO,
            Some(Err(failure)) if failure.is_transient() => {
                tracing::debug!(%failure, "the connection for wake-ups failed");
                retry = LONGEST_RETRY.min(2 * retry);
                retry / 2
            }
            Some(Err(failure)) => {
                warn_once(&context, &format!("the connection for wake-ups failed ({failure})"));
                LONGEST_RETRY
            }
            Some(Ok(())) => {
                let advice = context.dialect.missing_hints_advice;
                warn_once(&context, &format!("wake-ups do not arrive ({advice})"));
                NO_HINTS_RETRY
            }
        };
        sleep(pause).await;
    }
}

/// Returns `Ok` if hints do not arrive.
async fn relay(context: &SessionContext, retry: &mut Duration) -> Result<(), Failure> {
    let dialer = &context.pool.dialer;
    let listener = dialer.database.listen(dialer.writer(), &context.names.prefix).await?;
    let Some(mut listener) = listener else { return Ok(()) };
    let _listening = Listening::start(&context.wake_up);
    *retry = RETRY;
    while let Some(hint) = listener.next().await? {
        context.wake_up.receive(&Hint::parse(&hint));
    }
    Ok(())
}

/// Rings the doorbell after this session's commits. Commits that are made during one ring share the
/// next.
pub(crate) async fn ring_after_commits(context: Arc<SessionContext>) {
    loop {
        context.wake_up.committed.notified().await;
        ring_doorbell(&context).await;
    }
}

/// Wakes the other sessions' readers, if the dialect has a doorbell and it is turned on.
pub(crate) async fn ring_doorbell(context: &SessionContext) {
    let SessionContext { dialect, names, options, pool, .. } = context;
    let (Some(doorbell), WakeUpMode::Listen) = (&dialect.doorbell, options.wake_up) else { return };
    let ring = || async {
        let find = vec![(doorbell.find)(&names.prefix)];
        let [found] = exactly(pool.query(find, Freshness::Any).await?)?;
        let slots = found.rows.iter().flat_map(|row| row.filled());
        let rings: Vec<_> = slots.map(|slot| (doorbell.ring)(&names.prefix, slot)).collect();
        if rings.is_empty() { Ok(()) } else { pool.query(rings, Freshness::Any).await.map(drop) }
    };
    // If a listener has just left, its statement fails and the server skips the later ones. So try
    // once more.
    if ring().await.is_err()
        && let Err(failure) = ring().await
    {
        tracing::debug!(%failure, "waking the other clients failed");
    }
}

fn warn_once(context: &SessionContext, problem: &str) {
    if context.wake_up.should_warn() {
        tracing::warn!("{problem}, so subscriptions poll the database");
    }
}
