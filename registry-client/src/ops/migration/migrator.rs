//! The steps of a migration, from the migrator's side.

use futures::{Stream, TryStreamExt};
use rollkeep_api::{Bytes, Condition, Error, ErrorKind, Key, Result, Version, Write};
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    Step,
    copy::TargetCopy,
    expiring,
    readiness::{self, ReadyClients},
    refusal,
};
use crate::{
    Client, ClientInfo, Transaction,
    input::to_json,
    primitives::batch::Batches,
    reserved::{
        NamespaceRecord, NamespaceState,
        migration::{MigrationId, MigrationKeys},
    },
};

pub(super) struct Migrator<'a> {
    source: &'a Client,
    target: &'a Client,
    id: MigrationId,
}

impl<'a> Migrator<'a> {
    pub(super) fn new(source: &'a Client, target: &'a Client) -> Self {
        Self { source, target, id: MigrationId::new() }
    }

    pub(super) fn steps(self, is_dry_run: bool) -> impl Stream<Item = Result<Step>> + Send + 'a {
        async_stream::try_stream! {
            let Self { source, target, id } = self;
            let keys = MigrationKeys::new()?;
            let (at_source, at_target) = (source.namespace_record().await?, target.namespace_record().await?);
            if at_source.state == NamespaceState::Moved {
                if at_target.last_move != at_source.last_move {
                    Err(refusal("the registry has already moved, and not to this target"))?;
                }
                if !is_dry_run {
                    self.open_target(at_source.last_move, at_source.next_offset).await?;
                }
                yield Step::Decided;
                return;
            }
            let identity = source.get_reserved(&keys.identity).await?.map(|it| it.json()).transpose()?;
            self.check_stores(&at_source, &at_target, identity).await?;
            let key_with_ttl = readiness::check_owners(source).await?;
            // The target is marked only after the plan is stored, so that a second migrator fails
            // before it changes anything.
            let mut first = Transaction::new().requiring(at_source.unchanged(NamespaceRecord::key()?));
            let mut identity = identity;
            if identity.is_none() && !is_dry_run {
                identity = Some(Uuid::new_v4());
                first = first
                    .requiring(Condition::Absent(keys.identity.clone()))
                    .writing(Write::Put(keys.identity.clone(), to_json(&identity)?));
            }
            let planned = self.instruct_clients(&keys.plan, None, first).await?;
            let marked = self.mark_target(&at_target, identity).await?;
            let ready = async {
                // A client may have connected to the target just before it was marked.
                self.refuse_clients_of_target().await?;
                if let Some(example) = &key_with_ttl {
                    expiring::check_target(target, &marked, example).await?;
                }
                let _ = self.instruct_clients(&keys.plan, Some(id), planned.clone()).await?;
                readiness::await_replies(source, id).await
            };
            let ready = ready.await;
            if is_dry_run || ready.is_err() {
                self.unmark_target(&at_target, &marked).await?;
            }
            let ready = ready?;
            yield Step::Checked { clients: ready.len() };
            if is_dry_run {
                return;
            }

            let mut copy = TargetCopy::new(source, target, marked.clone()).await?;
            yield Step::Copied { entries: copy.catch_up().await? };
            // Keys with a time to live, and clients, have come and gone since the check.
            if let Some(example) = copy.keys_with_ttl().first() {
                expiring::check_target(target, &marked, example).await?;
            }
            let ready = readiness::await_replies(source, id).await?;

            let began = Instant::now();
            let frozen = self.instruct_clients(&keys.freeze, Some(id), planned).await?;
            yield Step::Frozen;
            readiness::await_clients_stopped(source, &ready).await?;
            yield Step::Acknowledged;
            copy.catch_up().await?;
            readiness::refuse_latecomers(copy.owners(), &ready)?;
            copy.copy_keys_with_ttl().await?;
            yield Step::Verified { entries: copy.verify().await? };

            self.store_awaited_clients(&keys, &ready, &marked).await?;
            let offset = source.new_version().await?;
            self.decide(&at_source, offset, frozen, &keys).await?;
            yield Step::Decided;
            self.open_target(Some(id), offset.get()).await?;
            yield Step::Completed { frozen_for: began.elapsed() };
        }
    }

    async fn check_stores(
        &self,
        at_source: &NamespaceRecord,
        at_target: &NamespaceRecord,
        identity: Option<Uuid>,
    ) -> Result<()> {
        if at_source.state == NamespaceState::Receiving {
            return Err(refusal(
                "the source is itself the target of a migration that has not finished",
            ));
        }
        self.refuse_clients_of_target().await?;
        match at_target.state {
            NamespaceState::Moved => {
                return Err(refusal(
                    "the target was the source of an earlier migration, and cannot be used again: \
                     choose a new namespace",
                ));
            }
            NamespaceState::Receiving
                if at_target.source.is_some() && at_target.source != identity =>
            {
                return Err(refusal(
                    "the target holds an unfinished migration from another source",
                ));
            }
            // The copy will correct whatever an earlier run left behind.
            NamespaceState::Receiving => {}
            NamespaceState::Open => {
                if let Some(entry) = self.target.scan("/").try_next().await? {
                    return Err(refusal(format!("the target is not empty: it has {}", entry.key)));
                }
            }
        }
        Ok(())
    }

    async fn refuse_clients_of_target(&self) -> Result<()> {
        // The session of a migrator that was killed remains for a moment, and is ignored.
        let is_obstacle =
            |client: &ClientInfo| !client.is_migrator || client.session == self.source.session().id;
        match self.target.clients().await?.into_iter().find(is_obstacle) {
            Some(client) if client.is_migrator => Err(refusal("the target is the source")),
            Some(client) => {
                Err(refusal(format!("the target is in use by the client {:?}", client.name)))
            }
            None => Ok(()),
        }
    }

    /// Writes the plan or the freeze, as an ephemeral key of this migrator. Returns the condition
    /// that the migrator still owns that key.
    async fn instruct_clients(
        &self,
        key: &Key,
        id: Option<MigrationId>,
        transaction: Transaction,
    ) -> Result<Transaction> {
        let transaction = if id.is_none() {
            transaction.requiring(Condition::Absent(key.clone()))
        } else {
            transaction
        };
        let write = transaction.writing(Write::PutEphemeral(key.clone(), to_json(&id)?));
        match self.source.commit_as("migrate", write).await {
            Ok(_) => Ok(Transaction::new().requiring(Condition::Owned(key.clone()))),
            Err(error) if error.kind() != ErrorKind::ConditionFailed => Err(error),
            Err(_) if id.is_none() => {
                Err(refusal("another migration is running, or was killed a moment ago"))
            }
            Err(_) => Err(session_lost()),
        }
    }

    /// Closes the target to other clients. Returns the condition that stops this migrator's writes
    /// once another has taken the target over.
    async fn mark_target(
        &self,
        record: &NamespaceRecord,
        identity: Option<Uuid>,
    ) -> Result<Transaction> {
        let version = write_record(
            self.target,
            record,
            &record.receiving(self.id, identity),
            Transaction::new(),
        )
        .await?;
        Ok(Transaction::new().requiring(Condition::Version(NamespaceRecord::key()?, version)))
    }

    async fn unmark_target(&self, earlier: &NamespaceRecord, marked: &Transaction) -> Result<()> {
        let key = NamespaceRecord::key()?;
        let write = if earlier.is_stored() {
            Write::Put(key, to_json(earlier)?)
        } else {
            Write::Delete(key)
        };
        self.target.commit_as("migrate", marked.clone().writing(write)).await.map(drop)
    }

    /// Stores in the target the list of clients that are expected there.
    async fn store_awaited_clients(
        &self,
        keys: &MigrationKeys,
        ready: &ReadyClients,
        marked: &Transaction,
    ) -> Result<()> {
        let awaited = &keys.awaited;
        let earlier = self.target.list_reserved(awaited).await?.into_iter().map(|entry| entry.key);
        self.target.delete_keys(earlier.collect(), marked).await?;
        let mut batches = Batches::new(marked.clone());
        // A reply is removed with its session, so nobody waits for a client that has ended
        // meanwhile.
        let replies = self.source.list_reserved(&keys.replies).await?;
        for client in replies.iter().filter_map(|reply| ready.get(&reply.owner?)) {
            let write = Write::Put(awaited.join(&client.to_string())?, Bytes::new());
            if let Some(full) = batches.push(write) {
                self.target.commit_repeatable(&full).await?;
            }
        }
        match batches.finish() {
            Some(last) => self.target.commit_repeatable(&last).await,
            None => Ok(()),
        }
    }

    async fn decide(
        &self,
        record: &NamespaceRecord,
        offset: Version,
        frozen: Transaction,
        keys: &MigrationKeys,
    ) -> Result<()> {
        let unfreeze = frozen
            .writing(Write::Delete(keys.freeze.clone()))
            .writing(Write::Delete(keys.plan.clone()));
        match write_record(self.source, record, &record.moved(self.id, offset.get()), unfreeze)
            .await
        {
            Ok(_) => Ok(()),
            Err(error) if error.kind() == ErrorKind::ConditionFailed => Err(session_lost()),
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {
                let record = self.source.namespace_record().await;
                if record.is_ok_and(|record| record.last_move == Some(self.id)) {
                    return Ok(());
                }
                let message =
                    "it is not known whether the registry has moved: run the migration again";
                Err(Error::new(ErrorKind::OutcomeUnknown, message).with_source(error))
            }
            Err(error) => Err(error),
        }
    }

    /// Opens the target, unless a client has already opened it.
    async fn open_target(&self, id: Option<MigrationId>, offset: u64) -> Result<()> {
        let record = self.target.namespace_record().await?;
        if record.last_move != id {
            return Err(Error::new(
                ErrorKind::Store,
                "the target is no longer reserved for this migration",
            ));
        }
        if record.state != NamespaceState::Receiving {
            return Ok(());
        }
        match write_record(self.target, &record, &record.opened(offset), Transaction::new()).await {
            Err(error) if error.kind() != ErrorKind::ConditionFailed => Err(error),
            _ => Ok(()),
        }
    }
}

async fn write_record(
    client: &Client,
    old: &NamespaceRecord,
    new: &NamespaceRecord,
    with: Transaction,
) -> Result<Version> {
    let key = NamespaceRecord::key()?;
    let write = with.requiring(old.unchanged(key.clone())).writing(Write::Put(key, to_json(new)?));
    client.commit_as("migrate", write).await
}

fn session_lost() -> Error {
    let message = "the migration lost its session, so the cluster stays on the source: try again";
    Error::new(ErrorKind::Unavailable, message).with_operation("migrate")
}
