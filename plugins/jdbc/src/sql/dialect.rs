//! The SQL that differs between kinds of database.

use std::{fmt::Display, time::Duration};

use crate::sql::single_write::{Routine, SingleStatement};

/// The SQL of one kind of database. `{t}` stands for the tables' schema and prefix, and `{p}` for
/// the prefix alone.
#[derive(Debug)]
pub struct Dialect {
    /// Creates the missing tables. It is safe when several clients run it at once. `{v}` is the
    /// schema version.
    pub schema: &'static str,
    /// Queries that detect a server or tables that Rollkeep cannot use safely.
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
    /// A query that gives no row, or the text `off`, if the server takes writes.
    pub read_only: Option<&'static str>,
    /// Replaces [`Self::read_only`] for a session that only reads, where that query also reports
    /// an account that may not write. The argument says whether the URL lists other hosts.
    pub may_be_stale: Option<fn(bool) -> &'static str>,
    /// A query that gives a row if the registry has no tables. It is needed where the server logs
    /// every statement that fails.
    pub lacks_tables: Option<&'static str>,
    /// Whether some accounts can write on a read-only server. If so, every write also runs
    /// [`Self::read_only`].
    pub read_only_has_exceptions: bool,
    /// Whether an account can lack the right to a kind of statement.
    pub has_accounts: bool,
    /// Statements that set the isolation level to read committed for the rest of their script. They
    /// are needed where a connection cannot keep that setting.
    pub prelude: &'static [&'static str],
    /// Builds a statement that limits lock waits for the rest of its script or transaction. It is
    /// needed where a connection cannot keep that setting.
    pub limit_lock_waits: Option<fn(Duration) -> String>,
    /// A statement that makes the rest of its script read rows in the order of an index. It is
    /// needed where the server may otherwise read and sort a whole range to return a part of it.
    pub avoid_sorting: Option<&'static str>,
    /// A clause that makes an `INSERT` or `UPDATE` outside a transaction durable, whatever the
    /// server's defaults are. It also does the work of
    /// [`Wire::STANDBY_PROBE`](crate::Wire::STANDBY_PROBE).
    pub durably: &'static str,
    /// Starts a durable transaction in which each statement sees all earlier commits, and which the
    /// server ends if the client falls silent for 2 seconds.
    pub begin: &'static [&'static str],
    /// Statements that undo the settings of [`Self::begin`]. They run before the transaction ends.
    pub before_end: &'static [&'static str],
    /// The clause by which a `SELECT` locks its rows.
    pub for_update: &'static str,
    /// The clause by which an `INSERT` into the data table overwrites.
    pub on_conflict: &'static str,
    /// The text before and after a column's name in that clause, for the value being inserted.
    pub inserted: (&'static str, &'static str),
    /// Checks and applies a single write in one round trip.
    pub single_statement: Option<SingleStatement>,
    /// A statement that sends the hint `{h}` to listeners when its transaction commits.
    pub announce: Option<&'static str>,
    /// How a reader asks for the hints that [`Self::announce`] sends.
    pub notifications: Option<Notifications>,
    /// How to wake listeners after a commit, if a statement in the transaction cannot do it.
    pub doorbell: Option<Doorbell>,
    /// Why hints may not arrive, and what to do about it.
    pub missing_hints_advice: &'static str,
    /// What `wake-up: signal` means.
    pub signal: WakeUpMode,
    /// Whether `wake-up` is `signal` by default.
    pub signals_by_default: bool,
}

impl Dialect {
    /// The routine that [`Self::single_statement`] calls.
    pub(crate) fn routine(&self) -> Option<Routine> {
        self.single_statement?.routine
    }

    /// The statements that end a transaction with `COMMIT` or `ROLLBACK`.
    pub(crate) fn end_transaction(&self, how: &str) -> Vec<String> {
        self.before_end.iter().chain([&how]).map(|&statement| statement.to_owned()).collect()
    }
}

/// A query that runs when a session opens, to detect a problem with the database.
#[derive(Debug)]
pub struct Check {
    /// A query that gives a row if there is a problem.
    pub query: &'static str,
    /// The problem, and what to do about it.
    pub problem: &'static str,
    /// Whether the problem stops the client. Otherwise it is a warning.
    pub is_fatal: bool,
}

/// The scripts by which a connection says which hints it wants. Writers send no hint that nobody
/// wants.
#[derive(Debug)]
pub struct Notifications {
    /// Gives up the listener slot and the digests that are followed.
    pub unlock: &'static str,
    /// Takes one of a limited number of listener slots. It gives no row if none is free.
    pub take_slot: &'static str,
    /// Listens for the tables with this prefix, and follows the keys with these digests. A commit
    /// that changes such a key either sends a hint, or ends before the script does.
    pub follow: fn(&str, &[u32]) -> Vec<String>,
    /// Stops listening.
    pub stop: &'static str,
}

/// A way to wake listeners without notifications. Each listener takes a numbered slot and sleeps in
/// a statement, which a writer interrupts. Both functions receive the tables' prefix.
#[derive(Debug)]
pub struct Doorbell {
    /// A query for one row with a column for each slot. The column is NULL if the slot is free.
    pub find: fn(&str) -> String,
    /// A statement that wakes the listener in a slot.
    pub ring: fn(&str, usize) -> String,
}

/// How a reader learns that the log has grown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WakeUpMode {
    /// From a [`Listener`](crate::Listener).
    Listen,
    /// By polling, at least this often.
    Poll(Duration),
}

pub(crate) fn surround((before, after): (&str, &str), inside: impl Display) -> String {
    format!("{before}{inside}{after}")
}
