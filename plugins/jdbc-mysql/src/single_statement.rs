//! Builds the call of the procedure in `routine.sql` that applies one write.

use rollkeep_jdbc::{SingleStatement, SingleWrite};

use crate::routine::ROUTINE;

/// The procedure begins and ends the transaction. It sends its result just before it commits, so an
/// error that arrives without a result cannot come from the commit.
pub(crate) const SINGLE_STATEMENT: SingleStatement = SingleStatement {
    begin: &[],
    build: |write| vec![call(write)],
    end: &[],
    probe: Some("DO 1"),
    routine: Some(ROUTINE),
};

fn call(write: &SingleWrite) -> String {
    let SingleWrite { session, commit_id, key, is_ephemeral, width, .. } = write;
    let value = write.value.as_deref().unwrap_or("NULL");
    let (from, to) = write.empty_range.as_ref().map_or(("NULL", "NULL"), |(from, to)| (from, to));
    let checks: String = write.checks.iter().map(|(key, it)| format!("{key}, '{it}', ")).collect();
    format!(
        "CALL {{t}}write_1({{v}}, {session}, {commit_id}, {key}, {value}, {is_ephemeral}, \
           CONCAT_WS(X'FF', {checks}X''), {from}, {to}, {width})"
    )
}
