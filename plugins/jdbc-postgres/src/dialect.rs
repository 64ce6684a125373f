//! PostgreSQL's SQL. No setting outlives its transaction, since the connection may be a pooler's.

use rollkeep_jdbc::{Check, Dialect, WakeUpMode};

pub(crate) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
pub(crate) const COMMIT_DURABLY: &str = "SET LOCAL synchronous_commit = on";

const IS_STANDBY: &str = "SELECT 1 WHERE pg_is_in_recovery()";
/// A failover may leave the old primary running, and make it or its database read-only. A setting
/// of the account or the connection does not mean that.
const IS_DEMOTED: &str = "SELECT 1 WHERE CASE \
    WHEN pg_is_in_recovery() THEN true \
    WHEN current_setting('transaction_read_only') = 'off' THEN false \
    ELSE EXISTS (SELECT FROM pg_settings WHERE name = 'default_transaction_read_only' \
                   AND source IN ('configuration file', 'command line', 'global', 'database')) END";

pub(crate) const DIALECT: Dialect = Dialect {
    schema: include_str!("schema.sql"),
    checks: &[Check {
        query: "SELECT 1 FROM pg_class WHERE relpersistence <> 'p' AND oid IN (\
                  to_regclass('{t}meta'), to_regclass('{t}data'), \
                  to_regclass('{t}client_heartbeat'), to_regclass('{t}data_change_event'))",
        problem: "a table of the registry is unlogged, so a crash or a failover would empty it: \
                  run ALTER TABLE ... SET LOGGED",
        is_fatal: true,
    }],
    bytes_literal: (r"E'\\x", "'::bytea"),
    text_literal: (r"convert_from(E'\\x", "', 'UTF8')"),
    // The form of a bare bytea depends on the server's `bytea_output`.
    bytes_output: ("encode(", ", 'hex')"),
    now: "(date_part('epoch', statement_timestamp()) * 1000)::bigint",
    uptime: Some("SELECT 0, floor(date_part('epoch', now() - pg_postmaster_start_time()))::bigint"),
    // Every read runs this. Unlike a `SELECT`, it does not have to be planned.
    read_only: Some("SHOW transaction_read_only"),
    may_be_stale: Some(|has_other_hosts| if has_other_hosts { IS_DEMOTED } else { IS_STANDBY }),
    // It fails if the schema that the settings name does not exist, or none in the search path does.
    lacks_tables: Some(
        "SELECT 1 FROM parse_ident('{t}meta') AS parts \
         WHERE to_regclass('{t}meta') IS NULL AND to_regclass('{t}data') IS NULL \
           AND has_schema_privilege(CASE WHEN cardinality(parts) > 1 THEN parts[1] \
                 ELSE COALESCE(current_schema()::text, current_setting('search_path')) END, 'USAGE')",
    ),
    read_only_has_exceptions: false,
    has_accounts: true,
    prelude: &["SET TRANSACTION ISOLATION LEVEL READ COMMITTED"],
    limit_lock_waits: Some(|limit| format!("SET LOCAL lock_timeout = {}", limit.as_millis())),
    // Until a table is analysed, the planner takes a range of many new keys for a small one.
    avoid_sorting: Some("SET LOCAL enable_sort = off"),
    durably: "RETURNING set_config('synchronous_commit', 'on', true) IS NULL, \
                set_config('client_min_messages', 'warning', true) IS NULL, \
                current_setting('synchronous_standby_names')::name AS synchronous_standby_names",
    begin: &[
        BEGIN,
        COMMIT_DURABLY,
        "SET LOCAL idle_in_transaction_session_timeout = '2s'",
        // A server that is stuck sending its answer is not idle.
        "SET LOCAL tcp_user_timeout = '2s'",
    ],
    before_end: &[],
    for_update: "FOR UPDATE",
    on_conflict: "ON CONFLICT (data_key) DO UPDATE SET",
    inserted: ("excluded.", ""),
    single_statement: Some(crate::single_statement::SINGLE_STATEMENT),
    announce: Some(crate::announce::ANNOUNCE),
    notifications: Some(crate::listener::NOTIFICATIONS),
    doorbell: None,
    missing_hints_advice: "behind a pooler in transaction mode, set listen-url to reach the server \
                  directly, or wake-up to poll",
    signal: WakeUpMode::Listen,
    signals_by_default: true,
};
