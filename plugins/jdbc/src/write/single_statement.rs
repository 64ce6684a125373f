//! One write in one round trip, so that the revision row never waits for the client.
//!
//! The server only tests that nothing stands in the write's way. Otherwise it changes nothing, and
//! the two round trips of a [`Transaction`](crate::write::transaction::Transaction) find out why.

use std::time::Duration;

use rollkeep_api::{Commit, Condition, Key, Outcome, Result, Version, Write};

use crate::{
    changes::log,
    connect::failure::Fault,
    context::{session_context::Store, signals::Hint},
    sql::single_write::{LoneWrite, Test},
    write::transaction::{after_commit, end_of, random_id, roll_back, verdict},
};

/// A write that is sent on a dead connection has an unknown outcome, where a read could be sent
/// again. So only a connection that has answered this recently is trusted with one at once.
const FRESH: Duration = Duration::from_millis(100);
/// A value may be sent in vain, and then again.
const MOST_VALUE_BYTES: usize = 4096;

/// `None` if the commit was not applied, and has to be judged.
pub(crate) async fn try_commit(store: &Store, commit: &Commit) -> Result<Option<Outcome>> {
    let Store { dialect, names, pool, .. } = store;
    let (Some(statement), [write]) = (dialect.shortcut, &commit.writes[..]) else {
        return Ok(None);
    };
    let is_large = write.value().is_some_and(|value| value.len() > MOST_VALUE_BYTES);
    if is_large || store.lacks_shortcut.get().is_some() {
        return Ok(None);
    }
    let Some(lease) = pool.lease_fresh(FRESH) else { return Ok(None) };
    let mut lease = lease.for_write();
    let hint = Hint::about([write.key()]);
    let lone = describe(store, &commit.conditions, write, &hint);
    let mut script: Vec<String> = dialect.begin.iter().map(|&it| it.to_owned()).collect();
    script.push(names.fill(&statement(&lone)));
    script.extend(end_of(dialect, "COMMIT"));

    let mut answers = Vec::new();
    if let Err(failure) = pool.commit(&mut lease.link, &script, &mut answers).await {
        // Such as a routine that a restore left out, that the account may not call, or that names
        // its tables as another search path would.
        let is_unfit =
            matches!(failure.fault, Fault::Denied | Fault::NoTable | Fault::Config | Fault::Other);
        if is_unfit && answers.len() == dialect.begin.len() {
            tracing::info!(%failure, "this session's writes take two round trips from now on");
            let _ = store.lacks_shortcut.set(());
            return Ok(None);
        }
        if failure.fault == Fault::Busy {
            roll_back(store, lease).await;
        }
        return Err(verdict(failure, answers.len() + 1 >= script.len()));
    }
    lease.release().await;
    let before = answers.get(dialect.begin.len()).and_then(|answer| answer.rows.first());
    let Some(before) = before else { return Ok(None) };
    let number = |column| before.number(column).map_err(|failure| verdict(failure, true));
    let (revision, position) = (number(0)? + 1, number(1)?);
    let passed = log::passes_milestone(position, position + lone.width);
    after_commit(store, revision, if passed { &Hint::Anywhere } else { &hint }, passed);
    Ok(Some(Outcome::Committed(Version::new(revision.cast_unsigned()))))
}

fn describe(store: &Store, conditions: &[Condition], write: &Write, hint: &Hint) -> LoneWrite {
    let key = write.key();
    let test = |key: &Key, test| (store.key(key), test);
    let of_condition = |condition: &Condition| match condition {
        Condition::Exists(key) => test(key, Test::Exists),
        Condition::Absent(key) => test(key, Test::Absent),
        Condition::Version(key, it) => test(key, Test::Version(it.get().cast_signed())),
        Condition::Owned(key) => test(key, Test::Owned),
    };
    let mut tests: Vec<_> = conditions.iter().map(of_condition).collect();
    tests.extend(write.ancestors_to_check().map(|it| test(&it, Test::Unowned)));
    if write.value().is_none() {
        // Deleting a key that does not exist changes nothing, so it must not take a revision.
        tests.push(test(key, Test::Exists));
    }
    let below = || (store.literal(key.prefix()), store.literal(key.prefix_end()));
    LoneWrite {
        session: store.id,
        commit_id: random_id(),
        key: store.key(key),
        value: write.value().map(|value| store.literal(value)),
        is_ephemeral: matches!(write, Write::PutEphemeral(..)),
        tests,
        vacant: write.needs_leaf().then(below),
        width: log::width(key.as_str().len() + write.value().map_or(0, |value| value.len())),
        hint: hint.to_string(),
        milestone: log::MILESTONE_BYTES,
    }
}
