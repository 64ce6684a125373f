//! Removes old events from the change log. Every client does this.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use crate::{
    changes::log::{self, TRIM_STEP_BYTES},
    connect::{failure::Failure, pool::Freshness, rows::exactly},
    context::{
        maintenance::{self, WRITE_WAIT},
        session_context::SessionContext,
    },
};

/// The most that is kept of the log, even if the events are newer than the retention time.
const MOST_BYTES: i64 = 64 << 20;
const LONGEST_TRIM_INTERVAL: Duration = Duration::from_secs(60);

/// Trims the log now and then, and whenever this session has added much to it.
pub(crate) async fn run(context: Arc<SessionContext>) {
    let interval = LONGEST_TRIM_INTERVAL.min(context.options.log_retention / 2);
    // The first wait is a random fraction of the interval, so that short-lived clients trim too.
    let mut wait = interval.mul_f64(fastrand::f64());
    let mut has_warned = false;
    loop {
        let _ = timeout(wait, context.log_grew.notified()).await;
        context.pool.await_idle(WRITE_WAIT).await;
        if let Err(failure) = trim(&context).await {
            maintenance::report("trimming the change log", &failure.into(), &mut has_warned);
        }
        wait = interval;
    }
}

/// Removes the events that are too old or exceed the size limit. It keeps the newest of those
/// events, because a reader that was recently up to date may have its cursor there.
async fn trim(context: &SessionContext) -> Result<(), Failure> {
    let SessionContext { dialect, names, options, pool, .. } = context;
    let (events, retention) = (&names.events, options.log_retention.as_millis());
    // The clock is in a subquery so that it is read once, not for each row.
    let bounds = format!(
        "SELECT log_position, (SELECT MIN(log_position) FROM {events}), \
           (SELECT e.log_position FROM {events} e WHERE e.create_time > (SELECT {} - {retention}) \
            ORDER BY e.log_position LIMIT 1) \
         FROM {} WHERE id = 1",
        dialect.now, names.meta
    );
    let [bounds] = exactly(pool.query(vec![bounds], Freshness::Any).await?)?;
    let row = bounds.rows.first().ok_or_else(|| log::no_revision_row(context))?;
    let last = row.number(0)?;
    let young = row.optional_number(2)?.unwrap_or(last + 1).max(last - MOST_BYTES);

    let stale = format!("SELECT MAX(log_position) FROM {events} WHERE log_position < {young}");
    let [stale] = exactly(pool.query(vec![stale], Freshness::Any).await?)?;
    let kept = stale.rows.first().map(|row| row.optional_number(0)).transpose()?.flatten();
    let (Some(mut oldest), Some(kept)) = (row.optional_number(1)?, kept) else { return Ok(()) };
    while oldest < kept {
        oldest = kept.min(oldest + TRIM_STEP_BYTES);
        let delete = format!("DELETE FROM {events} WHERE log_position < {oldest}");
        pool.query(vec![delete], Freshness::Any).await?;
    }
    Ok(())
}
