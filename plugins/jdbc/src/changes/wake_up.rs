//! Sends and receives the hints that wake readers. A lost hint only causes a delay, because the
//! reader also polls.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::sleep};

use crate::{
    connect::{
        database::{HintSource, Listener},
        failure::Failure,
        pool::Freshness,
        rows::{StatementResult, exactly},
    },
    context::{
        session_context::SessionContext,
        signals::{Hint, Listening},
    },
    sql::dialect::{Notifications, WakeUpMode},
};

const RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// How long to wait before listening again, after hints did not arrive.
const NO_HINTS_RETRY: Duration = Duration::from_secs(600);
/// About how long to wait before asking again, after all listener slots were taken.
const NO_SLOT_RETRY: Duration = Duration::from_secs(30);

type Announced = watch::Receiver<Option<Vec<u32>>>;

/// Why the session stopped listening, if not for a failure.
enum Stop {
    /// The reader has no watch any more.
    Unwanted,
    NoSlot,
    HintsDoNotArrive,
}

/// Listens while the reader wants hints, and passes them on.
pub(crate) async fn listen(context: Arc<SessionContext>) {
    let (mut announced, mut retry) = (context.wake_up.announced.subscribe(), RETRY);
    let is_wanted = |digests: &Option<Vec<u32>>| digests.as_ref().is_some_and(|it| !it.is_empty());
    loop {
        // The connection goes on listening until it is told to stop.
        if !is_wanted(&announced.borrow()) && context.pool.has_listening() {
            let _ = stop_listening(&context).await;
        }
        if announced.wait_for(is_wanted).await.is_err() {
            return;
        }
        let generation = context.pool.generation();
        let stopped = tokio::select! {
            stopped = relay(&context, &mut announced, &mut retry) => stopped,
            () = generation.cancelled() => continue,
            () = context.wake_up.hints_are_missing.notified() => {
                context.pool.discard_if_only_listening();
                continue;
            }
        };
        let pause = match stopped {
            Ok(Stop::Unwanted) => continue,
            Ok(Stop::NoSlot) => {
                tracing::debug!("the database has its full number of listeners, so this one polls");
                NO_SLOT_RETRY.mul_f64(0.5 + fastrand::f64())
            }
            Ok(Stop::HintsDoNotArrive) => {
                let advice = context.dialect.missing_hints_advice;
                warn_once(&context, &format!("wake-ups do not arrive ({advice})"));
                NO_HINTS_RETRY
            }
            Err(failure) if failure.is_transient() => {
                tracing::debug!(%failure, "the connection for wake-ups failed");
                retry = LONGEST_RETRY.min(2 * retry);
                retry / 2
            }
            Err(failure) => {
                warn_once(&context, &format!("the connection for wake-ups failed ({failure})"));
                LONGEST_RETRY
            }
        };
        sleep(pause).await;
    }
}

async fn relay(
    context: &SessionContext,
    announced: &mut Announced,
    retry: &mut Duration,
) -> Result<Stop, Failure> {
    let SessionContext { dialect, names, pool, .. } = context;
    if !pool.has_listening() {
        let host = pool.dialer.writer();
        match pool.dialer.database.listen(host, &names.prefix, pool).await? {
            Some(HintSource::Connection { connection, serves_requests }) => {
                pool.add_listening(connection, host, serves_requests).await;
            }
            Some(HintSource::Listener(listener)) => {
                *retry = RETRY;
                return tokio::select! {
                    stopped = relay_doorbell(context, listener) => stopped,
                    _ = announced.wait_for(Option::is_none) => Ok(Stop::Unwanted),
                };
            }
            None => return Ok(Stop::HintsDoNotArrive),
        }
    }
    let Some(notifications) = &dialect.notifications else { return Ok(Stop::HintsDoNotArrive) };
    relay_notifications(context, notifications, announced, retry).await
}

async fn stop_listening(context: &SessionContext) -> Result<(), Failure> {
    let script = context.dialect.notifications.iter().flat_map(|it| [it.stop, it.unlock]);
    run_on_listening(context, script.map(str::to_owned).collect()).await?;
    context.pool.discard_if_only_listening();
    Ok(())
}

async fn relay_doorbell(
    context: &SessionContext,
    mut listener: Box<dyn Listener>,
) -> Result<Stop, Failure> {
    let _listening = Listening::start(&context.wake_up, true);
    while let Some(hint) = listener.next().await? {
        context.wake_up.receive(&Hint::parse(&hint));
    }
    Ok(Stop::HintsDoNotArrive)
}

/// Follows what the reader announces, and passes on the hints.
async fn relay_notifications(
    context: &SessionContext,
    notifications: &Notifications,
    announced: &mut Announced,
    retry: &mut Duration,
) -> Result<Stop, Failure> {
    let SessionContext { names, pool, wake_up, .. } = context;
    let mut listening = None;
    loop {
        let Some(digests) = announced.borrow_and_update().clone() else {
            return Ok(Stop::Unwanted);
        };
        let start = [notifications.unlock, notifications.take_slot].map(str::to_owned);
        let script = start.into_iter().chain((notifications.follow)(&names.prefix, &digests));
        let results = run_on_listening(context, script.collect()).await?;
        if results.get(1).is_none_or(|slot| slot.rows.is_empty()) {
            stop_listening(context).await?;
            return Ok(Stop::NoSlot);
        }
        *retry = RETRY;
        match listening {
            // A write on the listening connection does not conflict with that connection's locks.
            None => listening = Some(Listening::start(wake_up, false)),
            // While the locks were being exchanged, a commit may have sent no hint.
            Some(_) => wake_up.receive(&Hint::Anywhere),
        }
        loop {
            tokio::select! {
                hint = pool.next_hint() => wake_up.receive(&Hint::parse(&hint?)),
                _ = announced.changed() => break,
            }
        }
    }
}

async fn run_on_listening(
    context: &SessionContext,
    script: Vec<String>,
) -> Result<Vec<StatementResult>, Failure> {
    let mut pooled = context.pool.acquire_listening().await?;
    let results =
        context.pool.run_repeatable(&mut pooled.connection, script, Freshness::Any).await?;
    pooled.release().await;
    Ok(results)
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
