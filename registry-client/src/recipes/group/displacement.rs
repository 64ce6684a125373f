//! Revokes the fence of a member whose name was taken over, or whose key was deleted.
//!
//! A member's fence is the condition that its record exists under `joined`. So the record of a
//! displaced member is moved to `failing`. The store then refuses the fence, whichever process uses
//! it, and survivors still fail the member over.
//!
//! The moved record is marked as `displaced` until a survivor claims it. The mark tells survivors
//! to wait for the grace period first. Survivors that run release 0.1.0 ignore the mark, and claim
//! the record at once.

use std::collections::HashSet;

use rollkeep_api::{Bytes, Entry, ErrorKind, Key, Result};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::layout::{Incarnation, Layout, MemberRecord, record};
use crate::{
    Client, Transaction,
    input::{self, to_json},
};

/// With this many records of departed members, a group is probably one that nobody fails over.
const RECORDS_BEFORE_WARNING: usize = 100;

/// Revokes the fences of the earlier incarnations with the name of a member that has just joined.
///
/// All records are read, because a predecessor whose session has expired has no member key that
/// would name it. The same listing shows whether records are piling up.
pub(super) async fn revoke_predecessors(
    client: &Client,
    layout: &Layout,
    member: &Key,
    incarnation: Incarnation,
) -> Result<()> {
    let records = client.list(&layout.joined).await?;
    let is_predecessor = |entry: &&Entry| {
        let decoded = entry.json::<MemberRecord<IgnoredAny>>();
        decoded.is_ok_and(|decoded| {
            decoded.name == member.name() && decoded.incarnation != incarnation
        })
    };
    let predecessors: Vec<_> = records.iter().filter(is_predecessor).collect();
    // The key is read after the listing. If it still belongs to this member, no newer member has
    // taken the name, so all the listed records with that name are older.
    if !predecessors.is_empty()
        && client.get(member).await?.and_then(|it| Incarnation::of_member(&it)) == Some(incarnation)
    {
        for predecessor in predecessors {
            unless_gone(client.commit_repeatable(&revocation(layout, predecessor)?).await)?;
        }
    }
    if let Err(error) = warn_of_piled_records(client, layout, &records).await {
        tracing::debug!(%error, "the group's records were not counted");
    }
    Ok(())
}

/// Revokes the fence of an incarnation that has lost its key, unless that has been done.
pub(super) async fn revoke(client: &Client, layout: &Layout, member: Incarnation) -> Result<()> {
    let Some(joined) = client.get(record(&layout.joined, member)?).await? else { return Ok(()) };
    unless_gone(client.commit_repeatable(&revocation(layout, &joined)?).await)
}

/// Whether a record under `failing` is that of a displaced member that nobody has claimed.
pub(super) fn is_unclaimed(record: &Entry) -> bool {
    record.json::<MemberRecord<IgnoredAny>>().is_ok_and(|decoded| decoded.displaced)
}

/// A record's value, with or without the mark. The metadata is kept byte for byte.
pub(super) fn marked(record: &Entry, displaced: bool) -> Result<Bytes> {
    let decoded = MemberRecord::<Box<RawValue>> { displaced, ..record.json()? };
    input::value(&record.key, &to_json(&decoded)?)
}

fn revocation(layout: &Layout, joined: &Entry) -> Result<Transaction> {
    // If the record is unreadable or too large for the mark, it is moved without the mark. The only
    // effect is that survivors do not wait for the grace period.
    let value = marked(joined, true).unwrap_or_else(|_| joined.value.clone());
    let failing = layout.failing.join(joined.key.name())?;
    Ok(Transaction::new().if_exists(&joined.key).put(failing, value).delete(&joined.key))
}

/// A record that is gone was moved or removed by someone else, which revokes the fence as well.
fn unless_gone(result: Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::ConditionFailed => Ok(()),
        result => result,
    }
}

async fn warn_of_piled_records(client: &Client, layout: &Layout, joined: &[Entry]) -> Result<()> {
    let mut departed = client.children(&layout.failing).await?.len();
    if departed + joined.len() >= RECORDS_BEFORE_WARNING {
        let members = client.list(&layout.members).await?;
        let present: HashSet<_> = members.iter().filter_map(Incarnation::of_member).collect();
        let incarnations = joined.iter().filter_map(|record| Incarnation::of_key(&record.key));
        departed += incarnations.filter(|it| !present.contains(it)).count();
    }
    if departed >= RECORDS_BEFORE_WARNING {
        tracing::warn!(
            group = %layout.root,
            "the group has {departed} records of crashed members whose work no process has taken \
             over: either run failovers() in one process, or use without_failover() for this group \
             and delete the records"
        );
    }
    Ok(())
}
