//! SQLite's SQL.

use std::time::Duration;

use rollkeep_jdbc::{Dialect, WakeUpMode};

/// Takes the file's one write lock, which stands in for the lock on the revision row.
pub(crate) const BEGIN: &str = "BEGIN IMMEDIATE";
pub(crate) const COMMIT: &str = "COMMIT";

pub(crate) const DIALECT: Dialect = Dialect {
    schema: include_str!("schema.sql"),
    checks: &[],
    bytes_literal: ("X'", "'"),
    text_literal: ("CAST(X'", "' AS TEXT)"),
    bytes_output: ("", ""),
    now: "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
    uptime: None,
    read_only: None,
    may_be_stale: None,
    lacks_tables: None,
    read_only_has_exceptions: false,
    has_accounts: false,
    prelude: &[],
    limit_lock_waits: None,
    avoid_sorting: None,
    durably: "",
    begin: &[BEGIN],
    before_end: &[],
    for_update: "",
    on_conflict: "ON CONFLICT (data_key) DO UPDATE SET",
    inserted: ("excluded.", ""),
    single_statement: Some(crate::single_statement::SINGLE_STATEMENT),
    announce: None,
    notifications: None,
    doorbell: None,
    missing_hints_advice: "",
    // Looking at the revision row is a read of shared memory, and loads no server.
    signal: WakeUpMode::Poll(Duration::from_millis(25)),
    signals_by_default: true,
};
