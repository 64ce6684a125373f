//! What a copy tells its caller.

use std::fmt;

use serde::Serialize;

/// The outcome of a copy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// How many nodes were copied, without those that every ZooKeeper has.
    pub nodes: usize,
    /// How many ephemeral nodes were left out.
    pub ephemerals: usize,
    /// The nodes that need an operator's attention, in the order of their paths.
    pub problems: Vec<Problem>,
}

/// A node that is missing from a copy, or will not work there as it did.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The node's path.
    pub path: String,
    /// What is wrong.
    pub kind: ProblemKind,
}

/// What is wrong with a node. Its text form explains it to an operator.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProblemKind {
    /// The account may not read it, so it and its descendants were left out.
    Unreadable,
    /// ZooKeeper showed a digest in its ACL as `user:x`, which no password matches.
    MaskedAcl,
    /// Its ACL has an entry that the gateway matches with no client, such as `sasl` or `x509`.
    UnmatchedAcl,
    /// It was created, changed or deleted in the source during the copy.
    Changed,
    /// It holds quotas, which were left out.
    Quota,
    /// It has sequential children, and ZooKeeper will hand out their numbers or lower ones again.
    SequenceRestarts,
    /// It had a TTL, and is persistent in a ZooKeeper that has TTL nodes turned off.
    TtlLost,
}

impl Report {
    pub(super) fn new(nodes: usize, ephemerals: usize, mut problems: Vec<Problem>) -> Self {
        problems.sort();
        Self { nodes, ephemerals, problems }
    }
}

impl ProblemKind {
    pub(super) fn at(self, path: &str) -> Problem {
        Problem { path: path.to_owned(), kind: self }
    }
}

impl fmt::Display for ProblemKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreadable => {
                "the account may not read this node, so the copy leaves out the node and \
                 everything below it"
            }
            Self::MaskedAcl => {
                "the account does not have the ADMIN right on this node, so ZooKeeper hid the \
                 password hashes in its ACL, and those accounts lose their access"
            }
            Self::UnmatchedAcl => {
                "its ACL has an entry that gives no client access at the gateway, which supports \
                 only the schemes world, digest and ip (IPv4)"
            }
            Self::Changed => "it changed in ZooKeeper during the copy",
            Self::Quota => "the gateway does not support quotas, so the copy leaves them out",
            Self::SequenceRestarts => {
                "its sequence counter starts again, so new sequential children can collide with \
                 the copied ones, or sort before them"
            }
            Self::TtlLost => {
                "it had a TTL and is now persistent, because TTL nodes are off in ZooKeeper"
            }
        })
    }
}
