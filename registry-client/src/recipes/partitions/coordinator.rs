//! The coordinator: the one member that assigns and revokes partitions.
//!
//! Its view of the members may be out of date, and on ZooKeeper it may mix older and newer records.
//! That is safe. The view holds all of the coordinator's own writes, and everyone else only removes
//! partitions from records. So a partition that is free in the view is free in the store.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    time::Duration,
};

use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use rollkeep_api::{Condition, Entry, Error, ErrorKind, Event, Key, Result, Scope, Version, Write};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};
use uuid::Uuid;

use super::{assignment, handle::Partitions, layout::MemberRecord, pause::pause_after};
use crate::{Fence, Subscription, Transaction, input, primitives::batch::Batches};

/// How long the coordinator collects further changes before it reacts to one.
const COLLECT_CHANGES: Duration = Duration::from_millis(5);
/// How long it waits for the other members after all of them have lost their connection.
const WAIT_FOR_REJOINS: Duration = Duration::from_secs(1);

/// Waits to become the coordinator, and coordinates. It never returns.
pub(super) async fn run(group: Partitions) {
    loop {
        let Err(error) = acquire_lock_and_coordinate(&group).await;
        pause_after(&error).await;
    }
}

/// Any error ends this and releases the lock. That makes a write with an unknown outcome safe:
/// either the next coordinator sees it in its first read, or the store refuses it because of its
/// fence.
async fn acquire_lock_and_coordinate(group: &Partitions) -> Result<Infallible> {
    let guard = group.client.lock(&group.layout.coordinator).acquire().await?;
    let leftover_claims = LeftoverClaims::default();
    let coordinator = Coordinator {
        group,
        fence: guard.fence(),
        leftover_claims: &leftover_claims,
        members: HashMap::new(),
    };
    tokio::select! {
        biased;
        () = guard.lost() => Err(Error::new(ErrorKind::Lost, "the coordinator's lock was lost")),
        failure = coordinator.run() => failure,
        never = leftover_claims.keep_deleting(group) => match never {},
    }
}

struct Coordinator<'a> {
    group: &'a Partitions,
    fence: &'a Fence,
    leftover_claims: &'a LeftoverClaims,
    members: HashMap<Uuid, KnownMember>,
}

struct KnownMember {
    key: Key,
    created: Version,
    version: Version,
    /// `None` if someone has overwritten the key with another kind of value.
    record: Option<MemberRecord>,
}

impl Coordinator<'_> {
    async fn run(mut self) -> Result<Infallible> {
        let Partitions { client, layout, .. } = self.group;
        // After a commit, even a ZooKeeper server that lags shows the last coordinator's writes.
        client.commit(Transaction::new().fenced(self.fence)).await?;
        let mut events = client.subscribe(&layout.members, Scope::Descendants).await?;
        while !self.apply_next(&mut events).await? {}
        self.leftover_claims.add(self.former_members_with_claims().await?);
        let mut rejoin_deadline = None;
        loop {
            let is_waiting =
                self.records().is_some_and(|it| assignment::only_some_have_rejoined(&it.1));
            rejoin_deadline =
                is_waiting.then(|| rejoin_deadline.unwrap_or(Instant::now() + WAIT_FOR_REJOINS));
            match rejoin_deadline.filter(|due| *due > Instant::now()) {
                Some(due) => {
                    _ = timeout_at(due, self.apply_next(&mut events)).await.ok().transpose()?
                }
                None => {
                    self.rebalance().await?;
                    self.apply_next(&mut events).await?;
                }
            }
            sleep(COLLECT_CHANGES).await;
            while let Some(applied) = self.apply_next(&mut events).now_or_never() {
                applied?;
            }
        }
    }

    /// Waits for an event and applies it. Returns whether it was `Synced`. It is cancel safe.
    async fn apply_next(&mut self, events: &mut Subscription) -> Result<bool> {
        let closed = || Error::new(ErrorKind::Closed, "the client is closed");
        match events.try_next().await?.ok_or_else(closed)? {
            Event::Synced => return Ok(true),
            Event::Added { entry, .. } | Event::Updated { entry, .. } => {
                self.on_member_written(entry)
            }
            Event::Removed { entry, .. } => {
                let id = self.group.layout.member_id(&entry);
                self.leftover_claims.add(id.filter(|id| self.members.remove(id).is_some()));
            }
            _ => {}
        }
        Ok(false)
    }

    fn on_member_written(&mut self, entry: Entry) {
        let Some(id) = self.group.layout.member_id(&entry) else { return };
        if self.members.get(&id).is_some_and(|known| known.version >= entry.version) {
            return;
        }
        let unreadable = |error: &Error| {
            tracing::warn!(
                %error,
                "a member's key cannot be decoded, so no partition is assigned until that key is \
                 replaced or deleted",
            );
        };
        let record = entry.json().inspect_err(unreadable).ok();
        let Entry { key, created, version, .. } = entry;
        self.members.insert(id, KnownMember { key, created, version, record });
    }

    /// The members' ids and records, oldest first. `None` if a record is unreadable, because its
    /// member may own any partition. That member sees the same value, and replaces its key.
    fn records(&self) -> Option<(Vec<Uuid>, Vec<&MemberRecord>)> {
        let mut members = Vec::from_iter(&self.members);
        members.sort_by_key(|(_, member)| (member.created, &member.key));
        members.into_iter().map(|(id, member)| Some((*id, member.record.as_ref()?))).collect()
    }

    async fn rebalance(&mut self) -> Result<()> {
        let Some((ids, records)) = self.records() else { return Ok(()) };
        let planned = ids.into_iter().zip(assignment::rebalance(&records)).zip(records);
        let changes: Vec<_> =
            planned.filter(|((_, new), old)| new != *old).map(|(change, _)| change).collect();
        let mut batches = Batches::new(Transaction::new().fenced(self.fence));
        let mut in_batch = Vec::new();
        for (id, record) in changes {
            let Some(KnownMember { key, version, .. }) = self.members.get(&id) else { continue };
            let unchanged = Condition::Version(key.clone(), *version);
            let write = Write::Put(key.clone(), input::to_json(&record)?);
            if let Some(full) = batches.push_if(Some(unchanged), write) {
                self.commit(full, std::mem::take(&mut in_batch)).await?;
            }
            in_batch.push((id, record));
        }
        match batches.finish() {
            Some(last) => self.commit(last, in_batch).await,
            None => Ok(()),
        }
    }

    async fn commit(
        &mut self,
        batch: Transaction,
        records: Vec<(Uuid, MemberRecord)>,
    ) -> Result<()> {
        let version = match self.group.client.commit_as("rebalance", batch).await {
            // A member's key has changed. The event for that starts the next rebalance.
            Err(error) if error.kind() == ErrorKind::ConditionFailed => return Ok(()),
            result => result?,
        };
        for (id, record) in records {
            if let Some(member) = self.members.get_mut(&id) {
                (member.version, member.record) = (version, Some(record));
            }
        }
        Ok(())
    }

    /// The ids that have claims and are not members in the view.
    async fn former_members_with_claims(&self) -> Result<Vec<Uuid>> {
        let names = self.group.client.children(&self.group.layout.claims).await?;
        let ids = names.iter().filter_map(|name| Uuid::try_parse(name).ok());
        Ok(ids.filter(|id| !self.members.contains_key(id)).collect())
    }
}

/// The ids of members that are gone, and whose claims may still be in the store. Such a claim has
/// no effect, because the fence also requires the member's key. So a rebalance does not wait for it
/// to be deleted.
#[derive(Default)]
struct LeftoverClaims {
    ids: Mutex<BTreeSet<Uuid>>,
    added: Notify,
}

impl LeftoverClaims {
    fn add(&self, ids: impl IntoIterator<Item = Uuid>) {
        self.ids.lock().extend(ids);
        self.added.notify_one();
    }

    async fn keep_deleting(&self, group: &Partitions) -> Infallible {
        let delete = async |id| {
            let keys = group.layout.keys_of(id)?;
            if !group.client.exists(keys.member).await? {
                group.client.delete_tree(keys.claims).await?;
            }
            Ok(())
        };
        loop {
            let first = self.ids.lock().pop_first();
            let Some(id) = first else {
                self.added.notified().await;
                continue;
            };
            if let Err(error) = delete(id).await {
                pause_after(&error).await;
                self.add([id]);
            }
        }
    }
}
