//! The namespace that a case keeps to.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use rollkeep::{
    Resolved,
    api::{Commit, Depth, Key, Namespace, Registry, Write},
};

use crate::check::{WAIT_LIMIT, soon, within};

/// With the ancestors of one parent, this stays within the size of a transaction.
const DELETES_PER_COMMIT: usize = 64;
/// A write that was in flight when the case ended may land after the first sweep.
const SWEEPS: usize = 3;
const SWEEP_DEADLINE: Duration = WAIT_LIMIT.saturating_mul(20);

/// A new namespace below `configured`. All share one parent, since a store may have to keep a
/// namespace's top directory for its access rights.
pub(crate) fn name_below(configured: &Namespace) -> Result<Namespace> {
    let name = format!("{configured}/rollkeep-verify/{:016x}", fastrand::u64(..));
    Namespace::parse(&name).context("the configured namespace has no room for a scratch one")
}

/// Deletes every key below `root`, the client's hidden records too.
pub(crate) async fn remove(store: &Resolved, root: &Key) -> Result<()> {
    let registry = soon("a session", store.plugin().open(store.settings())).await??;
    let removed = within(SWEEP_DEADLINE, "the removal", empty(&*registry, root)).await;
    let closed = soon("the session's end", registry.close()).await;
    removed??;
    Ok(closed??)
}

async fn empty(registry: &dyn Registry, root: &Key) -> Result<()> {
    for _ in 0..=SWEEPS {
        let entries = registry.list(root, Depth::All).try_concat().await?;
        // The back end may be faulty, so what it lists is not trusted to be below the root.
        let keys = entries.into_iter().map(|entry| entry.key).filter(|key| key.is_below(root));
        let keys: BTreeSet<Key> = keys.collect();
        if keys.is_empty() {
            return Ok(());
        }
        let mut deepest_first = BTreeMap::<_, Vec<Key>>::new();
        for key in keys {
            let place = (Reverse(key.segments().count()), key.parent());
            deepest_first.entry(place).or_default().push(key);
        }
        for siblings in deepest_first.values().flat_map(|keys| keys.chunks(DELETES_PER_COMMIT)) {
            // A very large namespace takes longer to remove than a session lasts.
            registry.heartbeat().await?;
            registry.commit(Commit::new([], siblings.iter().cloned().map(Write::Delete))).await?;
        }
    }
    bail!("keys are still there after {SWEEPS} sweeps")
}
