//! The suite's history case, through three gateways that fail at random.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rollkeep_conformance::{
    Target, Verdict, cases,
    proxy::{Fault, Proxy},
};
use rollkeep_test_servers::{Kind, Trial};
use rustix::process::Signal;
use tokio::{
    sync::Mutex,
    task::spawn_blocking,
    time::{Instant, sleep},
};

use crate::{
    case::case,
    cluster::{Cluster, FREQUENT_CHECKPOINTS, QUICK_TAKEOVER},
    site::Site,
    suite::client_config,
};

const GATEWAYS: usize = 3;

/// What happens to the serving gateway.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Failure {
    Killed,
    Stopped,
    Frozen,
    /// Its link to the store loses everything.
    CutOff,
    /// Its commits reach the store, but it does not learn so.
    RepliesLost,
    /// Like `RepliesLost`, but so briefly that it may serve on.
    Interrupted,
}

struct Nemesis {
    cluster: Cluster,
    proxies: Vec<Proxy>,
    counts: BTreeMap<Failure, usize>,
}

pub fn trials() -> Vec<Trial> {
    case!(random_faults_of_gateways_break_no_promise)
        .needs([Kind::ZooKeeper.linked()])
        .on(&[Kind::Postgres, Kind::MySql])
}

async fn random_faults_of_gateways_break_no_promise(site: &Site) -> Result<()> {
    let flags = [QUICK_TAKEOVER, FREQUENT_CHECKPOINTS];
    let (cluster, proxies) = Cluster::start_behind_proxies(site, GATEWAYS, &flags).await?;
    let target = Target::new(client_config(cluster.connect_string()));
    let counts = Failure::ALL.map(|failure| (failure, 0)).into();
    let nemesis = Arc::new(Mutex::new(Nemesis { cluster, proxies, counts }));
    let shared = nemesis.clone();
    let target = target.with_store_faults(move |seed, end| {
        let nemesis = shared.clone();
        async move { nemesis.lock().await.run_until(Rng::with_seed(seed), end).await }
    });

    let history = cases().into_iter().find(|case| case.name().starts_with("history::"));
    let history = history.context("the suite has no history case")?;
    while nemesis.lock().await.counts.values().any(|&count| count == 0) {
        let (history, target) = (history.clone(), target.clone());
        let report = spawn_blocking(move || history.run(&target)).await?;
        ensure!(report.verdict == Verdict::Passed, "{report}");
        report.notes.iter().for_each(|note| site.note(note));
    }
    site.note(format_args!("faults of the serving gateway: {:?}", nemesis.lock().await.counts));
    Ok(())
}

impl Failure {
    const ALL: [Self; 6] = [
        Self::Killed,
        Self::Stopped,
        Self::Frozen,
        Self::CutOff,
        Self::RepliesLost,
        Self::Interrupted,
    ];
}

impl Nemesis {
    /// Leaves every gateway running, and one serving.
    async fn run_until(&mut self, mut random: Rng, end: Instant) -> Result<()> {
        loop {
            let serving = self.cluster.settle().await?;
            // The clients get work done between two faults.
            sleep(Duration::from_millis(random.u64(500..2500))).await;
            if Instant::now() >= end {
                return Ok(());
            }
            let failure = self.pick(&mut random);
            self.inject(failure, serving, &mut random).await.context(format!("{failure:?}"))?;
            *self.counts.entry(failure).or_default() += 1;
        }
    }

    /// One of the failures that have been rarest, so that even a short run has them all.
    fn pick(&self, random: &mut Rng) -> Failure {
        let mut failures = Failure::ALL;
        random.shuffle(&mut failures);
        failures.sort_by_key(|failure| self.counts[failure]);
        failures[0]
    }

    async fn inject(&mut self, failure: Failure, serving: usize, random: &mut Rng) -> Result<()> {
        let link = self.proxies[serving].link();
        let process = &mut self.cluster.gateways[serving].process;
        match failure {
            Failure::Killed => process.kill()?,
            Failure::Stopped => process.signal(Signal::TERM)?,
            Failure::Frozen => process.freeze().await?,
            Failure::CutOff => link.set(Fault::BlackHole),
            Failure::RepliesLost | Failure::Interrupted => link.set(Fault::DropReplies),
        }
        if failure != Failure::Interrupted {
            self.cluster.successor_of(serving).await?;
        }
        sleep(Duration::from_millis(random.u64(20..400))).await;

        let process = &mut self.cluster.gateways[serving].process;
        match failure {
            Failure::Killed => process.start_again(),
            Failure::Stopped => process.finish().await.and_then(|()| process.start_again()),
            Failure::Frozen => process.signal(Signal::CONT),
            Failure::CutOff | Failure::RepliesLost | Failure::Interrupted => {
                // The connections that lost something would stay silent.
                link.set(Fault::Cut);
                link.heal();
                Ok(())
            }
        }
    }
}
