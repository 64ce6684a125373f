//! In the old store: replies to the migrator's plan, and stops writing when it freezes the store.

use std::{sync::Arc, time::Duration};

use rollkeep_api::{Change, Commit, Error, ErrorKind, Result, Scope, Watch, Write};
use tokio::time::{sleep, timeout};

use super::Cutover;
use crate::{
    config::Resolved,
    input::to_json,
    reserved::{
        NamespaceRecord,
        migration::{MigrationId, MigrationKeys, Obstacle, PlanReply},
    },
    session::{
        link::Link,
        request::{Attempt, REWATCH_PAUSE},
    },
};

/// How long writes that are under way may wait for their replies, once the namespace is frozen.
const LONGEST_DRAIN: Duration = Duration::from_secs(1);

impl Cutover {
    /// If the namespace is frozen, removes the client's record to acknowledge that, waits until the
    /// freeze is over, and returns true.
    pub(in crate::session) async fn wait_out_freeze(&self, attempt: &Attempt) -> Result<bool> {
        let mut watch = Watch::new(MigrationKeys::new()?.freeze, Scope::Key);
        watch.urgent = true;
        let (snapshot, mut changes) = attempt.watch(&watch).await?;
        if snapshot.is_empty() {
            return Ok(false);
        }
        // Every write needs the record, and no new record can be stored during the freeze.
        attempt.remove_records().await?;
        loop {
            self.manager.expect_disconnect();
            let change =
                timeout(self.manager.options().connection_timeout / 2, changes.next()).await;
            if matches!(change, Ok(None | Some(Change::Delete(_)))) {
                self.manager.expect_disconnect();
                return Ok(true);
            }
        }
    }

    /// Replies to each plan until the namespace is frozen, and then ends the link.
    pub(super) async fn end_link_on_freeze(&self, link: &Arc<Link>, next: &Resolved) {
        let mut replied_to = None;
        loop {
            match self.read_instructions(link, next, &mut replied_to).await {
                Ok(true) => break,
                Ok(false) => {}
                Err(error) => {
                    tracing::debug!(%error, "cannot check whether a migration is planned");
                    sleep(self.manager.options().heartbeat_interval).await;
                }
            }
        }
        self.manager.expect_disconnect();
        // Blocks new writes, and waits for the replies to those that are under way.
        let _drained = timeout(LONGEST_DRAIN, link.migration.commits.write()).await;
        link.lease.end();
    }

    /// Returns true if the namespace is frozen. Otherwise it replies to a new plan, or waits for
    /// the migrator's keys to change, and returns false.
    async fn read_instructions(
        &self,
        link: &Arc<Link>,
        next: &Resolved,
        replied_to: &mut Option<MigrationId>,
    ) -> Result<bool> {
        let keys = MigrationKeys::new()?;
        let mut watch = Watch::new(keys.instructions.clone(), Scope::Descendants);
        watch.urgent = replied_to.is_some();
        let (instructions, mut changes) =
            self.manager.attempt_on(link.clone()).watch(&watch).await?;
        if instructions.contains_key(&keys.freeze) {
            return Ok(true);
        }
        let plan = instructions.get(&keys.plan).map(|plan| plan.json()).transpose()?.flatten();
        if plan == *replied_to {
            if changes.next().await.is_none() {
                sleep(REWATCH_PAUSE).await;
            }
            return Ok(false);
        }
        if let Some(id) = plan {
            let obstacle = probe(next, id).await.unwrap_or_else(|error| {
                tracing::warn!(%error, "a migration is planned, but registry.next cannot be reached");
                Some(Obstacle::Unreachable)
            });
            let reply = to_json(&PlanReply { id, client: self.client, obstacle })?;
            let write =
                Write::PutEphemeral(keys.replies.join(&link.session_id().to_string())?, reply);
            self.manager.attempt_on(link.clone()).commit(&Commit::new([], [write])).await?;
        }
        *replied_to = plan;
        Ok(false)
    }
}

/// Looks for the migration's ID in the next store. Finding it proves that this store is the
/// migrator's target, so no address or password has to be written to either store.
async fn probe(next: &Resolved, id: MigrationId) -> Result<Option<Obstacle>> {
    let read_record = async {
        let registry = next.plugin().open(next.settings()).await?;
        let entry = registry.get(&next.options().namespace.enter(&NamespaceRecord::key()?)).await;
        let _ = registry.close().await;
        NamespaceRecord::read(entry?)
    };
    let unanswered = |_| Error::new(ErrorKind::Unavailable, "the store did not answer");
    let record =
        timeout(next.options().connection_timeout, read_record).await.map_err(unanswered)??;
    Ok((record.last_move != Some(id)).then_some(Obstacle::OtherStore))
}
