//! Builds the call of the procedure in `routine.sql` that applies one write.

use rollkeep_jdbc::{KeyCheck, SingleStatement, SingleWrite};

use crate::routine::ROUTINE;

/// How many [`KeyCheck::Unowned`] checks have a parameter of their own.
const UNOWNED_PARAMETERS: usize = 6;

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
    let (mut required, mut unowned, mut others) = (None, Vec::new(), String::new());
    for (key, check) in &write.checks {
        match check {
            KeyCheck::Exists if required.is_none() => required = Some(key.as_str()),
            KeyCheck::Unowned if unowned.len() < UNOWNED_PARAMETERS => unowned.push(key.as_str()),
            _ => others += &format!("{key}, '{check}', "),
        }
    }
    unowned.resize(UNOWNED_PARAMETERS, "NULL");
    let (required, unowned) = (required.unwrap_or("NULL"), unowned.join(", "));
    format!(
        "CALL {{t}}write_1({{v}}, {session}, {commit_id}, {key}, {value}, {is_ephemeral}, {width}, \
           {from}, {to}, {required}, {unowned}, CONCAT_WS(X'FF', {others}X''))"
    )
}
