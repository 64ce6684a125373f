//! A commit as one transaction: every condition and tree rule is a comparison.

use std::{
    collections::BTreeSet,
    mem,
    sync::atomic::{AtomicI64, Ordering},
};

use etcd_client::{
    Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp, TxnOpResponse, TxnResponse,
};
use rollkeep_api::{Commit, Condition, Error, ErrorKind, Key, Outcome, Result, Write};

use crate::{
    connection::Connection,
    error::{self, DriverError},
    layout::{self, Layout},
    ttl,
};

/// How often a commit is tried while its keys keep changing between persistent and ephemeral.
const ATTEMPTS: usize = 8;
/// The most operations in a branch. etcd allows 128, of which the nested comparisons need one.
const OPERATIONS: usize = 127;

pub(crate) struct Committer {
    lease: i64,
    /// The revision that the session's latest commit or heartbeat saw.
    reached: AtomicI64,
}

/// etcd's answer to a commit.
pub(crate) struct Answer {
    pub outcome: Outcome,
    /// The leases of the keys with a time to live that the commit deleted or replaced.
    pub unused_leases: Vec<i64>,
}

/// What it means when a comparison is false.
enum FailedComparison {
    Refused(Outcome),
    /// The put with this index guessed wrongly whether its key has a lease.
    WrongGuess(usize),
}

impl Committer {
    pub fn new(lease: i64) -> Self {
        Self { lease, reached: AtomicI64::new(0) }
    }

    pub fn note_revision(&self, revision: i64) {
        self.reached.store(revision, Ordering::Relaxed);
    }

    /// Puts the commit's ephemeral keys on the lease `owner`.
    pub async fn commit(
        &self,
        connection: &Connection,
        commit: &Commit,
        owner: i64,
    ) -> Result<Answer> {
        let layout = &connection.layout;
        let (mut lookups, mut unused_leases) = (ttl::lookups(layout, commit), Vec::new());
        if lookups.len() + commit.writes.len() > OPERATIONS {
            unused_leases = ttl::read_leases(connection, mem::take(&mut lookups)).await?;
        }
        let mut leased: Vec<bool> =
            commit.writes.iter().map(|write| must_exist(commit, write.key())).collect();
        // A transaction with only range requests is not written to etcd's log, but it cannot report
        // which comparison failed.
        let mut explain = !commit.writes.is_empty();
        for _ in 0..ATTEMPTS {
            let (comparisons, failures): (Vec<_>, Vec<_>) =
                self.checks(layout, commit, &leased).into_iter().unzip();
            let transaction = || {
                let each = comparisons.iter().filter(|_| explain);
                let each = each.map(|it| TxnOp::txn(Txn::new().when([it.clone()])));
                let steps = lookups.iter().cloned();
                let steps = steps.chain(operations(layout, commit, &leased, owner));
                Txn::new()
                    .when(comparisons.clone())
                    .and_then(steps.collect::<Vec<_>>())
                    .or_else(each.collect::<Vec<_>>())
            };
            let reached = self.reached.load(Ordering::Relaxed);
            let sent = connection.call(|| async { connection.kv.clone().txn(transaction()).await });
            let reply = match sent.await? {
                Ok(reply) => reply,
                Err(cause) => return Err(failure(connection, commit, reached, cause).await),
            };
            if reply.succeeded() {
                let revision = reply.header().map_or(0, |header| header.revision());
                self.note_revision(revision);
                unused_leases.extend(ttl::leases_in(&reply));
                let outcome = Outcome::Committed(layout::version(revision));
                return Ok(Answer { outcome, unused_leases });
            }
            explain = true;
            for (failure, _) in
                failures.into_iter().zip(comparison_results(&reply)).filter(|it| !it.1)
            {
                match failure {
                    FailedComparison::Refused(outcome) => {
                        return Ok(Answer { outcome, unused_leases: Vec::new() });
                    }
                    FailedComparison::WrongGuess(index) => leased[index] = !leased[index],
                }
            }
        }
        Err(Error::new(ErrorKind::Unavailable, "other clients keep changing the keys' owners"))
    }

    /// The conditions, then the tree rules, each in order. There is at most one comparison for
    /// each condition, write and ancestor, which keeps a commit within etcd's 128.
    fn checks(
        &self,
        layout: &Layout,
        commit: &Commit,
        leased: &[bool],
    ) -> Vec<(Compare, FailedComparison)> {
        let mut checks = Vec::new();
        for (index, condition) in commit.conditions.iter().enumerate() {
            let key = layout.stored(condition.key());
            let comparison = match condition {
                Condition::Exists(_) => Compare::version(key, CompareOp::Greater, 0),
                Condition::Absent(_) => Compare::version(key, CompareOp::Equal, 0),
                Condition::Owned(_) => Compare::lease(key, CompareOp::Equal, self.lease),
                Condition::Version(_, version) => {
                    // An absent key compares as revision 0.
                    let revision = i64::try_from(version.get()).ok().filter(|&it| it > 0);
                    Compare::mod_revision(key, CompareOp::Equal, revision.unwrap_or(-1))
                }
            };
            checks.push((comparison, FailedComparison::Refused(Outcome::ConditionFailed(index))));
        }
        let mut ancestors = BTreeSet::new();
        for (index, write) in commit.writes.iter().enumerate() {
            let (key, refused) =
                (write.key(), || FailedComparison::Refused(Outcome::TreeRule(index)));
            if write.needs_leaf() {
                let is_leaf = Compare::version(layout.prefix(key), CompareOp::Equal, 0);
                checks.push((is_leaf.with_prefix(), refused()));
            } else if !must_exist(commit, key) {
                let relation = if leased[index] { CompareOp::NotEqual } else { CompareOp::Equal };
                let guess = Compare::lease(layout.stored(key), relation, 0);
                checks.push((guess, FailedComparison::WrongGuess(index)));
            }
            for ancestor in write.ancestors_to_check().filter(|it| layout.is_inside(it)) {
                if ancestors.insert(ancestor.clone()) {
                    let is_persistent =
                        Compare::lease(layout.stored(&ancestor), CompareOp::Equal, 0);
                    checks.push((is_persistent, refused()));
                }
            }
        }
        checks
    }
}

/// A plain put would detach a key from its lease, and one that keeps the lease fails on a new
/// key. A nested transaction could choose, but would carry each value twice.
fn operations(layout: &Layout, commit: &Commit, leased: &[bool], owner: i64) -> Vec<TxnOp> {
    if commit.writes.is_empty() {
        // Without any range, etcd would answer from a member's own, perhaps stale, copy.
        return vec![TxnOp::get(layout.probe(), Some(GetOptions::new().with_count_only()))];
    }
    let operation = |(write, &leased): (&Write, &bool)| {
        let (key, options) = (layout.stored(write.key()), PutOptions::new());
        match write {
            Write::Put(_, value) => {
                TxnOp::put(key, value.to_vec(), leased.then(|| options.with_ignore_lease()))
            }
            Write::PutEphemeral(_, value) => {
                TxnOp::put(key, value.to_vec(), Some(options.with_lease(owner)))
            }
            Write::Delete(_) => TxnOp::delete(key, None),
        }
    };
    commit.writes.iter().zip(leased).map(operation).collect()
}

fn must_exist(commit: &Commit, key: &Key) -> bool {
    commit.conditions.iter().any(|it| it.key() == key && !matches!(it, Condition::Absent(_)))
}

/// Whether each comparison held, from the branch that repeats them one by one.
fn comparison_results(reply: &TxnResponse) -> impl Iterator<Item = bool> {
    let replies = reply.op_responses().into_iter();
    replies.map(|reply| matches!(reply, TxnOpResponse::Txn(nested) if nested.succeeded()))
}

/// The error for a transaction that was sent after the revision `reached`.
async fn failure(
    connection: &Connection,
    commit: &Commit,
    reached: i64,
    cause: DriverError,
) -> Error {
    let put = commit.writes.iter().find(|write| write.value().is_some());
    let Some(write) = put.or(commit.writes.first()) else { return error::of_read(cause) };
    // A write that crosses the quota while it waits in the log is applied, and reported as refused.
    if error::is_full(&cause) {
        let key = connection.layout.stored(write.key());
        let is_untouched = match connection.range(&key, &GetOptions::new()).await {
            Ok(Ok(reply)) => match reply.kvs().first() {
                Some(pair) => pair.mod_revision() <= reached,
                None => put.is_some(),
            },
            _ => false,
        };
        if !is_untouched {
            return error::describe(ErrorKind::OutcomeUnknown, "etcd is over its quota", &cause);
        }
    }
    error::of_write(cause)
}
