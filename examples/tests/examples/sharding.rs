//! The sharded consumer, whose processes are killed, frozen, cut off and stopped while they work.
//!
//! The example writes each checkpoint without comparing it with the stored one. So only the
//! partition's fence keeps an old owner from overwriting the checkpoints of a new one.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rollkeep::{Client, Config};
use rollkeep_conformance::proxy::{Fault, Proxy};
use rollkeep_test_servers::{Kind, Server, Trial, shared, trial};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    sync::watch,
    task::JoinSet,
    time::timeout,
};

use crate::{
    example, prints,
    sharded_consumer::{MESSAGES_PER_CHECKPOINT, PARTITIONS},
};

const WAIT_LIMIT: Duration = Duration::from_secs(60);
/// A consumer that the test has failed to end gives up once the server is gone.
const SETTINGS: &str = "namespace=sharding&session-timeout=3s&heartbeat-refresh-interval=1s\
                        &disconnect-strategy.max-waiting-time=120s";

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![trial("sharded_consumer_needs_no_arguments", [], || {
        prints(&mut example("sharded_consumer")?, &["consumer c joins", "consumer b has left"])
    })];
    // SQLite has no link to cut, and a process that is frozen inside a write stalls all the others.
    for kind in Kind::ALL.into_iter().filter(|kind| *kind != Kind::Sqlite) {
        let name = format!("{kind}::no_checkpoint_is_lost_or_made_by_two_owners");
        trials.push(trial(name, [kind.linked(), kind.need()], move || run(&*shared(kind)?)));
    }
    trials
}

#[tokio::main(flavor = "current_thread")]
async fn run(server: &Server) -> Result<()> {
    let mut consumers = Consumers::default();
    let result = injure(server, &mut consumers).await;
    result.with_context(|| consumers.transcript.borrow().lines.join("\n"))
}

async fn injure(server: &Server, consumers: &mut Consumers) -> Result<()> {
    let proxy = Proxy::start(server.address().context("no address")?.to_string()).await?;
    let url = format!("{}?{SETTINGS}", server.url());
    // The first member is the coordinator.
    consumers.start("killed", &url)?;
    consumers.share_evenly(&["killed"]).await?;
    consumers.start("frozen", &url)?;
    consumers.start("cut off", &format!("{}?{SETTINGS}", server.url_at(proxy.address())))?;
    consumers.start("healthy", &url)?;
    consumers.share_evenly(&["killed", "frozen", "cut off", "healthy"]).await?;

    consumers.signal("killed", Signal::KILL)?;
    consumers.signal("frozen", Signal::STOP)?;
    proxy.link().set(Fault::BlackHole);
    consumers.share_evenly(&["healthy"]).await?;

    consumers.signal("frozen", Signal::CONT)?;
    proxy.link().set(Fault::Cut);
    proxy.link().heal();
    consumers.share_evenly(&["frozen", "cut off", "healthy"]).await?;

    consumers.stop("healthy").await?;
    consumers.share_evenly(&["frozen", "cut off"]).await?;
    consumers.stop("frozen").await?;
    consumers.stop("cut off").await?;
    while consumers.readers.join_next().await.is_some() {}

    let client = Client::connect(Config::from(&url).without_environment()).await?;
    for number in 0..PARTITIONS {
        let stored = client.get_json(format!("/checkpoints/{number}")).await?;
        let stored = stored.context("a partition has no checkpoint")?;
        let checked = consumers.transcript.borrow().check(number, stored);
        checked.with_context(|| format!("partition {number}"))?;
    }
    Ok(client.close().await?)
}

/// The example's processes, and what they have printed.
#[derive(Default)]
struct Consumers {
    processes: BTreeMap<&'static str, Child>,
    readers: JoinSet<()>,
    transcript: watch::Sender<Transcript>,
}

impl Consumers {
    fn start(&mut self, name: &'static str, url: &str) -> Result<()> {
        let mut command = Command::from(example("sharded_consumer")?);
        let mut process = command.arg(url).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let mut lines = BufReader::new(process.stdout.take().context("no output")?).lines();
        let transcript = self.transcript.clone();
        self.readers.spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                transcript.send_modify(|transcript| transcript.add(name, &line));
            }
        });
        self.processes.insert(name, process);
        Ok(())
    }

    fn signal(&self, name: &str, signal: Signal) -> Result<()> {
        let pid = self.processes[name].id().and_then(|pid| Pid::from_raw(pid.cast_signed()));
        Ok(kill_process(pid.context("the process has ended")?, signal)?)
    }

    /// Sends Ctrl-C, and waits for the process to leave.
    async fn stop(&mut self, name: &str) -> Result<()> {
        self.signal(name, Signal::INT)?;
        let process = self.processes.get_mut(name).context("there is no such consumer")?;
        timeout(WAIT_LIMIT, process.wait()).await.with_context(|| format!("{name} goes on"))??;
        Ok(())
    }

    /// Waits until exactly these consumers own the partitions, in even counts, and have saved a
    /// checkpoint for each.
    async fn share_evenly(&self, names: &[&str]) -> Result<()> {
        let even = PARTITIONS as usize / names.len();
        let is_reached = |transcript: &Transcript| {
            let latest = transcript.partitions.values().filter_map(|all| all.values().last());
            let working: Vec<_> = latest.filter(|it| !it.saved.is_empty()).collect();
            let counts =
                names.iter().map(|name| working.iter().filter(|it| it.by == *name).count());
            counts.clone().sum::<usize>() == PARTITIONS as usize
                && counts.into_iter().all(|count| (even..=even + 1).contains(&count))
        };
        let mut transcript = self.transcript.subscribe();
        let reached = timeout(WAIT_LIMIT, transcript.wait_for(is_reached)).await;
        reached.with_context(|| format!("{names:?} do not share the partitions evenly"))??;
        Ok(())
    }
}

#[derive(Default)]
struct Transcript {
    lines: Vec<String>,
    /// The ownerships of each partition, by token.
    partitions: BTreeMap<u32, BTreeMap<u64, Ownership>>,
    /// Partitions for which a token was printed by two consumers, or started twice.
    shared_tokens: BTreeSet<u32>,
}

struct Ownership {
    by: &'static str,
    start: u64,
    /// The checkpoints that the store has confirmed.
    saved: Vec<u64>,
}

impl Transcript {
    fn add(&mut self, by: &'static str, line: &str) {
        self.lines.push(format!("{by}: {line}"));
        let numbers = line.split([' ', ':']).filter_map(|word| word.parse::<u64>().ok());
        let numbers: Vec<u64> = numbers.filter(|_| line.starts_with("partition ")).collect();
        let [number, token, offset] = numbers[..] else { return };
        let ownerships = self.partitions.entry(number as u32).or_default();
        match ownerships.get_mut(&token) {
            None => _ = ownerships.insert(token, Ownership { by, start: offset, saved: vec![] }),
            Some(known) if known.by == by && line.contains("saved") => known.saved.push(offset),
            Some(_) => _ = self.shared_tokens.insert(number as u32),
        }
    }

    /// Checks that each owner started at the last checkpoint of the one before it, and that the
    /// store ends with the last checkpoint of all.
    fn check(&self, number: u32, stored: u64) -> Result<()> {
        ensure!(!self.shared_tokens.contains(&number), "two ownerships have the same token");
        // Each ownership may end with one checkpoint that was stored and never confirmed.
        let (mut confirmed, mut highest_possible) = (0, 0);
        for Ownership { by, start, saved } in self.partitions[&number].values() {
            if let Some(&last) = saved.last() {
                let expected = confirmed..=highest_possible;
                ensure!(expected.contains(start), "{by} started at {start}, not in {expected:?}");
                (confirmed, highest_possible) = (last, last);
            }
            highest_possible += MESSAGES_PER_CHECKPOINT;
        }
        let expected = confirmed..=highest_possible;
        ensure!(expected.contains(&stored), "the checkpoint is {stored}, not in {expected:?}");
        Ok(())
    }
}
