//! A crash between any two writes to the store must leave a tree that was committed.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::StreamExt;
use rollkeep::{Client, Event, Scope};

use super::{Leader, Snapshot, State, create, new_store, snapshot, stored};
use crate::{
    journal::layout::{BUCKETS, CHECKPOINT, JOURNAL, PARTS},
    tree::{NodeKey, ZkSession},
    wire::{Lifetime, Password, Write, ZkSessionId},
};

#[tokio::test]
async fn a_crash_at_any_step_of_a_checkpoint_loses_nothing() -> Result<()> {
    for seed in 0..2 {
        crash_after_each_write(seed).await.map_err(|it| it.context(format!("seed {seed}")))?;
    }
    Ok(())
}

#[tokio::test]
async fn a_checkpoint_writes_only_changed_buckets_and_leaves_no_waste() -> Result<()> {
    let client = Client::connect(new_store()).await?;
    let mut leader = Leader::take_over(&client).await?;
    let paths: Vec<_> = (0..200).map(|number| format!("/n{number:03}")).collect();
    let node = |path: &String| create(path, Some(&[7; 10_000]), Lifetime::Persistent);
    leader.commit(paths.iter().map(node).collect()).await?;
    leader.checkpoint().await?;
    let before = client.children(BUCKETS).await?;
    assert!(before.len() >= 10, "{before:?}");

    leader.commit(vec![Write::SetData { path: "/n100".into(), data: None, version: 0 }]).await?;
    leader.checkpoint().await?;
    let after = client.children(BUCKETS).await?;
    assert_eq!(after.iter().filter(|name| !before.contains(name)).count(), 1);
    assert_eq!(after.len(), before.len());

    let delete = |path: &String| Write::Delete { path: path.clone(), version: -1 };
    leader.commit(paths.iter().filter(|path| !path.ends_with("00")).map(delete).collect()).await?;
    leader.checkpoint().await?;
    assert_eq!(client.children(BUCKETS).await?.len(), 1);
    assert_eq!(client.children(JOURNAL).await?.len(), 1);
    assert!(client.children(PARTS).await?.is_empty());
    assert_eq!(stored(&client).await?, leader.snapshot());
    Ok(())
}

/// Records what some gateways write, one after another, while their checkpoints race their commits.
/// Then copies that to another store, one key at a time, and loads the tree after each.
async fn crash_after_each_write(seed: u64) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let client = Client::connect(new_store()).await?;
    let mut events = client.subscribe("/gateway", Scope::Descendants).await?;
    let mut log = Vec::new();
    // The tree after each entry. The first is the tree before any entry.
    let mut history = vec![Leader::take_over(&client).await?.snapshot()];
    for _ in 0..3 {
        let run = serve(Leader::take_over(&client).await?, &mut rng, &mut history);
        let record = async {
            while let Some(event) = events.next().await {
                log.push(event);
            }
        };
        tokio::select! { result = run => result?, () = record => {} }
    }
    client.put("/gateway/end", "").await?;
    while let Some(event) = events.next().await {
        if event.as_ref().is_ok_and(|it| it.entry().is_some_and(|it| it.key.name() == "end")) {
            break;
        }
        log.push(event);
    }

    let copy = Client::connect(new_store()).await?;
    let (mut entries, mut steps) = (0, BTreeMap::<&str, usize>::new());
    for event in log {
        let event = event?;
        let Some(entry) = event.entry().filter(|entry| !entry.is_ephemeral()) else { continue };
        let kinds = [JOURNAL, PARTS, CHECKPOINT, BUCKETS];
        let kind = kinds.into_iter().find(|it| entry.key.as_str().starts_with(it)).unwrap_or("");
        if matches!(event, Event::Removed { .. }) {
            copy.delete(&entry.key).await?;
        } else {
            copy.put(&entry.key, &entry.value).await?;
            entries += usize::from(kind == JOURNAL);
            *steps.entry(kind).or_default() += 1;
        }
        ensure!(stored(&copy).await? == history[entries], "wrong tree after {}", entry.key);
    }
    assert_eq!(entries + 1, history.len());
    assert!(steps[CHECKPOINT] >= 3 && steps[BUCKETS] >= 10 && steps[PARTS] >= 1, "{steps:?}");
    Ok(())
}

async fn serve(leader: Leader, rng: &mut Rng, history: &mut Vec<Snapshot>) -> Result<()> {
    let Leader { state, mut journal, mut checkpointer, _leadership } = leader;
    let (mut committed, is_done) = (journal.committed(), Cell::new(false));
    let commits = async {
        for _ in 0..12 {
            (0..8).for_each(|_| change_at_random(&mut state.lock(), rng));
            // The checkpoint gets a turn while the tree is ahead of the journal.
            tokio::task::yield_now().await;
            let entry = state.lock().take_entry();
            history.push(snapshot(&state.lock().tree));
            journal.append(&entry).await?;
        }
        is_done.set(true);
        Ok(())
    };
    let checkpoints = async {
        while !is_done.get() {
            checkpointer.write(&state, &mut committed).await?;
        }
        Ok(())
    };
    futures::future::try_join(commits, checkpoints).await.map(drop)
}

fn change_at_random(state: &mut State, rng: &mut Rng) {
    let id = ZkSessionId(rng.i64(1..4));
    if !state.tree.sessions().contains_key(&id) {
        let session = ZkSession { timeout: Duration::from_secs(9), password: Password([3; 16]) };
        let effects = state.tree.open_session(id, session);
        return state.record(effects);
    }
    let paths: Vec<_> = state.tree.nodes_from(&NodeKey::default()).map(|it| it.0.path()).collect();
    let path = paths[rng.usize(..paths.len())].clone();
    let child = format!("{}/{}", path.trim_end_matches('/'), rng.char('a'..='f'));
    let data = vec![rng.u8(..); if rng.u8(..3) == 0 { 70_000 } else { 10 }];
    let write = match rng.u8(..12) {
        0 => {
            let effects = state.tree.end_session(id);
            return state.record(effects);
        }
        1..=3 => Write::Delete { path, version: -1 },
        4 | 5 => Write::SetData { path, data: Some(data.into()), version: -1 },
        6 => create(&child, Some(&data), Lifetime::Ephemeral),
        _ => create(&child, Some(&data), Lifetime::Persistent),
    };
    state.write(id, vec![write]);
}
