//! Takes and gives up a member's partitions as its record changes, for as long as one lease lasts.
//!
//! A claim is a key that is in the store while the member owns one partition. The partition's fence
//! requires that key, and its version is the partition's token.
//!
//! A partition goes through these steps:
//!
//! 1. The coordinator assigns it. The member stores a claim, and offers it to the application.
//! 2. The coordinator revokes it, and the application is told.
//! 3. The application releases it, or the handover timeout ends the ownership.
//! 4. The member deletes the claim, so the store refuses the fence.
//! 5. The member removes the partition from its record, so the coordinator can assign it again.
//!
//! If an ownership ends although the partition is still assigned, step 1 follows step 4.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream::FuturesUnordered};
use rollkeep_api::{
    Condition, Error, ErrorKind, Event, FencingToken, Result, Scope, Version, limits,
};
use tokio::{sync::SetOnce, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    handle::Partitions,
    layout::{MemberKeys, MemberRecord, claimed_partition},
    offers::Offers,
    partition::Ownership,
    pause::pause_after,
    set::PartitionSet,
};
use crate::{Fence, Transaction, client::Lease, primitives::fence::Holder};

/// The pause before a partition is claimed again, so that a task that keeps failing does not spin.
const RECLAIM_PAUSE: Duration = Duration::from_secs(1);
/// How long after a claim the member checks that it exists, if no event has shown it. A watch may
/// miss a key that is deleted straight after it was created.
const CHECK_DELAY: Duration = Duration::from_secs(2);

type Batch = Vec<Arc<Ownership>>;

pub(super) struct Claims<'a> {
    group: &'a Partitions,
    keys: MemberKeys,
    lease: Lease,
    /// The condition that the member's key exists.
    fence: Fence,
    offers: &'a Offers,
    leaving: &'a CancellationToken,

    /// The newest known value of the member's key, and its version.
    record: MemberRecord,
    version: Option<Version>,
    is_leaving: bool,
    /// The partitions that may have a claim in the store. Each is added before its claim is sent,
    /// and removed once that claim is known to be deleted.
    held: BTreeMap<u32, Arc<Ownership>>,
    /// The held partitions whose claim no event has shown yet.
    unseen: BTreeSet<u32>,
    /// How many batches of claims were made.
    serial: u64,

    to_claim: BTreeSet<u32>,
    to_delete: Batch,
    is_claiming: bool,
    is_deleting: bool,
    /// Whether the record may list partitions that the member has given up.
    record_may_need_update: bool,
    /// The version of the record for which an update was last sent. Only one update can succeed for
    /// each version, so no second one is sent.
    update_sent_for: Option<Version>,
    /// The requests and waits that are under way.
    pending: FuturesUnordered<BoxFuture<'a, PendingResult>>,
}

/// The result of one of the futures in [`Claims::pending`].
enum PendingResult {
    Claimed(Batch, Result<Version>),
    /// It is time to check that these claims exist.
    CheckDue(Batch),
    /// The partition was released or lost.
    Ended(Arc<Ownership>),
    Deleted(Batch, Result<()>),
    /// The claims are deleted, and the partitions may be claimed again or given back.
    Finished(Batch),
    RecordUpdated(MemberRecord, Result<Version>),
    Nothing,
}

impl<'a> Claims<'a> {
    pub(super) fn new(
        group: &'a Partitions,
        keys: MemberKeys,
        lease: Lease,
        offers: &'a Offers,
        leaving: &'a CancellationToken,
    ) -> Self {
        Self {
            fence: Fence::new(Condition::Exists(keys.member.clone()), Holder::Lock(lease.clone())),
            group,
            keys,
            lease,
            offers,
            leaving,
            record: MemberRecord::default(),
            version: None,
            is_leaving: false,
            held: BTreeMap::new(),
            unseen: BTreeSet::new(),
            serial: 0,
            to_claim: BTreeSet::new(),
            to_delete: Vec::new(),
            is_claiming: false,
            is_deleting: false,
            record_may_need_update: false,
            update_sent_for: None,
            pending: FuturesUnordered::new(),
        }
    }

    /// Runs until the lease ends, or until the member is leaving and owns nothing. Every ownership
    /// has ended by then. Returns the partitions that were last assigned.
    pub(super) async fn run(mut self) -> PartitionSet {
        let lease = self.lease.clone();
        let result = tokio::select! {
            biased;
            () = lease.ended() => Ok(()),
            result = self.follow_store() => result,
        };
        lease.end();
        if let Err(error) = result {
            pause_after(&error).await;
        }
        self.record.assigned
    }

    async fn follow_store(&mut self) -> Result<()> {
        let (client, leaving) = (&self.group.client, self.leaving);
        let (mut own_key, mut claims) = tokio::try_join!(
            client.subscribe(&self.keys.member, Scope::Key),
            client.subscribe(&self.keys.claims, Scope::Descendants),
        )?;
        let closed = || Error::new(ErrorKind::Closed, "the client is closed");
        while !(self.is_leaving && self.held.is_empty()) {
            // Requests start last, so that all that is ready goes into the same transaction.
            tokio::select! {
                biased;
                event = own_key.try_next() => self.on_own_key(event?.ok_or_else(closed)?)?,
                () = leaving.cancelled(), if !self.is_leaving => {
                    self.is_leaving = true;
                    self.follow_record();
                }
                Some(result) = self.pending.next() => self.on_pending_result(result)?,
                event = claims.try_next() => self.on_claim(event?.ok_or_else(closed)?),
                () = ready(()), if self.can_delete() => self.delete(),
                () = ready(()), if self.can_update_record() => self.update_record(),
                () = ready(()), if self.can_claim() => self.claim()?,
            }
        }
        Ok(())
    }

    fn on_own_key(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Added { entry, .. } | Event::Updated { entry, .. } => {
                self.on_record(entry.json()?, entry.version);
                Ok(())
            }
            Event::Synced if self.version.is_some() => Ok(()),
            _ => Err(Error::new(ErrorKind::Lost, "the member's key was deleted")),
        }
    }

    fn on_claim(&mut self, event: Event) {
        let Some(key) = event.entry().map(|entry| &entry.key) else { return };
        let held = claimed_partition(key).and_then(|number| self.held.get(&number));
        let Some(ownership) = held.filter(|ownership| ownership.claim == *key) else { return };
        self.unseen.remove(&ownership.number);
        if matches!(event, Event::Removed { .. }) {
            ownership.lease.end();
        }
    }

    fn on_pending_result(&mut self, result: PendingResult) -> Result<()> {
        match result {
            PendingResult::Claimed(batch, result) => self.on_claimed(batch, result),
            PendingResult::CheckDue(batch) => self.check(batch),
            PendingResult::Ended(ownership) => self.to_delete.push(ownership),
            PendingResult::Deleted(batch, result) => return self.on_deleted(batch, result),
            PendingResult::Finished(batch) => self.forget(batch),
            PendingResult::RecordUpdated(record, Ok(version)) => self.on_record(record, version),
            // The coordinator has changed the record, and the event for that is on its way.
            PendingResult::RecordUpdated(_, Err(error))
                if error.kind() == ErrorKind::ConditionFailed => {}
            PendingResult::RecordUpdated(_, Err(_)) => {
                (self.update_sent_for, self.record_may_need_update) = (None, true)
            }
            PendingResult::Nothing => {}
        }
        Ok(())
    }

    fn on_record(&mut self, record: MemberRecord, version: Version) {
        if self.version < Some(version) {
            (self.record, self.version) = (record, Some(version));
            self.follow_record();
        }
    }

    fn wants(&self, number: u32) -> bool {
        !self.is_leaving && number < self.group.count && self.record.assigned.contains(&number)
    }

    /// Revokes the partitions that are no longer assigned, and notes the new ones.
    fn follow_record(&mut self) {
        for ownership in self.held.values().filter(|it| !self.wants(it.number)) {
            self.offers.withdraw(ownership.number);
            ownership.revoked.cancel();
        }
        let is_new = |number: &u32| self.wants(*number) && !self.held.contains_key(number);
        self.to_claim = self.record.assigned.iter().copied().filter(is_new).collect();
        self.record_may_need_update = true;
    }

    /// How many claims fit in a transaction, beside their ancestors and the member's fence.
    fn batch_size(&self) -> usize {
        limits::TRANSACTION_SIZE - self.keys.claims.segments().count() - 1
    }

    fn can_claim(&self) -> bool {
        !self.is_claiming && !self.to_claim.is_empty()
    }

    fn claim(&mut self) -> Result<()> {
        (self.is_claiming, self.serial) = (true, self.serial + 1);
        let (mut batch, mut put) = (Batch::new(), Transaction::new().fenced(&self.fence));
        while batch.len() < self.batch_size()
            && let Some(number) = self.to_claim.pop_first()
        {
            let (claim, lease) = (self.keys.claim(number, self.serial)?, self.lease.child());
            put = put.put(&claim, "");
            let ownership = Arc::new(Ownership {
                number,
                fence: self.fence.and_exists(claim.clone(), Holder::Lock(lease.clone())),
                claim,
                lease,
                member_lease: self.lease.clone(),
                revoked: CancellationToken::new(),
                deleted: SetOnce::new(),
            });
            self.held.insert(number, ownership.clone());
            self.unseen.insert(number);
            batch.push(ownership);
        }
        let claimed = commit(self.group, "claim", put);
        self.pending.push(claimed.map(|result| PendingResult::Claimed(batch, result)).boxed());
        Ok(())
    }

    fn on_claimed(&mut self, batch: Batch, result: Result<Version>) {
        self.is_claiming = false;
        for ownership in &batch {
            match &result {
                Ok(version) if !ownership.revoked.is_cancelled() => {
                    self.offers.add(ownership.clone(), FencingToken::new(version.get()));
                }
                // A claim that failed may be in the store, so it is deleted like any other.
                _ => ownership.lease.end(),
            }
            self.pending.push(await_end(ownership.clone(), self.group.handover_timeout).boxed());
        }
        self.pending.push(sleep(CHECK_DELAY).map(|()| PendingResult::CheckDue(batch)).boxed());
    }

    /// Ends the unseen ownerships of a batch, unless all their claims exist.
    fn check(&mut self, mut batch: Batch) {
        batch.retain(|it| it.lease.is_live() && self.unseen.contains(&it.number));
        if batch.is_empty() {
            return;
        }
        let all_exist = batch.iter().fold(Transaction::new(), |all, it| all.if_exists(&it.claim));
        let checked = commit(self.group, "claim", all_exist).map(|result| match result {
            Ok(_) => PendingResult::Nothing,
            Err(error) if error.kind() == ErrorKind::ConditionFailed => {
                batch.iter().for_each(|ownership| ownership.lease.end());
                PendingResult::Nothing
            }
            Err(_) => PendingResult::CheckDue(batch),
        });
        self.pending.push(checked.boxed());
    }

    fn can_delete(&self) -> bool {
        !self.is_deleting && !self.to_delete.is_empty()
    }

    fn delete(&mut self) {
        self.is_deleting = true;
        let batch =
            self.to_delete.split_off(self.to_delete.len().saturating_sub(self.batch_size()));
        let delete = batch.iter().fold(Transaction::new(), |all, it| all.delete(&it.claim));
        let client = &self.group.client;
        self.pending.push(Box::pin(async move {
            let result = client.commit_repeatable(&delete).await;
            if let Err(error) = &result {
                pause_after(error).await;
            }
            PendingResult::Deleted(batch, result)
        }));
    }

    fn on_deleted(&mut self, batch: Batch, result: Result<()>) -> Result<()> {
        self.is_deleting = false;
        for ownership in &batch {
            let _ = ownership.deleted.set(result.clone());
        }
        if let Err(error) = result {
            self.to_delete.extend(batch);
            // A member that leaves stops trying. Deleting its key revokes these fences too.
            let is_done = self.is_leaving && self.held.values().all(|it| !it.lease.is_live());
            return if is_done { Err(error) } else { Ok(()) };
        }
        let (revoked, assigned): (Batch, Batch) =
            batch.into_iter().partition(|ownership| ownership.revoked.is_cancelled());
        self.forget(revoked);
        for ownership in assigned {
            self.pending.push(Box::pin(async move {
                ownership.revoked.run_until_cancelled(sleep(RECLAIM_PAUSE)).await;
                PendingResult::Finished(vec![ownership])
            }));
        }
        Ok(())
    }

    fn forget(&mut self, batch: Batch) {
        for number in batch.iter().map(|ownership| ownership.number) {
            self.held.remove(&number);
            self.unseen.remove(&number);
            if self.wants(number) {
                self.to_claim.insert(number);
            } else {
                self.record_may_need_update = true;
            }
        }
    }

    fn can_update_record(&self) -> bool {
        self.record_may_need_update && self.update_sent_for != self.version
    }

    /// Removes from the member's record the partitions that it has given up.
    fn update_record(&mut self) {
        self.record_may_need_update = false;
        let Some(version) = self.version else { return };
        let mut record = self.record.clone();
        if self.is_leaving {
            record.leaving = true;
            record.revoked.append(&mut record.assigned);
        }
        record.revoked.retain(|number| self.held.contains_key(number));
        if record == self.record {
            return;
        }
        self.update_sent_for = Some(version);
        let key = &self.keys.member;
        let put = Transaction::new().fenced(&self.fence).if_version(key, version);
        let updated = commit(self.group, "release", put.put_json(key, &record));
        self.pending
            .push(updated.map(|result| PendingResult::RecordUpdated(record, result)).boxed());
    }
}

/// Commits a transaction. If the store fails, this pauses before it returns the error.
async fn commit(group: &Partitions, name: &'static str, all: Transaction) -> Result<Version> {
    let result = group.client.commit_as(name, all).await;
    if let Err(error) = &result
        && error.kind() != ErrorKind::ConditionFailed
    {
        pause_after(error).await;
    }
    result
}

/// Waits until an ownership has ended, and ends it if it is kept too long after it was revoked.
async fn await_end(ownership: Arc<Ownership>, handover_timeout: Duration) -> PendingResult {
    let overdue = async {
        ownership.revoked.cancelled().await;
        sleep(handover_timeout).await;
    };
    tokio::select! {
        biased;
        () = ownership.lease.ended() => {}
        () = overdue => {
            tracing::warn!(
                claim = %ownership.claim,
                "partition {} is lost, because it was revoked and the application did not release \
                 it within {handover_timeout:?}",
                ownership.number,
            );
            ownership.lease.end();
        }
    }
    PendingResult::Ended(ownership)
}
