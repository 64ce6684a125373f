//! Copies the keys that have a time to live to the target.
//!
//! They are copied once, while the source is frozen and after the persistent entries. So none can
//! be renewed after its copy, and none is in the way of a persistent entry.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use rollkeep_api::{Bytes, Entry, Error, ErrorKind, Key, Result, Write, limits};
use tokio::time::Instant;

use super::refusal;
use crate::{Client, Transaction, reserved::migration::MigrationKeys};

/// How many keys are copied at once.
const IN_FLIGHT: usize = 32;
/// Added to the time that a key has left, because a store may round that down to whole seconds.
const ROUNDING: Duration = Duration::from_secs(1);

/// A key with a time to live that was stored in the target.
pub(super) struct CopiedWithTtl {
    pub(super) digest: u64,
    /// The target must have the key until then.
    pub(super) earliest_removal: Instant,
}

/// Refuses if the target cannot hold a key with a time to live, such as `example` of the source.
///
/// Only a real write shows that, because a server may have the feature turned off.
pub(super) async fn check_target(
    target: &Client,
    condition: &Transaction,
    example: &Key,
) -> Result<()> {
    let probe = MigrationKeys::new()?.ttl_probe;
    let put = Write::PutEphemeral(probe.clone(), Bytes::new());
    let put = condition.clone().writing_with_ttl(put, limits::SHORTEST_TTL);
    target.commit_repeatable(&put).await.map_err(|error| explain(error, example))?;
    target.commit_repeatable(&condition.clone().writing(Write::Delete(probe))).await
}

/// Stores each key in the target with the time that it has left, unless it has expired.
pub(super) async fn copy_keys(
    source: &Client,
    target: &Client,
    condition: &Transaction,
    keys: Vec<Key>,
    digest: impl Fn(&Bytes) -> u64,
) -> Result<HashMap<Key, CopiedWithTtl>> {
    let digest = &digest;
    let copy_one = |key: Key| async move {
        let asked = Instant::now();
        let Some((entry, left)) = read(source, &key).await? else { return Ok(None) };
        let copied = CopiedWithTtl { digest: digest(&entry.value), earliest_removal: asked + left };
        // The time starts again when the target stores the key, so the key can only gain time.
        let ttl = (left + ROUNDING).min(limits::LONGEST_TTL);
        let put = condition.clone().put_with_ttl(&key, &entry.value, ttl);
        target.commit_repeatable(&put).await.map_err(|error| explain(error, &key))?;
        Ok(Some((key, copied)))
    };
    let copies = stream::iter(keys).map(copy_one).buffer_unordered(IN_FLIGHT);
    copies.try_filter_map(|copy| std::future::ready(Ok(copy))).try_collect().await
}

/// The key's entry and the time that it has left; `None` if it has expired.
async fn read(source: &Client, key: &Key) -> Result<Option<(Entry, Duration)>> {
    let left = source.time_to_live(key).await?;
    match (source.get(key).await?, left) {
        (None, _) => Ok(None),
        (Some(entry), Some(left)) => Ok(Some((entry, left.min(limits::LONGEST_TTL)))),
        (Some(_), None) => Err(refusal(format!(
            "the source cannot tell how long {key} has left to live: delete it, or wait until it \
             has expired"
        ))),
    }
}

fn explain(error: Error, key: &Key) -> Error {
    if error.kind() != ErrorKind::Unsupported {
        return error;
    }
    let message = format!(
        "{key} has a time to live, and the target cannot hold such keys (delete them, or wait \
         until they have expired)"
    );
    refusal(message).with_source(error)
}
