//! In the new store: reports that this client has arrived, and waits for the others.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use rollkeep_api::{
    Change, Commit, Depth, Error, ErrorKind, Key, Result, Scope, Setting, Watch, Write,
};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Cutover;
use crate::{
    config::Resolved,
    reserved::migration::MigrationKeys,
    session::{manager::SessionManager, request::Attempt},
};

/// The longest that subscriptions wait for the other clients to arrive.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

impl Cutover {
    /// Logs which store the client now uses, and starts to wait for the other clients.
    pub(super) fn arrive(&self) {
        let has_used_old_store = self.has_used_old_store.load(Ordering::Relaxed);
        let store = describe_store(self.manager.config());
        let message = format!("the registry has moved, and this client now uses {store}");
        // A warning would be repeated by every short command until its configuration is changed.
        if has_used_old_store {
            tracing::warn!("{message}");
        } else {
            tracing::info!("{message}");
        }

        let (manager, done) = (self.manager.clone(), self.others_arrived.clone());
        if self.manager.is_read_only() && !has_used_old_store {
            // It has reported no client as present, so none can seem to leave.
            done.cancel();
        } else {
            self.manager.spawn(await_other_clients(manager, self.client, done));
        }
    }
}

/// The back end, its address and the namespace, without the account or any parameter.
fn describe_store(config: &Resolved) -> String {
    let shown = |setting| config.settings().shown(&setting);
    let address = shown(Setting::URL).unwrap_or_else(|| {
        let parts = [Setting::EFFECTIVE_HOST, Setting::EFFECTIVE_DATABASE].map(shown);
        parts.into_iter().flatten().collect::<Vec<_>>().join("/")
    });
    let at = if address.is_empty() { "" } else { " at " };
    let (backend, namespace) = (config.plugin().name(), config.options().namespace.root());
    format!("{backend}{at}{address}, namespace {namespace}")
}

/// Removes `client` from the list of awaited clients, and cancels `done` once that list is empty.
/// If the others take too long, it cancels `done` anyway and empties the list. A read-only client
/// is not on the list, and leaves it as it is.
async fn await_other_clients(
    manager: Arc<SessionManager>,
    client: Uuid,
    done: CancellationToken,
) -> Result<()> {
    let may_write = !manager.is_read_only();
    let awaited = &MigrationKeys::new()?.awaited;
    let own_key = &awaited.join(&client.to_string())?;
    let arrive = |attempt: Attempt| async move {
        if may_write {
            delete(&attempt, own_key.clone()).await?;
        }
        let mut watch = Watch::new(awaited.clone(), Scope::Descendants);
        watch.urgent = true;
        let (mut missing, mut changes) = attempt.watch(&watch).await?;
        while !missing.is_empty() {
            match changes.next().await {
                Some(Change::Delete(key)) => drop(missing.remove(&key)),
                Some(_) => {}
                None => return Err(Error::new(ErrorKind::Unavailable, "the watch has ended")),
            }
        }
        Ok(())
    };
    let longest = manager.options().session_timeout.min(LONGEST_WAIT);
    let arrived = timeout(longest, manager.retry_forever(arrive)).await;
    done.cancel();
    let empty_the_list = |attempt: Attempt| async move {
        for entry in attempt.list(awaited, Depth::Children).await? {
            delete(&attempt, entry.key).await?;
        }
        Ok(())
    };
    match arrived {
        Ok(result) => result,
        Err(_) if may_write => manager.retry_forever(empty_the_list).await,
        Err(_) => Ok(()),
    }
}

async fn delete(attempt: &Attempt, key: Key) -> Result<()> {
    let commit = Commit::new([], [Write::Delete(key)]);
    attempt.commit(&commit).await.map(drop).map_err(Error::unknown_as_unavailable)
}
