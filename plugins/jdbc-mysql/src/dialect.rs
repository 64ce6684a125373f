//! The SQL that MySQL and MariaDB share.

use rollkeep_jdbc::{Check, Dialect, WakeUpMode};

use crate::doorbell::DOORBELL;

pub(crate) const SQL_MODE: &str = "'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'";

/// Each variable is a number on some servers and a word on others. Aurora's readers set only the
/// second.
macro_rules! is_read_only {
    () => {
        "CAST(@@global.read_only AS BINARY) NOT IN ('0', 'OFF') \
         OR CAST(@@global.innodb_read_only AS BINARY) NOT IN ('0', 'OFF')"
    };
}
pub(crate) use is_read_only;

/// The session variables that the engine relies on, whatever the server's defaults are.
pub(crate) const SESSION_VARIABLES: [(&str, &str); 9] = [
    ("autocommit", "1"),
    ("completion_type", "0"),
    ("sql_mode", SQL_MODE),
    ("sql_safe_updates", "0"),
    ("sql_big_selects", "1"),
    ("sql_select_limit", "18446744073709551615"),
    // A server does not notice that its client has gone while it waits for a lock.
    ("lock_wait_timeout", "5"),
    ("innodb_lock_wait_timeout", "5"),
    ("wait_timeout", "28800"),
];

const READ_COMMITTED: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";

/// What sets a connection up for the engine.
pub(crate) fn session_setup() -> Vec<String> {
    let assignments = SESSION_VARIABLES.map(|(name, value)| format!("{name} = {value}"));
    vec![format!("SET SESSION {}", assignments.join(", ")), READ_COMMITTED.to_owned()]
}

pub(crate) const DIALECT: Dialect = Dialect {
    schema: include_str!("schema.sql"),
    checks: &[
        Check {
            query: "SHOW GLOBAL VARIABLES WHERE (Variable_name, Value) IN \
                      (('wsrep_on', 'ON'), ('group_replication_single_primary_mode', 'OFF'))",
            problem: "the server is one of several writers (Galera, or group replication with \
                      several primaries), where a row lock does not order commits and a read may \
                      be stale: use a database with one writer",
            is_fatal: true,
        },
        Check {
            query: "SELECT 1 FROM information_schema.tables \
                    WHERE table_schema = DATABASE() AND engine <> 'InnoDB' AND table_name IN \
                      ('{p}meta', '{p}data', '{p}client_heartbeat', '{p}data_change_event')",
            problem: "a table of the registry has another engine than InnoDB, so it lacks the \
                      transactions and row locks needed: run ALTER TABLE ... ENGINE = InnoDB",
            is_fatal: true,
        },
        Check {
            query: "SELECT 1 FROM DUAL WHERE @@max_allowed_packet < 4194304",
            problem: "the server's max_allowed_packet is too small for the largest transaction: \
                      raise it to 4M or more",
            is_fatal: true,
        },
        Check {
            query: "SELECT 1 FROM DUAL WHERE @@global.innodb_flush_log_at_trx_commit IN (0, 2)",
            problem: "the server's innodb_flush_log_at_trx_commit is not 1, and no client can \
                      override it: a crash of its host can undo acknowledged writes",
            is_fatal: false,
        },
        Check {
            query: "SELECT 1 FROM DUAL WHERE @@global.log_bin AND @@global.sync_binlog <> 1",
            problem: "the server has a binary log and its sync_binlog is not 1: a crash of its \
                      host can undo acknowledged writes",
            is_fatal: false,
        },
    ],
    bytes_literal: ("X'", "'"),
    text_literal: ("X'", "'"),
    bytes_output: ("", ""),
    now: "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)",
    uptime: Some("SHOW GLOBAL STATUS LIKE 'Uptime'"),
    read_only: Some(concat!("SELECT 1 FROM DUAL WHERE ", is_read_only!())),
    may_be_stale: None,
    lacks_tables: None,
    read_only_has_exceptions: true,
    has_accounts: true,
    prelude: &[],
    limit_lock_waits: None,
    avoid_sorting: None,
    durably: "",
    begin: &["SET SESSION wait_timeout = 2, net_write_timeout = 2", "START TRANSACTION"],
    before_end: &["SET SESSION wait_timeout = 28800, net_write_timeout = 60"],
    for_update: "FOR UPDATE",
    on_conflict: "ON DUPLICATE KEY UPDATE",
    inserted: ("VALUES(", ")"),
    single_statement: Some(crate::single_statement::SINGLE_STATEMENT),
    announce: None,
    notifications: None,
    doorbell: Some(DOORBELL),
    missing_hints_advice: "every client must set wake-up to signal and use the same account, and at most \
                  32 can listen",
    signal: WakeUpMode::Listen,
    signals_by_default: false,
};
