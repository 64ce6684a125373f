//! Runs a cluster's nodes as processes of this same program.

use std::{
    collections::BTreeMap,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use rollkeep::{Client, Key};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    sync::watch,
    task::JoinSet,
};

/// A demonstration that takes longer than this is stuck, and is ended.
const LONGEST_PLAY: Duration = Duration::from_secs(300);

/// A cluster below a scratch key, which is removed at the end.
#[derive(Debug)]
pub struct Stage {
    /// The client of the process that runs the demonstration.
    pub client: Client,
    /// The scratch key.
    pub root: Key,
    /// Whether the nodes' lines are printed as they come.
    pub echoes: bool,
    /// Variables for the nodes.
    pub environment: Vec<(&'static str, &'static str)>,
    store: String,
    nodes: BTreeMap<String, Child>,
    readers: JoinSet<()>,
    is_over: Arc<AtomicBool>,
    transcript: watch::Sender<Vec<String>>,
}

impl Stage {
    /// Runs `script` on a store, by default a temporary SQLite file. Afterwards, stops the nodes
    /// and deletes their keys.
    pub async fn play(
        store: Option<String>,
        script: impl AsyncFnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let folder = TempDir::new()?;
        let store = store.unwrap_or(format!("sqlite:{}/registry.db", folder.path().display()));
        let client = Client::connect(crate::config(&store)).await?;
        let is_shared = client.config().plugin().name() != "memory";
        ensure!(is_shared, "processes cannot share the memory back end: name another store");
        let mut stage = Self {
            root: Key::parse(&format!("/examples/{}", client.session().id))?,
            client,
            echoes: true,
            environment: Vec::new(),
            store,
            nodes: BTreeMap::new(),
            readers: JoinSet::new(),
            is_over: Arc::default(),
            transcript: watch::Sender::default(),
        };
        let result = tokio::select! {
            result = script(&mut stage) => result,
            _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
            () = tokio::time::sleep(LONGEST_PLAY) => Err(anyhow!("stuck for {LONGEST_PLAY:?}")),
        };
        let result = match stage.echoes {
            true => result,
            false => result.with_context(|| stage.transcript.borrow().join("\n")),
        };
        result.and(stage.clear().await)
    }

    /// Starts `master-1`, `worker-1` and so on, and waits until each master has seen them all.
    pub async fn start(&mut self, masters: usize, workers: usize) -> Result<()> {
        for (role, count) in [("master", masters), ("worker", workers)] {
            for number in 1..=count {
                self.start_node(role, format!("{role}-{number}"))?;
            }
        }
        for master in 1..=masters {
            for name in self.nodes.keys() {
                self.hears(&format!("master-{master}: {name} is up")).await?;
            }
        }
        Ok(())
    }

    /// Waits until a node has printed a line with this text, now or earlier.
    pub async fn hears(&self, text: &str) -> Result<()> {
        let mut transcript = self.transcript.subscribe();
        transcript.wait_for(|lines| lines.iter().any(|line| line.contains(text))).await?;
        Ok(())
    }

    /// The id of a node's process.
    pub fn pid(&self, name: &str) -> Option<u32> {
        self.nodes.get(name)?.id()
    }

    /// Ends a node as `kill -9` does.
    pub async fn kill(&mut self, name: &str) -> Result<()> {
        Ok(self.nodes.remove(name).context("there is no such node")?.kill().await?)
    }

    fn start_node(&mut self, role: &str, name: String) -> Result<()> {
        let mut node = Command::new(std::env::current_exe()?)
            .args(["node", role, &name, &self.store, "--staged", "--root", self.root.as_str()])
            .envs(self.environment.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut lines = BufReader::new(node.stdout.take().context("no output")?).lines();
        let (transcript, echoes, is_over) =
            (self.transcript.clone(), self.echoes, self.is_over.clone());
        self.readers.spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                if echoes && !is_over.load(Ordering::Relaxed) {
                    println!("  {line}");
                }
                transcript.send_modify(|lines| lines.push(line));
            }
        });
        self.nodes.insert(name, node);
        Ok(())
    }

    async fn clear(mut self) -> Result<()> {
        // The nodes report each other as gone while they stop. Do not print those lines.
        self.is_over.store(true, Ordering::Relaxed);
        // Waiting closes a node's standard input, which tells it to stop.
        let ends = self.nodes.values_mut().map(Child::wait);
        let _ =
            tokio::time::timeout(Duration::from_secs(10), futures::future::join_all(ends)).await;
        self.nodes.clear();
        self.client.delete_tree(&self.root).await?;
        Ok(self.client.close().await?)
    }
}
