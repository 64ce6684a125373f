//! The SQL text of a group commit: what its first round trip reads, and what its second writes.

use std::collections::{BTreeMap, HashMap};

use rollkeep_api::{Entry, Key};

use crate::{
    changes::log,
    connect::{
        failure::Failure,
        rows::{self, Answer, exactly},
    },
    context::{session_context::Store, signals::Hint},
    sql::dialect::surround,
    write::{
        group::{Event, Group, Needs},
        transaction::{Ending, Transaction},
    },
};

/// A larger value is sent once, for the log, and copied from there to the data table.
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

/// Two queries: the entries without their values, then one row that says whether the session
/// lives and which keys have descendants.
pub(crate) fn reads(store: &Store, needs: &Needs) -> Vec<String> {
    let Store { names, id, .. } = store;
    let keys = if needs.keys.is_empty() { "NULL".to_owned() } else { store.keys(&needs.keys) };
    let entries = format!(
        "SELECT {}, create_time FROM {} WHERE data_key IN ({keys})",
        store.entry_columns("NULL"),
        names.data
    );
    let mut facts = format!("SELECT (SELECT 1 FROM {} WHERE id = {id})", names.heartbeats);
    for leaf in &needs.leaves {
        let known = store.keys(needs.written_below(leaf));
        let others =
            if known.is_empty() { known } else { format!("AND data_key NOT IN ({known})") };
        facts += &format!(
            ", (SELECT 1 FROM {} WHERE {} {others} ORDER BY data_key LIMIT 1)",
            names.data,
            store.below(leaf)
        );
    }
    vec![entries, facts]
}

/// When each key that was read was created.
pub(crate) type Births = HashMap<Key, i64>;

/// Makes sense of the answers to [`reads`]. `None` if the session is gone.
pub(crate) fn found(
    store: &Store,
    transaction: &Transaction<'_>,
    needs: &Needs,
    answers: Vec<Answer>,
) -> Result<Option<(Group, Births)>, Failure> {
    let [rows, facts] = exactly(answers)?;
    let holds = |column| facts.rows.first().is_some_and(|row| row.bytes(column).is_some());
    let (mut entries, mut births) = (BTreeMap::new(), Births::new());
    for row in &rows.rows {
        if let Some(entry) = rows::entry(row)? {
            births.insert(entry.key.clone(), row.number(5)?);
            entries.insert(entry.key.clone(), entry);
        }
    }
    let parents = needs.leaves.iter().zip(1..).filter(|(_, column)| holds(*column));
    let group = Group {
        session: store.session_id(),
        revision: transaction.revision.cast_unsigned(),
        entries,
        parents: parents.map(|(key, _)| key.clone()).collect(),
        events: Vec::new(),
    };
    Ok(holds(0).then_some((group, births)))
}

/// Every event goes to the log, and each key's last one to the data table.
pub(crate) fn writes(
    store: &Store,
    transaction: &Transaction<'_>,
    group: &Group,
    births: &Births,
) -> (Vec<String>, Ending) {
    let Store { dialect, names, .. } = store;
    let mut position = transaction.position;
    let mut logged = Vec::new();
    let mut last: BTreeMap<&Key, Option<(&Entry, i64)>> = BTreeMap::new();
    for event in &group.events {
        let (key, change) = match event {
            Event::Put(entry) => {
                position += log::width(entry.key.as_str().len() + entry.value.len());
                last.insert(&entry.key, Some((entry, position)));
                let (value, owner) = (store.literal(&entry.value), owner(entry));
                (&entry.key, format!("{value}, {}, {}, {owner}", entry.version, entry.created))
            }
            Event::Delete(key, version) => {
                position += log::width(key.as_str().len());
                last.insert(key, None);
                (key, format!("NULL, {version}, 0, NULL"))
            }
        };
        let origin = transaction.log_origin();
        logged.push(format!("({position}, {}, {change}, {origin})", store.key(key)));
    }
    let mut script = vec![format!(
        "INSERT INTO {} ({}) VALUES {}",
        names.events,
        log::COLUMNS,
        logged.join(",")
    )];

    let row = |&(entry, position): &(&Entry, i64)| {
        let value = if entry.value.len() <= TWICE_SENT_BYTES {
            store.literal(&entry.value)
        } else {
            format!(
                "(SELECT e.data_value FROM {} e WHERE e.log_position = {position})",
                names.events
            )
        };
        let kind = if entry.is_ephemeral() { "EPHEMERAL" } else { "PERSISTENT" };
        let is_old = entry.created.get().cast_signed() <= transaction.revision;
        let born = births.get(&entry.key).filter(|_| is_old).unwrap_or(&transaction.now);
        let (key, owner, now) = (store.key(&entry.key), owner(entry), transaction.now);
        let Entry { version, created, .. } = entry;
        format!("({key}, {value}, '{kind}', {owner}, {version}, {created}, {born}, {now})")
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
    let deleted = store.keys(last.iter().filter(|(_, put)| put.is_none()).map(|(key, _)| *key));
    if !deleted.is_empty() {
        script.push(format!("DELETE FROM {} WHERE data_key IN ({deleted})", names.data));
    }
    let hint = Hint::about(last.into_keys());
    (script, Ending { revision: group.revision.cast_signed(), position, hint })
}

fn owner(entry: &Entry) -> String {
    entry.owner.map_or_else(|| "NULL".to_owned(), |id| id.get().cast_signed().to_string())
}
