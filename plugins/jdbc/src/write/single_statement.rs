//! Applies one write in one round trip, so the revision row is not locked while the server waits
//! for the client.
//!
//! The server applies the write only if all its checks pass. Otherwise it changes nothing, and a
//! normal [transaction](crate::write::transaction) finds out which check failed.

use std::time::Duration;

use rollkeep_api::{Commit, Condition, Key, Outcome, Result, Version, Write};

use crate::{
    changes::log,
    connect::failure::Fault,
    context::{session_context::SessionContext, signals::Hint},
    sql::single_write::{KeyCheck, SingleWrite},
    write::transaction::{after_commit, commit_error, end_of, random_id, roll_back},
};

/// A write that is sent on a dead connection has an unknown outcome, while the read that starts a
/// normal transaction can be sent again. So a single statement is sent only on a connection that
/// has responded this recently.
const FRESH: Duration = Duration::from_millis(100);
/// The largest value that is sent this way. If a check fails, the value has to be sent a second
/// time.
const MOST_VALUE_BYTES: usize = 4096;

/// Returns `None` if the commit was not applied, and needs a normal transaction.
pub(crate) async fn try_commit(
    context: &SessionContext,
    commit: &Commit,
) -> Result<Option<Outcome>> {
    let SessionContext { dialect, names, pool, .. } = context;
    let (Some(statement), [write]) = (dialect.single_statement, &commit.writes[..]) else {
        return Ok(None);
    };
    let is_large = write.value().is_some_and(|value| value.len() > MOST_VALUE_BYTES);
    if is_large || context.lacks_single_statement.get().is_some() {
        return Ok(None);
    }
    let Some(pooled) = pool.acquire_fresh(FRESH) else { return Ok(None) };
    let mut pooled = pooled.for_write();
    let hint = Hint::about([write.key()]);
    let single = describe(context, &commit.conditions, write, &hint);
    let mut script: Vec<String> = statement.begin.iter().map(|&it| it.to_owned()).collect();
    script.push(names.fill(&(statement.build)(&single)));
    script.extend(end_of(dialect, "COMMIT"));

    let mut results = Vec::new();
    if let Err(failure) = pool.commit(&mut pooled.connection, &script, &mut results).await {
        // The routine cannot be used. For example, a restore left it out, the account may not call
        // it, or it refers to its tables by a schema name that has changed.
        let is_unfit =
            matches!(failure.fault, Fault::Denied | Fault::NoTable | Fault::Config | Fault::Other);
        if is_unfit && results.len() == statement.begin.len() {
            tracing::info!(%failure, "this session's writes take two round trips from now on");
            let _ = context.lacks_single_statement.set(());
            return Ok(None);
        }
        if failure.fault == Fault::Busy {
            roll_back(context, pooled).await;
        }
        return Err(commit_error(failure, results.len() + 1 >= script.len()));
    }
    pooled.release().await;
    let before = results.get(statement.begin.len()).and_then(|result| result.rows.first());
    let Some(before) = before else { return Ok(None) };
    let number = |column| before.number(column).map_err(|failure| commit_error(failure, true));
    let (revision, position) = (number(0)? + 1, number(1)?);
    let crossed = log::crosses_trim_step(position, position + single.width);
    after_commit(context, revision, if crossed { &Hint::Anywhere } else { &hint }, crossed);
    Ok(Some(Outcome::Committed(Version::new(revision.cast_unsigned()))))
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
