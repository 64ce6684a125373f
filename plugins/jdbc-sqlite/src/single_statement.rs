//! Builds the script that applies one write. The driver runs each script on a thread of its own, so
//! one script is quicker than two, and holds the write lock for less time.

use rollkeep_jdbc::{KeyCheck, SingleStatement, SingleWrite};

use crate::dialect::{BEGIN, COMMIT, DIALECT};

pub(crate) const SINGLE_STATEMENT: SingleStatement =
    SingleStatement { begin: &[BEGIN], build, end: &[COMMIT], probe: None, routine: None };

/// The first statement advances the revision row if all checks pass. The others act only if that row
/// then has this commit's random number.
///
/// `RETURNING` and `IN` are avoided, because SQLite builds a temporary table for each.
fn build(write: &SingleWrite) -> Vec<String> {
    let SingleWrite { session, commit_id, key, width, .. } = write;
    let advance = format!(
        "UPDATE {{t}}meta AS meta \
         SET revision = revision + 1, log_position = log_position + {width}, commit_id = {commit_id} \
         WHERE id = 1 AND schema_version = {{v}} AND {}",
        conditions(write).join(" AND ")
    );
    let (passed, now) = (format!("meta.id = 1 AND meta.commit_id = {commit_id}"), DIALECT.now);
    let before = format!(
        "SELECT revision - 1, log_position - {width} FROM {{t}}meta AS meta WHERE {passed}"
    );
    let log = |entry: &str, joined: &str| {
        format!(
            "INSERT INTO {{t}}data_change_event (log_position, data_key, revision, commit_id, \
               writer_id, data_value, create_revision, client_id, create_time) \
             SELECT log_position, {key}, meta.revision, commit_id, {session}, {entry} \
             FROM {{t}}meta AS meta {joined} WHERE {passed}"
        )
    };
    let Some(value) = &write.value else {
        let delete = format!(
            "DELETE FROM {{t}}data WHERE data_key = (SELECT {key} FROM {{t}}meta AS meta WHERE {passed})"
        );
        return vec![advance, delete, log(&format!("NULL, 0, NULL, {now}"), ""), before];
    };
    let (kind_and_owner, take_over) = match write.is_ephemeral {
        true => (
            format!("'EPHEMERAL', {session}"),
            ", data_type = excluded.data_type, client_id = excluded.client_id",
        ),
        false => ("'PERSISTENT', NULL".to_owned(), ""),
    };
    let put = format!(
        "INSERT INTO {{t}}data (data_key, data_value, data_type, client_id, revision, \
           create_revision, create_time, last_update_time) \
         SELECT {key}, {value}, {kind_and_owner}, revision, revision, {now}, {now} \
         FROM {{t}}meta AS meta WHERE {passed} \
         ON CONFLICT (data_key) DO UPDATE SET data_value = excluded.data_value, \
           revision = excluded.revision, last_update_time = excluded.last_update_time{take_over}"
    );
    let entry = "data_value, create_revision, client_id, last_update_time";
    vec![advance, put, log(entry, &format!("JOIN {{t}}data ON data_key = {key}")), before]
}

fn conditions(write: &SingleWrite) -> Vec<String> {
    let session = write.session;
    let any_key = |condition: String| format!("EXISTS (SELECT 1 FROM {{t}}data WHERE {condition})");
    let no_key = |condition| format!("NOT {}", any_key(condition));
    let mut all = vec![
        format!("EXISTS (SELECT 1 FROM {{t}}client_heartbeat WHERE id = {session})"),
        "NOT EXISTS (SELECT 1 FROM {t}data_change_event WHERE log_position > meta.log_position)"
            .to_owned(),
    ];
    // The plus signs keep SQLite from choosing the index of owners.
    let mut unowned = Vec::new();
    for (key, check) in &write.checks {
        let is_key = format!("data_key = {key}");
        match check {
            KeyCheck::Exists => all.push(any_key(is_key)),
            KeyCheck::Absent => all.push(no_key(is_key)),
            KeyCheck::Version(it) => all.push(any_key(format!("{is_key} AND revision = {it}"))),
            KeyCheck::Owned => all.push(any_key(format!("{is_key} AND +client_id = {session}"))),
            KeyCheck::Unowned => unowned.push(format!("({key})")),
        }
    }
    if !unowned.is_empty() {
        all.push(format!(
            "NOT EXISTS (SELECT 1 FROM (VALUES {}) CROSS JOIN {{t}}data \
               WHERE data_key = column1 AND +client_id NOT NULL)",
            unowned.join(", ")
        ));
    }
    let is_in = |(from, to): &(_, _)| format!("data_key >= {from} AND data_key < {to}");
    all.extend(write.empty_range.as_ref().map(is_in).map(no_key));
    all
}
