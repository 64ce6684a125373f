//! The SQL text of a group commit: what its first round trip reads, and what its second writes.

use std::collections::{BTreeMap, HashMap};

use rollkeep_api::{Entry, Key};

use crate::{
    changes::log,
    connect::{
        failure::Failure,
        rows::{self, StatementResult, exactly},
    },
    context::{session_context::SessionContext, signals::Hint},
    sql::{dialect::surround, ttl_row},
    write::{
        group::{CommitGroup, PendingEvent, ReadSet},
        transaction::{LogAdvance, SqlTransaction},
    },
};

/// A larger value is sent only once, into the log, and the server copies it to the data table.
const TWICE_SENT_BYTES: usize = 1024;

const DATA_COLUMNS: [&str; 8] = [
    "data_key",
    "data_value",
    "data_type",
    "client_id",
    "revision",
    "create_revision",
    "create_time",
    "last_update_time",
];

/// The two queries of the first round trip. One reads the entries without their values. The other
/// returns one row that says whether the session exists and which keys have descendants.
pub(crate) fn reads(context: &SessionContext, read_set: &ReadSet) -> Vec<String> {
    let SessionContext { names, id, .. } = context;
    let keys =
        if read_set.keys.is_empty() { "NULL".to_owned() } else { context.keys(&read_set.keys) };
    let entries = format!(
        "SELECT {}, create_time FROM {} WHERE data_key IN ({keys})",
        context.entry_columns("NULL"),
        names.data
    );
    let mut facts = format!("SELECT (SELECT 1 FROM {} WHERE id = {id})", names.heartbeats);
    for leaf in &read_set.leaves {
        let known = context.keys(read_set.written_below(leaf));
        let others =
            if known.is_empty() { known } else { format!("AND data_key NOT IN ({known})") };
        facts += &format!(
            ", (SELECT 1 FROM {} WHERE {} {others} ORDER BY data_key LIMIT 1)",
            names.data,
            context.below(leaf)
        );
    }
    vec![entries, facts]
}

/// When each key that was read was created.
pub(crate) type CreateTimes = HashMap<Key, i64>;

/// Parses the results of [`reads`]. Returns `None` if the session no longer exists.
pub(crate) fn parse_reads(
    context: &SessionContext,
    transaction: &SqlTransaction<'_>,
    read_set: &ReadSet,
    results: Vec<StatementResult>,
) -> Result<Option<(CommitGroup, CreateTimes)>, Failure> {
    let [rows, facts] = exactly(results)?;
    let holds = |column| facts.rows.first().is_some_and(|row| row.bytes(column).is_some());
    let (mut entries, mut create_times) = (BTreeMap::new(), CreateTimes::new());
    for row in &rows.rows {
        if let Some(entry) = rows::stored_entry(row)? {
            create_times.insert(entry.key.clone(), row.number(5)?);
            entries.insert(entry.key.clone(), entry);
        }
    }
    let parents = read_set.leaves.iter().zip(1..).filter(|(_, column)| holds(*column));
    let group = CommitGroup {
        entries,
        parents: parents.map(|(key, _)| key.clone()).collect(),
        ..CommitGroup::new(context.session_id(), transaction.revision)
    };
    Ok(holds(0).then_some((group, create_times)))
}

/// The statements of the second round trip. They add every event to the log, and apply the last
/// event of each key to the data table.
pub(crate) fn writes(
    context: &SessionContext,
    transaction: &SqlTransaction<'_>,
    group: &CommitGroup,
    create_times: &CreateTimes,
) -> (Vec<String>, LogAdvance) {
    let SessionContext { dialect, names, .. } = context;
    let mut position = transaction.position;
    let mut logged = Vec::new();
    let mut last: BTreeMap<&Key, Option<(&Entry, i64)>> = BTreeMap::new();
    for event in &group.events {
        let (key, change) = match event {
            PendingEvent::Put(entry) => {
                position += log::width(entry.key.as_str().len() + entry.value.len());
                last.insert(&entry.key, Some((entry, position)));
                let (value, owner) = (context.literal(&entry.value), owner(entry));
                (&entry.key, format!("{value}, {}, {}, {owner}", entry.version, entry.created))
            }
            PendingEvent::Delete(key, version) => {
                position += log::width(key.as_str().len());
                last.insert(key, None);
                (key, format!("NULL, {version}, 0, NULL"))
            }
        };
        let origin = transaction.log_origin();
        logged.push(format!("({position}, {}, {change}, {origin})", context.key(key)));
    }
    let mut script = vec![format!(
        "INSERT INTO {} ({}) VALUES {}",
        names.events,
        log::COLUMNS,
        logged.join(",")
    )];

    let row = |&(entry, position): &(&Entry, i64)| {
        let value = if entry.value.len() <= TWICE_SENT_BYTES {
            context.literal(&entry.value)
        } else {
            format!(
                "(SELECT e.data_value FROM {} e WHERE e.log_position = {position})",
                names.events
            )
        };
        let kind = if entry.is_ephemeral() { "EPHEMERAL" } else { "PERSISTENT" };
        let is_old = entry.created.get().cast_signed() <= transaction.revision;
        let create_time =
            create_times.get(&entry.key).filter(|_| is_old).unwrap_or(&transaction.now);
        let (key, owner, now) = (context.key(&entry.key), owner(entry), transaction.now);
        let Entry { version, created, .. } = entry;
        format!("({key}, {value}, '{kind}', {owner}, {version}, {created}, {create_time}, {now})")
    };
    let rows: Vec<String> = last.values().flatten().map(row).collect();
    if !rows.is_empty() {
        let overwrite = |column| format!("{column} = {}", surround(dialect.inserted, column));
        let overwrites: Vec<String> = DATA_COLUMNS[1..].iter().map(overwrite).collect();
        script.push(format!(
            "INSERT INTO {} ({}) VALUES {} {} {}",
            names.data,
            DATA_COLUMNS.join(", "),
            rows.join(","),
            dialect.on_conflict,
            overwrites.join(", ")
        ));
    }
    let deleted = context.keys(last.iter().filter(|(_, put)| put.is_none()).map(|(key, _)| *key));
    if !deleted.is_empty() {
        script.push(format!("DELETE FROM {} WHERE data_key IN ({deleted})", names.data));
    }
    script.extend(ttl_row_writes(context, group));
    let hint = Hint::about(last.into_keys());
    (script, LogAdvance { revision: group.revision.cast_signed(), position, hint })
}

/// A row whose time to live is renewed is deleted and inserted again. Whoever expires it must first
/// lock the revision row, so they see either the old deadline with the old value, or the new one.
fn ttl_row_writes(context: &SessionContext, group: &CommitGroup) -> Vec<String> {
    let (heartbeats, rows) = (&context.names.heartbeats, &group.ttl_rows);
    let kept: Vec<_> = rows.iter().filter_map(|(&id, &ttl)| Some((id, ttl?))).collect();
    let delete = (!rows.is_empty()).then(|| ttl_row::delete(heartbeats, rows.keys().copied()));
    let insert =
        (!kept.is_empty()).then(|| ttl_row::insert(heartbeats, context.dialect.now, &kept));
    delete.into_iter().chain(insert).collect()
}

fn owner(entry: &Entry) -> String {
    entry.owner.map_or_else(|| "NULL".to_owned(), |id| id.get().cast_signed().to_string())
}
