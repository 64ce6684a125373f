//! A member's task: it joins, joins again whenever its lease has ended, and leaves.

use std::{collections::BTreeSet, sync::Arc};

use rollkeep_api::{Error, ErrorKind, Key, Result};
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    claims::Claims,
    coordinator,
    handle::Partitions,
    layout::{MemberKeys, MemberRecord},
    offers::Offers,
    pause::pause_after,
    set::PartitionSet,
};
use crate::{Transaction, client::Lease, input, recipes::retry::retry_until_done};

/// What the application's `Member` shares with its task.
#[derive(Default)]
pub(super) struct SharedState {
    pub(super) offers: Offers,
    /// Cancelled when the member is to leave.
    pub(super) leaving: CancellationToken,
    /// The result of the first join.
    pub(super) joined: SetOnce<Result<()>>,
    /// Why a later join was refused. The member does not try again.
    pub(super) refused: SetOnce<Error>,
    /// The result of the first try to leave.
    pub(super) left: SetOnce<Result<()>>,
}

pub(super) async fn run(group: Partitions, shared: Arc<SharedState>) {
    let mut membership =
        Membership { group, id: Uuid::new_v4(), previous: None, stored: [].into() };
    let first = membership.join().await;
    let _ = shared.joined.set(first.as_ref().map(drop).map_err(Error::clone));
    if let Ok(first) = first {
        let coordinate = coordinator::run(membership.group.clone());
        membership.group.client.spawn(shared.leaving.clone().run_until_cancelled_owned(coordinate));
        if let Err(refusal) = membership.run_until_leaving(first, &shared).await {
            let _ = shared.refused.set(refusal);
            shared.leaving.cancel();
        }
    }
    let left = membership.delete_keys().await;
    let _ = shared.left.set(left.clone());
    if left.is_err() {
        retry_until_done(&membership.group.client, || membership.delete_keys()).await;
    }
}

struct Membership {
    group: Partitions,
    /// The id for the next join. No partition has been claimed under it.
    id: Uuid,
    /// What the member was assigned when its last lease ended.
    previous: Option<PartitionSet>,
    /// The member's keys, past and present, that may be in the store.
    stored: BTreeSet<Key>,
}

/// A member's keys, and the lease under which the member's key was stored.
type Joined = (MemberKeys, Lease);

impl Membership {
    /// Serves as a member, and joins again whenever the lease has ended. Returns once the member
    /// has been told to leave and owns no partition.
    async fn run_until_leaving(&mut self, mut joined: Joined, shared: &SharedState) -> Result<()> {
        loop {
            let (keys, lease) = joined;
            let claims = Claims::new(&self.group, keys, lease, &shared.offers, &shared.leaving);
            self.previous = Some(claims.run().await);
            self.id = Uuid::new_v4();
            match shared.leaving.run_until_cancelled(self.rejoin()).await {
                Some(result) => joined = result?,
                None => return Ok(()),
            }
        }
    }

    async fn rejoin(&mut self) -> Result<Joined> {
        loop {
            match self.join().await {
                Err(error) if error.kind() != ErrorKind::InvalidInput => pause_after(&error).await,
                result => return result,
            }
        }
    }

    async fn join(&mut self) -> Result<Joined> {
        let joined = self.store_key().await;
        if joined.as_ref().is_err_and(|error| !error.is_retryable()) {
            // The store may refuse the new key for a long time, as when it is full. The old key
            // must not reserve partitions meanwhile.
            let _ = self.delete_keys().await;
        }
        joined
    }

    /// Replaces the member's earlier key in one step, so the coordinator does not see a departure.
    async fn store_key(&mut self) -> Result<Joined> {
        let Partitions { client, layout, count, .. } = &self.group;
        let keys = layout.keys_of(self.id)?;
        // This first check keeps a member with a wrong count from disturbing others that join.
        self.check_count(self.counts_before(&keys.member).await?.into_iter().take(1))?;
        let record = MemberRecord {
            name: client.name().to_owned(),
            count: *count,
            previous: self.previous.clone(),
            ..MemberRecord::default()
        };
        let earlier = self.stored.iter().filter(|key| **key != keys.member);
        let replace = earlier.fold(Transaction::new(), Transaction::delete);
        let replace = replace.put_ephemeral(&keys.member, input::to_json(&record)?);
        replace.check()?;
        let lease = client.lease().await?;
        self.stored.insert(keys.member.clone());
        client.commit_repeatable(&replace).await?;
        self.stored = [keys.member.clone()].into();
        // Of two members that join at once, the later one sees the earlier one here.
        self.check_count(self.counts_before(&keys.member).await?)?;
        Ok((keys, lease))
    }

    /// The counts of the members that joined before this one, oldest first.
    async fn counts_before(&self, own_key: &Key) -> Result<Vec<u32>> {
        let Partitions { client, layout, .. } = &self.group;
        let mut entries = client.list(&layout.members).await?;
        entries.sort_by_key(|entry| entry.created);
        let earlier = entries.iter().take_while(|entry| entry.key != *own_key);
        let members = earlier.filter(|entry| layout.member_id(entry).is_some());
        Ok(members.filter_map(MemberRecord::count_in).collect())
    }

    fn check_count(&self, others: impl IntoIterator<Item = u32>) -> Result<()> {
        let count = self.group.count;
        match others.into_iter().find(|other| *other != count) {
            None => Ok(()),
            Some(in_use) => Err(input::invalid(format!(
                "the group has {in_use} partitions, but this member asks for {count}: all members \
                 of a group must use the same number"
            ))),
        }
    }

    async fn delete_keys(&self) -> Result<()> {
        let keys = self.stored.iter().cloned().collect();
        self.group.client.delete_keys(keys, &Transaction::new()).await.map(drop)
    }
}
