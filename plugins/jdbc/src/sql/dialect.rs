//! What a kind of database tells the engine: how its SQL is spelt, and how to reach it.

use std::{fmt::Display, time::Duration};

use crate::sql::single_write::LoneWrite;

/// The SQL of one kind of database. `{t}` stands for the tables' schema and prefix, and `{p}` for
/// the prefix alone.
#[derive(Debug)]
pub struct Dialect {
    /// Creates what is missing, safely beside others who do the same. `{v}` is the schema version.
    pub schema: &'static str,
    /// What makes a server or its tables unfit.
    pub checks: &'static [Check],
    /// The text before and after the hexadecimal digits of a literal of bytes.
    pub bytes_literal: (&'static str, &'static str),
    /// The same for a literal of ASCII text.
    pub text_literal: (&'static str, &'static str),
    /// The text before and after a column of bytes in a select list.
    pub bytes_output: (&'static str, &'static str),
    /// The server's clock, in milliseconds since 1970.
    pub now: &'static str,
    /// A query whose second column is the seconds since the server started.
    pub uptime: Option<&'static str>,
    /// A query that gives a row if the server takes no writes.
    pub read_only: Option<&'static str>,
    /// Whether some accounts can write on a read-only server, so that a write has to ask too.
    pub read_only_has_exceptions: bool,
    /// Whether an account can lack the right to a kind of statement.
    pub has_accounts: bool,
    /// Statements that give the rest of their script read committed and a bound on lock waits,
    /// where a connection cannot be set up that way once and for all.
    pub caution: &'static [&'static str],
    /// A clause that makes a lone `INSERT` or `UPDATE` durable whatever the defaults are.
    pub durably: &'static str,
    /// Starts a durable transaction in which each statement sees all earlier commits, and which the
    /// server ends if the client falls silent for 2 seconds.
    pub begin: &'static [&'static str],
    /// What undoes `begin`'s settings, before the transaction ends.
    pub before_end: &'static [&'static str],
    /// The clause by which a `SELECT` locks its rows.
    pub for_update: &'static str,
    /// The clause by which an `INSERT` into the data table overwrites.
    pub on_conflict: &'static str,
    /// The text before and after a column's name in that clause, for the value being inserted.
    pub inserted: (&'static str, &'static str),
    /// A statement that tests and applies one write by itself, where the server keeps its plans.
    pub shortcut: Option<fn(&LoneWrite) -> String>,
    /// A statement that sends the hint `{h}` to listeners when its transaction commits.
    pub announce: Option<&'static str>,
    /// How to wake listeners after a commit, where no statement in it can.
    pub doorbell: Option<Doorbell>,
    /// Why hints may not arrive, and what to do about it.
    pub mute_advice: &'static str,
    /// What `wake-up: signal` means.
    pub signal: WakeUp,
    /// Whether `wake-up` is `signal` by default.
    pub signals_by_default: bool,
}

/// A question that is asked of the database when a session opens.
#[derive(Debug)]
pub struct Check {
    /// A query that gives a row if there is a problem.
    pub query: &'static str,
    /// The problem, and what to do about it.
    pub problem: &'static str,
    /// Whether the problem stops the client. Otherwise it is a warning.
    pub is_fatal: bool,
}

/// Numbered places at which listeners sleep. Both functions are given the tables' prefix.
#[derive(Debug)]
pub struct Doorbell {
    /// A query for one row with a column for each place, which is NULL where nobody sleeps.
    pub find: fn(&str) -> String,
    /// A statement that wakes the sleeper at a place.
    pub ring: fn(&str, usize) -> String,
}

/// How a reader learns that the log has grown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WakeUp {
    /// From a [`Listener`](crate::Listener).
    Listen,
    /// By looking, at least this often.
    Poll(Duration),
}

pub(crate) fn surround((before, after): (&str, &str), inside: impl Display) -> String {
    format!("{before}{inside}{after}")
}
