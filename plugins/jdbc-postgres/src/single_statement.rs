//! Builds the call of the function in `routine.sql` that applies one write. The server caches the
//! function's plans.

use rollkeep_jdbc::{KeyCheck, SingleStatement, SingleWrite};

use crate::{
    dialect::{BEGIN, COMMIT_DURABLY},
    routine::ROUTINE,
};

pub(crate) const SINGLE_STATEMENT: SingleStatement = SingleStatement {
    // The server gets the whole transaction in one message, and commits before it sends its short
    // answer. So it never waits for the client while it holds a lock.
    begin: &[BEGIN, COMMIT_DURABLY],
    build: |write| vec![call(write)],
    end: &["COMMIT"],
    probe: Some("SELECT 1"),
    routine: Some(ROUTINE),
};

fn call(write: &SingleWrite) -> String {
    let SingleWrite { session, commit_id, key, is_ephemeral, width, hint, trim_step, .. } = write;
    let value = write.value.as_deref().unwrap_or("NULL");
    let (from, to) = write.empty_range.as_ref().map_or(("NULL", "NULL"), |(from, to)| (from, to));
    let list = |item: fn(&str, KeyCheck) -> String| {
        write.checks.iter().map(|(key, check)| item(key, *check)).collect::<Vec<_>>().join(",")
    };
    let keys = list(|key, _| key.to_owned());
    let checks = list(|_, check| check.to_string());
    format!(
        "SELECT * FROM {{t}}write({{v}}, {session}, {commit_id}, {key}, {value}, {is_ephemeral}, \
           ARRAY[{keys}]::bytea[], '{{{checks}}}', {from}, {to}, {width}, '{hint}', {trim_step})"
    )
}
