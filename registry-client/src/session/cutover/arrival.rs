//! In the new store: reports that this client has arrived, and waits for the others.

use std::{sync::Arc, time::Duration};

use rollkeep_api::{Change, Commit, Depth, Error, ErrorKind, Key, Result, Scope, Watch, Write};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{
    reserved::migration::MigrationKeys,
    session::{manager::SessionManager, request::Attempt},
};

/// The longest that subscriptions wait for the other clients to arrive.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Removes `client` from the list of awaited clients, and cancels `done` once that list is empty.
/// If the others take too long, it cancels `done` anyway and empties the list.
pub(super) async fn await_other_clients(
    manager: Arc<SessionManager>,
    client: Uuid,
    done: CancellationToken,
) -> Result<()> {
    let awaited = &MigrationKeys::new()?.awaited;
    let own_key = &awaited.join(&client.to_string())?;
    let arrive = |attempt: Attempt| async move {
        delete(&attempt, own_key.clone()).await?;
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
        Err(_) => manager.retry_forever(empty_the_list).await,
    }
}

async fn delete(attempt: &Attempt, key: Key) -> Result<()> {
    let commit = Commit::new([], [Write::Delete(key)]);
    attempt.commit(&commit).await.map(drop).map_err(Error::unknown_as_unavailable)
}
