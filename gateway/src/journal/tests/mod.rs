//! Tests of the journal on the `memory` store, with no server.

mod crashes;
mod faults;
mod format;
mod records;

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc};

use parking_lot::Mutex;
use rollkeep::{Client, Config, LockGuard, Result};

use super::{
    Buckets, Checkpointer, EntryTimes, Journal, JournalEntry, LEADER, Loaded, TreeHolder, load,
};
use crate::{
    random,
    tree::{Acl, Change, Effects, Identities, Node, NodeKey, Tree, ZkSession},
    wire::{Create, CreateForm, Lifetime, Permissions, Write, ZkSessionId, Zxid},
};

/// All that is stored about a tree.
type Snapshot = (Zxid, BTreeMap<ZkSessionId, ZkSession>, BTreeMap<String, Node>);

/// The parts of a serving gateway that write to the store.
struct Leader {
    state: Mutex<State>,
    journal: Journal,
    checkpointer: Checkpointer,
    _leadership: LockGuard,
}

struct State {
    tree: Tree,
    buckets: Buckets,
    waiting: Vec<Change>,
}

impl Leader {
    async fn take_over(client: &Client) -> Result<Self> {
        let leadership = client.lock(LEADER).acquire().await?;
        let Loaded { tree, buckets, journal, checkpointer, .. } =
            load(client, leadership.fence()).await?;
        let state = Mutex::new(State { tree, buckets, waiting: Vec::new() });
        Ok(Self { state, journal, checkpointer, _leadership: leadership })
    }

    /// Makes one transaction and commits it.
    async fn commit(&mut self, writes: Vec<Write>) -> Result<()> {
        self.state.get_mut().write(ZkSessionId(1), writes);
        self.journal.append(&self.state.get_mut().take_entry()).await
    }

    async fn checkpoint(&mut self) -> Result<()> {
        self.checkpointer.write(&self.state, &mut self.journal.committed()).await
    }

    fn snapshot(&self) -> Snapshot {
        snapshot(&self.state.lock().tree)
    }
}

impl State {
    fn write(&mut self, session: ZkSessionId, writes: Vec<Write>) {
        let caller = Identities::new(Ipv4Addr::LOCALHOST.into());
        let time = 1_000_000 + self.tree.zxid().0;
        let (_, effects) = self.tree.write(session, &caller, writes, time);
        self.record(effects);
    }

    fn record(&mut self, effects: Effects) {
        let keys = effects.changes.iter().filter_map(Change::key);
        keys.for_each(|key| self.buckets.mark_changed(key));
        self.waiting.extend(effects.changes);
    }

    fn take_entry(&mut self) -> JournalEntry {
        let times = EntryTimes { written: 7, extra_time_ends: 9 };
        JournalEntry { zxid: self.tree.zxid(), times, changes: std::mem::take(&mut self.waiting) }
    }
}

impl TreeHolder for State {
    fn tree_and_buckets(&mut self) -> (&Tree, &mut Buckets) {
        (&self.tree, &mut self.buckets)
    }
}

/// A namespace that no other test uses.
fn new_store() -> Config {
    let namespace = format!("test-{:x}", u128::from_ne_bytes(random::bytes()));
    Config::from("memory:").without_environment().set("namespace", namespace)
}

fn snapshot(tree: &Tree) -> Snapshot {
    let root = NodeKey::default();
    let nodes = tree.nodes_from(&root).map(|(key, node)| (key.path(), node.clone()));
    (tree.zxid(), tree.sessions().clone(), nodes.collect())
}

/// What the next gateway would serve.
async fn stored(client: &Client) -> Result<Snapshot> {
    let bystander = client.lock("/bystander").acquire().await?;
    let loaded = load(client, bystander.fence()).await;
    bystander.release().await?;
    Ok(snapshot(&loaded?.tree))
}

fn create(path: &str, data: Option<&[u8]>, lifetime: Lifetime) -> Write {
    Write::Create(Create {
        path: path.to_owned(),
        data: data.map(Arc::from),
        acl: Acl::world(Permissions::ALL).0,
        sequential: path.ends_with('-'),
        lifetime: Some(lifetime),
        form: CreateForm::PathOnly,
    })
}

fn create_persistent(path: &str) -> Vec<Write> {
    vec![create(path, Some(b"data"), Lifetime::Persistent)]
}
