//! The measurements of `growth`, each made by one client.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use futures::{StreamExt, TryStreamExt, future::ready, stream};
use rollkeep::{
    Client, Event, Scope,
    group::{Group, LoadShares, Member, Strategy},
    load::{Load, Usage},
};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{report::median, stores, usage};

/// How many calls are under way at once.
const CALLS_AT_ONCE: usize = 32;
const EVENTS: usize = 50;
const PICKS: u32 = 2000;
/// Long enough for a holder to start watching its ticket.
const HOLD: Duration = Duration::from_millis(300);
/// A measurement that takes longer is stuck.
const DEADLINE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Case {
    Subscriptions,
    Locks,
    Waiters,
    Departures,
    Pick,
}

impl Case {
    pub fn usual_count(self) -> usize {
        match self {
            Self::Subscriptions => 200,
            Self::Waiters => 50,
            Self::Locks | Self::Departures | Self::Pick => 100,
        }
    }

    pub fn figures(self) -> &'static [&'static str] {
        match self {
            Self::Subscriptions => &["subscriptions: ms for one event", "subscriptions: peak MB"],
            Self::Locks => &["locks held: ms of CPU"],
            Self::Waiters => &["waiters on one lock: ms of CPU"],
            Self::Departures => &["members leaving: ms"],
            Self::Pick => &["members: µs for a ByLoad pick"],
        }
    }
}

/// The process of one measurement. It prints the case's figures as JSON.
pub async fn serve(case: Case, url: &str, count: usize) -> Result<()> {
    let client = Client::connect(stores::config(url)).await?;
    let top = format!("/growth/{}", fastrand::u64(..));
    let measure = async {
        anyhow::Ok(match case {
            Case::Subscriptions => subscriptions(&client, &top, count).await?.into(),
            Case::Locks => vec![locks(&client, &top, count).await?],
            Case::Waiters => vec![waiters(&client, &top, count).await?],
            Case::Departures => vec![departures(&client, &top, count).await?],
            Case::Pick => vec![pick(&client, &top, count).await?],
        })
    };
    let figures: Vec<f64> = timeout(DEADLINE, measure).await.context("it is stuck")??;
    println!("{}", serde_json::to_string(&figures)?);
    Ok(client.close().await?)
}

/// The time from a put to its event, while a task waits on each of the other subscriptions.
async fn subscriptions(client: &Client, top: &str, count: usize) -> Result<[f64; 2]> {
    let subscribe = |number| client.subscribe(format!("{top}/{number}"), Scope::Tree);
    let mut idle = JoinSet::new();
    for events in for_each_number(count - 1, subscribe).await? {
        idle.spawn(events.count());
    }
    let key = format!("{top}/written");
    let events = client.subscribe(&key, Scope::Tree).await?;
    let mut events = events.try_filter(|event| ready(*event != Event::Synced));
    let mut times = Vec::new();
    for number in 0..EVENTS {
        let began = Instant::now();
        client.put(&key, number.to_string()).await?;
        events.try_next().await?.context("the subscription ended")?;
        times.push(milliseconds(began.elapsed()));
    }
    Ok([median(times), usage::peak_megabytes(std::process::id())?])
}

/// Takes different locks, holds them all, and releases them.
async fn locks(client: &Client, top: &str, count: usize) -> Result<f64> {
    let began = cpu_time()?;
    let acquire = async |number| client.lock(format!("{top}/{number}")).acquire().await;
    let guards = for_each_number(count, acquire).await?;
    sleep(HOLD).await;
    let releases = stream::iter(guards).map(Ok);
    releases.try_for_each_concurrent(CALLS_AT_ONCE, |guard| guard.release()).await?;
    Ok(milliseconds(cpu_time()? - began))
}

/// Queues tasks behind a holder, and lets each take its turn.
async fn waiters(client: &Client, top: &str, count: usize) -> Result<f64> {
    let lock = client.lock(top);
    let holder = lock.acquire().await?;
    let began = cpu_time()?;
    let mut waiters = JoinSet::new();
    for _ in 0..count {
        let lock = lock.clone();
        waiters.spawn(async move { lock.acquire().await?.release().await });
    }
    while lock.queue().await?.len() <= count {
        sleep(HOLD).await;
    }
    holder.release().await?;
    waiters.join_all().await.into_iter().collect::<rollkeep::Result<()>>()?;
    Ok(milliseconds(cpu_time()? - began))
}

/// The time until all members have left, and a view shows that.
async fn departures(client: &Client, top: &str, count: usize) -> Result<f64> {
    let (group, members) = join(client, top, count).await?;
    let mut view = group.view().await?;
    // Lets the members start to watch their keys.
    sleep(HOLD).await;
    let began = Instant::now();
    stream::iter(members).map(Ok).try_for_each_concurrent(CALLS_AT_ONCE, Member::leave).await?;
    while !view.members().is_empty() {
        view.changed().await?;
    }
    Ok(milliseconds(began.elapsed()))
}

async fn pick(client: &Client, top: &str, count: usize) -> Result<f64> {
    let (group, _members) = join(client, top, count).await?;
    let balancer = group.view().await?.balancer(Strategy::ByLoad(LoadShares::default()));
    sleep(HOLD).await;
    let began = Instant::now();
    for _ in 0..PICKS {
        black_box(balancer.pick().context("no member was picked")?);
    }
    Ok(milliseconds(began.elapsed()) * 1000.0 / f64::from(PICKS))
}

#[derive(Serialize, Deserialize)]
struct Worker(Usage);

impl Load for Worker {
    fn usage(&self) -> Usage {
        self.0
    }
}

/// The group has no failover, because joining it would then read every member's record.
async fn join(
    client: &Client,
    top: &str,
    count: usize,
) -> Result<(Group<Worker>, Vec<Member<Worker>>)> {
    let group = client.group(top)?.without_failover();
    let join = async |number| {
        let usage = Usage::new(fastrand::f64(), fastrand::f64(), fastrand::f64());
        group.join(&format!("worker-{number}"), &Worker(usage)).await
    };
    let members = for_each_number(count, join).await?;
    Ok((group, members))
}

async fn for_each_number<T, F>(count: usize, call: impl FnMut(usize) -> F) -> Result<Vec<T>>
where
    F: Future<Output = rollkeep::Result<T>>,
{
    Ok(stream::iter(0..count).map(call).buffer_unordered(CALLS_AT_ONCE).try_collect().await?)
}

fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
