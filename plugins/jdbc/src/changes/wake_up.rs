//! Wakes the reader when the log may have something for it. Nothing here is relied on: the reader
//! also looks by itself.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{
    connect::{failure::Failure, pool::Freshness, rows::exactly},
    context::{
        session_context::Store,
        signals::{Hint, Listening},
    },
    sql::dialect::WakeUp,
};

const RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// How long until hints are tried again where they did not arrive.
const MUTE_RETRY: Duration = Duration::from_secs(600);

/// Keeps a listener connected, and passes its hints on.
pub(crate) async fn listen(store: Arc<Store>) {
    let mut retry = RETRY;
    loop {
        let era = store.pool.era();
        let pause = match era.run_until_cancelled(relay(&store, &mut retry)).await {
            None => Duration::ZERO,
            Some(Err(failure)) if failure.is_transient() => {
                tracing::debug!(%failure, "the connection for wake-ups failed");
                retry = LONGEST_RETRY.min(2 * retry);
                retry / 2
            }
            Some(Err(failure)) => {
                warn_once(&store, &format!("the connection for wake-ups failed ({failure})"));
                LONGEST_RETRY
            }
            Some(Ok(())) => {
                let advice = store.dialect.mute_advice;
                warn_once(&store, &format!("wake-ups do not arrive ({advice})"));
                MUTE_RETRY
            }
        };
        sleep(pause).await;
    }
}

/// Returns `Ok` if hints do not arrive.
async fn relay(store: &Store, retry: &mut Duration) -> Result<(), Failure> {
    let dialer = &store.pool.dialer;
    let listener = dialer.database.listen(dialer.writer(), &store.names.prefix).await?;
    let Some(mut listener) = listener else { return Ok(()) };
    let _listening = Listening::start(&store.bell);
    *retry = RETRY;
    while let Some(hint) = listener.next().await? {
        store.bell.receive(&Hint::parse(&hint));
    }
    Ok(())
}

/// Rings the doorbell after this session's commits, once for all that were made during a ring.
pub(crate) async fn ring_after_commits(store: Arc<Store>) {
    loop {
        store.bell.committed.notified().await;
        ring_doorbell(&store).await;
    }
}

/// Wakes the other sessions' readers, where that takes statements of its own.
pub(crate) async fn ring_doorbell(store: &Store) {
    let Store { dialect, names, options, pool, .. } = store;
    let (Some(doorbell), WakeUp::Listen) = (&dialect.doorbell, options.wake_up) else { return };
    let ring = || async {
        let find = vec![(doorbell.find)(&names.prefix)];
        let [found] = exactly(pool.query(find, Freshness::Any).await?)?;
        let places = found.rows.iter().flat_map(|row| row.filled());
        let rings: Vec<_> = places.map(|place| (doorbell.ring)(&names.prefix, place)).collect();
        if rings.is_empty() { Ok(()) } else { pool.query(rings, Freshness::Any).await.map(drop) }
    };
    // A sleeper that has just left fails the script for those after it.
    if ring().await.is_err()
        && let Err(failure) = ring().await
    {
        tracing::debug!(%failure, "waking the other clients failed");
    }
}

fn warn_once(store: &Store, problem: &str) {
    if store.bell.should_warn() {
        tracing::warn!("{problem}, so subscriptions poll the database");
    }
}
