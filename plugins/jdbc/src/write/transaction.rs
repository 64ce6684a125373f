//! A write transaction in two round trips. The first locks the revision row and reads. The second
//! writes and commits. The lock on that row gives all commits one order, which is also the order of
//! the log.

use rollkeep_api::{Error, ErrorKind, Result};

use crate::{
    changes::log,
    connect::{
        failure::{Failure, Fault},
        pool::{Freshness, PooledConnection},
        rows::StatementResult,
    },
    context::{session_context::SessionContext, signals::Hint},
    sql::schema,
};

pub(crate) struct SqlTransaction<'a> {
    context: &'a SessionContext,
    pooled: PooledConnection<'a>,
    /// The latest revision when the transaction began.
    pub revision: i64,
    /// The end of the log when the transaction began.
    pub position: i64,
    /// The server's clock, in milliseconds.
    pub now: i64,
    /// A random number. After a restore, revisions can repeat, and this distinguishes two
    /// transactions with the same revision.
    pub commit_id: i64,
}

/// The new values of the revision row, and the hint for listeners.
pub(crate) struct LogAdvance {
    pub revision: i64,
    pub position: i64,
    pub hint: Hint,
}

impl<'a> SqlTransaction<'a> {
    /// Locks the revision row, and then runs `reads`. Dropping the transaction rolls it back.
    pub async fn begin(
        context: &'a SessionContext,
        reads: Vec<String>,
    ) -> Result<(Self, Vec<StatementResult>)> {
        let SessionContext { dialect, names, pool, .. } = context;
        let mut script = begin_with(context, dialect.begin);
        let preamble = script.len();
        script.push(format!(
            "SELECT schema_version, revision, log_position, {} FROM {} WHERE id = 1 {}",
            dialect.now, names.meta, dialect.for_update
        ));
        script.extend(reads);
        let mut pooled = pool.acquire().await?;
        let results =
            match pool.run_repeatable(&mut pooled.connection, script, Freshness::Write).await {
                // Keep the connection. Otherwise each retry would open a new one to a server that
                // is already busy.
                Err(failure) if failure.fault == Fault::Busy => {
                    roll_back(context, pooled).await;
                    return Err(failure.into());
                }
                results => results?,
            };

        let mut results = results.into_iter().skip(preamble);
        let row = results.next().and_then(|mut result| result.rows.pop());
        let row = row.ok_or_else(|| log::no_revision_row(context))?;
        schema::check_version(row.number(0)?)?;
        let (revision, position, now) = (row.number(1)?, row.number(2)?, row.number(3)?);
        let commit_id = random_id();
        Ok((Self { context, pooled, revision, position, now, commit_id }, results.collect()))
    }

    /// The values of the last three [`log::COLUMNS`], which say who wrote an event and when.
    pub fn log_origin(&self) -> String {
        format!("{}, {}, {}", self.commit_id, self.context.id, self.now)
    }

    /// Runs `writes` and commits. `advance` is given if they add events to the log.
    pub async fn commit(
        mut self,
        writes: Vec<String>,
        mut advance: Option<LogAdvance>,
    ) -> Result<()> {
        let SessionContext { dialect, names, pool, .. } = self.context;
        let mut script = writes;
        let crossed =
            advance.as_ref().is_some_and(|it| log::crosses_trim_step(self.position, it.position));
        if let Some(LogAdvance { revision, position, hint }) = &mut advance {
            // A restore that went table by table may have left events past the end of the log.
            let strays =
                format!("DELETE FROM {} WHERE log_position > {}", names.events, self.position);
            script.insert(0, strays);
            script.push(format!(
                "UPDATE {} SET revision = {revision}, log_position = {position}, commit_id = {} \
                 WHERE id = 1",
                names.meta, self.commit_id
            ));
            if crossed {
                // Wake all readers, so that those with no relevant changes also advance their
                // cursors before the log is trimmed.
                *hint = Hint::Anywhere;
            }
            let announce = dialect.announce.map(|sql| sql.replace("{h}", &hint.to_string()));
            script.extend(announce.map(|sql| names.fill(&sql)));
        }
        script.extend(dialect.end_transaction("COMMIT"));

        let mut results = Vec::new();
        if let Err(failure) = pool.commit(&mut self.pooled.connection, &script, &mut results).await
        {
            return Err(commit_error(failure, results.len() + 1 >= script.len()));
        }
        self.pooled.release().await;
        if let Some(advance) = advance {
            after_commit(self.context, advance.revision, &advance.hint, crossed);
        }
        Ok(())
    }

    /// Ends the transaction without writing, which unlocks the revision row.
    pub async fn roll_back(self) {
        roll_back(self.context, self.pooled).await;
    }
}

/// Ends a transaction that may have failed, and keeps its connection if that works.
pub(crate) async fn roll_back(context: &SessionContext, mut pooled: PooledConnection<'_>) {
    let script = context.dialect.end_transaction("ROLLBACK");
    if context.pool.run_repeatable(&mut pooled.connection, script, Freshness::Any).await.is_ok() {
        pooled.release().await;
    }
}

/// The statements that begin a transaction, with a limit on its lock waits.
pub(crate) fn begin_with(context: &SessionContext, begin: &[&str]) -> Vec<String> {
    owned(begin).into_iter().chain(context.pool.lock_wait_limit()).collect()
}

/// Wakes the session's own tasks for what it has added to the log.
pub(crate) fn after_commit(
    context: &SessionContext,
    revision: i64,
    hint: &Hint,
    crossed_trim_step: bool,
) {
    context.restore.note_commit(revision);
    context.wake_up.note_own_commit(hint);
    if crossed_trim_step {
        context.log_grew.notify_one();
    }
}

/// A positive number from the operating system's generator, so a seed that the application sets
/// cannot make it repeat.
pub(crate) fn random_id() -> i64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    ((high ^ low) >> 1).cast_signed().max(1)
}

/// The error for a script that ends with `COMMIT`.
///
/// The server's error for an earlier statement is definite, because it skips the rest. An error for
/// `COMMIT`, or after it, leaves the outcome unknown unless it is known to mean a rollback: a
/// cancel, for one, can be reported for a transaction that has committed.
pub(crate) fn commit_error(failure: Failure, reached_commit: bool) -> Error {
    if failure.fault != Fault::ConnectionLost && (!reached_commit || failure.is_rollback) {
        return failure.into();
    }
    Error::new(ErrorKind::OutcomeUnknown, "the database did not confirm the commit")
        .with_source(failure.to_string())
}

pub(crate) fn owned(statements: &[&str]) -> Vec<String> {
    statements.iter().map(|&statement| statement.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_for_the_commit_is_definite_only_if_it_means_a_rollback() {
        let is_unknown = |fault, reached_commit, is_rollback| {
            let mut failure = Failure::new(fault, "cause");
            failure.is_rollback = is_rollback;
            commit_error(failure, reached_commit).kind() == ErrorKind::OutcomeUnknown
        };
        for fault in [Fault::Busy, Fault::ReadOnly, Fault::Denied, Fault::Full, Fault::Other] {
            assert!(is_unknown(fault, true, false), "{fault:?}");
            assert!(!is_unknown(fault, true, true), "{fault:?}");
            assert!(!is_unknown(fault, false, false), "{fault:?}");
        }
        assert!(is_unknown(Fault::ConnectionLost, false, false));
    }
}
