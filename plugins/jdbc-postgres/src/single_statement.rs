//! One write as a call of the function in `schema.sql`, whose plans the server keeps.

use rollkeep_jdbc::{LoneWrite, Test};

pub(crate) fn call(write: &LoneWrite) -> String {
    let LoneWrite { session, commit_id, key, is_ephemeral, width, hint, milestone, .. } = write;
    let value = write.value.as_deref().unwrap_or("NULL");
    let (from, to) = write.vacant.as_ref().map_or(("NULL", "NULL"), |(from, to)| (from, to));
    let list = |item: fn(&str, Test) -> String| {
        write.tests.iter().map(|(key, test)| item(key, *test)).collect::<Vec<_>>().join(",")
    };
    let keys = list(|key, _| key.to_owned());
    let tests = list(|_, test| match test {
        Test::Exists => "exists".to_owned(),
        Test::Absent => "absent".to_owned(),
        Test::Version(revision) => revision.to_string(),
        Test::Owned => "owned".to_owned(),
        Test::Unowned => "unowned".to_owned(),
    });
    format!(
        "SELECT * FROM {{t}}write({{v}}, {session}, {commit_id}, {key}, {value}, {is_ephemeral}, \
           ARRAY[{keys}]::bytea[], '{{{tests}}}', {from}, {to}, {width}, '{hint}', {milestone})"
    )
}
