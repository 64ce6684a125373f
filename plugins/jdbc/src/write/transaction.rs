//! A write transaction, in two round trips: one takes the revision row and reads, the other writes
//! and commits. Holding that row puts all commits in one order, and the log in the same.

use rollkeep_api::{Error, ErrorKind, Result};

use crate::{
    changes::log,
    connect::{
        failure::{Failure, Fault},
        pool::{Freshness, Lease},
        rows::Answer,
    },
    context::{session_context::Store, signals::Hint},
    sql::{dialect::Dialect, schema},
};

pub(crate) struct Transaction<'a> {
    store: &'a Store,
    lease: Lease<'a>,
    /// The last revision, as found.
    pub revision: i64,
    /// The end of the log, as found.
    pub position: i64,
    /// The server's clock, in milliseconds.
    pub now: i64,
    /// A random number that tells this transaction from one with the same revision in a history
    /// that a restore has undone.
    pub commit_id: i64,
}

/// What a transaction leaves in the revision row, and what it tells listeners.
pub(crate) struct Ending {
    pub revision: i64,
    pub position: i64,
    pub hint: Hint,
}

impl<'a> Transaction<'a> {
    /// Takes the revision row, and then runs `reads`. Dropping the transaction rolls it back.
    pub async fn begin(store: &'a Store, reads: Vec<String>) -> Result<(Self, Vec<Answer>)> {
        let Store { dialect, names, pool, .. } = store;
        let mut script = owned(dialect.begin);
        script.push(format!(
            "SELECT schema_version, revision, log_position, {} FROM {} WHERE id = 1 {}",
            dialect.now, names.meta, dialect.for_update
        ));
        script.extend(reads);
        let mut lease = pool.lease().await?.for_write();
        let answers = match pool.ask(&mut lease.link, script, Freshness::Write).await {
            // A busy server is the last that should get a new connection with each retry.
            Err(failure) if failure.fault == Fault::Busy => {
                roll_back(store, lease).await;
                return Err(failure.into());
            }
            answers => answers?,
        };

        let mut answers = answers.into_iter().skip(dialect.begin.len());
        let row = answers.next().and_then(|mut answer| answer.rows.pop());
        let row = row.ok_or_else(|| log::no_revision_row(store))?;
        schema::check_version(row.number(0)?)?;
        let (revision, position, now) = (row.number(1)?, row.number(2)?, row.number(3)?);
        let commit_id = random_id();
        Ok((Self { store, lease, revision, position, now, commit_id }, answers.collect()))
    }

    /// The values of the last three [`log::COLUMNS`], which say who wrote an event and when.
    pub fn log_origin(&self) -> String {
        format!("{}, {}, {}", self.commit_id, self.store.id, self.now)
    }

    /// Runs `writes` and commits. `ending` is given if they add to the log.
    pub async fn commit(mut self, writes: Vec<String>, mut ending: Option<Ending>) -> Result<()> {
        let Store { dialect, names, pool, .. } = self.store;
        let mut script = writes;
        let passed =
            ending.as_ref().is_some_and(|it| log::passes_milestone(self.position, it.position));
        if let Some(Ending { revision, position, hint }) = &mut ending {
            // A restore that went table by table may have left events past the end of the log.
            let strays =
                format!("DELETE FROM {} WHERE log_position > {}", names.events, self.position);
            script.insert(0, strays);
            script.push(format!(
                "UPDATE {} SET revision = {revision}, log_position = {position}, commit_id = {} \
                 WHERE id = 1",
                names.meta, self.commit_id
            ));
            if passed {
                // Readers that nothing concerns must move on too, before their place is trimmed.
                *hint = Hint::Anywhere;
            }
            let announce = dialect.announce.map(|sql| sql.replace("{h}", &hint.to_string()));
            script.extend(announce.map(|sql| names.fill(&sql)));
        }
        script.extend(end_of(dialect, "COMMIT"));

        let mut answers = Vec::new();
        if let Err(failure) = pool.commit(&mut self.lease.link, &script, &mut answers).await {
            return Err(verdict(failure, answers.len() + 1 >= script.len()));
        }
        self.lease.release().await;
        if let Some(ending) = ending {
            after_commit(self.store, ending.revision, &ending.hint, passed);
        }
        Ok(())
    }

    /// Gives the revision row back, having written nothing.
    pub async fn roll_back(self) {
        roll_back(self.store, self.lease).await;
    }
}

/// Ends a transaction that may have failed, and keeps its connection if that works.
pub(crate) async fn roll_back(store: &Store, mut lease: Lease<'_>) {
    let script = end_of(store.dialect, "ROLLBACK");
    if store.pool.ask(&mut lease.link, script, Freshness::Any).await.is_ok() {
        lease.release().await;
    }
}

/// The statements that end a transaction with `COMMIT` or `ROLLBACK`.
pub(crate) fn end_of(dialect: &Dialect, how: &str) -> Vec<String> {
    owned(&[dialect.before_end, &[how]].concat())
}

/// Wakes the session's own tasks for what it has added to the log.
pub(crate) fn after_commit(store: &Store, revision: i64, hint: &Hint, passed_milestone: bool) {
    store.restore.note_commit(revision);
    store.bell.ring_for_own(hint);
    if passed_milestone {
        store.log_grew.notify_one();
    }
}

/// A positive number from the system's generator, which no seed that a program sets can repeat.
pub(crate) fn random_id() -> i64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    ((high ^ low) >> 1).cast_signed().max(1)
}

/// The error for a script that ends with `COMMIT`.
///
/// The server's error for an earlier statement is definite, because it skips the rest. An error for
/// `COMMIT`, or after it, leaves the outcome unknown unless it is known to mean a rollback: a
/// cancel, for one, can be reported for a transaction that has committed.
pub(crate) fn verdict(failure: Failure, reached_commit: bool) -> Error {
    if failure.fault != Fault::Link && (!reached_commit || failure.is_rollback) {
        return failure.into();
    }
    Error::new(ErrorKind::OutcomeUnknown, "the database did not confirm the commit")
        .with_source(failure.to_string())
}

fn owned(statements: &[&str]) -> Vec<String> {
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
            verdict(failure, reached_commit).kind() == ErrorKind::OutcomeUnknown
        };
        for fault in [Fault::Busy, Fault::ReadOnly, Fault::Denied, Fault::Full, Fault::Other] {
            assert!(is_unknown(fault, true, false), "{fault:?}");
            assert!(!is_unknown(fault, true, true), "{fault:?}");
            assert!(!is_unknown(fault, false, false), "{fault:?}");
        }
        assert!(is_unknown(Fault::Link, false, false));
    }
}
