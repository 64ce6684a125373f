//! Applies one write in one round trip, so the revision row is not locked while the server waits
//! for the client.
//!
//! The server applies the write only if all its checks pass. Otherwise it changes nothing, and a
//! normal [transaction](crate::write::transaction) finds out which check failed.

use std::time::Duration;

use rollkeep_api::{Commit, Condition, Key, Outcome, Result, Version, Write};

use crate::{
    changes::log,
    connect::{
        failure::{Failure, Fault},
        pool::{Freshness, Pool, PooledConnection},
    },
    context::{session_context::SessionContext, signals::Hint},
    sql::single_write::{KeyCheck, SingleWrite},
    write::transaction::{after_commit, begin_with, commit_error, owned, random_id, roll_back},
};

/// A write that is sent on a dead connection has an unknown outcome, while a query can be sent
/// again. So a connection that has not responded this recently must first answer a query.
const FRESH: Duration = Duration::from_millis(100);
/// The largest value that is sent this way. If a check fails, the value has to be sent a second
/// time.
const MOST_VALUE_BYTES: usize = 4096;

/// Returns `None` if the commit was not applied: it needs a normal transaction, or `abandoned`
/// completed before it was sent.
pub(crate) async fn try_commit(
    context: &SessionContext,
    commit: &Commit,
    abandoned: impl Future<Output = ()>,
) -> Result<Option<Outcome>> {
    let SessionContext { dialect, names, pool, .. } = context;
    let (Some(statement), [write]) = (dialect.single_statement, &commit.writes[..]) else {
        return Ok(None);
    };
    let is_large = write.value().is_some_and(|value| value.len() > MOST_VALUE_BYTES);
    if is_large || context.lacks_single_statement.get().is_some() {
        return Ok(None);
    }
    let mut pooled = tokio::select! {
        biased;
        () = abandoned => return Ok(None),
        pooled = working_connection(pool, statement.probe) => pooled?,
    };
    let hint = Hint::about([write.key()]);
    let single = describe(context, &commit.conditions, write, &hint);
    let mut script = begin_with(context, statement.begin);
    let preamble = script.len();
    script.extend((statement.build)(&single).iter().map(|sql| names.fill(sql)));
    let results_before_commit = script.len();
    script.extend(owned(statement.end));

    let mut results = Vec::new();
    if let Err(failure) = pool.commit(&mut pooled.connection, &script, &mut results).await {
        // The routine cannot be used. For example, a restore left it out, the account may not call
        // it, or it refers to its tables by a schema name that has changed.
        let is_unfit =
            matches!(failure.fault, Fault::Denied | Fault::NoTable | Fault::Config | Fault::Other);
        if is_unfit && results.len() == preamble {
            tracing::info!(%failure, "this session's writes take two round trips from now on");
            let _ = context.lacks_single_statement.set(());
            return Ok(None);
        }
        if failure.fault == Fault::Busy {
            roll_back(context, pooled).await;
        }
        return Err(commit_error(failure, results.len() >= results_before_commit));
    }
    pooled.release().await;
    let before = results.iter().skip(preamble).find_map(|result| result.rows.first());
    let Some(before) = before else { return Ok(None) };
    let number = |column| before.number(column).map_err(|failure| commit_error(failure, true));
    let (revision, position) = (number(0)? + 1, number(1)?);
    let crossed = log::crosses_trim_step(position, position + single.width);
    after_commit(context, revision, if crossed { &Hint::Anywhere } else { &hint }, crossed);
    Ok(Some(Outcome::Committed(Version::new(revision.cast_unsigned()))))
}

async fn working_connection<'a>(
    pool: &'a Pool,
    probe: Option<&str>,
) -> Result<PooledConnection<'a>, Failure> {
    if let Some(pooled) = pool.acquire_fresh(FRESH) {
        return Ok(pooled);
    }
    let mut pooled = pool.acquire().await?;
    if let Some(probe) = probe {
        pool.run_repeatable(&mut pooled.connection, owned(&[probe]), Freshness::Any).await?;
    }
    Ok(pooled)
}

fn describe(
    context: &SessionContext,
    conditions: &[Condition],
    write: &Write,
    hint: &Hint,
) -> SingleWrite {
    let key = write.key();
    let check = |key: &Key, check| (context.key(key), check);
    let of_condition = |condition: &Condition| match condition {
        Condition::Exists(key) => check(key, KeyCheck::Exists),
        Condition::Absent(key) => check(key, KeyCheck::Absent),
        Condition::Version(key, it) => check(key, KeyCheck::Version(it.get().cast_signed())),
        Condition::Owned(key) => check(key, KeyCheck::Owned),
    };
    let mut checks: Vec<_> = conditions.iter().map(of_condition).collect();
    checks.extend(write.ancestors_to_check().map(|it| check(&it, KeyCheck::Unowned)));
    if write.value().is_none() {
        // Deleting a key that does not exist changes nothing, so it must not take a revision.
        checks.push(check(key, KeyCheck::Exists));
    }
    let below = || (context.literal(key.prefix()), context.literal(key.prefix_end()));
    SingleWrite {
        session: context.id,
        commit_id: random_id(),
        key: context.key(key),
        value: write.value().map(|value| context.literal(value)),
        is_ephemeral: matches!(write, Write::PutEphemeral(..)),
        checks,
        empty_range: write.needs_leaf().then(below),
        width: log::width(key.as_str().len() + write.value().map_or(0, |value| value.len())),
        hint: hint.to_string(),
        trim_step: log::TRIM_STEP_BYTES,
    }
}
